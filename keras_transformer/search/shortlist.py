"""A search among a part of the vocabulary, so that the model computes only those logits."""

import numpy as np
import tensorflow as tf

from keras_transformer.search.selection import CHUNK
from keras_transformer.search.step import NO_TOKEN, Step
from keras_transformer.tensors import IMPOSSIBLE, sizes


class Shortlist:
    """The tokens among which a batch is searched: those that every sentence may use, and each one's own.

    A sentence never gets another's tokens, so its result does not depend on its batch.

    Args:
        shared: the ids that every sentence may use, in ascending order.
        own_ids: `(batch, length)`, padded with -1. These are the sentence's source and its prefix.

    Attributes:
        tokens: the id of each column of the logits. The shared ones come first.
    """

    def __init__(self, shared: np.ndarray, own_ids: tf.Tensor, vocabulary_size: int) -> None:
        self.shared, self._vocabulary_size = shared, vocabulary_size
        is_shared = np.isin(np.arange(NO_TOKEN, vocabulary_size), [NO_TOKEN, *shared])
        others = tf.unique(tf.gather_nd(own_ids, tf.where(~tf.gather(is_shared, own_ids - NO_TOKEN)))).y
        self._listed = tf.concat([shared, others], 0)
        padding = CHUNK - tf.size(self._listed) % CHUNK
        self.tokens = tf.pad(self._listed, [(0, padding)])

        is_own = tf.reduce_any(tf.equal(own_ids[:, :, None], others), 1)
        bias = tf.pad(tf.where(is_own, 0.0, IMPOSSIBLE), [(0, 0), (len(shared), 0)])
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
