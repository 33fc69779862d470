"""Calling any model from ids to logits, and finding out from a few tokens how it can be searched."""

import bisect
import contextlib
import logging
import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer.errors import InputError
from keras_transformer.layers import Cache
from keras_transformer.model.copies import logits_differ, sample_ids
from keras_transformer.model.inputs import ordered_names
from keras_transformer.tensors import BACKEND, Tensor, sizes

logger = logging.getLogger(__name__)

# What a backend raises for a position beyond the end of a table, or for sizes that do not fit.
if BACKEND == "tensorflow":
    from tensorflow import errors

    _LENGTH_ERRORS: tuple[type[Exception], ...] = (ValueError, errors.InvalidArgumentError)
else:
    _LENGTH_ERRORS = (ValueError, TypeError, IndexError, RuntimeError)

# From `ids`, or from `(context, ids)`, to logits: `(batch, length, vocabulary_size)`.
LogitsFunction = Callable[[Any], Tensor]

# A limit on the length is looked for up to here. With a cache, trying a late position takes only two steps.
_LONGEST_TRIED, _LONGEST_TRIED_WITH_CACHE = 1025, 2**17 + 1


def call_on(model: LogitsFunction, context: Any, ids: Tensor) -> Tensor:
    return model(ids if context is None else (context, ids))


class ProbedModel:
    """A user's model as a `LogitsFunction`, whatever its inputs are named and even if it ends in a softmax.

    Args:
        context: one row of what the model takes before its ids, or None. The model is tried on it, eagerly.

    Attributes:
        vocabulary_size: the width of its logits.
        gives_probabilities: whether it ends in a softmax, of which the logarithm is then taken.
        is_cacheable: whether it gives the same logits token by token, under a cache, as for a whole sequence.
        bytes_per_token: the memory that a search needs for each token of a hypothesis.
    """

    def __init__(self, model: Any, context: Any) -> None:
        self._model, self._context = model, context
        self._names, self._declared = _declared_inputs(model)
        self._fixed_length = self._declared[-1].shape[1] if self._declared else None
        self.gives_probabilities = False

        outputs = call_on(self, context, ops.ones((1, 3), "int32"))
        self.vocabulary_size = outputs.shape[-1]
        sums_to_one = ops.all(abs(ops.sum(outputs, -1) - 1) < 0.02)
        self.gives_probabilities = bool(sums_to_one & ops.all(outputs >= 0))

        ids = sample_ids(self.vocabulary_size)
        whole = call_on(self, context, ids)
        self._require_causal(ids, whole)
        cache = None if self._fixed_length else self._cache_after(ids, whole)
        self.is_cacheable = cache is not None
        # Without a cache, the largest tensor of a step is the logits of every token.
        tensors = keras.tree.flatten(cache.histories) if cache else [whole]
        self.bytes_per_token = 4 * sum(math.prod(tensor.shape) for tensor in tensors) // ids.shape[1]

    def __call__(self, inputs: Any) -> Tensor:
        ids = keras.tree.flatten(inputs)[-1]
        outputs = self._model(self._arranged(inputs))
        if not ops.is_tensor(outputs) or not _has_length(outputs, self._fixed_length or ids.shape[1]):
            raise InputError(
                "The model must return one tensor of logits, (batch, length, vocabulary_size), with an entry "
                "for each of the ids that are its last input."
            )
        outputs = ops.cast(outputs[:, : sizes(ids)[1]] if self._fixed_length else outputs, "float32")
        return ops.log(ops.maximum(outputs, 1e-30)) if self.gives_probabilities else outputs

    def longest_ids(self) -> int | None:
        """The most ids that the model can read. A table of learned positions, for one, sets a limit."""
        if not self.is_cacheable:
            return self._fixed_length or _longest(self._run_on_ids, _LONGEST_TRIED)
        return _longest(self._run_last_step, _LONGEST_TRIED_WITH_CACHE)

    def longest_source(self) -> int | None:
        """The same for a context of source ids."""
        fixed_length = self._declared[0].shape[1] if self._declared else None
        return fixed_length or _longest(lambda length: self((_ones(length), _ones(1))), _LONGEST_TRIED)

    def _run_on_ids(self, length: int) -> Tensor:
        return call_on(self, self._context, _ones(length))

    def _run_last_step(self, length: int) -> Tensor:
        cache = Cache(lengths=[length - 1])
        for _ in range(2):
            with cache:
                logits = self._run_on_ids(1)
        return logits

    def _arranged(self, inputs: Any) -> Any:
        """The inputs as a functional model has declared them: in its structure, and at its fixed lengths."""
        if not self._declared:
            return inputs
        given = keras.tree.flatten(inputs)
        if len(given) != len(self._declared):
            raise InputError(
                f"The model has {len(self._declared)} inputs, but it gets {len(given)}: a source or a "
                "context if there is one, and then the ids."
            )
        given = list(map(_padded_as_declared, given, self._declared))
        if self._names:
            return dict(zip(self._names, given, strict=True))
        is_functional = isinstance(self._model, keras.Function)
        return keras.tree.pack_sequence_as(self._model.input, given) if is_functional else given[0]

    def _require_causal(self, ids: Tensor, whole: Tensor) -> None:
        if logits_differ(whole[:, :1], call_on(self, self._context, ids[:, :1]), self._model):
            raise InputError(
                "This model's logits for a token depend on later tokens, which a search does not have yet. "
                "Its decoder's self-attention needs use_causal_mask=True, and it must not drop out at random "
                "outside training."
            )

    def _cache_after(self, ids: Tensor, whole: Tensor) -> Cache | None:
        """The cache after reading `ids` token by token, or None if that does not give the logits `whole`."""
        cache, steps = Cache(), []
        for column in range(ids.shape[1]):
            with cache:
                steps.append(call_on(self, self._context, ids[:, column : column + 1]))
        if not cache.histories:
            return None
        if logits_differ(whole, ops.concatenate(steps, 1), self._model):
            logger.warning(
                "This model gives other logits token by token than for a whole sequence, so each step of a "
                "search reads the whole prefix again, which is slower. For the cache, tokens may see each "
                "other only through this package's causal attention, and a layer that needs positions must "
                "ask `layers.Cache.active()` for them."
            )
            return None
        return cache


