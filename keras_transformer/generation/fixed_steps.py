"""Running a model step by step under JAX or PyTorch, for a search in Python.

JAX compiles a function anew for each shape. So every place of a beam keeps its row to the end, sequences are
padded to a few lengths, and the cache has room for many steps, of which each fills one column.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_transformer.engines.probing import LogitsFunction, ProbedModel, call_on
from keras_transformer.errors import InputError
from keras_transformer.layers.cache import HIDDEN, Cache, KeysAndValues
from keras_transformer.tensors import BACKEND, Tensor, gather

LENGTH_STEP = 16  # Ids are padded to a multiple of this.
FIRST_ROOM = 64  # A cache begins with this many free columns, and doubles whenever it is full.


class SteppedModel:
    """A user's model with its steps, which JAX compiles once for all the calls of `generate`.

    Attributes:
        max_length: the most ids that it can read, if there is a limit.
    """

    _known: ClassVar[weakref.WeakKeyDictionary] = weakref.WeakKeyDictionary()

    def __init__(self, model: LogitsFunction, context: Any) -> None:
        self._made_for = _identity(model, context)
        sample = _each(lambda part: part[:1], context)
        with _without_gradients():
            # A strong reference from `_known` would keep the model alive for good.
            probed = ProbedModel(weakref.proxy(model), sample)
            # What a trial on NaN has found must not be kept for later calls.
            refuse_nan(ops.convert_to_numpy(call_on(probed, sample, ops.ones((1, 3), "int32"))))
            self.max_length = probed.longest_ids()
        self.vocabulary_size, self.is_cacheable = probed.vocabulary_size, probed.is_cacheable
        self.read_prompts, self.read_token, self.read_whole = (
            _compiled(functools.partial(function, probed), getattr(model, "weights", []))
            for function in (_read_prompts, _read_token, _read_whole)
        )

    @classmethod
    def of(cls, model: LogitsFunction, context: Any) -> "SteppedModel":
        """The one from the last call, if that still fits."""
        if not isinstance(model, keras.Layer):  # The weights behind a function are compiled into its steps.
            return cls(model, context)
        if model not in cls._known or cls._known[model]._made_for != _identity(model, context):
            cls._known[model] = cls(model, context)
        return cls._known[model]

    def start(self, context: Any, ids: np.ndarray, lengths: np.ndarray, beam_size: int) -> Any:
        """The steps for prompts that are padded on the right, with `beam_size` rows for each.

        They have the `logits` of the first new token. Called with each row's latest token and the row that
        it continues, they give the logits of the next.
        """
        sentences = np.repeat(np.arange(len(ids), dtype=np.int32), beam_size)
        return (_CachedSteps if self.is_cacheable else _PrefixSteps)(self, context, ids, lengths, sentences)

    def padded(self, ids: np.ndarray) -> np.ndarray:
        length = ids.shape[1] + -ids.shape[1] % LENGTH_STEP
        return np.pad(ids, [(0, 0), (0, min(length, self.max_length or length) - ids.shape[1])]).astype(
            np.int32
        )


def refuse_nan(logits: np.ndarray) -> None:
    """JAX reads NaN beyond the end of a table, where the other backends raise an error."""
    if np.isnan(logits).any():
        raise InputError(
            "The model's logits are NaN. Check that every id in `context` is in the model's vocabulary, and "
            "that `context` and the weights are finite."
        )


class _Past(NamedTuple):
    """The fields of a `Cache` that change from step to step."""

    histories: list[KeysAndValues]
    past_positions: Tensor
    next_position: Tensor


class _CachedSteps:
    def __init__(
        self, model: SteppedModel, context: Any, ids: np.ndarray, lengths: np.ndarray, sentences: np.ndarray
    ) -> None:
        ids = model.padded(ids)
        self._model, self._column, self._has_beam = model, ids.shape[1], len(sentences) > len(ids)
        logits, self._past, self._fixed = model.read_prompts(
            context, ids, lengths.astype(np.int32), sentences
        )
        self.logits = ops.convert_to_numpy(logits)

    def __call__(self, tokens: np.ndarray, parents: np.ndarray) -> np.ndarray:
        if self._column == self._past.past_positions.shape[1]:
            self._past = _with_room(self._past, self._column)
        rows = parents.astype(np.int32) if self._has_beam else None
        logits, self._past = self._model.read_token(
            self._past, self._fixed, tokens.astype(np.int32), rows, self._column
        )
        self._column += 1
        return ops.convert_to_numpy(logits)


class _PrefixSteps:
    """For a model without a cache. Each step runs it on every row's whole sequence."""

    def __init__(
        self, model: SteppedModel, context: Any, ids: np.ndarray, lengths: np.ndarray, sentences: np.ndarray
    ) -> None:
        self._model, self._context = model, _rows_of(context, sentences)
        self._ids, self._lengths = ids[sentences], lengths[sentences].astype(np.int32)
        self.logits = self._read()

    def __call__(self, tokens: np.ndarray, parents: np.ndarray) -> np.ndarray:
        self._ids = np.pad(self._ids[parents], [(0, 0), (0, 1)])
        self._ids[np.arange(len(tokens)), self._lengths] = tokens
        self._lengths = self._lengths + 1
        return self._read()

    def _read(self) -> np.ndarray:
        ids = self._model.padded(self._ids)
        return ops.convert_to_numpy(self._model.read_whole(self._context, ids, self._lengths))


