"""Writing a model for CTranslate2, and checking in that engine that it computes what the Keras model does."""

from pathlib import Path
from types import ModuleType

import numpy as np
import tensorflow as tf

from keras_transformer.convert.ctranslate2_spec import ban_on_padding, make_spec, require_exportable
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath, atomic_folder, plain_name
from keras_transformer.model import Transformer
from keras_transformer.model.copies import custom_layers, overridden, plain_model
from keras_transformer.options.exports import QUANTIZATIONS
from keras_transformer.options.search import SearchOptions
from keras_transformer.storage.model_folder import Stored
from keras_transformer.text.shortlists import vocabulary_map
from keras_transformer.text.tokenizer import Tokenizer

_FORWARD_PASS = ("call", "encode", "decode", "logits", "padding_mask")
_SAMPLE = "A dog runs through the snow. Zwei Männer lesen."


def export_ctranslate2(stored: Stored, folder: StrPath, quantization: str | None = None) -> Path:
    """Write a new folder that `ctranslate2.Translator` opens, with the tokenizer's files in it."""
    require(quantization in (None, *QUANTIZATIONS), "quantization", f"in {QUANTIZATIONS}", quantization)
    _require_stock_code(stored.model)
    model, tokenizer = plain_model(stored.model), stored.tokenizer
    if not all(np.isfinite(weight.numpy()).all() for weight in model.weights):
        raise InputError("The model has weights that are not finite, so it is not exported.")
    require_exportable(model)
    engine = _import_ctranslate2()
    max_length = max(map(_longest_sequence, (stored.options, SearchOptions()))) + len(tokenizer.prefix_ids)

    with atomic_folder(folder) as staging:
        # Rounding to int8 would hide a small mistake, so the float32 form is always checked first.
        for precision in dict.fromkeys(["float32", quantization or "float32"]):
            spec = make_spec(engine.specs, model, tokenizer, max_length)
            spec.optimize(precision)
            spec.save(str(staging))
            _check_agreement(engine, staging, model, tokenizer, 0.01 if precision == "float32" else 1.0)
        tokenizer.save(staging)
        if shortlist := stored.options.shortlist:
            (staging / "vmap.txt").write_text(vocabulary_map(shortlist, tokenizer.pieces), "utf-8")
    return Path(folder)


def _import_ctranslate2() -> ModuleType:
    try:
        import ctranslate2
    except ImportError as error:
        raise InputError(
            "This format needs CTranslate2, the `ctranslate2` extra: pip install 'ctranslate2>=4.9,<5'"
        ) from error
    return ctranslate2


def _require_stock_code(model: Transformer) -> None:
    """CTranslate2 gets only the weights, and runs its own code on them."""
    changed = [f"{type(model).__name__}.{name}" for name in overridden(model, *_FORWARD_PASS)]
    if changed := [*changed, *custom_layers(model)]:
        raise InputError(
            f"CTranslate2 cannot run your own code in {', '.join(changed)}. Export a SavedModel, which can."
        )


def _longest_sequence(options: SearchOptions) -> int:
    return options.max_source_tokens + options.max_extra_tokens + 1


def _check_agreement(
    engine: ModuleType, folder: Path, model: Transformer, tokenizer: Tokenizer, tolerance: float
) -> None:
    """Compare the log-probabilities of a sample's tokens. `tolerance` bounds their mean difference."""
    ids = tokenizer.encode(_SAMPLE)[: (model.max_length or 32) - 1]
    labels = [*ids, tokenizer.end_id]
    with tf.device("CPU:0"):  # As in the check of a SavedModel.
        logits = model((np.array([labels]), np.array([[tokenizer.start_id, *ids]])))[0]
    ours = tf.nn.log_softmax(logits + ban_on_padding(tokenizer)).numpy()[np.arange(len(labels)), labels]
    pieces = [[tokenizer.pieces[token] for token in ids]]
    with plain_name(folder) as path:
        (theirs,) = engine.Translator(path, intra_threads=1).score_batch(pieces, pieces)
    if not np.abs(ours - theirs.log_probs).mean() <= tolerance:
        raise RuntimeError("The CTranslate2 model disagrees with the Keras model, so it was not published.")
