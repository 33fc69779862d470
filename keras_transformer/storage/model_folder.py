"""A model and its tokenizer as plain data: JSON, a SentencePiece model and safetensors.

Nothing in such a folder is code. Checkpoints and imported models are model folders, and an export
holds the same description beside TensorFlow's own weights.
"""

import logging
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from keras_transformer.errors import InputError
from keras_transformer.files import atomic_file
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.model import Transformer
from keras_transformer.model.copies import (
    Description,
    RebuildError,
    float32_copy,
    is_customized,
    match_form,
    weights_of,
)
from keras_transformer.options.search import SearchOptions
from keras_transformer.registry import require_tensorflow_backend
from keras_transformer.text.tokenizer import Tokenizer

# Version 2 added options, subclasses and int8. What version 1 lacks takes its default.
FORMAT_VERSION = 2
MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"

logger = logging.getLogger(__name__)


class Stored(NamedTuple):
    """Everything that translating takes."""

    model: Transformer
    tokenizer: Tokenizer
    options: SearchOptions


def save_model_folder(folder: Path, stored: Stored, weights: Mapping[str, np.ndarray] | None = None) -> None:
    """Write into `folder`, which the caller stages. `weights`, by name, stand in for the model's own."""
    weights = weights_of(stored.model) if weights is None else weights
    with atomic_file(folder / WEIGHTS) as temporary:
        try:
            safetensors.numpy.save_file(dict(weights), temporary)
        except safetensors.SafetensorError as error:  # It reports a full disk in a class of its own.
            raise OSError(f"Cannot write the weights: {error}") from error
    write_description(folder, stored, weights)


def load_model_folder(folder: Path) -> Stored:
    return read_description(folder, _read_weights(folder).__getitem__)


def load_weights(folder: Path) -> dict[str, np.ndarray]:
    """The weights alone, by name, checked against their checksums."""
    fields, _ = read_versioned(folder, MANIFEST, FORMAT_VERSION)
    Tokenizer.load(folder)  # A checkpoint whose tokenizer is damaged is of no use either.
    read = _read_weights(folder).__getitem__
    return {name: _checked(folder, fields, name, read) for name in fields["weights"]}


def write_description(folder: Path, stored: Stored, weights: Mapping[str, np.ndarray]) -> None:
    """Write all but the weights, of which it keeps checksums."""
    description = Description.of(stored.model)
    if name := _first_object(description.architecture):
        raise InputError(
            f"`{name}` is not a plain value, so the model cannot be stored as plain data. An activation must "
            "be one of Keras's own."
        )
    stored.tokenizer.save(folder)
    fields = {
        **description._asdict(),
        "cannot_be_rebuilt": _rebuilding_problem(stored.model),
        "search": stored.options.values(glossary=dict(stored.options.glossary or {}) or None),
        "weights": {name: _checksum(value) for name, value in weights.items()},
    }
    write_versioned(folder, MANIFEST, FORMAT_VERSION, fields)


def read_description(folder: Path, read_weight: Callable[[str], np.ndarray]) -> Stored:
    """Build the float32 model that `folder` describes, with the weights that `read_weight` gives by name."""
    require_tensorflow_backend()
    fields, _ = read_versioned(folder, MANIFEST, FORMAT_VERSION)
    tokenizer = Tokenizer.load(folder)
    try:
        if problem := fields.get("cannot_be_rebuilt"):
            raise RebuildError(problem)
        description = Description(**{name: fields[name] for name in Description._fields if name in fields})
        # Keras would take a dictionary here as the description of an object to import.
        if _first_object(description.architecture):
            raise ValueError("the architecture holds more than plain values")
        model = description.build()
        match_form(model, fields["weights"], read_weight)
        options = SearchOptions(**fields["search"])
        if isinstance(options.glossary, str):  # Loading a model opens no file that the model names.
            raise ValueError("the glossary is not a table of terms")
        if set(fields["weights"]) != set(model.named_weights()):
            raise ValueError("the architecture does not match the weights")
    except RebuildError as error:
        raise RebuildError(f"Cannot load {folder}. {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}") from error
    for name, weight in model.named_weights().items():
        value = _checked(folder, fields, name, read_weight)
        if value.shape != tuple(weight.shape):
            raise InputError(f"{folder / MANIFEST} is damaged: the architecture does not match {name}.")
        weight.assign(value)
    return Stored(model, tokenizer, options)


def _rebuilding_problem(model: Transformer) -> str | None:
    """Such a model's checkpoints still resume, and its SavedModel still serves. Only loading is refused."""
    try:
        if is_customized(model):
            float32_copy(model)
    except RebuildError as error:
        logger.warning(f"`Translator.load` will not be able to open what is being written. {error}")
        return str(error)
    return None


def _first_object(architecture: Mapping[str, Any]) -> str | None:
    """The first argument that is not a number, a string, None or a list of those."""
    for name, value in architecture.items():
        items = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(item, str | int | float | np.number | None) for item in items):
            return name
    return None


def _read_weights(folder: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(folder / WEIGHTS)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / WEIGHTS} is damaged or missing: {error}") from error


def _checked(
    folder: Path, fields: dict[str, Any], name: str, read: Callable[[str], np.ndarray]
) -> np.ndarray:
    try:
        if _checksum(value := read(name)) == fields["weights"][name]:
            return value
    except KeyError:
        pass
    raise InputError(f"The weights that belong to {folder / MANIFEST} are damaged: {name} has changed.")


def _checksum(value: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(value).data)
