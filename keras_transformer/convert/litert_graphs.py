"""The two functions of a LiteRT model, traced from the Keras model's own forward pass.

The manual's page on LiteRT says what their inputs and outputs mean. Nearly every op in them is one that
XNNPACK, LiteRT's fast library, runs with shapes that change from call to call.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.engines.keras_engine import upper_cross_attention
from keras_transformer.engines.output_layer import output_layer
from keras_transformer.layers.cache import Cache, KeysAndValues
from keras_transformer.layers.masks import as_bias
from keras_transformer.layers.ops import Ops
from keras_transformer.layers.recording import record_attention
from keras_transformer.model import Transformer

Tensors = dict[str, tf.Tensor]
Parts = dict[Any, tuple[tf.Tensor, tf.Tensor]]  # For keys or values, their new columns and their past ones.


def trace(model: Transformer, shortlist: np.ndarray | None = None) -> list[Any]:
    """The concrete functions `decode` and `encode`.

    The rows of a `shortlist` are gathered now, so that LiteRT packs them once, like any other matrix.
    """
    histories: Tensors = {}
    listed = None if shortlist is None else output_layer(model, shortlist)

    def logits_of(model_inputs: tuple[tf.Tensor, ...], other_ids: Any) -> tf.Tensor:
        if listed is None:
            return tf.reshape(model(model_inputs), (-1, model.vocabulary_size))
        hidden = tf.reshape(model.decode(model_inputs), (-1, model.hidden_dim))
        # XNNPACK takes a product with a matrix of unknown size only as a batch of one.
        others = output_layer(model, other_ids[None])(hidden[None])
        return tf.concat([listed(hidden), tf.squeeze(others, 0)], 1)

    def encode(source_ids: tf.Tensor) -> Tensors:
        with _LiteOps({}).in_use(), Cache() as cache:
            model((source_ids, tf.zeros((1, 1), tf.int32)))
        histories.update(_named("target", cache.histories))
        return _named("source", cache.memories)

    def decode(**inputs: tf.Tensor) -> Tensors:
        cache = _PlacesCache(inputs)
        with _LiteOps(cache.parts).in_use(), record_attention() as recorded, cache:
            model_inputs = tf.gather(inputs["source_ids"], cache.sentences), cache.rows_of("tokens")
            logits = logits_of(model_inputs, inputs.get("other_ids"))
        outputs = {"logits": logits, **_named("new", cache.added)}
        if weights := upper_cross_attention(model, recorded):
            outputs["attention"] = tf.reduce_mean(sum(weights[1:], weights[0]), 1) / len(weights)
        return outputs

    encoder = tf.function(encode, autograph=False).get_concrete_function(tf.TensorSpec((1, None), tf.int32))
    specs = {
        name: tf.TensorSpec((None, tensor.shape[1], None, tensor.shape[3]))
        for name, tensor in {**histories, **encoder.structured_outputs}.items()
    }
    ranks = {"source_ids": 2, "tokens": 2, "positions": 2, "key_positions": 3}
    if listed:
        ranks["other_ids"] = 1
    specs |= {name: tf.TensorSpec((None,) * rank, tf.int32) for name, rank in ranks.items()}
    return [tf.function(decode, autograph=False).get_concrete_function(**specs), encoder]


def _named(side: str, layers: list[KeysAndValues]) -> Tensors:
    return {
        f"{side}_{kind}_{index}": tensor
        for index, layer in enumerate(layers)
        for kind, tensor in layer._asdict().items()
    }


class _PlacesCache(Cache):
    """The model gets a row for each place with a token. In attention, a sentence's rows are its queries."""

    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self._inputs = inputs
        has_token = inputs["tokens"] >= 0
        self._places = tf.cast(tf.where(has_token), tf.int32)
        self.sentences = tf.gather(self._places, 0, axis=1)
        # A place without a token reuses a neighbour's row, and its results are ignored.
        counts = tf.cumsum(tf.reshape(tf.cast(has_token, tf.int32), (-1,)))
        self._row_of_place = tf.reshape(tf.maximum(counts - 1, 0), tf.shape(has_token))
        self.next_position = self.rows_of("positions")
        self.histories, self.memories = self._layers("target"), self._layers("source")
        self.added: list[KeysAndValues] = []
        self.parts: Parts = {}

    def rows_of(self, name: str) -> tf.Tensor:
        """An input of the shape `(batch, places)` as `(rows, 1)`."""
        return tf.reshape(tf.gather_nd(self._inputs[name], self._places), (-1, 1))

    def positions(self, length: Any) -> tf.Tensor:
        return self.next_position

    def key_positions(self, length: Any) -> tf.Tensor:
        return tf.gather_nd(self._inputs["key_positions"], self._places)

    def extend(self, new: KeysAndValues) -> KeysAndValues:
        """The caller stores the new columns, so the history is only read."""
        history = self.histories[len(self.added)]
        self.added.append(KeysAndValues(*map(self._to_places, new)))
        return KeysAndValues(*map(self._joined, map(_swap, self.added[-1]), history))

    def _joined(self, new: tf.Tensor, past: tf.Tensor) -> tf.Tensor:
        whole = tf.concat([new, past], 2)
        self.parts[whole.ref()] = new, past
        return whole

    def attend(self, attention: Callable[..., tf.Tensor], *arguments: Any) -> tf.Tensor:
        queries, keys, values, mask, bias = arguments
        if mask is not None:  # Every query here has a key, so a bias is enough.
            bias = as_bias(mask) if bias is None else as_bias(mask) + bias
        bias = None if bias is None else _swap(self._to_places(bias))
        heads = _swap(attention(_swap(self._to_places(queries)), keys, values, None, bias))
        return tf.reshape(tf.gather_nd(heads, self._places), (-1, heads.shape[2], 1, heads.shape[3]))

    def _to_places(self, rows: tf.Tensor) -> tf.Tensor:
        """`(rows, heads, 1, width)` to `(batch, places, heads, width)`."""
        _, heads, _, width = rows.shape
        rows = tf.squeeze(rows, 2) if width is None else tf.reshape(rows, (-1, heads, width))
        return tf.gather(rows, self._row_of_place)

    def _layers(self, side: str) -> list[KeysAndValues]:
        count = sum(name.startswith(f"{side}_keys_") for name in self._inputs)
        return [
            KeysAndValues(*(self._inputs[f"{side}_{kind}_{index}"] for kind in KeysAndValues._fields))
            for index in range(count)
        ]


def _swap(tensor: tf.Tensor) -> tf.Tensor:
    return Ops().swap_middle_axes(tensor)


class _LiteOps(Ops):
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def matmul(self, left: tf.Tensor, right: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        """Attention multiplies by the new and the past columns apart, so a step never copies the cache."""
        if right.ref() not in self._parts:
            return super().matmul(left, right, transpose_b)
        new, past = self._parts[right.ref()]
        if transpose_b:
            return tf.concat([tf.matmul(left, keys, transpose_b=True) for keys in (new, past)], 3)
        count = tf.shape(new)[2]
        return left[..., :count] @ new + left[..., count:] @ past

    def project(self, inputs: tf.Tensor, matrix: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        """LiteRT's product keeps the leading axes by itself, which saves computing their sizes."""
        return self.matmul(inputs, tf.cast(tf.convert_to_tensor(matrix), inputs.dtype), transpose_b)
