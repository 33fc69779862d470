"""A `Transformer` as the step function of a beam search."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.layers.attention import KeysAndValues
from keras_transformer.layers.base import sizes
from keras_transformer.layers.cache import Step, has_to_grow
from keras_transformer.layers.masks import as_bias
from keras_transformer.model import Transformer


class Cache(NamedTuple):
    histories: tuple[KeysAndValues, ...]  # Each block's self-attention, `beam_size` columns a step.
    memories: tuple[KeysAndValues, ...]  # Each block's view of the source, once for the whole beam.
    memory_mask: tf.Tensor


def begin(model: Transformer, source_ids: tf.Tensor, columns: int = 0) -> Cache:
    """Encode the sources. The histories have room for `columns`, or start empty and grow."""
    memories = model.decoder.project_memory(model.encode(source_ids))
    batch, num_heads, _, head_dim = sizes(memories[0].keys)
    empty = tf.zeros((batch, num_heads, columns, head_dim), memories[0].keys.dtype)
    histories = tuple(KeysAndValues(empty, empty) for _ in memories)
    return Cache(histories, memories, as_bias(model.padding_mask(source_ids))[:, None])


def step(
    model: Transformer,
    output_kernel: tf.Tensor | None,
    tokens: tf.Tensor,
    position: tf.Tensor,
    ancestry: tf.Tensor,
    cache: Cache,
) -> tuple[tf.Tensor, Cache]:
    """The logits that follow `tokens`, `(batch, beam_size)`. See `StepFunction` and `Transformer.logits`."""
    beam_size = tokens.shape[1]
    if has_to_grow(cache.histories[0].keys):
        ancestry = ancestry[:, :, : position + 1]
    batch, _, steps = sizes(ancestry)
    is_ancestor = tf.equal(ancestry[..., None], tf.range(beam_size))
    history_mask = as_bias(tf.reshape(is_ancestor, (batch, 1, beam_size, steps * beam_size)))

    inputs = model.target_embedding.step(tf.reshape(tokens, (-1,)), position)
    where = Step(position, beam_size, history_mask, cache.memory_mask)
    hidden, histories = model.decoder.step(inputs, cache.histories, cache.memories, where)
    return model.logits(hidden, output_kernel), cache._replace(histories=histories)
