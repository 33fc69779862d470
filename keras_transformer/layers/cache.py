"""Attention in one decoding step, and what a decoder block keeps between steps.

A sentence's hypotheses share one cache, to which every step adds one column for each of them. It is never
reordered with the beam: a mask picks out each hypothesis's own ancestors among the columns.
"""

from typing import NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from keras_transformer.layers import kernels
from keras_transformer.layers.attention import KeysAndValues, MultiHeadAttention, scaled_dot_product_attention


class Rows(NamedTuple):
    """Which places of the beams, `(batch, beam_size)`, get a row in a step's products with weights."""

    beam_size: int
    # (rows,), into the flattened beams. None means all, in order.
    place_of_row: tf.Tensor | None = None
    # (batch, beam_size). A place without a row borrows its beam's first.
    row_of_place: tf.Tensor | None = None

    @classmethod
    def of(cls, is_live: tf.Tensor) -> "Rows":
        """A row for each true place, of which there must be at least one."""
        flat, beam_size = tf.reshape(is_live, (-1,)), is_live.shape[1]
        places = tf.reshape(tf.where(flat), (-1,))
        rows = tf.reshape(tf.cumsum(tf.cast(flat, tf.int32), exclusive=True), (-1, beam_size))
        # Another sentence's row could bring a NaN, which no mask removes. Only a beam that is done gets one.
        borrowed = tf.minimum(rows[:, :1], tf.size(places) - 1)
        return cls(beam_size, places, tf.where(is_live, rows, borrowed))

    def collect(self, places: tf.Tensor) -> tf.Tensor:
        """`(batch * beam_size, ...)` to `(rows, ...)`."""
        return places if self.place_of_row is None else tf.gather(places, self.place_of_row)

    def spread(self, rows: tf.Tensor, *shape: int) -> tf.Tensor:
        """`(rows, ...)` to `(batch, beam_size, *shape)`."""
        places = rows if self.row_of_place is None else tf.gather(rows, self.row_of_place)
        return tf.reshape(places, (-1, self.beam_size, *shape))


class Step(NamedTuple):
    """Where one decoding step stands. The masks are added to attention scores."""

    position: tf.Tensor  # The number of steps before this one.
    rows: Rows
    history_mask: tf.Tensor  # (batch, beam_size, 1, 1, columns)
    memory_mask: tf.Tensor  # (batch, 1, 1, 1, source_length)


def has_to_grow(buffer: tf.Tensor) -> bool:
    """A buffer grows, unless it was given room in advance: XLA needs that, and then writes in place."""
    return tf.executing_eagerly() or buffer.shape[2] is None


def append(buffer: tf.Tensor, columns: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
    """Add one step's columns along axis 2."""
    if has_to_grow(buffer):
        return tf.concat([buffer, columns], axis=2)
    start = position * columns.shape[2] * tf.one_hot(2, buffer.shape.rank, dtype=tf.int32)
    return tf.ensure_shape(dynamic_update_slice(buffer, columns, start), buffer.shape)


def extend(heads: MultiHeadAttention, history: KeysAndValues, inputs: tf.Tensor, step: Step) -> KeysAndValues:
    """The history with the keys and values of `inputs`, `(rows, hidden_dim)`."""

    def add(buffer: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        new = step.rows.spread(new, heads.num_heads, buffer.shape[3])
        return append(buffer, kernels.swap_middle_axes(new), step.position)

    return KeysAndValues(*map(add, history, (heads.to_keys.step(inputs), heads.to_values.step(inputs))))


def attend(
    heads: MultiHeadAttention, inputs: tf.Tensor, cached: KeysAndValues, mask: tf.Tensor, rows: Rows
) -> tf.Tensor:
    """`heads` from `inputs`, `(rows, hidden_dim)`, to their sentences' cached keys and values.

    Each hypothesis is a query of length 1, to which the cache is broadcast. TensorFlow takes up to four
    times as long for one product with the whole beam as for these products with vectors.
    """
    queries = rows.spread(heads.to_queries.step(inputs), heads.num_heads, 1, heads.key_dim)
    keys, values = (tf.expand_dims(tensor, 1) for tensor in cached)
    attended = scaled_dot_product_attention(queries, keys, values, mask)
    return heads.to_outputs.step(rows.collect(tf.reshape(attended, (-1, heads.num_heads * heads.value_dim))))