def _read_whole(model: LogitsFunction, context: Any, ids: Tensor, lengths: Tensor) -> Tensor:
    """The logits of the token that follows each row."""
    logits = call_on(model, context, ops.convert_to_tensor(ids))
    return ops.take_along_axis(logits, ops.reshape(lengths - 1, (-1, 1, 1)), 1)[:, 0]


def _read_prompts(
    model: LogitsFunction, context: Any, ids: Tensor, lengths: Tensor, sentences: Tensor
) -> Any:
    """The logits, the `_Past`, and what every later step reads unchanged."""
    with Cache(lengths) as cache:
        logits = _read_whole(model, context, ids, lengths)
    past = _Past(cache.histories, cache.past_positions, cache.next_position)
    logits, past, fixed = _rows_of((logits, past, (context, cache.memories, cache.constants)), sentences)
    return logits, _with_room(past, FIRST_ROOM), fixed


def _read_token(
    model: LogitsFunction, past: _Past, fixed: Any, tokens: Tensor, parents: Tensor | None, column: Any
) -> tuple[Tensor, _Past]:
    cache = _FixedCache(past if parents is None else _rows_of(past, parents), column)
    context, cache.memories, cache.constants = fixed
    with cache:
        logits = call_on(model, context, ops.expand_dims(tokens, 1))
    return logits[:, 0], _Past(cache.histories, cache.past_positions, cache.next_position)


class _FixedCache(Cache):
    """The cache of one step, which writes into a column that has been `HIDDEN` so far."""

    def __init__(self, past: _Past, column: Any) -> None:
        super().__init__()
        self.histories, self.past_positions, self.next_position = past
        self._column = column

    def _append(self, history: Tensor, new: Tensor) -> Tensor:
        return ops.slice_update(history, (0, 0, self._column, 0), new)

    def _append_positions(self, new: Tensor) -> Tensor:
        return ops.slice_update(self.past_positions, (0, self._column), new)


def _with_room(past: _Past, columns: int) -> _Past:
    histories = _each(
        lambda history: ops.pad(history, [(0, 0), (0, 0), (0, columns), (0, 0)]), past.histories
    )
    positions = ops.pad(past.past_positions, [(0, 0), (0, columns)], constant_values=HIDDEN)
    return _Past(histories, positions, past.next_position)


def _rows_of(tensors: Any, rows: Tensor) -> Any:
    return _each(lambda tensor: gather(tensor, rows), tensors)


def _each(function: Callable[[Tensor], Any], tensors: Any) -> Any:
    return keras.tree.map_structure(function, tensors, none_is_leaf=False)


def _identity(model: LogitsFunction, context: Any) -> Any:
    """A model with other weights, or with another kind of context, must be tried and compiled again."""
    kinds = _each(lambda part: f"{part.dtype} {part.shape[2:]}", context)
    return [id(weight) for weight in getattr(model, "weights", ())], kinds


def _compiled(function: Callable[..., Any], weights: list[keras.Variable]) -> Callable[..., Any]:
    """Under JAX the weights are arguments, so that the compiled function follows their training."""
    if BACKEND != "jax":
        return _without_gradients()(function)
    import jax

    @jax.jit
    def pure(values: list[Tensor], *arguments: Any) -> Any:
        with keras.StatelessScope(zip(weights, values, strict=True)):
            return function(*arguments)

    return lambda *arguments: pure([weight.value for weight in weights], *arguments)


@contextlib.contextmanager
def _without_gradients() -> Any:
    if BACKEND != "torch":
        yield
        return
    import torch

    with torch.no_grad():
        yield
