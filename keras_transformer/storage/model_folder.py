"""A model and its tokenizer as plain data: JSON, a SentencePiece model and safetensors.

Nothing in such a folder is code. Checkpoints and imported models are model folders, and an export
holds the same description beside TensorFlow's own weights.
"""

import logging
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import safetensors
import safetensors.numpy

from keras_transformer import migrations
from keras_transformer.data.corpus import with_terms_read
from keras_transformer.errors import InputError
from keras_transformer.files import atomic_file
from keras_transformer.layers.base import require_tensorflow_backend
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
from keras_transformer.text.pieces import ImportedPieces
from keras_transformer.text.shortlists import with_shortlist_read
from keras_transformer.text.tokenizer import Tokenizer

FORMAT_VERSION = 2
MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"

logger = logging.getLogger(__name__)


class Stored(NamedTuple):
    """What a folder stores: a model or an ensemble, with its tokenizer and its search options."""

    model: Transformer
    tokenizer: Tokenizer
    options: SearchOptions
    others: tuple[Transformer, ...] = ()  # The further members of an ensemble.

    @property
    def models(self) -> list[Transformer]:
        return [self.model, *self.others]

    def only_model(self, purpose: str) -> Transformer:
        if self.others:
            raise InputError(f"{purpose} takes one model, but this is an ensemble of {len(self.models)}.")
        if not isinstance(self.model, Transformer):
            raise InputError(f"{purpose} takes a `Transformer`, but this is a Keras model of your own.")
        return self.model

    def storage_problem(self) -> str | None:
        """Why only a SavedModel can hold this, or None if it can be described as plain data."""
        if not all(isinstance(model, Transformer) for model in self.models):
            return "The model is a Keras model of your own, and not a `Transformer`."
        return self.tokenizer.storage_problem()

    def require_storable(self) -> None:
        if problem := self.storage_problem():
            raise InputError(
                f"{problem} A model folder holds no code, but a SavedModel from `export` can. To go on "
                "working with it, keep the model and its vocabulary's layers in `.keras` files."
            )

    def named_weights(self) -> dict[str, keras.Variable]:
        return {
            _member_prefix(index) + name: weight
            for index, model in enumerate(self.models)
            for name, weight in _named_weights(model).items()
        }


def _named_weights(model: keras.Model) -> dict[str, keras.Variable]:
    """The paths in a user's own model need not differ, so its weights are numbered."""
    if isinstance(model, Transformer):
        return model.named_weights()
    return {f"weight_{index}": weight for index, weight in enumerate(model.weights)}


def save_model_folder(folder: Path, stored: Stored, weights: Mapping[str, np.ndarray] | None = None) -> None:
    """Write into `folder`, which the caller stages. `weights`, by name, stand in for the model's own."""
    stored.require_storable()
    weights = weights_of(stored) if weights is None else weights
    save_tensors(folder / WEIGHTS, weights)
    write_description(folder, stored, weights)


def save_tensors(
    path: Path, tensors: Mapping[str, np.ndarray], metadata: dict[str, str] | None = None
) -> None:
    # The library writes an array's memory as it lies, even if the array is a transposed view.
    in_order = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
    with atomic_file(path) as temporary:
        try:
            safetensors.numpy.save_file(in_order, temporary, metadata)
        except safetensors.SafetensorError as error:  # It reports a full disk in a class of its own.
            raise OSError(f"Cannot write the weights: {error}") from error


def load_model_folder(folder: Path) -> Stored:
    return read_description(folder, _weight_reader(folder))


def load_weights(folder: Path) -> dict[str, np.ndarray]:
    """The weights alone, by name, checked against their checksums."""
    fields = _read_manifest(folder)
    Tokenizer.load(folder)  # A checkpoint whose tokenizer is damaged is of no use either.
    read = _weight_reader(folder)
    return {name: _checked_weight(folder, fields, name, read) for name in fields["weights"]}


def write_description(folder: Path, stored: Stored, weights: Mapping[str, np.ndarray]) -> None:
    """Write all but the weights, of which it keeps checksums."""
    first, *others = map(_describe, stored.models)
    stored.tokenizer.save(folder)
    fields = {
        **first,
        "others": others,
        "search": options_as_fields(stored.options),
        "weights": {name: _checksum(value) for name, value in weights.items()},
    }
    write_versioned(folder, MANIFEST, FORMAT_VERSION, fields)


