"""The few TensorFlow ops in which the layers spend their time.

An engine may put equivalent ops in their place while it traces a search, if those run faster there.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

from keras_transformer.tensors import sizes


class Ops:
    def matmul(self, left: tf.Tensor, right: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        return tf.matmul(left, right, transpose_b=transpose_b)

    def softmax(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(scores)

    def swap_middle_axes(self, tensor: tf.Tensor) -> tf.Tensor:
        """`(batch, length, heads, width)` to `(batch, heads, length, width)`, or back."""
        _, first, second, last = tensor.shape
        if 1 in (first, second) and None not in (first, second, last):  # As in a decoding step.
            return tf.reshape(tensor, (-1, second, first, last))
        return tf.transpose(tensor, (0, 2, 1, 3))

    def project(self, inputs: tf.Tensor, matrix: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        """Multiply the last axis by a weight matrix, as one 2-D product, which beats a batch of products."""
        matrix = tf.cast(tf.convert_to_tensor(matrix), inputs.dtype)
        if inputs.shape.rank == 2:
            return self.matmul(inputs, matrix, transpose_b)
        *leading, width = sizes(inputs)
        outputs = self.matmul(tf.reshape(inputs, (-1, width)), matrix, transpose_b)
        return tf.reshape(outputs, (*leading, outputs.shape[-1]))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_PLAIN = Ops()
_current = contextvars.ContextVar("ops", default=_PLAIN)


def ops() -> Ops:
    return _current.get()
