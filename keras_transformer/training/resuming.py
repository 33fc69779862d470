"""What makes a run the same run, so that resuming with anything else is refused.

There are two checks. `train` compares its options with those that the run saved, which gives an early message
in the user's own terms. `Checkpoints` compares the identity of the model, the batches and the validation,
which also covers a `fit` that the user wrote.
"""

import logging
import os
from pathlib import Path
from typing import Any

from keras_transformer import migrations
from keras_transformer.data.dataset import Batches
from keras_transformer.errors import InputError
from keras_transformer.model import Transformer
from keras_transformer.options.model import ModelOptions
from keras_transformer.options.search import BeamOptions
from keras_transformer.options.training import OPTIONS, Configuration
from keras_transformer.storage.training_folder import TrainingFolder
from keras_transformer.training.validation import Validation

# The keys of an identity are stored in checkpoints, and are also the words that a refusal uses.
VALIDATION_KEY = "validation (its corpus, monitor or beam size)"
_SAVED_OPTIONS = "resolved.toml"

logger = logging.getLogger(__name__)


def save_options(options: Configuration, folder: TrainingFolder) -> None:
    options.write(folder.path / _SAVED_OPTIONS)


def saved_options(folder: TrainingFolder) -> Configuration | None:
    """The options of the run in `folder`. There are none before its first checkpoint."""
    if not folder.checkpoints() or not (folder.path / _SAVED_OPTIONS).exists():
        return None
    saved = Configuration.read(folder.path / _SAVED_OPTIONS)
    return Configuration(**migrations.upgrade_run_options(saved.given()))


def with_saved_options(given: Configuration, folder: TrainingFolder) -> Configuration:
    """Fill in what was left out from the run's saved options, and refuse a change that it cannot take."""
    if (saved := saved_options(folder)) is None:
        return given
    for name, value in given.given().items():
        if name in ModelOptions.declared() and name not in saved.given():
            continue  # Only the checkpoint knows this option's value, so `require_same_run` checks it.
        if name in ("init_from", "sentencepiece_model") and _is_same_path(name, saved, given):
            continue
        if (before := saved.given().get(name, OPTIONS[name].default)) != value:
            change = f"`{name}` was {'not set' if before is None else before} and is now {value}"
            if not OPTIONS[name].may_change:
                raise _refusal(folder.path, change)
            scope = "checkpoints that are still to come" if name in BeamOptions.declared() else "this run"
            logger.info(f"For {scope}, {change}.")
    return given.filled(saved.given())


def _is_same_path(name: str, saved: Configuration, given: Configuration) -> bool:
    """Whether an option still names the same file, although its path may differ.

    It does if the file moved together with the run, if both paths lead to it, or if the old path is gone and
    the new one ends in the same name.
    """
    before, now = getattr(saved, name), getattr(given, name)
    if not (before and saved.output and Path(before).is_absolute() and Path(now).is_absolute()):
        return False
    if os.path.relpath(before, saved.output) == os.path.relpath(now, given.output):
        return True
    if Path(before).exists():
        return Path(before).resolve() == Path(now).resolve()
    return Path(before).name == Path(now).name


def identity_of(model: Transformer, batches: Batches, validation: Validation | None) -> dict[str, Any]:
    """Plain values that are equal only for the same run.

    A refusal names the first that differs, so a cause, such as the vocabulary, stands before its effects.
    """
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    architecture = ModelOptions(**ModelOptions.among(model.architecture())).spelled_out()
    return {
        "vocabulary": batches.tokenizer.fingerprint(),
        "architecture": _fixed_options(architecture.values()),
        "corpus": batches.identity["corpus"],
        "batching": {name: value for name, value in batches.identity.items() if name != "corpus"},
        "number of replicas": model.distribute_strategy.num_replicas_in_sync,
        "optimizer": {"class": type(optimizer).__name__, "variables": len(model.optimizer.variables)},
        VALIDATION_KEY: None if validation is None else validation.identity(),
    }


def require_same_run(stored: dict[str, Any], present: dict[str, Any], folder: Path) -> None:
    """Compare the identity in a checkpoint with that of the run that wants to resume from it."""
    stored = migrations.upgrade_run_identity(stored)
    stored["architecture"] = _fixed_options(stored["architecture"])
    for part, value in present.items():
        if (before := stored.get(part)) == value:
            continue
        change = f"the {part} has changed"
        if isinstance(value, dict) and isinstance(before, dict):
            name = next((name for name in value if before.get(name) != value[name]), None)
            change += f" ({name} was {before.get(name)} and is {value[name]})" if name else ""
        raise _refusal(folder, change)


def _fixed_options(architecture: dict[str, Any]) -> dict[str, Any]:
    """The options of the model that a resumed run may not change."""
    declared = ModelOptions.declared()
    return {name: value for name, value in architecture.items() if not declared[name].may_change}


def _refusal(folder: Path, change: str) -> InputError:
    return InputError(
        f"Cannot resume the run in {folder}: {change}. Undo that, or train into a new folder; "
        "--init-from starts a new run from this one's weights."
    )
