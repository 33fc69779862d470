"""Any model that is built from the layers, as the step function of a search."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer.engines.beam_cache import BeamCache, BeamTensors
from keras_transformer.engines.onednn import StepOps
from keras_transformer.errors import InputError
from keras_transformer.layers import Cache
from keras_transformer.model.copies import logits_differ, sample_ids
from keras_transformer.search.step import Step

# From `ids`, or from `(context, ids)`, to logits: `(batch, length, vocabulary_size)`.
Model = Callable[[Any], tf.Tensor]


class Stepper:
    """Runs `model` on the prompts, and then on one token for each hypothesis each time that it is called.

    Args:
        context: what the model takes before its ids, such as source ids or audio frames, or None.
        prompts: `(batch, length)` ids, padded on the right if `lengths` gives their lengths.
        ops: the ops with which the model is traced.

    Attributes:
        logits: of the token that follows each prompt, `(batch, vocabulary_size)`.
        prompts: the cache of the prompts.
    """

    def __init__(
        self,
        model: Model,
        context: Any,
        prompts: tf.Tensor,
        lengths: tf.Tensor | None = None,
        ops: StepOps | None = None,
    ) -> None:
        self._model, self._context = model, context
        self._ops = ops or StepOps({})
        with self._ops.in_use(), Cache(lengths) as self.prompts:
            logits = _logits(model, context, prompts)
        self.logits = logits[:, -1] if lengths is None else tf.gather(logits, lengths - 1, batch_dims=1)

    def __call__(self, step: Step, tensors: BeamTensors) -> tuple[tf.Tensor, BeamTensors]:
        # The model gets its context again, but attention has cached it, so a graph drops those ops.
        context = None if self._context is None else tf.nest.map_structure(step.rows_of, self._context)
        with self._ops.in_use(), BeamCache(self.prompts, step, tensors) as cache:
            logits = _logits(self._model, context, step.rows.from_places(step.tokens)[:, None])
        return tf.squeeze(logits, 1), cache.tensors()


def vocabulary_size_of(model: Model, context: Any) -> int:
    """`context` has one row."""
    return _logits(model, context, tf.zeros((1, 1), tf.int32)).shape[-1]


def require_cacheable(model: Model, context: Any, vocabulary_size: int) -> None:
    """Refuse a model whose steps differ from its whole sequences. `context` has one row."""
    ids = sample_ids(vocabulary_size)
    whole = _logits(model, context, ids)
    cache, steps = Cache(), []
    for column in range(ids.shape[1]):
        with cache:
            steps.append(_logits(model, context, ids[:, column : column + 1]))
    if not cache.histories or logits_differ(whole, tf.concat(steps, 1), model):
        raise InputError(
            "This model gives other logits token by token than for a whole sequence, so it cannot be "
            "searched with a cache. Tokens may see each other only through a Decoder, a DecoderBlock or "
            "attention with use_causal_mask=True, and a layer that needs positions must ask "
            "`layers.Cache.active()` for them."
        )


def require_room(model: Model, context: Any, length: int) -> None:
    """Run a step at the last of `length` positions, so that too few learned positions are refused."""
    token = tf.zeros((1, 1), tf.int32)
    cache = Cache(lengths=[length - 1])
    for _ in range(2):
        with cache:
            _logits(model, context, token)


def _logits(model: Model, context: Any, ids: tf.Tensor) -> tf.Tensor:
    logits = model(ids if context is None else (context, ids))
    if getattr(getattr(logits, "shape", None), "rank", None) != 3:
        raise InputError("The model must return one tensor of logits: (batch, length, vocabulary_size).")
    return tf.cast(logits, tf.float32)
