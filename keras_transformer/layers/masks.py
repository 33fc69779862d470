"""Attention masks. They broadcast to `(batch, query_length, key_length)`; true means "may attend"."""

import functools

import tensorflow as tf


def causal_mask(query_length: tf.Tensor | int, key_length: tf.Tensor | int) -> tf.Tensor:
    """Each position may attend to itself and to earlier ones (section 3.2.3)."""
    return (tf.range(query_length)[:, None] >= tf.range(key_length))[None]


def key_padding_mask(is_real: tf.Tensor | None) -> tf.Tensor | None:
    """Turn a Keras mask, `(batch, key_length)`, into an attention mask."""
    return None if is_real is None else tf.expand_dims(is_real, 1)


def segment_mask(query_segments: tf.Tensor, key_segments: tf.Tensor) -> tf.Tensor:
    """In packed rows, a token may attend only to the tokens of its own sentence pair."""
    return tf.equal(query_segments[:, :, None], key_segments[:, None, :])


def segment_positions(segments: tf.Tensor) -> tf.Tensor:
    """Each token's position in its own sentence: the number of earlier tokens in the same segment."""
    length = tf.shape(segments)[1]
    up_to_here = segment_mask(segments, segments) & causal_mask(length, length)
    return tf.reduce_sum(tf.cast(up_to_here, tf.int32), axis=-1) - 1


def with_head_axis(mask: tf.Tensor | None) -> tf.Tensor | None:
    """A mask that broadcasts to `(batch, num_heads, query_length, key_length)`."""
    return mask if mask is None or mask.shape.rank == 4 else tf.expand_dims(mask, -3)


def intersect(*masks: tf.Tensor | None) -> tf.Tensor | None:
    """What all the given masks allow, or None if there is none. If one has a head axis, so has the result."""
    given = [tf.cast(mask, tf.bool) for mask in masks if mask is not None]
    if any(mask.shape.rank == 4 for mask in given):
        given = [with_head_axis(mask) for mask in given]
    return functools.reduce(tf.logical_and, given) if given else None


def as_bias(mask: tf.Tensor) -> tf.Tensor:
    """A mask as a float32 term to add to attention scores."""
    return tf.where(mask, 0.0, -1e9)
