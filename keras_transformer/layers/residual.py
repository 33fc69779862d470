"""The "Add & Norm" around every sublayer (sections 3.1 and 5.4)."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.base import Layer, without_none
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.normalization import LayerNorm
from keras_transformer.options.arguments import takes_options
from keras_transformer.options.model import ResidualOptions
from keras_transformer.registry import serializable
from keras_transformer.tensors import Shape


@serializable
class Residual(Layer):
    """`LayerNorm(x + Dropout(sublayer(x)))`, as in section 3.1.

    With `normalize_first=True` it is `x + Dropout(sublayer(LayerNorm(x)))`. The `sublayer` is any layer
    whose output has the shape of its first input.

    Example:
        ```python
        question, passage = keras.random.normal((2, 5, 32)), keras.random.normal((2, 40, 32))
        layers.Residual(layers.MultiHeadAttention(4, 8))(question, passage)  # Shape (2, 5, 32).
        ```
    """

    @takes_options(ResidualOptions, "sublayer", "dropout", "normalize_first")
    def __init__(self, options: ResidualOptions, sublayer: keras.Layer, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.sublayer = sublayer
        self.dropout = Dropout(options.dropout, dtype=self.dtype_policy, name="dropout")
        self.norm = LayerNorm.for_layer(self)

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        if not self.sublayer.built:
            self.sublayer.build(inputs_shape, *([] if context_shape is None else [context_shape]))
        self.norm.build(inputs_shape)

    def call(
        self,
        inputs: tf.Tensor,
        context: tf.Tensor | None = None,
        attention_mask: tf.Tensor | None = None,
        training: bool = False,
        attention_bias: tf.Tensor | None = None,
        use_causal_mask: bool | None = None,
    ) -> tf.Tensor:
        """The other arguments go to the sublayer if they are given, with `context` as its second."""
        contexts = [] if context is None else [context]
        arguments = without_none(
            attention_mask=attention_mask, attention_bias=attention_bias, use_causal_mask=use_causal_mask
        )

        def sublayer(hidden: tf.Tensor) -> tf.Tensor:
            outputs = tf.cast(self.sublayer(hidden, *contexts, **arguments), inputs.dtype)
            return self.dropout.call(outputs, training)

        if self.options.normalize_first:
            return inputs + sublayer(self.norm(inputs))
        return self.norm(inputs + sublayer(inputs))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sublayer": keras.saving.serialize_keras_object(self.sublayer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Residual":
        return cls(**{**config, "sublayer": keras.saving.deserialize_keras_object(config["sublayer"])})
