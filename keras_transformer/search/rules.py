"""Rules that change the log-probabilities of the next token, usually by ruling some tokens out."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformer.search.step import NO_TOKEN, Continuations, Step
from keras_transformer.tensors import IMPOSSIBLE, sizes


class Rule:
    """A change to the log-probabilities of the next token, written in TensorFlow's ops.

    A rule may lower them, but must not raise them: the search stops when no hypothesis can win any more.
    Where it would leave a hypothesis no token at all, it is passed over.

    Example:
        ```python
        class AtLeastFiveTokens(search.Rule):
            def __call__(self, log_probabilities, step):
                is_end = tf.range(tokenizer.vocabulary_size) == tokenizer.end_id
                return tf.where(is_end & (step.index < 5), -np.inf, log_probabilities)
        ```
    """

    def __call__(self, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
        """From and to `(rows, vocabulary_size)`."""
        raise NotImplementedError

    def applies(self, step: Step) -> tf.Tensor | bool:
        """Whether it could change anything in this step. If not, it is skipped."""
        return True

    def interferes(self, step: Step, likeliest: Continuations) -> tf.Tensor | bool:
        """Whether it could change these continuations. A step in which no rule could is much faster."""
        return self.applies(step)


class BannedTokens(Rule):
    """Tokens that are never chosen."""

    def __init__(self, ids: Sequence[int]) -> None:
        self.ids = list(ids)

    def __call__(self, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
        is_banned = np.isin(np.arange(log_probabilities.shape[1]), self.ids)
        return tf.where(is_banned, IMPOSSIBLE, log_probabilities)


class NoRepeatedNgrams(Rule):
    """No run of `size` tokens occurs twice. `size` is one number or one for each sentence; 0 allows all."""

    def __init__(self, size: tf.Tensor | int) -> None:
        self._size = tf.cast(size, tf.int32)
        self._is_on = tf.reduce_any(self._size > 0)

    def applies(self, step: Step) -> tf.Tensor:
        return self._is_on

    def __call__(self, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
        ids, size = step.ids, step.rows_of(self._size)[:, None]
        # An earlier token is ruled out if the `size - 1` tokens before it are also the latest ones.
        distances = tf.range(1, tf.maximum(tf.reduce_max(size), 1))
        padded = tf.pad(ids, [(0, 0), (1, 0)], constant_values=NO_TOKEN)
        places = tf.maximum(tf.range(step.index + 1)[:, None] - distances + 1, 0)
        contexts = tf.gather(padded, places, axis=1)
        agrees = tf.equal(contexts[:, :-1], contexts[:, -1:]) | (distances >= size[:, :, None])
        return rule_out(log_probabilities, ids, tf.reduce_all(agrees, 2) & (size > 0))


def rule_out(log_probabilities: tf.Tensor, tokens: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    """Make impossible those of each row's `tokens` that are `chosen`. Both are `(rows, any)`."""
    places = tf.where(chosen)
    entries = tf.stack([places[:, 0], tf.cast(tf.gather_nd(tokens, places), tf.int64)], 1)
    return tf.tensor_scatter_nd_update(log_probabilities, entries, tf.fill(sizes(entries)[:1], IMPOSSIBLE))
