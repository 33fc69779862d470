"""Working through sentences in batches of similar length, as graph ops."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf


class Sentences(NamedTuple):
    """Token ids, flat. Unlike a `RaggedTensor`, this adds no checks to the graph."""

    ids: tf.Tensor
    starts: tf.Tensor
    lengths: tf.Tensor

    @classmethod
    def of(cls, ragged: tf.RaggedTensor) -> "Sentences":
        splits = tf.cast(ragged.row_splits, tf.int32)
        # A spare id lets `padded` gather even where there is no token at all.
        return cls(tf.concat([ragged.values, [0]], 0), splits[:-1], splits[1:] - splits[:-1])

    def padded(self, chosen: tf.Tensor, end_id: int, padding_id: int) -> tf.Tensor:
        """Some of the sentences, each followed by the end token: `(chosen, longest + 1)`."""
        lengths = tf.gather(self.lengths, chosen)[:, None]
        places = tf.range(tf.reduce_max(lengths) + 1)
        ids = tf.gather(self.ids, tf.gather(self.starts, chosen)[:, None] + tf.minimum(places, lengths))
        return tf.where(places < lengths, ids, tf.where(tf.equal(places, lengths), end_id, padding_id))


class Plan(NamedTuple):
    """Items in groups of similar length. A group is dealt out like cards, as one batch for each lane."""

    order: tf.Tensor  # The items' indices, longest first.
    bounds: tf.Tensor  # Where each group starts in that order, and where the last one ends.

    def batches(self, lanes: int) -> list[tf.Tensor]:
        """In Python, the indices of each batch."""
        order = self.order.numpy()
        return [
            tf.constant(order[first:end:lanes])
            for start, end in itertools.pairwise(self.bounds.numpy())
            for first in range(start, min(start + lanes, end))
        ]


def plan_batches(lengths: tf.Tensor, batch_sizes: tf.Tensor, lanes: int) -> Plan:
    """Items of length 0 are left out. Each item's batch size holds for a batch in which it is the longest."""
    descending, order = tf.math.top_k(lengths, tf.size(lengths))

    def add_group(bounds: tf.Tensor) -> tuple[tf.Tensor]:
        start = bounds[-1]
        # A much shorter item waits for a later batch, so that it is not padded to this one's length.
        alike = tf.reduce_sum(tf.cast(descending > tf.maximum(descending[start] // 2 - 8, 0), tf.int32))
        end = tf.minimum(start + lanes * tf.maximum(batch_sizes[order[start]], 1), alike)
        return (tf.concat([bounds, [end]], 0),)

    count = tf.reduce_sum(tf.sign(descending))
    shapes = (tf.TensorShape([None]),)
    (bounds,) = tf.while_loop(lambda bounds: bounds[-1] < count, add_group, (tf.zeros(1, tf.int32),), shapes)
    return Plan(order, bounds)


def map_batches(
    function: Callable[[tf.Tensor], Sequence[tf.Tensor]], plan: Plan, lanes: int, dtypes: Sequence[tf.DType]
) -> list[tf.Tensor]:
    """Call `function` on the indices of each batch, and concatenate each of its flat results.

    Returns:
        The indices, in the order of the results, and then the results, which have `dtypes`.
    """

    def run_lane(lane: int) -> list[tf.Tensor]:
        groups = tf.where(plan.bounds[:-1] + lane < plan.bounds[1:])[:, 0]

        def run_batch(index: tf.Tensor, results: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            chosen = plan.order[plan.bounds[groups[index]] + lane : plan.bounds[groups[index] + 1] : lanes]
            return index + 1, _concatenate(results, [chosen, *function(chosen)])

        # Grappler would take an empty constant for the loop's result, so its size is left unknown.
        nothing = [tf.zeros(tf.shape(plan.order[:0]), dtype) for dtype in (tf.int32, *dtypes)]
        shapes = (tf.TensorShape(()), [tf.TensorShape([None])] * len(nothing))
        return tf.while_loop(
            lambda index, _: index < tf.size(groups), run_batch, (0, nothing), shapes, 1, name="lane"
        )[1]

    # TensorFlow never overlaps the iterations of a loop that reads variables, so each lane has its own loop.
    return _concatenate(*map(run_lane, range(lanes)))


def in_input_order(indices: tf.Tensor, values: tf.Tensor, count: tf.Tensor, default: tf.Tensor) -> tf.Tensor:
    """Put results back in the order of the `count` items, with `default` for those that were left out."""
    values = tf.concat([default[None], tf.reshape(values, (-1, *default.shape))], 0)
    return tf.gather(values, tf.math.unsorted_segment_sum(tf.range(tf.size(indices)) + 1, indices, count))


def _concatenate(*results: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.concat(parts, 0) for parts in zip(*results, strict=True)]
