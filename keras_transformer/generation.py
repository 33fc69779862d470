"""Generating token ids from any model that is built from the layers."""

import random
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.engines.beam_cache import BeamCache
from keras_transformer.engines.keras_engine import (
    LogitsFunction,
    Stepper,
    require_cacheable,
    require_room,
    vocabulary_size_of,
)
from keras_transformer.errors import InputError, is_integer, require, require_positive
from keras_transformer.keras_internals import all_layers
from keras_transformer.layers import LearnedPositions
from keras_transformer.machine import refuse_forked_child
from keras_transformer.options.keywords import GenerationKeywords
from keras_transformer.options.search import GenerationOptions, seed_of_row
from keras_transformer.search.beam import BeamSearch, Bounds, Steering
from keras_transformer.search.step import NO_TOKEN
from keras_transformer.search.strategies import Sampling

# For each model that is alive, what its last search was traced for, the trace, and its vocabulary's size.
_last_traces: weakref.WeakKeyDictionary[LogitsFunction, tuple[Any, Callable[..., tf.Tensor], int]]
_last_traces = weakref.WeakKeyDictionary()


def generate(
    model: LogitsFunction,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    *,
    context: Any = None,
    end_id: int | None = None,
    banned_ids: Sequence[int] = (),
    **options: Unpack[GenerationKeywords],
) -> list[list[int]]:
    """Continue each prompt, greedily unless the options ask for a beam or for sampling.

    The first call traces a graph. Later calls reuse it, unless the beam's width or the banned ids change.

    Args:
        model: a Keras model or a function that maps `ids`, or `(context, ids)`, to logits of the shape
            `(batch, length, vocabulary_size)`. A `Transformer` is one, with source ids as its context.
        prompts: a list of ids for each sequence. They may differ in length, but none may be empty.
        max_new_tokens: the most tokens to add to each.
        context: an array with a row for each prompt, such as audio frames, or a tuple of such arrays.
        end_id: the token that ends a sequence. It is left out of the result.
        banned_ids: tokens that are never chosen.
        **options: `beam_size` and `length_penalty`; or `temperature`, `top_k`, `top_p` and `seed`.

    Returns:
        The new ids of each prompt.

    Example:
        ```python
        ids = keras.Input((None,), dtype="int32")
        hidden = layers.Decoder(2, 4, 64, position_encoding="rotary")(layers.TokenEmbedding(100, 32)(ids))
        language_model = keras.Model(ids, keras.layers.Dense(100)(hidden))
        generate(language_model, [[5, 8, 2], [7]], max_new_tokens=10, temperature=0.8, seed=1)
        ```
    """
    refuse_forked_child()
    settings = GenerationOptions(beam_size=1).replace(**options)
    require_positive(max_new_tokens=max_new_tokens)
    if len(prompts) == 0:
        return []
    ids, lengths = _padded(prompts)
    context = None if context is None else tf.nest.map_structure(tf.convert_to_tensor, _arrays(context))
    if context is not None and any(len(part) != len(ids) for part in tf.nest.flatten(context)):
        raise InputError(f"`context` must have one row for each of the {len(ids)} prompts.")

    search, vocabulary_size = _traced_search(model, context, settings, tuple(banned_ids))
    for name, tokens in (("prompts", ids), ("banned_ids", banned_ids), ("end_id", end_id or 0)):
        if np.any(np.less(tokens, 0) | np.greater_equal(tokens, vocabulary_size)):
            raise InputError(
                f"`{name}` has an id outside the model's vocabulary of {vocabulary_size} tokens."
            )
    if not isinstance(model, keras.Layer) or any(isinstance(x, LearnedPositions) for x in all_layers(model)):
        require_room(model, _first_row(context), ids.shape[1] + max_new_tokens - 1)

    end = np.int32(NO_TOKEN if end_id is None else end_id)
    found = search(context, ids, lengths, end, *_settings(settings, len(ids), max_new_tokens)).numpy()
    return [[token for token in row if token not in (NO_TOKEN, end_id)] for row in found.tolist()]


