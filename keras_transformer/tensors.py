"""Shapes, a loop, and the score that stands for "never"."""

from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

Shape = tuple[int | None, ...]
State = TypeVar("State")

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
    """Give each position of `(batch, length, ...)` another shape. A known length needs no shape ops."""
    leading = (-1, sequences.shape[1]) if sequences.shape[1] else sizes(sequences)[:2]
    return tf.reshape(sequences, (*leading, *shape))


def for_each(items: tf.Tensor, update: Callable[[tf.Tensor, State], State], state: State) -> State:
    """A loop over a vector, in which `update(item, state)` gives the next state."""
    return tf.while_loop(
        lambda index, _: index < tf.size(items),
        lambda index, state: (index + 1, update(items[index], state)),
        (0, state),
        parallel_iterations=1,
    )[1]
