"""The folder of a training run.

    run.json                      marks the folder, and gives its format a version
    resolved.toml                 every option of a run that `train` began
    history.json                  every validation so far
    checkpoints/step-00001000/    a model folder, with the optimizer's variables and a record
    checkpoints/average-00001000/ a model folder with the mean of several checkpoints, and a record

A checkpoint appears by one rename and is never changed. Nothing points at the best or the last one,
so there is no second write for a crash to come between.
"""

import contextlib
import fcntl
import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors.numpy

from keras_transformer.errors import InputError, require
from keras_transformer.files import PARTIAL_PREFIX, StrPath, publish, staging_folder
from keras_transformer.manifests import NewerFormatError, read_versioned, write_versioned
from keras_transformer.model.copies import RebuildError
from keras_transformer.storage.model_folder import Stored, load_model_folder, save_model_folder

FORMAT_VERSION = 1
CHOICES = ("best", "last", "average")
_MARKER, _HISTORY, _CHECKPOINTS = "run.json", "history.json", "checkpoints"
_UNTRAINED = "step-00000000"
_RECORD_MANIFEST, _RECORD = "checkpoint.json", "record.json"
_OPTIMIZER_MANIFEST, _OPTIMIZER = "optimizer.json", "optimizer.safetensors"
# A folder with any of these belongs to another program or another kind of model, which a run would harm.
_FOREIGN = (_HISTORY, _CHECKPOINTS, "model.json", "saved_model.pb", "*/saved_model.pb")

Loaded = TypeVar("Loaded")
logger = logging.getLogger(__name__)


class CheckpointRecord(NamedTuple):
    """What a checkpoint knows of its run."""

    step: int
    minutes: float
    dropout_seed: int
    identity: dict[str, Any]  # What must not change when the run resumes.
    history: list[dict[str, Any]]
    rank: list[float] | None  # From its validation, if it had one. The best checkpoint's is the highest.
    is_regular: bool  # Whether it was due, and not saved only for an interruption or a best validation.
    average_of: list[int] | None = None  # The steps of the checkpoints whose mean this is.
    given_rate: float | None = None  # The constant learning rate with which `fit` was called.


def is_training_folder(folder: Path) -> bool:
    return (folder / _MARKER).is_file()


def read_record(checkpoint: Path) -> CheckpointRecord:
    _, files = read_versioned(checkpoint, _RECORD_MANIFEST, FORMAT_VERSION)
    try:
        return CheckpointRecord(**json.loads(files[_RECORD]))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{checkpoint / _RECORD_MANIFEST} is damaged.") from error


def read_optimizer(checkpoint: Path) -> list[np.ndarray]:
    _, files = read_versioned(checkpoint, _OPTIMIZER_MANIFEST, FORMAT_VERSION)
    if _OPTIMIZER not in files:
        raise InputError(f"{checkpoint / _OPTIMIZER_MANIFEST} is damaged.")
    values = safetensors.numpy.load(files[_OPTIMIZER])
    return [values[str(index)] for index in range(len(values))]


