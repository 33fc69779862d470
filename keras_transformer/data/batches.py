"""The batches of the epochs as arrays in a `tf.data.Dataset`, for one replica or several."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.data.epochs import Batch, DrawnEpochs, FixedEpochs
from keras_transformer.data.look_ahead import look_ahead
from keras_transformer.data.tokens import spread
from keras_transformer.text.tokenizer import Tokenizer


class Batches:
    """The batches behind a dataset. `fit` finds this as `dataset.batches`, and seeks in it.

    Attributes:
        target_tokens: the real target tokens in an epoch.
        longest_sequence: the tokens of the longest source or target, with its end token.
        identity: plain values that are equal only if every batch is.
    """

    def __init__(
        self, epochs: FixedEpochs | DrawnEpochs, tokenizer: Tokenizer, identity: dict[str, Any]
    ) -> None:
        self._epochs, self.tokenizer, self.identity = epochs, tokenizer, identity
        self.layout = epochs.layout
        self.target_tokens, self.longest_sequence = epochs.target_tokens, epochs.longest_sequence

    def steps_per_epoch(self, num_replicas: int = 1) -> int:
        return -(-self._epochs.batch_count // num_replicas)

    def epochs(self) -> tf.data.Dataset:
        """A dataset that gives the next epoch each time that it is iterated."""
        count, starts = self.steps_per_epoch(), itertools.count(0, self.steps_per_epoch())
        dataset = self._dataset(lambda: itertools.islice(self._generate(next(starts), range(1), 1), count))
        return dataset.apply(tf.data.experimental.assert_cardinality(count))

    def stream(self, step: int, replicas: range = range(1), num_replicas: int = 1) -> tf.data.Dataset:
        """Epoch after epoch from `step` on, with one batch a step for each of `replicas`."""
        return self._dataset(lambda: self._generate(step, replicas, num_replicas))

    def _dataset(self, generate: Callable[[], Iterator[Any]]) -> tf.data.Dataset:
        layout = self.layout
        source, target = (
            tf.TensorSpec((None, None) if layout.widths[1:] else (layout.rows_per_batch[0], width), tf.int32)
            for width in layout.widths[0]
        )
        inputs = (source, target, source, target) if layout.is_packed else (source, target)
        signature = (inputs, target, tf.TensorSpec(target.shape, tf.float32))
        options = tf.data.Options()
        options.autotune.enabled = False  # Its thread can hold up the end of `fit` for many seconds.
        dataset = tf.data.Dataset.from_generator(
            lambda: look_ahead(generate(), 4), output_signature=signature
        )
        return dataset.with_options(options)

    def _generate(self, step: int, replicas: range, num_replicas: int) -> Iterator[Any]:
        batches = self._epochs.batches(step * num_replicas, self.steps_per_epoch(num_replicas) * num_replicas)
        for replica, batch in zip(itertools.cycle(range(num_replicas)), batches):
            if replica in replicas:
                yield self._assemble(batch)

    def _assemble(self, batch: Batch) -> Any:
        rows = batch.rows
        first, last = (rows.splits[np.minimum(batch.chosen + shift, rows.size)] for shift in (0, 1))
        row_of_pair, place_in_row = spread(last - first)
        pairs = rows.pairs[first[row_of_pair] + place_in_row]
        source, source_segments = self._side(batch, 0, pairs, row_of_pair, place_in_row + 1)
        labels, target_segments = self._side(batch, 1, pairs, row_of_pair, place_in_row + 1)

        is_real = target_segments > 0
        is_first = np.diff(target_segments, prepend=0) != 0
        target = np.where(is_first, self.tokenizer.start_id, np.roll(labels, 1, axis=1))
        target = np.where(is_real, target, self.tokenizer.padding_id).astype(np.int32)
        segments = (source_segments, target_segments) if self.layout.is_packed else ()
        return (source, target, *segments), labels, is_real.astype(np.float32)

    def _side(
        self, batch: Batch, side: int, pairs: np.ndarray, row_of_pair: np.ndarray, segment_of_pair: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids and segments of the sources or the targets, each followed by the end token."""
        lengths = batch.tokens.lengths[pairs, side]
        pair, position = spread(lengths + 1)
        tokens = np.full(len(pair), self.tokenizer.end_id)
        inside = position < lengths[pair]
        tokens[inside] = batch.tokens.ids(side, pairs[pair[inside]], position[inside])

        used = np.bincount(row_of_pair, lengths + 1, len(batch.chosen))
        is_real = np.arange(batch.rows.widths[side]) < used[:, None]
        ids = np.full(is_real.shape, self.tokenizer.padding_id, np.int32)
        segments = np.zeros(is_real.shape, np.int32)
        ids[is_real], segments[is_real] = tokens, segment_of_pair[pair]
        return ids, segments
