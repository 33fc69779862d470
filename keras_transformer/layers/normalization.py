"""Layer normalisation (section 3.1), and its root-mean-square form (Zhang and Sennrich, 2019)."""

from typing import Any

import tensorflow as tf

from keras_transformer.layers.base import Layer
from keras_transformer.options.arguments import takes_options
from keras_transformer.options.model import NormalizationOptions
from keras_transformer.registry import serializable
from keras_transformer.tensors import Shape


@serializable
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
