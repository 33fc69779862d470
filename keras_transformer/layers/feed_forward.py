"""The position-wise feed-forward network (section 3.3)."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.base import Layer, Shape, require_positive, serializable
from keras_transformer.layers.projection import Projection


@serializable
class FeedForward(Layer):
    """Equation 2: `max(0, x W₁ + b₁) W₂ + b₂`, the same at every position (section 3.3).

    Args:
        intermediate_dim: the inner width, d_ff.
        activation: a Keras activation or its name.
    """

    def __init__(self, intermediate_dim: int, activation: Any = "relu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(intermediate_dim=intermediate_dim)
        self.intermediate_dim = intermediate_dim
        self.activation = keras.activations.get(activation)

    def build(self, input_shape: Shape) -> None:
        hidden_dim: Any = input_shape[-1]
        self.expand = Projection(self.intermediate_dim, dtype=self.dtype_policy, name="expand")
        self.contract = Projection(hidden_dim, dtype=self.dtype_policy, name="contract")
        self.expand.build(input_shape)
        self.contract.build((None, self.intermediate_dim))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.contract.call(self.activation(self.expand.call(inputs)))

    def step(self, rows: tf.Tensor) -> tf.Tensor:
        """`call` for one new token a hypothesis, `(rows, hidden_dim)`."""
        return self.contract.step(self.activation(self.expand.step(rows)))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "intermediate_dim": self.intermediate_dim,
            "activation": keras.activations.serialize(self.activation),
        }
