"""Working through sentences in batches of similar length, as graph ops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

# The number of batches that run at the same time. One batch's many small ops keep only about one core busy.
LANES = 2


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


def map_by_length(
    function: Callable[[tf.Tensor], Sequence[tf.Tensor]],
    lengths: tf.Tensor,
    batch_size: Callable[[tf.Tensor], tf.Tensor],
    dtypes: Sequence[tf.DType],
) -> list[tf.Tensor]:
    """Call `function` on the indices of batch after batch, and concatenate each of its flat results.

    Args:
        lengths: of the items. One of length 0 is left out.
        batch_size: the most items in a batch whose longest has a given length.
        dtypes: of the results.

    Returns:
        The indices, in the order of the results, and then the results.
    """
    descending, order = tf.math.top_k(lengths, tf.size(lengths))

    def run_lane(descending: tf.Tensor, order: tf.Tensor) -> list[tf.Tensor]:
        def run_batch(start: tf.Tensor, results: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            longest = descending[start]
            # A much shorter item waits for a later batch, so that it is not padded to this one's length.
            alike = tf.reduce_sum(tf.cast(descending > tf.maximum(longest // 2 - 8, 0), tf.int32))
            end = tf.minimum(start + tf.maximum(batch_size(longest), 1), alike)
            chosen = order[start:end]
            return end, _concatenate(results, [chosen, *function(chosen)])

        count = tf.reduce_sum(tf.sign(descending))
        # Grappler would take an empty constant for the loop's result, so its size is left unknown.
        nothing = [tf.zeros(tf.shape(order[:0]), dtype) for dtype in (tf.int32, *dtypes)]
        shapes = (tf.TensorShape(()), [tf.TensorShape([None])] * len(nothing))
        return tf.while_loop(lambda start, _: start < count, run_batch, (0, nothing), shapes, 1)[1]

    # TensorFlow never overlaps the iterations of a loop that reads variables, so each lane has its own loop.
    return _concatenate(*(run_lane(descending[lane::LANES], order[lane::LANES]) for lane in range(LANES)))


def in_input_order(indices: tf.Tensor, values: tf.Tensor, count: tf.Tensor, default: tf.Tensor) -> tf.Tensor:
    """Put results back in the order of the `count` items, with `default` for those that were left out."""
    values = tf.concat([default[None], tf.reshape(values, (-1, *default.shape))], 0)
    return tf.gather(values, tf.math.unsorted_segment_sum(tf.range(tf.size(indices)) + 1, indices, count))


def _concatenate(*results: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.concat(parts, 0) for parts in zip(*results, strict=True)]
