"""Generating token ids from any model, in Python or inside a graph."""

import random
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import tensorflow as tf

from keras_transformer.engines.keras_engine import PrefixStepper, Stepper
from keras_transformer.engines.probing import LogitsFunction, ProbedModel
from keras_transformer.errors import InputError, is_integer, require, require_positive
from keras_transformer.machine import refuse_forked_child
from keras_transformer.options.keywords import GenerationKeywords
from keras_transformer.options.search import GenerationOptions, seed_of_row
from keras_transformer.search.beam import BeamSearch, Steering
from keras_transformer.search.scoring import Bounds
from keras_transformer.search.step import NO_TOKEN
from keras_transformer.search.strategies import Sampling


def generate(
    model: LogitsFunction,
    prompts: Sequence[Sequence[int]] | tf.Tensor | tf.RaggedTensor,
    max_new_tokens: int | tf.Tensor,
    *,
    context: Any = None,
    end_id: int | None = None,
    banned_ids: Sequence[int] = (),
    **options: Unpack[GenerationKeywords],
) -> list[list[int]] | tf.RaggedTensor:
    """Continue each prompt, greedily unless the options ask for a beam or for sampling.

    The first call traces a graph. Later calls reuse it, unless the beam's width or the banned ids change.
    A model of this package's layers keeps a cache. Any other reads its whole prefix again at each step.

    Inside a `tf.function`, `max_new_tokens` and every option but `beam_size` may be tensors too.

    Args:
        model: a Keras model or a function that maps `ids`, or `(context, ids)`, to logits of the shape
            `(batch, length, vocabulary_size)`, or to their softmax. A `Transformer` is one, with source ids
            as its context.
        prompts: a list of ids for each sequence, or a tensor, which may be ragged. They may differ in
            length, but none may be empty.
        max_new_tokens: the most tokens to add to each.
        context: an array with a row for each prompt, such as audio frames, or a tuple of such arrays.
        end_id: the token that ends a sequence. It is left out of the result.
        banned_ids: tokens that are never chosen.
        **options: `beam_size` and `length_penalty`; or `temperature`, `top_k`, `top_p` and `seed`.

    Returns:
        The new ids of each prompt: as lists, or inside a `tf.function` as a ragged tensor.

    Example:
        ```python
        ids = keras.Input((None,), dtype="int32")
        hidden = layers.Decoder(2, 4, 64, position_encoding="rotary")(layers.TokenEmbedding(100, 32)(ids))
        language_model = keras.Model(ids, keras.layers.Dense(100)(hidden))
        generate(language_model, [[5, 8, 2], [7]], max_new_tokens=10, temperature=0.8, seed=1)
        ```
    """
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
    context = None if context is None else tf.nest.map_structure(tf.convert_to_tensor, _arrays(context))
    search = _search_for(model, context, settings.beam_size, tuple(banned_ids), end_id)
    with tf.control_dependencies(_checks(search, context, ids, lengths, max_new_tokens)):
        end = tf.constant(NO_TOKEN if end_id is None else end_id, tf.int32)
        for_each = _for_each_prompt(settings.values() | tensors, tf.size(lengths), max_new_tokens)
        found = search.run(context, ids, lengths, end, *for_each)
    new_ids = tf.ragged.boolean_mask(found, tf.not_equal(found, NO_TOKEN) & tf.not_equal(found, end))
    return new_ids.to_list() if is_eager else new_ids


def _padded(prompts: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """The prompts as `(batch, length)`, and their lengths. A search hides the padding, so any id will do."""
    rule = "a list of lists of ids, none of them empty"
    if not tf.is_tensor(prompts):
        for prompt in prompts:
            is_ids = np.ndim(prompt) == 1 and len(prompt) > 0 and all(map(is_integer, prompt))
            require(is_ids, "prompts", rule, prompt)
        prompts = tf.RaggedTensor.from_row_lengths(np.concatenate(prompts), list(map(len, prompts)))
    require(prompts.shape.rank == 2 and prompts.dtype.is_integer, "prompts", rule, prompts)
    rows = prompts if isinstance(prompts, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(prompts)
    return tf.cast(rows.to_tensor(), tf.int32), tf.cast(rows.row_lengths(), tf.int32)


def _arrays(context: Any) -> Any:
    """A list is the rows of one array, whereas a tuple or a dictionary holds several arrays."""
    if not isinstance(context, list):
        return context
    if len({np.shape(row) for row in context}) > 1:
        raise InputError("The rows of `context` differ in shape. Pad them as the model's masks expect.")
    return np.asarray(context)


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
    size, longest = search.vocabulary_size, search.max_length
    conditions = {
        f"`prompts` has an id outside the model's vocabulary of {size} tokens.": (ids >= 0) & (ids < size),
        "`prompts` must be a list of lists of ids, none of them empty.": lengths > 0,
        "`max_new_tokens` must be positive.": max_new_tokens > 0,
    }
    if context is not None:
        counts = tf.stack([tf.shape(part)[0] for part in tf.nest.flatten(context)])
        prompts = "prompts" if ids.shape[0] is None else f"{ids.shape[0]} prompts"
        conditions[f"`context` must have one row for each of the {prompts}."] = counts == tf.size(lengths)
    if longest is not None:  # The last new token is never read.
        message = (
            f"The model reads at most {longest} tokens, so a prompt and `max_new_tokens` may together be at "
            f"most {longest + 1}."
        )
        conditions[message] = lengths + tf.cast(max_new_tokens, tf.int32) <= longest + 1
    if not tf.executing_eagerly():
        return [tf.Assert(tf.reduce_all(holds), [message]) for message, holds in conditions.items()]
    for message, holds in conditions.items():
        if not np.all(holds):
            raise InputError(message)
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
            _require_in_vocabulary("banned_ids", banned_ids, probed.vocabulary_size)
            run = _trace(probed, context_spec, beam_size, banned_ids)
            search = _TracedSearch(traced_for(), run, probed.vocabulary_size, probed.longest_ids())
        _last_searches[model] = search
    _require_in_vocabulary("end_id", [end_id or 0], search.vocabulary_size)
    return search


def _trace(model: ProbedModel, context_spec: Any, beam_size: int, banned_ids: tuple[int, ...]) -> Any:
    def search(context: Any, ids: Any, lengths: Any, end_id: Any, bounds: Bounds, sampling: Any) -> Any:
        stepper = (Stepper if model.is_cacheable else PrefixStepper)(model, context, ids, lengths)
        logits, cache, step_function = stepper.decoding(beam_size)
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


def _require_in_vocabulary(name: str, ids: Sequence[int], size: int) -> None:
    if not all(0 <= token < size for token in ids):
        raise InputError(f"`{name}` has an id outside the model's vocabulary of {size} tokens.")
