"""The formats to which a model is exported, and what each of them cannot hold."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_transformer.convert.ctranslate2 import export_ctranslate2
from keras_transformer.convert.huggingface import export_huggingface
from keras_transformer.convert.litert import export_litert
from keras_transformer.convert.saved_model import export_saved_model
from keras_transformer.convert.tasks import require_target_language
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath
from keras_transformer.model import Transformer
from keras_transformer.model.copies import custom_layers, overridden
from keras_transformer.options.search import ExportOptions
from keras_transformer.search import Rule, Strategy
from keras_transformer.storage.model_folder import Stored
from keras_transformer.text.keras_vocabulary import KerasVocabulary

_FORWARD_PASS = ("call", "encode", "decode", "logits", "padding_mask")


def export(
    stored: Stored,
    folder: StrPath,
    format: str,
    quantization: str | None,
    rules: Sequence[Rule],
    strategy: Strategy | None,
) -> Path:
    ExportOptions(format=format, quantization=quantization)
    if isinstance(vocabulary := stored.tokenizer.vocabulary, KerasVocabulary):
        if format != "savedmodel":
            raise InputError(
                f"The format {format} needs a SentencePiece vocabulary, and cannot hold one from "
                "`Tokenizer.from_keras`, or its `standardize` function. Export a SavedModel, which can."
            )
        vocabulary.require_servable()
    if format == "huggingface":
        _require_only_weights(
            stored.only_model("An export to Hugging Face"), "Hugging Face", rules or strategy
        )
        return export_huggingface(stored, folder)
    require_target_language(stored.tokenizer)
    if format == "savedmodel":
        return export_saved_model(stored, folder, rules, strategy)
    if format == "litert":
        if rules or strategy:
            raise InputError("A LiteRT export holds no `rules` or `strategy`. Give them to `load`.")
        return export_litert(stored, folder, quantization)
    _require_only_weights(stored.only_model("An export to CTranslate2"), "CTranslate2", rules or strategy)
    return export_ctranslate2(stored, folder, quantization)


def _require_only_weights(model: Transformer, library: str, own_search: object) -> None:
    """CTranslate2 and `transformers` get only the weights, and run their own code on them."""
    if own_search:
        raise InputError(f"{library} has its own search, so it cannot take `rules` or a `strategy`.")
    changed = [f"{type(model).__name__}.{name}" for name in overridden(model, *_FORWARD_PASS)]
    if changed := [*changed, *custom_layers(model)]:
        raise InputError(
            f"{library} cannot run your own code in {', '.join(changed)}. Export a SavedModel, which can."
        )
    if not all(np.isfinite(weight.numpy()).all() for weight in model.weights):
        raise InputError("The model has weights that are not finite, so it is not exported.")
