"""Helpers for the tensors of any backend: shapes, a few operations, and the score that stands for "never".

Some operations take a shorter way under TensorFlow. There `keras.ops` would add ops to each decoding step, or
slow down the first sentences, which run op by op.

Code for every backend writes `x = x + y`, since under PyTorch `+=` changes `x` in place.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
from keras import ops

BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax

Tensor: TypeAlias = Any  # Of whichever backend Keras uses.
Shape = tuple[int | None, ...]

# The log-probability of what cannot happen. It is finite, so that sums of it stay valid JSON numbers.
IMPOSSIBLE = -1e9


def sizes(tensor: Tensor) -> list[Any]:
    """The shape of a tensor. Sizes that are known while tracing are Python integers, and cost no op."""
    static = list(tensor.shape)
    if None not in static:
        return static
    dynamic = tf.unstack(tf.shape(tensor))  # Only TensorFlow leaves sizes open.
    return [run_time if size is None else size for size, run_time in zip(static, dynamic, strict=True)]


def reshape(tensor: Tensor, shape: Sequence[Any]) -> Tensor:
    return tf.reshape(tensor, shape) if BACKEND == "tensorflow" else ops.reshape(tensor, shape)


def reshape_positions(sequences: Tensor, *shape: int) -> Tensor:
    """Give each position of `(batch, length, ...)` another shape. One known size saves the shape ops."""
    batch, length = sequences.shape[:2]
    leading = (-1, length) if length else (batch, -1) if batch else sizes(sequences)[:2]
    return reshape(sequences, (*leading, *shape))


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    """`ops.cast`. In a float32 model, nearly every cast has nothing to do."""
    if BACKEND == "tensorflow" and getattr(tensor, "dtype", None) is tf.as_dtype(dtype):
        return tensor
    return ops.cast(tensor, dtype)


def add_bias(inputs: Tensor, bias: Tensor) -> Tensor:
    return tf.nn.bias_add(inputs, bias) if BACKEND == "tensorflow" else inputs + bias


def gather(table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """`ops.take`, in which a negative index is out of range. That is an error, or under JAX gives NaN."""
    if BACKEND == "tensorflow":
        return tf.gather(table, indices, axis=axis)
    return ops.take(table, ops.where(indices < 0, table.shape[axis], indices), axis)


def matmul(left: Tensor, right: Tensor, transpose_b: bool = False) -> Tensor:
    """`ops.matmul`, which may read `right` with its last two axes swapped."""
    if BACKEND == "tensorflow":
        return tf.matmul(left, right, transpose_b=transpose_b)
    return ops.matmul(left, ops.swapaxes(right, -1, -2) if transpose_b else right)


def has_value(tensor: Tensor) -> bool:
    """Whether Python can read the tensor now. It cannot while a function is being traced."""
    if BACKEND == "tensorflow":
        return tf.executing_eagerly()
    return not (
        isinstance(tensor, jax.core.Tracer) if BACKEND == "jax" else getattr(tensor, "is_meta", False)
    )


def with_gradient(outputs: Tensor, inputs: Tensor, rule: Callable[..., Tensor], *known: Tensor) -> Tensor:
    """`outputs`, through which the gradient of `inputs` is `rule(upstream, *known)`."""

    @ops.custom_gradient
    def attach(_: Tensor, outputs: Tensor, *known: Tensor) -> Any:
        def gradient(*arguments: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
            # PyTorch passes the upstream gradient by name, and the others pass it first.
            return rule(arguments[0] if upstream is None else upstream, *known), *[None] * (1 + len(known))

        return outputs, gradient

    return attach(inputs, ops.stop_gradient(outputs), *known)
