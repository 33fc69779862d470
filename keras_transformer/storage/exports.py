"""The folders of exports.

A SavedModel export holds numbered versions, as TF Serving expects. Each keeps a model folder's description in
`assets.extra`, so that `Translator.load` can build the Keras model again. An export to LiteRT or CTranslate2
is one folder, with that engine's files, the tokenizer and the search options.
"""

import contextlib
import errno
import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_transformer import migrations
from keras_transformer.engines.ctranslate2 import VOCABULARY_FILE, CTranslate2Model, import_ctranslate2
from keras_transformer.engines.litert import MODEL_FILE, LiteModel, import_litert
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, plain_name
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.options.search import SearchOptions
from keras_transformer.storage.model_folder import (
    Stored,
    options_as_fields,
    options_from_fields,
    read_description,
    write_description,
)
from keras_transformer.text.pieces import ImportedPieces
from keras_transformer.text.tokenizer import Tokenizer

# SavedModel exports.

_EXPORT_VERSION = 1
EXTRA, _EXPORT_MANIFEST = "assets.extra", "export.json"


def tracked_name(weight_name: str) -> str:
    """The key under which a SavedModel's `weights` hold one of the model's `named_weights`."""
    return weight_name.replace("/", "-")


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn TensorFlow's own errors for a write that failed, as on a full disk, into an `OSError`."""
    try:
        yield
    except tf.errors.OpError as error:
        # TensorFlow passes on only the system's words for the cause.
        if code := next(
            (code for code in errno.errorcode if f"; {os.strerror(code)}" in error.message), None
        ):
            raise OSError(code, os.strerror(code), str(folder)) from error
        raise


def describe_export(version: Path, stored: Stored, weights: Mapping[str, np.ndarray]) -> None:
    """Add to a SavedModel all that `load_export` needs, or the reason why no description could do."""
    if (problem := stored.storage_problem()) is None:
        write_description(version / EXTRA, stored, weights)
    fields = {"graph": _graph_checksum(version), "cannot_be_rebuilt": problem}
    write_versioned(version / EXTRA, _EXPORT_MANIFEST, _EXPORT_VERSION, fields)


def load_export(version: Path) -> Stored:
    """The Keras model and the tokenizer of one version. The graph is checked for damage, but not run."""
    fields, _ = read_versioned(version / EXTRA, _EXPORT_MANIFEST, _EXPORT_VERSION)
    if not (version / "saved_model.pb").is_file() or _graph_checksum(version) != fields.get("graph"):
        raise InputError(f"{version / 'saved_model.pb'} is damaged or missing.")
    if problem := fields.get("cannot_be_rebuilt"):
        raise InputError(
            f"Cannot load {version}. {problem} Loading never runs a model's code, so open this export with "
            "TF Serving or `tf.saved_model.load`."
        )

    def read_weight(name: str) -> np.ndarray:
        return reader.get_tensor(f"weights/{tracked_name(name)}/.ATTRIBUTES/VARIABLE_VALUE")

    try:
        with plain_name(version / "variables") as variables:
            reader = tf.train.load_checkpoint(f"{variables}/variables")
            return read_description(version / EXTRA, read_weight)
    except InputError:
        raise
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        raise InputError(f"The weights in {version / 'variables'} are damaged or missing.") from error


def is_version(folder: Path) -> bool:
    """Whether `folder` is one version of an export, even a damaged one."""
    return any((folder / name).exists() for name in ("saved_model.pb", EXTRA, "variables"))


def versions(folder: Path) -> dict[int, Path]:
    """The entries that TF Serving would take for versions, by their numbers."""
    return {int(path.name): path for path in folder.iterdir() if path.name.isascii() and path.name.isdigit()}


def _graph_checksum(version: Path) -> int:
    return zlib.crc32((version / "saved_model.pb").read_bytes())


# Exports for other engines.

ConvertedModel = LiteModel | CTranslate2Model
LIMITS = (
    "It translates and scores by itself, but holds no Keras model to train, save, export, draw or put into "
    "an ensemble. For those, use the model from which it was exported."
)


def engine_of(path: StrPath) -> str | None:
    """The name of the engine for which `path` was exported, even if it is damaged. It is None for others."""
    for engine, names in (("LiteRT", _LITERT_MARKS), ("CTranslate2", _CTRANSLATE2_MARKS)):
        if any(Path(path, name).exists() for name in names):
            return engine
    return None


def load_converted(folder: Path) -> tuple[ConvertedModel, Tokenizer, SearchOptions]:
    return load_litert_folder(folder) if engine_of(folder) == "LiteRT" else _load_ctranslate2_folder(folder)


# LiteRT exports.

_LITERT_VERSION = 2
_LITERT_MARKS = _LITERT_MANIFEST, _LITERT_MODEL = "litert.json", MODEL_FILE
_LITERT_TOKENS = ("prefix_ids", "start_id", "start_ids", "end_id", "banned_ids")


def save_litert_folder(folder: Path, model: LiteModel, tokenizer: Tokenizer, options: SearchOptions) -> None:
    """Write into `folder`, which the caller stages."""
    tokenizer.save(folder)
    fields = {
        "model": {name: value for name, value in vars(model).items() if name != "content"},
        # A program without this package finds the special tokens here.
        "tokens": {name: getattr(tokenizer, name) for name in _LITERT_TOKENS},
        "min_runtime_version": _min_runtime_version(model.content),
        "search": options_as_fields(options),
    }
    write_versioned(folder, _LITERT_MANIFEST, _LITERT_VERSION, fields, model.files)


