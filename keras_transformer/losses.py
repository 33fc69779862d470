"""Label-smoothed cross-entropy (section 5.4)."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_transformer.errors import require_rate


class TokenScores(NamedTuple):
    """Each has the shape of the labels."""

    loss: tf.Tensor  # Cross-entropy against the smoothed labels.
    negative_log_likelihood: tf.Tensor  # The negative log-probability of the label.
    correct: tf.Tensor  # 1 where no logit is above the label's.


def score_tokens(logits: tf.Tensor, labels: tf.Tensor, smoothing: float = 0.0) -> TokenScores:
    """Score `(..., vocabulary_size)` logits in float32. Only `loss` has a gradient.

    The gradient, `softmax - smoothed labels`, is written by hand: it takes one pass over the logits
    where automatic differentiation takes several.
    """
    vocabulary_size = logits.shape[-1]
    flat_labels = tf.reshape(tf.cast(labels, tf.int32), (-1,))

    @tf.custom_gradient
    def score(logits: tf.Tensor) -> Any:
        highest = tf.reduce_max(logits, -1)
        log_total = highest + tf.math.log(tf.reduce_sum(tf.exp(logits - highest[:, None]), -1))
        chosen = tf.gather(logits, flat_labels, batch_dims=1)
        loss = log_total - (1 - smoothing) * chosen - smoothing * tf.reduce_mean(logits, -1)

        def gradient(upstream: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
            floor = smoothing / vocabulary_size
            smoothed = tf.one_hot(flat_labels, vocabulary_size, 1 - smoothing + floor, floor)
            return (tf.exp(logits - log_total[:, None]) - smoothed) * upstream[:, None]

        return (loss, log_total - chosen, tf.cast(chosen >= highest, tf.float32)), gradient

    scores = score(tf.cast(tf.reshape(logits, (-1, vocabulary_size)), tf.float32))
    return TokenScores(*(tf.reshape(values, tf.shape(labels)) for values in scores))


@keras.saving.register_keras_serializable("keras_transformer")
class SmoothedCrossEntropy(keras.losses.Loss):
    """Cross-entropy of logits against integer labels, averaged over real tokens (section 5.4).

    Args:
        smoothing: the share of probability, ε_ls, that is spread evenly over the vocabulary.
        padding_id: the label that does not count.

    Example:
        ```python
        labels, logits = np.array([[4, 2, 0]]), keras.random.normal((1, 3, 10))
        losses.SmoothedCrossEntropy(smoothing=0.1)(labels, logits)  # The mean over the two real tokens.
        ```
    """

    def __init__(self, smoothing: float = 0.1, padding_id: int = 0, name: str = "smoothed_cross_entropy"):
        super().__init__(name=name, dtype="float32")
        require_rate(smoothing=smoothing)
        self.smoothing = smoothing
        self.padding_id = padding_id

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        return score_tokens(y_pred, y_true, self.smoothing).loss

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        labels = tf.convert_to_tensor(y_true)
        weights = token_weights(labels, sample_weight, self.padding_id)
        total = tf.reduce_sum(self.call(labels, tf.convert_to_tensor(y_pred)) * weights)
        return tf.math.divide_no_nan(total, tf.reduce_sum(weights))

    def get_config(self) -> dict[str, Any]:
        return {"smoothing": self.smoothing, "padding_id": self.padding_id, "name": self.name}


def token_weights(labels: tf.Tensor, sample_weight: tf.Tensor | None, padding_id: int) -> tf.Tensor:
    """A weight for each label: 0 for padding, else the weight given for the token or its row, or 1."""
    weights = tf.cast(tf.not_equal(labels, padding_id), tf.float32)
    if sample_weight is None:
        return weights
    sample_weight = tf.cast(sample_weight, tf.float32)
    is_by_row = sample_weight.shape.rank == 1 and weights.shape.rank == 2
    return weights * (sample_weight[:, None] if is_by_row else sample_weight)