def read_description(folder: Path, read_weight: Callable[[str], np.ndarray]) -> Stored:
    """Build the float32 model that `folder` describes, with the weights that `read_weight` gives by name."""
    require_tensorflow_backend()
    fields = _read_manifest(folder)
    tokenizer = Tokenizer.load(folder)
    try:
        model, *others = (
            _build(described, _member_prefix(index), fields["weights"], read_weight)
            for index, described in enumerate([fields, *fields["others"]])
        )
        stored = Stored(model, tokenizer, options_from_fields(fields["search"], tokenizer), tuple(others))
        if set(fields["weights"]) != set(stored.named_weights()):
            raise ValueError("the architecture does not match the weights")
    except RebuildError as error:
        raise RebuildError(f"Cannot load {folder}. {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}") from error
    for name, weight in stored.named_weights().items():
        value = _checked_weight(folder, fields, name, read_weight)
        if value.shape != tuple(weight.shape):
            raise InputError(f"{folder / MANIFEST} is damaged: the architecture does not match {name}.")
        weight.assign(value)
    return stored


def options_as_fields(options: SearchOptions) -> dict[str, Any]:
    return options.values(glossary=dict(options.glossary or {}) or None)


def options_from_fields(fields: dict[str, Any], tokenizer: Tokenizer) -> SearchOptions:
    listed = [prefix for _, _, prefix in tokenizer.task_prefixes]
    is_t5 = isinstance(tokenizer.vocabulary, ImportedPieces)
    options = SearchOptions(**migrations.upgrade_search_options(fields, tokenizer.prefix, listed, is_t5))
    if isinstance(options.glossary, str):  # Loading a model opens no file that the model names.
        raise ValueError("the glossary is not a table of terms")
    if isinstance(options.shortlist, str):
        raise ValueError("the shortlist is not a list of pieces")
    return options


def with_files_read(
    options: SearchOptions, source_language: str | None = None, target_language: str | None = None
) -> SearchOptions:
    """The options with each file's content in place of its path. The languages pick a glossary's columns."""
    return with_shortlist_read(with_terms_read(options, source_language, target_language))


def _read_manifest(folder: Path) -> dict[str, Any]:
    fields, _ = read_versioned(folder, MANIFEST, FORMAT_VERSION)
    return migrations.upgrade_model(fields)


def _member_prefix(index: int) -> str:
    """The prefix of the names of the weights of an ensemble's member. The first member has none."""
    return f"member_{index}/" if index else ""


def _describe(model: Transformer) -> dict[str, Any]:
    description = Description.of(model)
    if name := _first_object(description.architecture):
        raise InputError(
            f"`{name}` is not a plain value, so the model cannot be stored as plain data. An activation must "
            "be one of Keras's own."
        )
    return {**description._asdict(), "cannot_be_rebuilt": _rebuilding_problem(model)}


def _build(
    fields: Mapping[str, Any], member: str, names: Iterable[str], read_weight: Callable[[str], np.ndarray]
) -> Transformer:
    if problem := fields["cannot_be_rebuilt"]:
        raise RebuildError(problem)
    description = Description(**{name: fields[name] for name in Description._fields})
    # Keras would take a dictionary here as the description of an object to import.
    if _first_object(description.architecture):
        raise ValueError("the architecture holds more than plain values")
    model = description.build(blank=True)
    own = {name.removeprefix(member) for name in names if name.startswith(member)}
    match_form(model, own, lambda name: read_weight(member + name))
    return model


def _rebuilding_problem(model: Transformer) -> str | None:
    """Why a customised model cannot be built again from its description, or None if it can.

    Such a model's checkpoints still resume, and its SavedModel still serves. Only loading is refused.
    """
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


def _weight_reader(folder: Path) -> Callable[[str], np.ndarray]:
    """A function that reads one weight at a time, so that loading holds no second copy of them all."""
    try:
        (folder / WEIGHTS).open("rb").close()  # safetensors reports a denied read as a missing file.
        file = safetensors.safe_open(folder / WEIGHTS, "numpy")
    except PermissionError:
        raise InputError(
            f"This user has no permission to read {folder / WEIGHTS}. Grant it with chmod."
        ) from None
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / WEIGHTS} is damaged or missing: {error}") from error

    def read(name: str) -> np.ndarray:
        try:
            return file.get_tensor(name)
        except safetensors.SafetensorError as error:
            raise KeyError(name) from error

    return read


def _checked_weight(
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