def load_litert_folder(folder: Path) -> tuple[LiteModel, Tokenizer, SearchOptions]:
    fields, files = read_versioned(folder, _LITERT_MANIFEST, _LITERT_VERSION)
    tokenizer = Tokenizer.load(folder)
    try:
        model = LiteModel(files[_LITERT_MODEL], **fields["model"])
        options = options_from_fields(fields["search"], tokenizer)
        if (model.vocabulary_size, model.padding_id) != (tokenizer.vocabulary_size, tokenizer.padding_id):
            raise ValueError("the model does not match the tokenizer")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / _LITERT_MANIFEST} is damaged: {error}") from error
    if not _has_only_builtin_ops(model.content):
        raise InputError(f"{folder / _LITERT_MODEL} is not a model that consists of LiteRT's own ops.")
    return model, tokenizer, options


def _min_runtime_version(content: bytes) -> str:
    """The oldest TensorFlow Lite that has all of the model's ops, as the model's own metadata states it."""
    from ai_edge_litert.schema_py_generated import Model

    model = Model.GetRootAs(content)
    entries = map(model.Metadata, range(model.MetadataLength()))
    (buffer,) = (entry.Buffer() for entry in entries if entry.Name() == b"min_runtime_version")
    return model.Buffers(buffer).DataAsNumpy().tobytes().rstrip(b"\0").decode()


def _has_only_builtin_ops(content: bytes) -> bool:
    """Built-in ops only compute. A custom op may be one of TensorFlow's, some of which write files."""
    import_litert()
    from ai_edge_litert.schema_py_generated import Model

    if not Model.ModelBufferHasIdentifier(content, 0):
        return False
    model = Model.GetRootAs(content)
    return not any(model.OperatorCodes(index).CustomCode() for index in range(model.OperatorCodesLength()))


# CTranslate2 exports.

_CTRANSLATE2_VERSION = 1
_CTRANSLATE2_MARKS = _CTRANSLATE2_MANIFEST, _CTRANSLATE2_MODEL = "ctranslate2.json", "model.bin"
_CTRANSLATE2_FILES = (_CTRANSLATE2_MODEL, "config.json", VOCABULARY_FILE)
VOCABULARY_MAP = "vmap.txt"


def describe_ctranslate2_folder(
    folder: Path, tokenizer: Tokenizer, options: SearchOptions, positions: int | None, cache_bytes: int
) -> None:
    """Add to CTranslate2's own files, in a folder that the caller stages.

    Args:
        positions: the length of the model's tables of positions, if it has any.
        cache_bytes: what the decoder's keys and values take for each token.
    """
    tokenizer.save(folder)
    fields = {
        "positions": positions,
        "cache_bytes_per_token": cache_bytes,
        "search": options_as_fields(options),
    }
    write_versioned(folder, _CTRANSLATE2_MANIFEST, _CTRANSLATE2_VERSION, fields, _ctranslate2_files(folder))


def _load_ctranslate2_folder(folder: Path) -> tuple[CTranslate2Model, Tokenizer, SearchOptions]:
    import_ctranslate2()
    has_manifest = (folder / _CTRANSLATE2_MANIFEST).exists()
    if has_manifest:
        fields, files = read_versioned(folder, _CTRANSLATE2_MANIFEST, _CTRANSLATE2_VERSION)
    elif not (folder / "tokenizer.json").exists():
        raise InputError(
            f"{folder} is a CTranslate2 model without our tokenizer. Open the model from which it was "
            "converted, and export that."
        )
    tokenizer = Tokenizer.load(folder)
    try:
        if not has_manifest:
            is_t5 = isinstance(tokenizer.vocabulary, ImportedPieces)
            fields, files = migrations.upgrade_ctranslate2(_ctranslate2_files(folder), is_t5)
        options = options_from_fields(fields["search"], tokenizer)
        names = json.loads(files[VOCABULARY_FILE]), json.loads(files["config.json"])["eos_token"]
        if names != (tokenizer.pieces, tokenizer.pieces[tokenizer.end_id]):
            raise ValueError("the model does not match the tokenizer")
        # The target's language token takes a position too.
        max_length = fields["positions"] and fields["positions"] - bool(tokenizer.language_tokens)
        facts = tokenizer.padding_id, max_length, fields["cache_bytes_per_token"], options.shortlist
    except (ValueError, KeyError, TypeError, AttributeError, struct.error) as error:
        raise InputError(f"{folder} is damaged: {error}") from error
    return CTranslate2Model(files, *facts), tokenizer, options


def _ctranslate2_files(folder: Path) -> dict[str, bytes]:
    if missing := [name for name in _CTRANSLATE2_FILES if not (folder / name).is_file()]:
        raise ValueError(f"{missing[0]} is missing")
    paths = (folder / name for name in (*_CTRANSLATE2_FILES, VOCABULARY_MAP))
    return {path.name: path.read_bytes() for path in paths if path.is_file()}
