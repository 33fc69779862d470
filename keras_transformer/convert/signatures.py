"""What a client of an export sees."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.engines.served_graph import ServedGraph
from keras_transformer.engines.text_graph import Translations
from keras_transformer.storage.export_folder import tracked_name
from keras_transformer.storage.model_folder import Stored

Outputs = dict[str, tf.Tensor]


class Signature(NamedTuple):
    """Inputs are `(batch,)` strings. Every output has the batch first, as the server's batching demands."""

    inputs: tuple[str, ...]
    answer: Callable[..., Outputs]  # From a `ServedGraph` and the inputs.

    def __call__(self, graph: ServedGraph, *columns: tf.Tensor) -> Outputs:
        checks = []
        if len(columns) == 2:
            # This cannot fail other clients' rows: the server never batches such a request with others.
            message = tf.constant("`{}` and `{}` must have the same number of rows.".format(*self.inputs))
            checks.append(tf.raw_ops.Assert(condition=tf.equal(*map(tf.size, columns)), data=[message]))
        with tf.control_dependencies(checks):
            # The parser of REST requests does not check shapes, hence the flattening.
            flat = [tf.reshape(column, (-1,)) for column in columns]
        return self.answer(graph, *flat)


def _best(found: Translations) -> Outputs:
    return {"translation": found.texts[:, 0], "score": found.scores[:, 0], "truncated": found.truncated}


def _nbest(graph: ServedGraph, text: tf.Tensor) -> Outputs:
    texts, scores, truncated = graph.translate_nbest(text)
    return {"translations": texts, "scores": scores, "truncated": truncated}


def _with_options(graph: ServedGraph, text: tf.Tensor, options: tf.Tensor) -> Outputs:
    found, errors = graph.translate_with_options(text, options)
    return {**_best(found), "error": errors}


_TRANSLATE = Signature(("text",), lambda graph, text: _best(graph.translate(text)))
# The export, its check and its warm-up all read this table.
SIGNATURES = {
    "serving_default": _TRANSLATE,
    "translate": _TRANSLATE,
    "translate_nbest": Signature(("text",), _nbest),
    "translate_with_options": Signature(("text", "options"), _with_options),
    "score": Signature(("source", "target"), lambda graph, *pairs: graph.score(*pairs)._asdict()),
}
# Rows for each input. Rounding can tip a near tie in a search either way, so the check has a second set.
_TEXTS = (
    ("A dog runs.", "", "Zwei <b>Männer</b>. 两个人。"),
    ("Two cats sleep.", " ", "Un <b>café</b> noir. 一只狗。"),
)
_OPTIONS = ('{"prefix": "Ei", "beam_size": 1}', '{"beam_size": 0}', "")
SAMPLES = [{"text": texts, "options": _OPTIONS, "source": texts, "target": texts[::-1]} for texts in _TEXTS]


class _Method(tf.Module):
    """A function that keeps what it uses alive. A loaded `tf.function` does not, so in
    `tf.saved_model.load(path).translate(texts)` the weights could be collected before the call."""

    def __init__(self, function: Any, *used: Any) -> None:
        super().__init__()
        self.__call__ = function
        self.used = used


class ServedModel(tf.Module):
    """It has a method for each signature."""

    def __init__(self, stored: Stored, graph: ServedGraph) -> None:
        super().__init__()
        # The server's loader cannot find the variables of a tracked Keras model, so only they are tracked.
        self.weights = {tracked_name(name): weight.value for name, weight in stored.named_weights().items()}
        self.resources = stored.tokenizer.graph_resources()

        @functools.cache
        def method(signature: Signature) -> _Method:
            # `tf.function` takes the names by which a loaded method accepts keywords from this signature.
            def function(*columns: tf.Tensor, **named: tf.Tensor) -> Outputs:
                return signature(graph, *columns, *(named[name] for name in signature.inputs[len(columns) :]))

            names = [
                inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in signature.inputs
            ]
            function.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]
            specs = [tf.TensorSpec((None,), tf.string, name) for name in signature.inputs]
            return _Method(tf.function(function, specs, autograph=False), self.weights, self.resources)

        for name, signature in SIGNATURES.items():
            setattr(self, name, method(signature))

    def signature_functions(self) -> dict[str, Any]:
        return {name: getattr(self, name).__call__ for name in SIGNATURES}