class TrainingFolder:
    """A run's checkpoints and history. Any process may read them, but only one inside `locked` writes."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self._is_locked = False
        self._damaged: set[Path] = set()
        if is_training_folder(self.path):
            read_versioned(self.path, _MARKER, FORMAT_VERSION)

    def checkpoints(self, kind: str = "step") -> list[Path]:
        """Those of one kind, "step" or "average", that are not known to be damaged. Newest first."""
        found = set((self.path / _CHECKPOINTS).glob(f"{kind}-*")) - self._damaged
        return sorted((path for path in found if re.fullmatch(r"\w+-\d{8}", path.name)), reverse=True)

    def has_trained(self) -> bool:
        """Whether there is a checkpoint other than the one that fine-tuning saves before its first step."""
        return any(checkpoint.name != _UNTRAINED for checkpoint in self.checkpoints())

    def remove_untrained(self) -> None:
        if (checkpoint := self.path / _CHECKPOINTS / _UNTRAINED).exists() and not self.has_trained():
            _remove(checkpoint)

    def records(self, kind: str = "step") -> dict[Path, CheckpointRecord]:
        """The record of each intact checkpoint of one kind, newest first."""
        return dict(self.intact(self.checkpoints(kind), lambda path: (path, read_record(path))))

    def choose(self, choice: str) -> list[Path]:
        """The checkpoint of that name, followed by those to fall back on."""
        require(choice in CHOICES, "checkpoint", f"one of {', '.join(CHOICES)}", choice)
        if choice != "best":
            return self.checkpoints("step" if choice == "last" else "average")
        records = {**self.records(), **self.records("average")}
        return sorted(records, key=lambda path: records[path].rank or [], reverse=True)

    def load(self, choice: str) -> Stored:
        if stored := next(self.intact(self.choose(choice), load_model_folder), None):
            return stored
        if self._damaged:
            raise InputError(f"{self.path} has no checkpoint left that is not damaged.")
        if choice == "average":
            raise InputError(
                f"{self.path} has no average: a run makes it at its end, of two checkpoints or more."
            )
        raise InputError(f"{self.path} has no checkpoint yet.")

    def intact(self, checkpoints: list[Path], read: Callable[[Path], Loaded]) -> Iterator[Loaded]:
        """`read` each checkpoint in turn. A damaged one is passed over, with one warning."""
        for checkpoint in checkpoints:
            try:
                loaded = read(checkpoint)
            except (NewerFormatError, RebuildError):
                raise
            except (InputError, FileNotFoundError) as error:
                if checkpoint.exists():  # Otherwise the running job has just removed it.
                    self._damaged.add(checkpoint)
                    logger.warning(
                        f"WARNING: falling back from the damaged checkpoint {checkpoint.name}. {error}"
                    )
            else:
                yield loaded

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and keep other writers out. The lock dies with its process."""
        if self._is_locked:
            yield
            return
        is_new = not is_training_folder(self.path)
        if self.path.is_file() or (is_new and any(any(self.path.glob(name)) for name in _FOREIGN)):
            raise InputError(f"{self.path} holds something other than a training run. Give a new folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another process is already training in {self.path}.") from None
            for own_folder in (_CHECKPOINTS, "tokens"):  # Beside these, another command may be writing.
                for leftover in self.path.glob(f"{own_folder}/{PARTIAL_PREFIX}*"):
                    shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            if is_new:
                write_versioned(self.path, _MARKER, FORMAT_VERSION, {})
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    def add(
        self,
        record: CheckpointRecord,
        stored: Stored,
        weights: Mapping[str, np.ndarray],
        optimizer: list[np.ndarray] | None = None,
    ) -> None:
        """Write a checkpoint, which is on the disk when this returns."""
        parent = self.path / _CHECKPOINTS
        destination = parent / f"{'average' if record.average_of else 'step'}-{record.step:08d}"
        with staging_folder(parent) as staging:
            save_model_folder(staging, stored, weights)
            if optimizer is not None:
                content = safetensors.numpy.save({str(index): value for index, value in enumerate(optimizer)})
                write_versioned(staging, _OPTIMIZER_MANIFEST, FORMAT_VERSION, {}, {_OPTIMIZER: content})
            content = json.dumps(record._asdict(), indent=2).encode()
            write_versioned(staging, _RECORD_MANIFEST, FORMAT_VERSION, {}, {_RECORD: content})
            if destination.exists():
                _remove(destination)
            publish(staging, destination)
        self._damaged.discard(destination)
        descriptor = os.open(parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)  # The new checkpoint must reach the disk before an old one is removed.
        finally:
            os.close(descriptor)

    def prune(self, keep: int) -> None:
        """Leave the last `keep` regular checkpoints, the last two of all, the best and the last average."""
        records, averages = self.records(), self.checkpoints("average")
        regular = [path for path, record in records.items() if record.is_regular]
        ranked = self.choose("best")
        # The best step stays even if an average is better, because averaging again replaces that average.
        best_step = [path for path in ranked if path in records][:1]
        kept = {*regular[:keep], *list(records)[:2], *ranked[:1], *best_step, *averages[:1]}
        for checkpoint in {*records, *averages} - kept:
            _remove(checkpoint)

    def set_damaged_aside(self) -> None:
        """Rename the checkpoints that were found damaged, so that nothing reads them again."""
        while self._damaged:
            checkpoint = self._damaged.pop()
            aside = checkpoint.with_name(f"damaged-{checkpoint.name}")
            shutil.rmtree(aside, ignore_errors=True)
            checkpoint.rename(aside)

    def write_history(self, history: list[dict[str, Any]]) -> None:
        write_versioned(self.path, _HISTORY, FORMAT_VERSION, {"validations": history})


def _remove(checkpoint: Path) -> None:
    """It is renamed first, so that a crash leaves no half of a checkpoint under a proper name."""
    shutil.rmtree(checkpoint.rename(checkpoint.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}")))
