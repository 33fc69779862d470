"""The folders of exports.

A SavedModel export holds numbered versions, as TF Serving expects. Each keeps a model folder's description in
`assets.extra`, so that `Translator.load` can build the Keras model again. A LiteRT export is one folder, with
`model.tflite`, the tokenizer and the search options.
"""

import contextlib
import errno
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_transformer.engines.litert import LiteModel, import_litert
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


# LiteRT exports.

_LITERT_VERSION = 2
_LITERT_MANIFEST, _LITERT_MODEL = "litert.json", "model.tflite"
_LITERT_TOKENS = ("prefix_ids", "start_id", "start_ids", "end_id", "banned_ids")
LIMITS = (
    "It translates and scores by itself, but holds no Keras model to train, save, export, draw or put into "
    "an ensemble. For those, use the model from which it was exported."
)


def is_litert_folder(path: StrPath) -> bool:
    return Path(path, _LITERT_MANIFEST).exists() or Path(path, _LITERT_MODEL).exists()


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
    write_versioned(folder, _LITERT_MANIFEST, _LITERT_VERSION, fields, {_LITERT_MODEL: model.content})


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
