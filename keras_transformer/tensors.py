"""Helpers for tensors of any subject: shapes, and the score that stands for "never"."""

from typing import Any

import tensorflow as tf

Shape = tuple[int | None, ...]

# The log-probability of what cannot happen. It is finite, so that sums of it stay valid JSON numbers.
IMPOSSIBLE = -1e9


def sizes(tensor: tf.Tensor) -> list[Any]:
    """The shape of a tensor. Sizes that are known while tracing are Python integers, and cost no op."""
    static = tensor.shape.as_list()
    if None not in static:
        return static
    dynamic = tf.unstack(tf.shape(tensor))
    return [run_time if size is None else size for size, run_time in zip(static, dynamic, strict=True)]


def reshape_positions(sequences: tf.Tensor, *shape: int) -> tf.Tensor:
    """Give each position of `(batch, length, ...)` another shape. One known size saves the shape ops."""
    batch, length = sequences.shape[:2]
    leading = (-1, length) if length else (batch, -1) if batch else sizes(sequences)[:2]
    return tf.reshape(sequences, (*leading, *shape))
