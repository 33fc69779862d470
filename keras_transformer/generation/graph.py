"""`generate` under TensorFlow, where the whole search is a graph, which may be part of a user's own."""

import random
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.engines.keras_engine import start_with_cache, start_without_cache
from keras_transformer.engines.probing import LogitsFunction, ProbedModel
from keras_transformer.errors import require, require_positive
from keras_transformer.generation.arguments import (
    PROMPTS_RULE,
    conditions,
    context_as_tensors,
    require_all,
    require_in_vocabulary,
    require_lists_of_ids,
)
from keras_transformer.machine import refuse_forked_child
from keras_transformer.options.search import GenerationOptions, seed_of_row
from keras_transformer.search.beam import BeamSearch, Steering
from keras_transformer.search.scoring import NO_TOKEN, Bounds
from keras_transformer.search.strategies import Sampling


def continue_prompts(
    model: LogitsFunction,
    prompts: Any,
    max_new_tokens: Any,
    context: Any,
    end_id: int | None,
    banned_ids: tuple[int, ...],
    options: Mapping[str, Any],
) -> Any:
    """The arguments and the result are those of `generate`."""
    refuse_forked_child()
    is_eager = tf.executing_eagerly()
    # An option that is a tensor of the graph has no value yet, so 1, which each allows, is checked instead.
    tensors = {name: value for name, value in options.items() if tf.is_symbolic_tensor(value)}
    require("beam_size" not in tensors, "beam_size", "a Python integer", tensors.get("beam_size"))
    settings = GenerationOptions(beam_size=1).replace(**{**options, **dict.fromkeys(tensors, 1)})
    if not tf.is_symbolic_tensor(max_new_tokens):
        require_positive(max_new_tokens=max_new_tokens)
    if is_eager and (prompts.nrows() if isinstance(prompts, tf.RaggedTensor) else len(prompts)) == 0:
        return []

    ids, lengths = _padded(prompts)
    context = context_as_tensors(context)
    search = _search_for(model, context, settings.beam_size, banned_ids, end_id)
    with tf.control_dependencies(_checks(search, context, ids, lengths, max_new_tokens)):
        end = tf.constant(NO_TOKEN if end_id is None else end_id, tf.int32)
        for_each = _for_each_prompt(settings.values() | tensors, tf.size(lengths), max_new_tokens)
        found = search.run(context, ids, lengths, end, *for_each)
    new_ids = tf.ragged.boolean_mask(found, tf.not_equal(found, NO_TOKEN) & tf.not_equal(found, end))
    return new_ids.to_list() if is_eager else new_ids


