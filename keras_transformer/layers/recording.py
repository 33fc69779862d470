"""Collecting attention weights from deep inside a model, for pictures."""

import contextlib
import contextvars
from collections.abc import Iterator

import keras
import tensorflow as tf

WeightsByLayer = dict[keras.Layer, tf.Tensor]

_recording: contextvars.ContextVar[WeightsByLayer | None] = contextvars.ContextVar("recording", default=None)


@contextlib.contextmanager
def record_attention() -> Iterator[WeightsByLayer]:
    """Collect the weights of each `MultiHeadAttention` that is called eagerly in this block."""
    weights: WeightsByLayer = {}
    token = _recording.set(weights)
    try:
        yield weights
    finally:
        _recording.reset(token)


def recorded_weights() -> WeightsByLayer:
    """Where an attention layer puts its weights. Outside `record_attention`, nothing keeps them."""
    weights = _recording.get()
    return {} if weights is None else weights
