"""The two steps of protection that run once for each sentence, and so are worth tracing."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_transformer.keras_internals import traced_as_written
from keras_transformer.protection.restoring import Align, restore
from keras_transformer.protection.stand_ins import find_lost

_EAGER_CALLS = 20  # About this many calls, op by op, take as long as tracing does.


class Restorer:
    """Has `find_lost` and `restore`. Each is traced once: within another trace, or after `eager_calls`."""

    def __init__(self, align: Align, eager_calls: float = _EAGER_CALLS) -> None:
        self.find_lost = _traced_when_busy(find_lost, eager_calls)
        self.restore = _traced_when_busy(functools.partial(restore, align=align), eager_calls)


def _traced_when_busy(function: Callable[..., Any], eager_calls: float) -> Callable[..., Any]:
    calls = itertools.count()

    @functools.cache
    def traced(is_eager: bool, *signature: Any) -> Any:
        if is_eager:  # Its results must not change when it gets busy.
            return traced_as_written(function, signature)
        return tf.function(lambda *arguments: function(*arguments), signature, autograph=False)

    def run(*arguments: Any) -> Any:
        if (is_eager := tf.executing_eagerly()) and next(calls) < eager_calls:
            return function(*arguments)
        signature = tf.nest.map_structure(lambda t: tf.TensorSpec([None] * t.shape.rank, t.dtype), arguments)
        return traced(is_eager, *signature)(*arguments)

    return run
