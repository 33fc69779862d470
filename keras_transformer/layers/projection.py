"""The affine map `xW + b`."""

from typing import Any

import tensorflow as tf

from keras_transformer.layers import kernels
from keras_transformer.layers.base import Layer, Shape, read, serializable, sizes


def flat_matmul(inputs: tf.Tensor, matrix: tf.Tensor, transpose: bool = False) -> tf.Tensor:
    """Multiply the last axis by a matrix as one 2-D product, which is faster than a batch of them."""
    if inputs.shape.rank == 2:
        return kernels.batch_matmul(inputs, matrix, transpose)
    *leading, width = sizes(inputs)
    outputs = kernels.batch_matmul(tf.reshape(inputs, (-1, width)), matrix, transpose)
    return tf.reshape(outputs, (*leading, outputs.shape[-1]))


@serializable
class Projection(Layer):
    """`keras.layers.Dense` without an activation, whose `call` is cheap enough for a decoding step."""

    def __init__(self, units: int, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.use_bias = use_bias

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight((input_shape[-1], self.units), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias") if self.use_bias else None

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        outputs = flat_matmul(inputs, read(self.kernel, inputs))
        return outputs if self.bias is None else tf.nn.bias_add(outputs, read(self.bias, inputs))

    def compute_output_shape(self, input_shape: Shape = (), **_: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "use_bias": self.use_bias}
