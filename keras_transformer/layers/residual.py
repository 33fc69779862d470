"""Layer normalisation, and the "Add & Norm" around every sublayer (sections 3.1 and 5.4)."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.base import Layer, without_none
from keras_transformer.layers.dropout import Dropout
from keras_transformer.options.base import takes_options
from keras_transformer.options.model import NormalizationOptions, ResidualOptions
from keras_transformer.tensors import Shape


@keras.saving.register_keras_serializable("keras_transformer")
class LayerNorm(Layer):
    """Gives each position mean 0 and variance 1, in float32, and then a learned scale and offset.

    With `normalization="rms"` the mean is left as it is, and there is no offset.
    """

    @takes_options(NormalizationOptions)
    def __init__(self, options: NormalizationOptions, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)

    @classmethod
    def for_layer(cls, owner: Layer) -> "LayerNorm":
        return cls(**owner.options.values(NormalizationOptions), dtype=owner.dtype_policy, name="norm")

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(input_shape[-1:], "ones", autocast=False, name="scale")
        self.offset = None
        if self.options.normalization == "layer":
            self.offset = self.add_weight(input_shape[-1:], "zeros", autocast=False, name="offset")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        values = tf.cast(inputs, tf.float32)
        if self.options.normalization == "layer":
            values -= tf.reduce_mean(values, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(values), -1, keepdims=True)
        values *= tf.math.rsqrt(variance + self.options.normalization_epsilon)
        values *= tf.cast(self.scale.value, tf.float32)
        if self.offset is not None:
            values += tf.cast(self.offset.value, tf.float32)
        return tf.cast(values, inputs.dtype)


@keras.saving.register_keras_serializable("keras_transformer")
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
