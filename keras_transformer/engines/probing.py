"""Calling any model from ids to logits, and finding out from a few tokens how it can be searched."""

import bisect
import logging
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.layers import Cache
from keras_transformer.model.copies import logits_differ, sample_ids
from keras_transformer.model.inputs import ordered_names

logger = logging.getLogger(__name__)

# From `ids`, or from `(context, ids)`, to logits: `(batch, length, vocabulary_size)`.
LogitsFunction = Callable[[Any], tf.Tensor]

# A limit on the length is looked for up to here. With a cache, trying a late position takes only two steps.
_LONGEST_TRIED, _LONGEST_TRIED_WITH_CACHE = 1025, 2**17 + 1


def call_on(model: LogitsFunction, context: Any, ids: tf.Tensor) -> tf.Tensor:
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

        outputs = call_on(self, context, tf.ones((1, 3), tf.int32))
        self.vocabulary_size = outputs.shape[-1]
        sums_to_one = tf.reduce_all(abs(tf.reduce_sum(outputs, -1) - 1) < 0.02)
        self.gives_probabilities = bool(sums_to_one & tf.reduce_all(outputs >= 0))

        ids = sample_ids(self.vocabulary_size)
        whole = call_on(self, context, ids)
        self._require_causal(ids, whole)
        cache = None if self._fixed_length else self._cache_after(ids, whole)
        self.is_cacheable = cache is not None
        # Without a cache, the largest tensor of a step is the logits of every token.
        tensors = tf.nest.flatten(cache.histories) if cache else [whole]
        self.bytes_per_token = 4 * sum(tensor.shape.num_elements() for tensor in tensors) // ids.shape[1]

    def __call__(self, inputs: Any) -> tf.Tensor:
        ids = tf.nest.flatten(inputs)[-1]
        outputs = self._model(self._arranged(inputs))
        expected = tf.TensorShape((None, self._fixed_length or ids.shape[1], None))
        if not tf.is_tensor(outputs) or not expected.is_compatible_with(outputs.shape):
            raise InputError(
                "The model must return one tensor of logits, (batch, length, vocabulary_size), with an entry "
                "for each of the ids that are its last input."
            )
        outputs = tf.cast(outputs[:, : tf.shape(ids)[1]] if self._fixed_length else outputs, tf.float32)
        return tf.math.log(tf.maximum(outputs, 1e-30)) if self.gives_probabilities else outputs

    def longest_ids(self) -> int | None:
        """The most ids that the model can read. A table of learned positions, for one, sets a limit."""
        if not self.is_cacheable:
            return self._fixed_length or _longest(self._run_on_ids, _LONGEST_TRIED)
        return _longest(self._run_last_step, _LONGEST_TRIED_WITH_CACHE)

    def longest_source(self) -> int | None:
        """The same for a context of source ids."""
        fixed_length = self._declared[0].shape[1] if self._declared else None
        return fixed_length or _longest(lambda length: self((_ones(length), _ones(1))), _LONGEST_TRIED)

    def _run_on_ids(self, length: int) -> None:
        call_on(self, self._context, _ones(length))

    def _run_last_step(self, length: int) -> None:
        cache = Cache(lengths=[length - 1])
        for _ in range(2):
            with cache:
                self._run_on_ids(1)

    def _arranged(self, inputs: Any) -> Any:
        """The inputs as a functional model has declared them: in its structure, and at its fixed lengths."""
        if not self._declared:
            return inputs
        given = tf.nest.flatten(inputs)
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

    def _require_causal(self, ids: tf.Tensor, whole: tf.Tensor) -> None:
        if logits_differ(whole[:, :1], call_on(self, self._context, ids[:, :1]), self._model):
            raise InputError(
                "This model's logits for a token depend on later tokens, which a search does not have yet. "
                "Its decoder's self-attention needs use_causal_mask=True, and it must not drop out at random "
                "outside training."
            )

    def _cache_after(self, ids: tf.Tensor, whole: tf.Tensor) -> Cache | None:
        """The cache after reading `ids` token by token, or None if that does not give the logits `whole`."""
        cache, steps = Cache(), []
        for column in range(ids.shape[1]):
            with cache:
                steps.append(call_on(self, self._context, ids[:, column : column + 1]))
        if not cache.histories:
            return None
        if logits_differ(whole, tf.concat(steps, 1), self._model):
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


def _padded_as_declared(tensor: tf.Tensor, declared: keras.KerasTensor) -> tf.Tensor:
    """Pad ids with 0, as `TextVectorization` does, for a model that takes only one length."""
    if tensor.shape.rank != 2 or not tensor.dtype.is_integer or declared.shape[1] is None:
        return tensor
    padded = tf.pad(tensor, [(0, 0), (0, declared.shape[1] - tf.shape(tensor)[1])])
    return tf.ensure_shape(padded, (None, declared.shape[1]))


def _longest(run: Callable[[int], Any], most: int) -> int | None:
    """The greatest length at which `run` raises no error, or None if it takes even `most`."""

    def fails(length: int) -> bool:
        try:
            with tf.device("CPU:0"):  # A GPU reads beyond the end of a table without an error.
                run(length)
        except (ValueError, tf.errors.InvalidArgumentError):
            return True
        return False

    return bisect.bisect_left(range(1, most), True, key=fails) if fails(most) else None


def _ones(length: int) -> tf.Tensor:
    return tf.ones((1, length), tf.int32)