def _declared_inputs(model: Any) -> tuple[tuple[str, ...], list[keras.KerasTensor]]:
    """A functional model's inputs with the ids last, and their keys if they are in a dictionary."""
    if isinstance(model, keras.Function) and isinstance(model.input, dict):
        names = tuple(model.input) if len(model.input) == 1 else ordered_names(model.input)
        return names, [model.input[name] for name in names]
    is_declared = isinstance(model, keras.Function | keras.Sequential)
    return (), list(getattr(model, "inputs", ())) if is_declared else []


def _padded_as_declared(tensor: Tensor, declared: keras.KerasTensor) -> Tensor:
    """Pad ids with 0, as `TextVectorization` does, for a model that takes only one length."""
    if len(tensor.shape) != 2 or not keras.backend.is_int_dtype(tensor.dtype) or declared.shape[1] is None:
        return tensor
    padded = ops.pad(tensor, [(0, 0), (0, declared.shape[1] - sizes(tensor)[1])])
    return ops.reshape(padded, (-1, declared.shape[1]))  # This tells a graph the length.


def _has_length(logits: Tensor, length: int | None) -> bool:
    """Whether they may be `(batch, length, vocabulary_size)`, as far as their sizes are known."""
    return len(logits.shape) == 3 and (logits.shape[1] in (length, None) or length is None)


def _longest(run: Callable[[int], Any], most: int) -> int | None:
    """The greatest length at which `run` works, or None if it takes even `most`."""

    def fails(length: int) -> bool:
        try:
            # TensorFlow on a GPU reads beyond the end of a table without an error. JAX reads NaN there.
            with keras.device("cpu:0") if BACKEND == "tensorflow" else contextlib.nullcontext():
                logits = run(length)
        except _LENGTH_ERRORS:
            return True
        return BACKEND == "jax" and bool(ops.any(ops.isnan(logits)))

    return bisect.bisect_left(range(1, most), True, key=fails) if fails(most) else None


def _ones(length: int) -> Tensor:
    return ops.ones((1, length), "int32")
