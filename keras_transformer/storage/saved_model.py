"""Exports: numbered SavedModels that stock TF Serving can run, and that load back into Keras."""

import itertools
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_transformer.decoding.text_graph import TextGraph
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, publish, staging_folder
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.model import Transformer
from keras_transformer.storage.agreement import check_agreement
from keras_transformer.storage.model_folder import Stored, read_description, weights_of, write_description
from keras_transformer.storage.signatures import ServedModel, checkpoint_key
from keras_transformer.storage.warmup import write_warmup

FORMAT_VERSION = 1
_EXTRA, _MANIFEST = "assets.extra", "export.json"


def export(stored: Stored, folder: StrPath) -> Path:
    """Write the next version in `folder`, and return its path. It appears only once it has been checked."""
    folder = Path(folder)
    check_destination(folder)
    weights = weights_of(stored.model)
    if not all(np.isfinite(value).all() for value in weights.values()):
        raise InputError("The model has weights that are not finite, so it is not exported.")
    stored = stored._replace(model=_plain_copy(stored.model))
    graph = TextGraph(*stored, limit_rows=True)

    with staging_folder(folder) as staging:
        module = ServedModel(stored, graph)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(staging), module.signature_functions(), options)
        write_description(staging / _EXTRA, stored, weights)
        write_warmup(staging / _EXTRA, folder.resolve().name)
        write_versioned(staging / _EXTRA, _MANIFEST, FORMAT_VERSION, {"graph": _graph_checksum(staging)})
        check_agreement(staging, graph, stored.options.beam_size)

        for number in itertools.count(max(versions(folder), default=0) + 1):
            try:
                publish(staging, folder / str(number))
                break
            except OSError:
                if not (folder / str(number)).exists():  # Otherwise another export has just taken it.
                    raise
    return folder / str(number)


def check_destination(folder: Path) -> None:
    """Refuse a place that cannot take a new version."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file; an export needs a folder.")
    if is_version(folder):
        raise InputError(f"{folder} is one version of an export. Export to the folder that holds it.")


def load_export(version: Path) -> Stored:
    """The Keras model and the tokenizer of one version. The graph is checked for damage, but not run."""
    fields, _ = read_versioned(version / _EXTRA, _MANIFEST, FORMAT_VERSION)
    if not (version / "saved_model.pb").is_file() or _graph_checksum(version) != fields.get("graph"):
        raise InputError(f"{version / 'saved_model.pb'} is damaged or missing.")

    def read_weight(name: str) -> np.ndarray:
        return reader.get_tensor(checkpoint_key(name))

    try:
        reader = tf.train.load_checkpoint(str(version / "variables" / "variables"))
        return read_description(version / _EXTRA, read_weight)
    except InputError:
        raise
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        raise InputError(f"The weights in {version / 'variables'} are damaged or missing.") from error


def is_version(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("saved_model.pb", _EXTRA, "variables"))


def versions(folder: Path) -> dict[int, Path]:
    """What TF Serving would take for versions."""
    return {int(path.name): path for path in folder.iterdir() if path.name.isascii() and path.name.isdigit()}


def _plain_copy(model: Transformer) -> Transformer:
    """The model in float32 and on one device, however it was trained."""
    if model.dtype_policy.name == "float32" and model.distribute_strategy.num_replicas_in_sync == 1:
        return model
    copy = Transformer(**model.architecture(), dtype="float32")
    copy.set_weights(model.get_weights())
    return copy


def _graph_checksum(version: Path) -> int:
    return zlib.crc32((version / "saved_model.pb").read_bytes())
