"""A search among a part of the vocabulary, so that the model computes only those logits."""

import numpy as np
import tensorflow as tf

from keras_transformer.search.selection import CHUNK
from keras_transformer.search.step import Step
from keras_transformer.tensors import IMPOSSIBLE, sizes


class Shortlist:
    """The tokens among which a batch is searched: those that every sentence may use, and each one's own.

    A sentence never gets another's tokens, so its result does not depend on its batch.

    Args:
        shared: the ids that every sentence may use, in ascending order.
        is_own: `(batch, vocabulary_size)`, true for the tokens of a sentence's source and of its prefix.

    Attributes:
        tokens: the id of each column of the logits. The shared ones come first.
    """

    def __init__(self, shared: np.ndarray, is_own: tf.Tensor) -> None:
        self.shared, self._vocabulary_size = shared, is_own.shape[1]
        is_shared = np.isin(np.arange(self._vocabulary_size), shared)
        others = tf.cast(tf.where(tf.reduce_any(is_own, 0) & ~is_shared)[:, 0], tf.int32)
        self._listed = tf.concat([shared, others], 0)
        padding = CHUNK - tf.size(self._listed) % CHUNK
        self.tokens = tf.pad(self._listed, [(0, padding)])

        bias = tf.pad(
            tf.where(tf.gather(is_own, others, axis=1), 0.0, IMPOSSIBLE), [(0, 0), (len(shared), 0)]
        )
        self._bias = tf.pad(bias, [(0, 0), (0, padding)], constant_values=IMPOSSIBLE)

    def masked(self, logits: tf.Tensor, step: Step) -> tf.Tensor:
        """Rule out, in each row, the padding and the tokens of other sentences."""
        return logits + step.rows_of(self._bias)

    def widened(self, logits: tf.Tensor) -> tf.Tensor:
        """Masked logits as `(rows, vocabulary_size)`, in which a token that is not listed is impossible."""
        # Such a token reads the last column, which is always padding.
        last = sizes(logits)[1] - 1
        offsets = tf.range(tf.size(self._listed)) - last
        columns = last + tf.math.unsorted_segment_sum(offsets, self._listed, self._vocabulary_size)
        return tf.gather(logits, tf.ensure_shape(columns, (self._vocabulary_size,)), axis=1)
