"""Opening a MODEL: a training folder, an export, one version of an export, or a model folder."""

from pathlib import Path

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath
from keras_transformer.storage import exports, model_folder, training_folder
from keras_transformer.storage.model_folder import Stored


def load_model(path: StrPath, checkpoint: str | None = None) -> Stored:
    """`checkpoint` chooses among the models of a training folder, whose best is the default."""
    folder = Path(path)
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    if training_folder.is_training_folder(folder):
        return training_folder.load_checkpoint(folder, checkpoint or "best")
    if checkpoint is not None:
        raise InputError(f"{folder} is not a training folder, so it has no checkpoint {checkpoint!r}.")
    if exports.is_litert_folder(folder):
        raise InputError(f"{folder} is a LiteRT export. {exports.LIMITS}")
    if (folder / model_folder.MANIFEST).exists() or (folder / model_folder.WEIGHTS).exists():
        return model_folder.load_model_folder(folder)
    if exports.is_version(folder):
        return exports.load_export(folder)
    if versions := exports.versions(folder):
        return exports.load_export(versions[max(versions)])
    raise InputError(f"{folder} holds no model: it is neither a training folder nor an export.")
