"""Writing a model for LiteRT, and checking in that runtime that it computes what the Keras model does."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_transformer.convert.litert_graphs import trace
from keras_transformer.engines.engine import Start
from keras_transformer.engines.keras_engine import KerasEngine
from keras_transformer.engines.litert import import_litert
from keras_transformer.engines.litert_session import LiteModel, Session
from keras_transformer.engines.output_layer import has_stock_output
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.keras_internals import keep_scales_apart
from keras_transformer.model import Transformer
from keras_transformer.model.copies import is_customized, plain_model
from keras_transformer.options.exports import QUANTIZATIONS
from keras_transformer.storage.litert_folder import save_litert_folder
from keras_transformer.storage.model_folder import Stored
from keras_transformer.text.shortlists import shortlist_ids
from keras_transformer.text.tokenizer import Tokenizer

_SAMPLES = ("A dog runs through the snow. Zwei Männer lesen eine Zeitung, and two cats sleep.", "Un café.")
# How far the logits may be from the Keras model's, on average, as a share of their deviation.
_TOLERANCES = {"float32": 0.001, "int8": 0.2}


def export_litert(stored: Stored, folder: StrPath, quantization: str | None = None) -> Path:
    """Write a new folder that `Translator.load` opens, and that LiteRT runs without TensorFlow."""
    require(quantization in (None, *QUANTIZATIONS), "quantization", f"in {QUANTIZATIONS}", quantization)
    model, tokenizer = plain_model(stored.only_model("An export to LiteRT")), stored.tokenizer
    if not all(np.isfinite(weight.numpy()).all() for weight in model.weights):
        raise InputError("The model has weights that are not finite, so it is not exported.")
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
    engine = KerasEngine([model])  # It refuses a model that cannot be read token by token.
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

    session = Session(import_litert().Interpreter(model_content=converted.content), converted)
    sentences, parents = np.arange(len(rows)), np.zeros((len(rows), 1), int)
    wanted = np.arange(model.vocabulary_size)
    wanted = np.concatenate([converted.shortlist or wanted[:0], wanted])  # A shortlist has its own matrix.
    expected = expected[..., wanted]
    steps = [session.start(Start(sources, targets[:, :1], 1, wanted))]
    steps += [session.step(index, sentences, targets[:, [index]], parents) for index in range(1, length)]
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
