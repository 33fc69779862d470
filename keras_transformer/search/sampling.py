"""Drawing each next token at random, in place of taking the likeliest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.search.selection import Continuations, Step
from keras_transformer.tensors import IMPOSSIBLE


class Sampling(NamedTuple):
    """Chooses continuations for a beam of 1. The fields are scalar tensors, so new values need no tracing.

    A sequence's draws depend only on the seed and on its place in the batch.
    """

    temperature: tf.Tensor
    top_k: tf.Tensor
    top_p: tf.Tensor
    seed: tf.Tensor

    def __call__(
        self, logits: tf.Tensor, log_probabilities: tf.Tensor, banned_ids: Sequence[int], step: Step
    ) -> Continuations:
        logits, vocabulary_size = step.rows.to_places(logits)[:, 0], logits.shape[1]
        is_banned = np.isin(np.arange(vocabulary_size), banned_ids)
        ranked, tokens = tf.math.top_k(
            tf.where(is_banned, IMPOSSIBLE, logits), tf.minimum(self.top_k, np.count_nonzero(~is_banned))
        )
        probabilities = tf.nn.softmax((ranked - ranked[:, :1]) / self.temperature)
        is_in_nucleus = tf.cumsum(probabilities, 1, exclusive=True) < self.top_p
        cumulative = tf.cumsum(tf.where(is_in_nucleus, probabilities, 0.0), 1)

        seed = tf.stack([self.seed, tf.cast(step.index, self.seed.dtype)])
        draws = tf.gather(
            tf.random.stateless_uniform([tf.reduce_max(step.sentences) + 1], seed), step.sentences
        )
        ranks = tf.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:])
        ranks = tf.reshape(tf.minimum(ranks, tf.shape(tokens)[1] - 1), (-1, 1))
        chosen = tf.gather(tokens, ranks, batch_dims=1)
        totals = log_probabilities + tf.gather(tf.nn.log_softmax(logits), chosen, batch_dims=1)
        return Continuations(totals, tf.zeros_like(chosen), chosen)
