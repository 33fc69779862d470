"""Three ops, spelt so that TensorFlow does not hand them to oneDNN.

On many processors it does that by default, and oneDNN then generates code for every new shape. The
shapes in a beam search change at every step, which would make it several times slower.
"""

import numpy as np
import tensorflow as tf

_SHORT_AXIS = 16


def batch_matmul(left: tf.Tensor, right: tf.Tensor, transpose: bool = False) -> tf.Tensor:
    """`tf.matmul(left, right, transpose_b=transpose)`."""
    left = tf.convert_to_tensor(left)
    if left.dtype == tf.float16:  # The op below has no CPU kernel for it.
        return tf.matmul(left, right, transpose_b=transpose)
    return tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=left.dtype, adj_y=transpose)


def softmax(scores: tf.Tensor) -> tf.Tensor:
    """`tf.nn.softmax(scores)`."""
    return tf.exp(tf.nn.log_softmax(scores))


def swap_middle_axes(tensor: tf.Tensor) -> tf.Tensor:
    """`tf.transpose(tensor, (0, 2, 1, 3))`. Two short axes, such as beam and heads, go by a gather."""
    batch, first, second, last = tensor.shape
    if batch is not None or first is None or second is None or max(first, second) > _SHORT_AXIS:
        return tf.transpose(tensor, (0, 2, 1, 3))
    order = np.arange(first * second, dtype=np.int32).reshape(first, second).T
    return tf.gather(tf.reshape(tensor, (-1, first * second, last)), order, axis=1)
