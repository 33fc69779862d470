"""Writing a model for LiteRT, and checking in that runtime that it agrees with the Keras model."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.engines.beam_cache import mask_as_bias
from keras_transformer.engines.keras_engine import (
    KerasEngine,
    has_stock_output,
    output_layer,
    upper_cross_attention,
)
from keras_transformer.engines.litert import LiteModel, Session, import_litert
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.keras_internals import keep_scales_apart
from keras_transformer.layers.attention import swap_middle_axes
from keras_transformer.layers.cache import (
    AttentionInputs,
    Cache,
    KeysAndValues,
    Ops,
    WeightsByLayer,
)
from keras_transformer.model import Transformer
from keras_transformer.model.copies import is_customized, plain_model
from keras_transformer.search.beam import chunk_size
from keras_transformer.storage.exports import save_litert_folder
from keras_transformer.storage.model_folder import Stored
from keras_transformer.tensors import IMPOSSIBLE
from keras_transformer.text.shortlists import shortlist_ids
from keras_transformer.text.tokenizer import Tokenizer

NamedTensors = dict[str, tf.Tensor]

_SAMPLES = ("A dog runs through the snow. Zwei Männer lesen eine Zeitung, and two cats sleep.", "Un café.")
# How far the logits may be from the Keras model's, on average, as a share of their deviation.
_TOLERANCES = {"float32": 0.001, "int8": 0.2}
_MOST_RANKED = 16  # Tokens in a row. For a wider beam, the caller ranks the logits.


def export_litert(stored: Stored, folder: StrPath, quantization: str | None = None) -> Path:
    """Write a new folder that `Translator.load` opens, and that LiteRT runs without TensorFlow."""
    model, tokenizer = plain_model(stored.only_model("An export to LiteRT")), stored.tokenizer
    if not all(np.isfinite(weight.numpy()).all() for weight in model.weights):
        raise InputError("The model has weights that are not finite, so it is not exported.")
    if model.target_vocabulary_size != model.vocabulary_size:
        raise _not_convertible("its source and its target have different vocabularies")
    import_litert()
    from keras_transformer.convert.litert_int8 import quantized

    with atomic_folder(folder) as staging:
        converted = _convert(model, shortlist_ids(stored.options.shortlist, tokenizer))
        # Rounding to int8 would hide a small mistake, so the float32 form is always checked first.
        _check_agreement(converted, model, tokenizer, "float32")
        if quantization == "int8":
            content = quantized(converted.content, model.vocabulary_size)
            converted = dataclasses.replace(converted, content=content)
            _check_agreement(converted, model, tokenizer, "int8")
        save_litert_folder(staging, converted, tokenizer, stored.options)
    return Path(folder)


def _convert(model: Transformer, shortlist: np.ndarray | None = None) -> LiteModel:
    shortlist = shortlist if has_stock_output(model) else None
    engine = KerasEngine([model])
    if not engine.is_cacheable:
        raise _not_convertible("it gives other logits token by token than for a whole sequence")
    if not engine.gives_logits:
        raise _not_convertible("it ends in a softmax")
    owner = tf.Module()
    owner.weights = [variable.value for variable in model.variables]
    try:
        decode, encode = trace(model, shortlist)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([decode, encode], owner)
        keep_scales_apart(converter)
        content = converter.convert()
    except (OSError, MemoryError):
        raise
    except Exception as error:  # The converter's errors have no public class.
        lacking = re.search(r"(?:TF Select|Custom) ops: (.*)", str(error))
        reason = f"it lacks the ops {lacking[1]}" if lacking else str(error).strip().partition("\n")[0][:200]
        raise _not_convertible(reason) from error
    facts = engine.max_length, engine.cache_bytes_per_token, "attention" in decode.structured_outputs
    listed = None if shortlist is None else shortlist.tolist()
    return LiteModel(content, model.vocabulary_size, model.padding_id, *facts, listed)


def _check_agreement(converted: LiteModel, model: Transformer, tokenizer: Tokenizer, precision: str) -> None:
    """Compare the logits of a padded batch, which is read once whole and once token by token."""
    rows = [[*ids[: (model.max_length or 32) - 1], tokenizer.end_id] for ids in tokenizer.encode(_SAMPLES)]
    length = max(map(len, rows))
    sources = np.array([row + [model.padding_id] * (length - len(row)) for row in rows], np.int32)
    targets = np.array([np.roll(np.resize(row, length), 1) for row in rows], np.int32)
    targets[:, 0] = tokenizer.start_id
    with tf.device("CPU:0"):  # As in the check of a SavedModel.
        expected = model((sources, targets)).numpy()

    session = Session(converted)
    sentences, parents = np.arange(len(rows)), np.zeros((len(rows), 1), int)
    wanted = np.arange(model.vocabulary_size)
    wanted = np.concatenate([converted.shortlist or wanted[:0], wanted])  # A shortlist has its own matrix.
    expected = expected[..., wanted]
    steps = [session.start(sources, targets[:, :1], 1, wanted).copy()]
    for index in range(1, length):
        steps.append(session.step(index, sentences, targets[:, [index]], parents).copy())
    for found in (np.stack(steps, 1), session.logits(sources, targets, wanted)):
        errors = found - expected
        if precision == "int8":  # What a position's logits have in common changes no probability.
            errors -= errors.mean(-1, keepdims=True)
        if not np.abs(errors).mean() <= _TOLERANCES[precision] * expected.std(-1).mean():
            if precision == "int8":
                raise InputError("Rounding to int8 changes this model too much. Export it in float32.")
            if is_customized(model):
                raise _not_convertible("the converted model computes other logits")
            raise RuntimeError("The LiteRT model disagrees with the Keras model, so it was not published.")


def _not_convertible(reason: str) -> InputError:
    return InputError(f"LiteRT cannot run this model: {reason}. Export a SavedModel, which can.")


def trace(model: Transformer, shortlist: np.ndarray | None = None) -> list[Any]:
    """The concrete functions `decode` and `encode`, whose inputs and outputs the manual describes.

    Nearly every op in them is one that XNNPACK, LiteRT's fast library, runs with shapes that change from call
    to call.

    The rows of a `shortlist` are gathered now, so that LiteRT packs them once, like any other matrix.
    """
    histories: NamedTensors = {}
    listed = None if shortlist is None else output_layer(model, shortlist)

    def logits_of(model_inputs: tuple[tf.Tensor, ...], other_ids: Any) -> tf.Tensor:
        if listed is None:
            return tf.reshape(model(model_inputs), (-1, model.vocabulary_size))
        hidden = tf.reshape(model.decode(model_inputs), (-1, model.hidden_dim))
        # XNNPACK takes a product with a matrix of unknown size only as a batch of one.
        others = output_layer(model, other_ids[None])(hidden[None])
        return tf.concat([listed(hidden), tf.squeeze(others, 0)], 1)

    def encode(source_ids: tf.Tensor) -> NamedTensors:
        with Cache(ops=_LiteOps()) as cache:
            model((source_ids, tf.zeros((1, 1), tf.int32)))
        histories.update(_named("target", cache.histories))
        return _named("source", cache.memories)

    def decode(**inputs: tf.Tensor) -> NamedTensors:
        with _PlacesCache(inputs) as cache:
            model_inputs = tf.gather(inputs["source_ids"], cache.sentences), cache.rows_of("tokens")
            logits = logits_of(model_inputs, inputs.get("other_ids"))
        outputs = {"logits": logits, **_named("new", cache.added)}
        if listed is None:
            outputs |= _likeliest(logits, tf.minimum(tf.shape(inputs["tokens"])[1], _MOST_RANKED))
        if weights := upper_cross_attention(model, cache.attention_weights):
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


def _likeliest(logits: tf.Tensor, count: tf.Tensor) -> NamedTensors:
    """The `count` best tokens of each row. They lie in the `count` chunks that have the highest maxima."""
    size = logits.shape[1]
    width = chunk_size(size)
    ids = np.arange(size + -size % width, dtype=np.int32).reshape(-1, width)
    padded = tf.pad(logits, [(0, 0), (0, ids.size - size)], constant_values=IMPOSSIBLE)
    chunks = tf.reshape(padded if ids.size > size else logits, (-1, *ids.shape))
    kept = tf.math.top_k(tf.reduce_max(chunks, 2), tf.minimum(count, len(ids))).indices
    flat = -1, tf.shape(kept)[1] * width
    best, places = tf.math.top_k(tf.reshape(tf.gather(chunks, kept, batch_dims=1), flat), count)
    # XNNPACK has no log-softmax, so the likeliest token's probability gives the denominator.
    highest = tf.math.log(tf.reduce_max(tf.nn.softmax(logits), 1, keepdims=True))
    return {
        "best_ids": tf.gather(tf.reshape(tf.gather(ids, kept), flat), places, batch_dims=1),
        "best_log_probabilities": best + (highest - tf.reduce_max(best, 1, keepdims=True)),
    }


def _named(side: str, layers: list[KeysAndValues]) -> NamedTensors:
    return {
        f"{side}_{kind}_{index}": tensor
        for index, layer in enumerate(layers)
        for kind, tensor in layer._asdict().items()
    }


class _PlacesCache(Cache):
    """The model gets a row for each place with a token. In attention, a sentence's rows are its queries."""

    def __init__(self, inputs: NamedTensors) -> None:
        super().__init__(ops=_LiteOps())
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
        self.attention_weights: WeightsByLayer = {}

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
        pairs = zip(self.added[-1], history, strict=True)
        return KeysAndValues(*(tf.concat([swap_middle_axes(added), past], 2) for added, past in pairs))

    def group_by_sentence(self, inputs: AttentionInputs) -> AttentionInputs:
        bias = mask_as_bias(inputs.mask, inputs.bias)
        bias = None if bias is None else swap_middle_axes(self._to_places(bias))
        return inputs._replace(
            queries=swap_middle_axes(self._to_places(inputs.queries)), mask=None, bias=bias
        )

    def ungroup(self, heads: tf.Tensor) -> tf.Tensor:
        places = swap_middle_axes(heads)
        return tf.reshape(tf.gather_nd(places, self._places), (-1, places.shape[2], 1, places.shape[3]))

    def record(self, layer: keras.Layer, weights: tf.Tensor) -> None:
        self.attention_weights[layer] = weights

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


class _LiteOps(Ops):
    def project(self, inputs: tf.Tensor, matrix: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        """LiteRT's product keeps the leading axes by itself, which saves computing their sizes."""
        return self.matmul(inputs, tf.cast(tf.convert_to_tensor(matrix), inputs.dtype), transpose_b)
