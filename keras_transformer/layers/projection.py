"""The affine map `xW + b`."""

from typing import Any

import tensorflow as tf

from keras_transformer.layers import kernels
from keras_transformer.layers.base import Layer, Shape, read, serializable, sizes


def flat_matmul(inputs: tf.Tensor, matrix: tf.Tensor, transpose: bool = False) -> tf.Tensor:
    """Multiply the last axis by a matrix as one 2-D product, which is faster than a batch of them."""
    if inputs.shape.rank == 2:
        return tf.matmul(inputs, matrix, transpose_b=transpose)
    *leading, width = sizes(inputs)
    outputs = tf.matmul(tf.reshape(inputs, (-1, width)), matrix, transpose_b=transpose)
    return tf.reshape(outputs, (*leading, outputs.shape[-1]))


@serializable
class Projection(Layer):
    """`keras.layers.Dense` without an activation, and with a cheaper form for a decoding step."""

    def __init__(self, units: int, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.use_bias = use_bias

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight((input_shape[-1], self.units), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias") if self.use_bias else None

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._add_bias(flat_matmul(inputs, read(self.kernel, inputs)))

    def step(self, rows: tf.Tensor) -> tf.Tensor:
        """`call` for a decoding step's rows, whose number keeps changing. See `kernels`."""
        return self._add_bias(kernels.batch_matmul(rows, read(self.kernel, rows)))

    def _add_bias(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs if self.bias is None else tf.nn.bias_add(outputs, read(self.bias, outputs))

    def compute_output_shape(self, input_shape: Shape = (), **_: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "use_bias": self.use_bias}
