"""Token accuracy."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.losses import score_tokens, token_weights


@keras.saving.register_keras_serializable("keras_transformer")
class TokenAccuracy(keras.metrics.Mean):
    """The share of real tokens whose label has the highest logit.

    Example:
        ```python
        metrics.TokenAccuracy()(np.array([[4, 2, 0]]), keras.random.normal((1, 3, 10)))
        ```
    """

    def __init__(self, padding_id: int = 0, name: str = "accuracy", dtype: Any = "float32") -> None:
        super().__init__(name=name, dtype=dtype)
        self.padding_id = padding_id

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        labels = tf.convert_to_tensor(y_true)
        correct = score_tokens(tf.convert_to_tensor(y_pred), labels).correct
        super().update_state(correct, token_weights(labels, sample_weight, self.padding_id))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "padding_id": self.padding_id}
