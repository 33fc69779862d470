"""A `Transformer` as the step function of a beam search."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.layers.attention import KeysAndValues
from keras_transformer.layers.base import sizes
from keras_transformer.layers.cache import Rows, Step, append, has_to_grow
from keras_transformer.layers.masks import as_bias
from keras_transformer.model import Transformer

_STEPS_BETWEEN_PRUNINGS = 8


class Cache(NamedTuple):
    histories: tuple[KeysAndValues, ...]  # Each block's self-attention, `beam_size` columns a step.
    ancestry: tf.Tensor  # (batch, beam_size, columns): 0 for a hypothesis's own columns, else very negative.
    memories: tuple[KeysAndValues, ...]  # Each block's view of the source, once for the whole beam.
    memory_mask: tf.Tensor  # (batch, 1, source_length), likewise.


def begin(model: Transformer, source_ids: tf.Tensor, beam_size: int, steps: int = 0) -> Cache:
    """Encode the sources. The histories have room for `steps`, or start empty and grow."""
    memories = model.decoder.project_memory(model.encode(source_ids))
    batch, num_heads, _, head_dim = sizes(memories[0].keys)
    empty = tf.zeros((batch, num_heads, steps * beam_size, head_dim), memories[0].keys.dtype)
    histories = tuple(KeysAndValues(empty, empty) for _ in memories)
    ancestry = as_bias(tf.zeros((batch, beam_size, steps * beam_size), tf.bool))
    return Cache(histories, ancestry, memories, as_bias(model.padding_mask(source_ids)))


def step(
    model: Transformer,
    output_kernel: tf.Tensor | None,
    tokens: tf.Tensor,
    parents: tf.Tensor,
    rows: Rows,
    position: tf.Tensor,
    cache: Cache,
) -> tuple[tf.Tensor, Cache]:
    """The logits that follow `tokens`, `(batch, beam_size)`. See `StepFunction` and `Transformer.logits`."""
    histories, ancestry = cache.histories, tf.gather(cache.ancestry, parents, batch_dims=1)
    if has_to_grow(ancestry):
        is_due = tf.equal((position + 1) % _STEPS_BETWEEN_PRUNINGS, 0)
        histories, ancestry = tf.cond(
            is_due, lambda: _prune(histories, ancestry), lambda: (histories, ancestry)
        )
    itself = tf.tile(as_bias(np.eye(rows.beam_size, dtype=bool))[None], (sizes(tokens)[0], 1, 1))
    ancestry = append(ancestry, itself, position)

    inputs = model.target_embedding.step(rows.collect(tf.reshape(tokens, (-1,))), position)
    where = Step(position, rows, ancestry[:, :, None, None], cache.memory_mask[:, :, None, None])
    hidden, histories = model.decoder.step(inputs, histories, cache.memories, where)
    return model.logits(hidden, output_kernel), cache._replace(histories=histories, ancestry=ancestry)


def _prune(
    histories: tuple[KeysAndValues, ...], ancestry: tf.Tensor
) -> tuple[tuple[KeysAndValues, ...], tf.Tensor]:
    """Drop the columns from which no hypothesis descends.

    A beam's hypotheses differ only in their last few tokens, so little more than one column a step is left.
    A sentence that needs fewer columns than another keeps some unused ones, still masked.
    """
    is_used = tf.cast(tf.equal(tf.reduce_max(ancestry, 1), 0), tf.int32)
    kept = tf.math.top_k(is_used, tf.reduce_max(tf.reduce_sum(is_used, 1))).indices
    return tf.nest.map_structure(lambda x: tf.gather(x, kept, axis=2, batch_dims=1), (histories, ancestry))
