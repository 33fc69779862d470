"""The folder of an export: numbered SavedModels, each with a description from which Keras rebuilds it."""

import contextlib
import errno
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.files import plain_name
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.storage.model_folder import Stored, read_description, write_description

FORMAT_VERSION = 1
EXTRA, _MANIFEST = "assets.extra", "export.json"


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
    """Add to a SavedModel all that `load_export` needs."""
    write_description(version / EXTRA, stored, weights)
    write_versioned(version / EXTRA, _MANIFEST, FORMAT_VERSION, {"graph": _graph_checksum(version)})


def load_export(version: Path) -> Stored:
    """The Keras model and the tokenizer of one version. The graph is checked for damage, but not run."""
    fields, _ = read_versioned(version / EXTRA, _MANIFEST, FORMAT_VERSION)
    if not (version / "saved_model.pb").is_file() or _graph_checksum(version) != fields.get("graph"):
        raise InputError(f"{version / 'saved_model.pb'} is damaged or missing.")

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
    return any((folder / name).exists() for name in ("saved_model.pb", EXTRA, "variables"))


def versions(folder: Path) -> dict[int, Path]:
    """What TF Serving would take for versions."""
    return {int(path.name): path for path in folder.iterdir() if path.name.isascii() and path.name.isdigit()}


def _graph_checksum(version: Path) -> int:
    return zlib.crc32((version / "saved_model.pb").read_bytes())