def _padded(prompts: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    for prompt in prompts:
        is_ids = np.ndim(prompt) == 1 and len(prompt) > 0 and all(map(is_integer, prompt))
        require(is_ids, "prompts", "a list of lists of ids, none of them empty", prompt)
    lengths = np.array([len(prompt) for prompt in prompts], np.int32)
    # The cache hides the padding, so any id of the vocabulary will do.
    rows = [np.pad(prompt, (0, lengths.max() - len(prompt)), "edge") for prompt in prompts]
    return np.array(rows, np.int32), lengths


def _arrays(context: Any) -> Any:
    """A list is the rows of one array, whereas a tuple or a dictionary holds several arrays."""
    if not isinstance(context, list):
        return context
    if len({np.shape(row) for row in context}) > 1:
        raise InputError("The rows of `context` differ in shape. Pad them as the model's masks expect.")
    return np.asarray(context)


def _first_row(context: Any) -> Any:
    return None if context is None else tf.nest.map_structure(lambda part: part[:1], context)


def _settings(settings: GenerationOptions, count: int, limit: int) -> tuple[Bounds, tuple[np.ndarray, ...]]:
    """The bounds of the search and the arguments of `Sampling`, with an entry for each prompt."""

    def each(value: float) -> np.ndarray:
        return np.full(count, value, np.float32 if isinstance(value, float) else np.int32)

    bounds = Bounds(*map(each, (limit, limit, float(settings.length_penalty), settings.beam_size, np.inf)))
    seeds = seed_of_row(random.getrandbits(32) if settings.seed is None else settings.seed, np.arange(count))
    narrowing = each(settings.top_k or 2**30), each(float(settings.top_p or 1))
    return bounds, (each(float(settings.temperature or 0)), seeds, *narrowing)


def _traced_search(
    model: LogitsFunction, context: Any, settings: GenerationOptions, banned_ids: tuple[int, ...]
) -> tuple[Callable[..., tf.Tensor], int]:
    """The search as a graph, and the size of the model's vocabulary."""

    def spec(part: tf.Tensor) -> tf.TensorSpec:  # The batch and the length may vary.
        return tf.TensorSpec([None if axis < 2 else size for axis, size in enumerate(part.shape)], part.dtype)

    def key() -> Any:
        weights = [id(weight) for weight in getattr(model, "weights", ())]
        return settings.beam_size, banned_ids, context_spec, weights

    context_spec = None if context is None else tf.nest.map_structure(spec, context)
    if model in _last_traces and _last_traces[model][0] == key():
        return _last_traces[model][1:]
    vocabulary_size = vocabulary_size_of(model, _first_row(context))
    require_cacheable(model, _first_row(context), vocabulary_size)

    def search(context: Any, ids: Any, lengths: Any, end_id: Any, bounds: Bounds, sampling: Any) -> Any:
        stepper = Stepper(weak_model(), context, ids, lengths)  # type: ignore[arg-type]
        cache = BeamCache.first_tensors(stepper.prompts, settings.beam_size)
        steering = Steering(banned_ids, (), Sampling(*sampling))
        beam = BeamSearch(stepper, steering, end_id, settings.beam_size, ids)
        return beam.run(stepper.logits, cache, bounds, 1).ids[:, 0]

    weak_model = weakref.ref(model)  # A strong reference from the trace would keep the model alive for good.
    ids, lengths, end_id = (tf.TensorSpec([None] * rank, tf.int32) for rank in (2, 1, 0))
    traced = tf.function(search, autograph=False).get_concrete_function(
        context_spec, ids, lengths, end_id, *tf.nest.map_structure(spec, _settings(settings, 1, 1))
    )
    _last_traces[model] = key(), traced, vocabulary_size
    return traced, vocabulary_size
