"""The position-wise feed-forward network (section 3.3), and its gated form (Shazeer, 2020)."""

from typing import Unpack

import keras

from keras_transformer.layers.base import Layer, get_activation
from keras_transformer.layers.projection import add_projection
from keras_transformer.options.keywords import Activation, FeedForwardKeywords
from keras_transformer.options.model import FeedForwardOptions
from keras_transformer.tensors import Shape, Tensor


@keras.saving.register_keras_serializable("keras_transformer")
class FeedForward(Layer):
    """Equation 2: `max(0, x W₁ + b₁) W₂ + b₂`, the same at every position (section 3.3).

    With `gated=True` it is `(activation(x W_gate) * x W₁) W₂`.

    Example:
        ```python
        swiglu = layers.FeedForward(128, "silu", gated=True, use_bias=False)
        swiglu(keras.random.normal((2, 5, 32)))  # Shape (2, 5, 32).
        ```
    """

    def __init__(
        self,
        intermediate_dim: int = FeedForwardOptions.intermediate_dim,
        activation: Activation = FeedForwardOptions.activation,
        **kwargs: Unpack[FeedForwardKeywords],
    ) -> None:
        options, others = FeedForwardOptions.split(
            kwargs, intermediate_dim=intermediate_dim, activation=activation
        )
        super().__init__(options, **others)
        self.activation = get_activation(options.activation)

    def build(self, input_shape: Shape) -> None:
        hidden_dim, inner_dim = input_shape[-1], self.options.intermediate_dim
        self.gate = add_projection(self, "gate", hidden_dim, inner_dim) if self.options.gated else None
        self.expand = add_projection(self, "expand", hidden_dim, inner_dim)
        self.contract = add_projection(self, "contract", inner_dim, hidden_dim, is_output=True)

    def call(self, inputs: Tensor) -> Tensor:
        if self.gate is None:
            return self.contract(self.activation(self.expand(inputs)))
        return self.contract(self.activation(self.gate(inputs)) * self.expand(inputs))
