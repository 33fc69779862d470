"""What a client of an export sees."""

from typing import Any

import tensorflow as tf

from keras_transformer.engines.served_graph import ServedGraph
from keras_transformer.storage.export_folder import tracked_name
from keras_transformer.storage.model_folder import Stored


def _strings(name: str) -> tf.TensorSpec:
    return tf.TensorSpec((None,), tf.string, name)


class _Method(tf.Module):
    """A function that keeps what it uses alive. A loaded `tf.function` does not, so in
    `tf.saved_model.load(path).translate(texts)` the weights could be collected before the call."""

    def __init__(self, function: Any, *used: Any) -> None:
        super().__init__()
        self.__call__ = function
        self.used = used


class ServedModel(tf.Module):
    """The three signatures. Every output has the batch first, as the server's batching demands."""

    def __init__(self, stored: Stored, graph: ServedGraph) -> None:
        super().__init__()
        # The server's loader cannot find the variables of a tracked Keras model, so only they are tracked.
        self.weights = {
            tracked_name(name): weight.value for name, weight in stored.model.named_weights().items()
        }
        self.resources = stored.tokenizer.graph_resources()
        beam_size = stored.options.beam_size

        # The parser of REST requests does not check shapes, hence the flattening.
        def translate(text: tf.Tensor) -> dict[str, tf.Tensor]:
            texts, scores, truncated = graph.translate(tf.reshape(text, (-1,)))
            return {"translation": texts[:, 0], "score": scores[:, 0], "truncated": truncated}

        def translate_nbest(text: tf.Tensor) -> dict[str, tf.Tensor]:
            texts, scores, truncated = graph.translate(tf.reshape(text, (-1,)), beam_size)
            return {"translations": texts, "scores": scores, "truncated": truncated}

        def score(source: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
            # This cannot fail other clients' rows: the server never batches such a request with others.
            paired = tf.equal(tf.size(source), tf.size(target))
            message = tf.constant("`source` and `target` must have the same number of rows.")
            with tf.control_dependencies([tf.raw_ops.Assert(condition=paired, data=[message])]):
                source, target = tf.reshape(source, (-1,)), tf.reshape(target, (-1,))
            return graph.score(source, target)._asdict()

        def method(function: Any, *inputs: str) -> _Method:
            traced = tf.function(function, [_strings(name) for name in inputs], autograph=False)
            return _Method(traced, self.weights, self.resources)

        self.translate = method(translate, "text")
        self.translate_nbest = method(translate_nbest, "text")
        self.score = method(score, "source", "target")

    def signature_functions(self) -> dict[str, Any]:
        return {
            "serving_default": self.translate.__call__,
            "translate": self.translate.__call__,
            "translate_nbest": self.translate_nbest.__call__,
            "score": self.score.__call__,
        }