def _padded(prompts: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """The prompts as `(batch, length)`, and their lengths. A search hides the padding, so any id will do."""
    if not tf.is_tensor(prompts):
        require_lists_of_ids(prompts)
        prompts = tf.RaggedTensor.from_row_lengths(np.concatenate(prompts), list(map(len, prompts)))
    require(prompts.shape.rank == 2 and prompts.dtype.is_integer, "prompts", PROMPTS_RULE, prompts)
    rows = prompts if isinstance(prompts, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(prompts)
    return tf.cast(rows.to_tensor(), tf.int32), tf.cast(rows.row_lengths(), tf.int32)


class _TracedSearch(NamedTuple):
    traced_for: Any  # A call with other weights, another width or other banned ids needs a new trace.
    run: Callable[..., tf.Tensor]
    vocabulary_size: int
    max_length: int | None


_last_searches: weakref.WeakKeyDictionary[LogitsFunction, _TracedSearch] = weakref.WeakKeyDictionary()


def _checks(
    search: _TracedSearch, context: Any, ids: tf.Tensor, lengths: tf.Tensor, max_new_tokens: Any
) -> list[tf.Operation]:
    """Refuse what the model cannot read: now, or inside a graph by the assertions that this returns."""
    limit = tf.cast(max_new_tokens, tf.int32)
    required = conditions(search.vocabulary_size, search.max_length, context, ids, lengths, limit)
    if not tf.executing_eagerly():
        return [tf.Assert(tf.reduce_all(holds), [message]) for message, holds in required.items()]
    require_all(required)
    return []


@tf.autograph.experimental.do_not_convert  # In a user's `tf.function`, AutoGraph would warn about `:=`.
def _for_each_prompt(
    options: Mapping[str, Any], count: tf.Tensor | int, limit: Any
) -> tuple[Bounds, tuple[tf.Tensor, ...]]:
    """The bounds of the search and the arguments of `Sampling`, with an entry for each prompt."""

    def each(value: Any, dtype: tf.DType = tf.float32) -> tf.Tensor:
        return tf.fill([count], tf.cast(value, dtype))

    def given(name: str, otherwise: Any) -> Any:
        return otherwise if options[name] is None else options[name]

    limits, widths = each(limit, tf.int32), each(options["beam_size"], tf.int32)
    bounds = Bounds(limits, limits, each(options["length_penalty"]), widths, each(np.inf))
    if (seed := options["seed"]) is None:  # A graph must draw a new one each time that it runs.
        seed = random.getrandbits(32) if tf.executing_eagerly() else tf.random.uniform((), 0, 2**32, tf.int64)
    seed = tf.cast(seed if tf.is_tensor(seed) else np.int64(seed), tf.int64)
    seeds = seed_of_row(seed, tf.range(tf.cast(count, tf.int64)))
    narrowing = each(given("top_k", 2**30), tf.int32), each(given("top_p", 1.0))
    return bounds, (each(given("temperature", 0.0)), seeds, *narrowing)


def _search_for(
    model: LogitsFunction, context: Any, beam_size: int, banned_ids: tuple[int, ...], end_id: int | None
) -> _TracedSearch:
    """The model's last search if that still fits, and otherwise a new one."""

    def traced_for() -> Any:
        return beam_size, banned_ids, context_spec, [id(weight) for weight in getattr(model, "weights", ())]

    context_spec = None if context is None else tf.nest.map_structure(_varying_spec, context)
    search = _last_searches.get(model)
    if search is None or search.traced_for != traced_for():
        with tf.init_scope():
            sample = None if context is None else tf.nest.map_structure(_sample_row, context)
            # A strong reference from the trace would keep the model alive for good.
            probed = ProbedModel(weakref.proxy(model), sample)
            require_in_vocabulary("banned_ids", banned_ids, probed.vocabulary_size)
            run = _trace(probed, context_spec, beam_size, banned_ids)
            search = _TracedSearch(traced_for(), run, probed.vocabulary_size, probed.longest_ids())
        _last_searches[model] = search
    require_in_vocabulary("end_id", [end_id or 0], search.vocabulary_size)
    return search


def _trace(model: ProbedModel, context_spec: Any, beam_size: int, banned_ids: tuple[int, ...]) -> Any:
    def search(context: Any, ids: Any, lengths: Any, end_id: Any, bounds: Bounds, sampling: Any) -> Any:
        if model.is_cacheable:
            logits, cache, step_function = start_with_cache(model, context, ids, beam_size, lengths)
        else:
            logits, cache, step_function = start_without_cache(model, context, ids, lengths)
        steering = Steering(banned_ids, (), Sampling(*sampling))
        return (
            BeamSearch(step_function, steering, end_id, beam_size, ids)
            .run(logits, cache, bounds, 1)
            .ids[:, 0]
        )

    ids, lengths, end_id = (tf.TensorSpec([None] * rank, tf.int32) for rank in (2, 1, 0))
    for_each = _for_each_prompt(GenerationOptions(seed=0, temperature=1, beam_size=1).values(), 1, 1)
    return tf.function(search, autograph=False).get_concrete_function(
        context_spec, ids, lengths, end_id, *tf.nest.map_structure(_varying_spec, for_each)
    )


def _varying_spec(tensor: tf.Tensor) -> tf.TensorSpec:
    """The batch and the length may vary."""
    return tf.TensorSpec([None if axis < 2 else size for axis, size in enumerate(tensor.shape)], tensor.dtype)


def _sample_row(part: tf.Tensor) -> tf.Tensor:
    """A row on which to try the model. In a graph the context has no values yet, so it is a row of ones."""
    if not tf.is_symbolic_tensor(part):
        return part[:1]
    length = 4 if part.dtype.is_integer else 32  # Frames may go through convolutions that shorten them.
    return tf.ones([1, *(size or length for size in part.shape[1:])], part.dtype)
