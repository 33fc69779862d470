"""Layer normalisation (section 3.1)."""

import tensorflow as tf

from keras_transformer.layers.base import Layer, Shape, read, serializable

EPSILON = 1e-5


@serializable
class LayerNorm(Layer):
    """Gives each position mean 0 and variance 1, in float32, then a learned scale and offset.

    Unlike `keras.layers.LayerNormalization`, its `call` is safe and cheap in a decoding step.
    """

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(input_shape[-1:], "ones", autocast=False, name="scale")
        self.offset = self.add_weight(input_shape[-1:], "zeros", autocast=False, name="offset")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        values = tf.cast(inputs, tf.float32)
        centred = values - tf.reduce_mean(values, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        normalized = centred * tf.math.rsqrt(variance + EPSILON)
        return tf.cast(normalized * read(self.scale, values) + read(self.offset, values), inputs.dtype)
