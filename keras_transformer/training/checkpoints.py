"""Saving a run as it goes, resuming it exactly, and averaging its last checkpoints (section 6.1)."""

import contextlib
import json
import logging
import math
import os
import signal
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, Unpack

import numpy as np

from keras_transformer.convert.tasks import task_of
from keras_transformer.data.dataset import Batches
from keras_transformer.errors import InputError, require_positive
from keras_transformer.files import StrPath
from keras_transformer.model.copies import assign_weights, weights_of
from keras_transformer.model.fitting import Resuming
from keras_transformer.options.keywords import SearchKeywords
from keras_transformer.options.search import SearchOptions
from keras_transformer.storage.model_folder import Stored, load_weights, with_files_read
from keras_transformer.storage.training_folder import (
    CheckpointRecord,
    TrainingFolder,
    read_optimizer,
    read_record,
)
from keras_transformer.training.distribution import from_every_worker
from keras_transformer.training.monitoring import Periodic
from keras_transformer.training.resuming import identity_of, require_same_run
from keras_transformer.training.validation import Validation, ValidationScores

logger = logging.getLogger(__name__)


class Checkpoints(Periodic, Resuming):
    """Makes `folder` a training folder, from which the same `fit` resumes and `Translator.load` reads.

    It also saves at each best `Validation`, and on Ctrl-C or SIGTERM, after which the program ends.
    A loss that is not finite stops the run.

    Args:
        every: the interval in steps. The default is after each epoch.
        keep: how many of the last checkpoints stay, beside the best. It is at least `average`.
        average: at the end, store the mean of this many last checkpoints. 1 stores none.
        **options: `beam_size`, `length_penalty` and the other search options to store with the model. Without
            a `task`, it has that of the `Validation`.

    Example:
        ```python
        model.fit(dataset, epochs=20, callbacks=[callbacks.Checkpoints("runs/en-de", every=500, average=5)])
        ```
    """

    def __init__(
        self,
        folder: StrPath | TrainingFolder,
        *,
        every: int | None = None,
        keep: int = 3,
        average: int = 1,
        **options: Unpack[SearchKeywords],
    ) -> None:
        super().__init__(every)
        require_positive(keep=keep, average=average)
        self._folder = folder if isinstance(folder, TrainingFolder) else TrainingFolder(folder)
        self._keep, self._average = max(keep, average), average
        self._options = with_files_read(SearchOptions().replace(**options))
        self._signals = DeferredSignals()

    @contextlib.contextmanager
    def resume(self, model: Any, batches: Batches, others: list[Any]) -> Iterator[None]:
        """`fit` runs inside this context, which locks the folder and restores its last checkpoint."""
        self.set_model(model)
        self._steps_per_epoch = batches.steps_per_epoch(model.distribute_strategy.num_replicas_in_sync)
        self._validation = next((other for other in others if isinstance(other, Validation)), None)
        task = self._validation.options.task if self._validation is not None else task_of(batches.tokenizer)
        self._stored = Stored(
            model, batches.tokenizer, self._options.replace(task=self._options.task or task)
        )
        self._stored.require_storable()
        if self._validation is not None:
            self._validation.options = self._stored.options
        self._identity = identity_of(model, batches, self._validation)
        self._given_rate = None if (rate := self._rate_variable()) is None else float(rate.numpy())
        self._history: list[dict[str, Any]] = []
        self._saved_step, self._started = 0, time.monotonic()
        with self._folder.locked() if self.is_chief else contextlib.nullcontext():
            if self._folder.checkpoints():
                self._restore()
            else:
                model.step = 0  # A model that was trained before begins a run of its own here.
                model.optimizer.iterations.assign(0)
            self._restore_validation()
            self._require_workers_agree()
            if self.is_chief:
                self._folder.set_damaged_aside()
            with self._signals:
                yield

    def on_train_begin(self, logs: Any = None) -> None:
        step = self.model.step
        scores = self._present_scores()
        if scores and not self._history:  # The model was validated before its first step.
            self._add_to_history(scores)
            self._save(is_regular=False)
        self._write_history()
        if step >= self.params["epochs"] * self.params["steps"] or self._is_out_of_patience():
            logger.warning(f"Resumed from step {step}: the run is already complete.")
        elif step:  # It is a warning so that it shows in a script that has not set up logging.
            logger.warning(f"Resumed from step {step}")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(self.model.last_step().loss):
            raise self._diverged("The loss is")
        is_best = False
        if scores := self._present_scores():
            self._add_to_history(scores)
            is_best = self._validation is not None and self._validation.best() is scores
        received = max(from_every_worker(self.model.distribute_strategy, self._signals.received))
        is_regular = self.is_due(batch) or self.model.stop_training
        if is_regular or is_best or received:
            self._save(is_regular)
        if received:
            logger.warning(f"Stopped and saved at step {self.model.step}. Run the same command to resume.")
            _exit_by_signal(received)

    def on_train_end(self, logs: Any = None) -> None:
        if self.model.step != self._saved_step:  # Another callback stopped the run after an epoch.
            self._save(is_regular=True)
        if self.is_chief:
            self._save_average()
            self._folder.prune(self._keep)
        # The other workers wait here, since their exit would abort the chief.
        from_every_worker(self.model.distribute_strategy, 0)

    def _restore(self) -> None:
        def read(path: Path) -> tuple[CheckpointRecord, dict[str, np.ndarray], list[np.ndarray]]:
            return read_record(path), load_weights(path), read_optimizer(path)

        if (found := next(self._folder.intact(self._folder.checkpoints(), read), None)) is None:
            raise InputError(f"Every checkpoint in {self._folder.path} is damaged. Train into a new folder.")
        record, weights, optimizer = found
        require_same_run(record.identity, self._identity, self._folder.path)
        assign_weights(self.model, weights)
        for variable, value in zip(self.model.optimizer.variables, optimizer, strict=True):
            # A constant learning rate is one of the variables. If the user has changed it, theirs is kept.
            if variable is not self._rate_variable() or self._given_rate == record.given_rate:
                variable.assign(value)
        self.model.dropout_seed = record.dropout_seed
        self.model.step = self._saved_step = record.step
        # A finished run validates its average last, so the average's record has the whole history.
        averages = self._folder.records("average").values()
        latest = next((average for average in averages if average.step == record.step), record)
        self._history = latest.history
        self._started -= 60 * latest.minutes

    def _rate_variable(self) -> Any:
        return next((v for v in self.model.optimizer.variables if v.name == "learning_rate"), None)

    def _restore_validation(self) -> None:
        if self._validation is not None:
            rows = [row for row in self._history if not row["average_of"]]
            self._validation.history = [
                ValidationScores(*(row[name] for name in ValidationScores._fields)) for row in rows
            ]
            self.model.stop_training = self._is_out_of_patience()

    def _require_workers_agree(self) -> None:
        state = zlib.crc32(json.dumps([self.model.step, self._identity]).encode())
        if len(set(from_every_worker(self.model.distribute_strategy, state))) > 1:
            raise InputError(
                "The workers differ in their corpus, their options or their last checkpoint. "
                f"Give each the same command, with {self._folder.path} on a file system that they share."
            )

    def _save(self, is_regular: bool) -> None:
        weights = weights_of(self.model)
        if not all(np.isfinite(value).all() for value in weights.values()):
            raise self._diverged("The weights are")
        if self.is_chief:
            optimizer = [np.asarray(variable.numpy()) for variable in self.model.optimizer.variables]
            self._write(self._record(self._present_scores(), is_regular), weights, optimizer)
            self._folder.prune(self._keep)
        self._saved_step = self.model.step

    def _save_average(self) -> None:
        """Store and validate the mean of the last regular checkpoints, unless that was done already."""
        regular = {path: record.step for path, record in self._folder.records().items() if record.is_regular}
        chosen = list(regular)[: self._average]
        wanted = sorted(regular[path] for path in chosen), self._history
        made = [(old.average_of, old.history) for old in self._folder.records("average").values()]
        if len(chosen) < 2 or wanted in made:
            return
        steps: list[int] = []
        sums: dict[str, Any] = dict.fromkeys(self.model.named_weights(), 0.0)
        for step, weights in self._folder.intact(chosen, lambda path: (regular[path], load_weights(path))):
            steps.insert(0, step)
            sums = {name: total + weights[name].astype(np.float64) for name, total in sums.items()}
        if len(steps) < 2:
            return
        mean = {name: (total / len(steps)).astype(np.float32) for name, total in sums.items()}
        scores = None
        if self._validation is not None:
            scores, _ = self._validation.measure(mean)
            logger.info(f"Validation of the average of {len(steps)} checkpoints: {scores}")
            self._add_to_history(scores, steps)
        self._write(self._record(scores, is_regular=False)._replace(average_of=steps), mean)

    def _record(self, scores: ValidationScores | None, is_regular: bool) -> CheckpointRecord:
        rank = self._validation.rank(scores) if self._validation is not None and scores else None
        progress = self.model.step, self._minutes(), self.model.dropout_seed
        return CheckpointRecord(
            *progress, self._identity, self._history, rank, is_regular, given_rate=self._given_rate
        )

    def _write(
        self,
        record: CheckpointRecord,
        weights: Mapping[str, np.ndarray],
        optimizer: list[np.ndarray] | None = None,
    ) -> None:
        with self._writing():
            self._folder.add(record, self._stored, weights, optimizer)

    def _add_to_history(self, scores: ValidationScores, average_of: list[int] | None = None) -> None:
        when = {"step": scores.step, "epoch": scores.step / self._steps_per_epoch, "minutes": self._minutes()}
        self._history.append({**when, **scores._asdict(), "average_of": average_of})
        if self._validation is not None and self._validation.by_name:
            self._history[-1]["sets"] = {
                name: each._asdict() for name, each in self._validation.by_name.items()
            }
        self._write_history()

    def _write_history(self) -> None:
        if self.is_chief:
            with self._writing():
                self._folder.write_history(self._history)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = f"Cannot save step {self.model.step} in {self._folder.path}: {error.strerror or error}."
            raise OSError(error.errno, f"{problem} {self._advice('Make room')}") from error

    def _diverged(self, subject: str) -> InputError:
        advice = self._advice("Lower the learning rate or clip the gradients")
        return InputError(f"{subject} not finite at step {self.model.step}, so training stopped. {advice}")

    def _advice(self, remedy: str) -> str:
        unharmed = f"The checkpoint of step {self._saved_step} is unharmed. " if self._saved_step else ""
        return f"{unharmed}{remedy}, and run again."

    def _present_scores(self) -> ValidationScores | None:
        """The scores of this step, if it was validated."""
        history = self._validation.history if self._validation is not None else []
        return history[-1] if history and history[-1].step == self.model.step else None

    def _is_out_of_patience(self) -> bool:
        return self._validation is not None and self._validation.is_out_of_patience()

    def _minutes(self) -> float:
        return (time.monotonic() - self._started) / 60


class DeferredSignals:
    """Within this context the first signal is only noted, in `received`. A second one acts as usual."""

    def __init__(self) -> None:
        self.received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "DeferredSignals":
        self.received = 0
        if threading.current_thread() is threading.main_thread():  # Python allows handlers nowhere else.
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not signal.SIG_IGN:
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._restore()
        if self.received and error_type is None:
            _exit_by_signal(self.received)

    def _note(self, number: int, _: object) -> None:
        self.received = number
        # The signal may have interrupted a write to `sys.stderr`, which cannot be entered twice.
        os.write(2, b"\nSaving after this step. A second signal quits without saving.\n")
        self._restore()

    def _restore(self) -> None:
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _exit_by_signal(number: int) -> NoReturn:
    """End the program as that signal would have, so that the code after `fit` does not run."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
