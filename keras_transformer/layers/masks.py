"""Attention masks. They broadcast to `(batch, query_length, key_length)`; true means "may attend"."""

import functools

import tensorflow as tf

from keras_transformer.layers.ops import ops
from keras_transformer.tensors import IMPOSSIBLE


def key_padding_mask(is_real: tf.Tensor | None) -> tf.Tensor | None:
    """Turn a Keras mask, `(batch, key_length)`, into an attention mask."""
    return None if is_real is None else tf.expand_dims(is_real, 1)


def segment_mask(query_segments: tf.Tensor, key_segments: tf.Tensor) -> tf.Tensor:
    """In packed rows, a token may attend only to the tokens of its own sentence pair."""
    return tf.equal(query_segments[:, :, None], key_segments[:, None, :])


def segment_positions(segments: tf.Tensor) -> tf.Tensor:
    """Each token's position in its own sentence: the number of earlier tokens in the same segment."""
    columns = tf.range(tf.shape(segments)[1])
    up_to_here = segment_mask(segments, segments) & (columns <= columns[:, None])
    return tf.reduce_sum(tf.cast(up_to_here, tf.int32), axis=-1) - 1


def with_head_axis(mask: tf.Tensor | None) -> tf.Tensor | None:
    """A mask or a bias that broadcasts to `(batch, num_heads, query_length, key_length)`."""
    return mask if mask is None or mask.shape.rank == 4 else tf.expand_dims(mask, -3)


def intersect(*masks: tf.Tensor | None) -> tf.Tensor | None:
    """What all the given masks allow, or None if there is none. If one has a head axis, so has the result."""
    given = [tf.cast(mask, tf.bool) for mask in masks if mask is not None]
    if any(mask.shape.rank == 4 for mask in given):
        given = [with_head_axis(mask) for mask in given]
    return functools.reduce(tf.logical_and, given) if given else None


def as_bias(mask: tf.Tensor) -> tf.Tensor:
    """A mask as a float32 term to add to attention scores."""
    return tf.where(mask, 0.0, IMPOSSIBLE)


def masked_softmax(scores: tf.Tensor, mask: tf.Tensor | None, bias: tf.Tensor | None) -> tf.Tensor:
    """The softmax of `scores + bias` over the allowed keys, computed in float32.

    A query with no allowed key gets weights of zero. A mask of floats is added, as a bias is.
    """
    logits = tf.cast(scores, tf.float32)
    if bias is not None:
        logits += tf.cast(bias, tf.float32)
    if mask is None:
        return tf.cast(ops().softmax(logits), scores.dtype)
    if (mask := tf.convert_to_tensor(mask)).dtype.is_floating:
        return tf.cast(masked_softmax(logits, None, mask), scores.dtype)
    weights = ops().softmax(logits + as_bias(tf.cast(mask, tf.bool))) * tf.cast(mask, tf.float32)
    return tf.cast(weights, scores.dtype)
