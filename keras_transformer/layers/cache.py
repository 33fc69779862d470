"""What a decoder block keeps between decoding steps.

A sentence's hypotheses share one cache, to which every step adds one column for each of them. Nothing
is ever reordered: a mask picks out each hypothesis's own ancestors among the columns.
"""

from typing import NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from keras_transformer.layers.attention import KeysAndValues


class Step(NamedTuple):
    """Where one decoding step stands."""

    position: tf.Tensor  # The number of steps before this one.
    beam_size: int
    history_mask: tf.Tensor  # Added to self-attention scores: (batch, 1, beam_size, columns).
    memory_mask: tf.Tensor  # Added to cross-attention scores: (batch, 1, 1, source_length).


def has_to_grow(buffer: tf.Tensor) -> bool:
    """A buffer grows, unless it was given room in advance: XLA needs that, and then writes in place."""
    return tf.executing_eagerly() or buffer.shape[2] is None


def append(buffer: tf.Tensor, columns: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
    """Add one step's columns along axis 2."""
    if has_to_grow(buffer):
        return tf.concat([buffer, columns], axis=2)
    start = position * columns.shape[2] * tf.one_hot(2, buffer.shape.rank, dtype=tf.int32)
    return tf.ensure_shape(dynamic_update_slice(buffer, columns, start), buffer.shape)


def extend(history: KeysAndValues, new: KeysAndValues, position: tf.Tensor) -> KeysAndValues:
    return KeysAndValues(
        append(history.keys, new.keys, position), append(history.values, new.values, position)
    )
