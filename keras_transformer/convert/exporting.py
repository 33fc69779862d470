"""The formats to which a model is exported, and what each of them cannot hold."""

from collections.abc import Sequence
from pathlib import Path

from keras_transformer.convert import saved_model
from keras_transformer.convert.ctranslate2 import export_ctranslate2
from keras_transformer.convert.litert import export_litert
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath
from keras_transformer.options.search import ExportOptions
from keras_transformer.search import Rule, Strategy
from keras_transformer.storage.model_folder import Stored


def export(
    stored: Stored,
    folder: StrPath,
    format: str,
    quantization: str | None,
    rules: Sequence[Rule],
    strategy: Strategy | None,
) -> Path:
    ExportOptions(format=format, quantization=quantization)
    if format == "savedmodel":
        return saved_model.export(stored, folder, rules, strategy)
    if format == "litert":
        if rules or strategy:
            raise InputError("A LiteRT export holds no `rules` or `strategy`. Give them to `load`.")
        return export_litert(stored, folder, quantization)
    stored.only_model("An export to CTranslate2")
    if rules or strategy:
        raise InputError("CTranslate2 has its own search, so it cannot take `rules` or a `strategy`.")
    return export_ctranslate2(stored, folder, quantization)
