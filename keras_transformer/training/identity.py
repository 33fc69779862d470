"""What makes a run the same run, so that resuming with anything else is refused."""

from pathlib import Path
from typing import Any

from keras_transformer.data.dataset import Batches
from keras_transformer.errors import InputError
from keras_transformer.model import Transformer
from keras_transformer.options.model import ModelOptions
from keras_transformer.training.validation import Validation

VALIDATION = "validation (its corpus, monitor or beam size)"


def identity_of(model: Transformer, batches: Batches, validation: Validation | None) -> dict[str, Any]:
    """Plain values, under the names that a refusal uses. They are compared in order, so causes come first."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    return {
        "vocabulary": batches.tokenizer.fingerprint(),
        "architecture": _fixed_options(model.architecture()),
        "corpus": batches.identity["corpus"],
        "batching": {name: value for name, value in batches.identity.items() if name != "corpus"},
        "number of replicas": model.distribute_strategy.num_replicas_in_sync,
        "optimizer": {"class": type(optimizer).__name__, "variables": len(model.optimizer.variables)},
        VALIDATION: None if validation is None else validation.identity(),
    }


def require_same_run(stored: dict[str, Any], present: dict[str, Any], folder: Path) -> None:
    stored = {**stored, "architecture": _fixed_options(stored["architecture"])}
    for part, value in present.items():
        if (before := stored.get(part)) != value:
            detail = ""
            if isinstance(value, dict) and isinstance(before, dict):
                changed = [name for name in value if before.get(name) != value[name]]
                detail = "".join(
                    f" ({name} was {before.get(name)} and is {value[name]})" for name in changed[:1]
                )
            raise changed_run(folder, f"the {part} has changed{detail}")


def _fixed_options(architecture: dict[str, Any]) -> dict[str, Any]:
    """The options that a run cannot change. One that is newer than a stored run takes its default."""
    values = ModelOptions(**ModelOptions.among(architecture)).spelled_out().values()
    return {name: value for name, value in values.items() if not ModelOptions.declared()[name].may_change}


def changed_run(folder: Path, change: str) -> InputError:
    return InputError(
        f"Cannot resume the run in {folder}: {change}. Undo that, or train into a new folder; "
        "--init-from starts a new run from this one's weights."
    )
