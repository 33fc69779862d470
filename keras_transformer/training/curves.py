"""Training curves by step, for TensorBoard."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from keras_transformer.data.inspection import printable
from keras_transformer.files import StrPath
from keras_transformer.model.steps import StepStatistics
from keras_transformer.training.events import EventFile
from keras_transformer.training.periodic import Periodic

HYPERPARAMETERS = "hyperparameters"


class Meter:
    """Means over the steps since the last `read`. Speed counts the time within steps alone."""

    def __init__(self) -> None:
        self._steps: list[StepStatistics] = []
        self._speeds: list[tuple[float, float]] = []
        self._started = 0.0
        self._is_compiled = False

    def begin_step(self) -> None:
        self._started = time.perf_counter()

    def end_step(self, statistics: StepStatistics, steps_run: int = 1) -> None:
        self._steps.append(statistics)
        if self._is_compiled:
            self._speeds.append((statistics.tokens * steps_run, time.perf_counter() - self._started))
        self._is_compiled = True

    def read(self) -> dict[str, float]:
        steps, speeds, self._steps, self._speeds = self._steps, self._speeds, [], []
        tokens = sum(step.tokens for step in steps) or 1
        means = {
            "loss": sum(step.loss for step in steps) / tokens,
            "perplexity": perplexity(sum(step.negative_log_likelihood for step in steps) / tokens),
            "accuracy": sum(step.correct for step in steps) / tokens,
            "learning_rate": steps[-1].learning_rate,
        }
        if norms := [step.gradient_norm for step in steps if math.isfinite(step.gradient_norm)]:
            means["gradient_norm"] = sum(norms) / len(norms)
        if speeds:
            means["tokens_per_second"] = sum(count for count, _ in speeds) / sum(
                seconds for _, seconds in speeds
            )
        return means


def perplexity(negative_log_likelihood: float) -> float:
    return math.exp(min(negative_log_likelihood, 80))


class TrainingCurves(Periodic):
    """Writes loss, perplexity, accuracy, learning rate, gradient norm and target tokens a second.

    Args:
        log_dir: TensorBoard's folder. The curves go to `training` in it, and continue when a run resumes.
        every: each point is the mean of this many steps.
        hyperparameters: shown in the HParams tab, beside the model's architecture.

    Example:
        ```python
        model.fit(dataset, epochs=5, callbacks=[callbacks.TrainingCurves("logs")])
        ```
    """

    def __init__(
        self, log_dir: StrPath, *, every: int = 10, hyperparameters: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(every)
        self._log_dir = Path(log_dir)
        self._hyperparameters = dict(hyperparameters or {})

    def set_params(self, params: dict[str, Any]) -> None:
        """All callbacks share `params`. `Validation` logs the summary too, so HParams shows its scores."""
        super().set_params(params)
        values = {
            name: value if isinstance(value, int | float) else printable(str(value))
            for name, value in {**self.model.architecture(), **self._hyperparameters}.items()
        }
        params[HYPERPARAMETERS] = hparams_pb(values, trial_id=printable(str(self._log_dir)))

    def on_train_begin(self, logs: Any = None) -> None:
        self._meter = Meter()
        if self.is_chief:
            self._events = EventFile(self._log_dir / "training", self.model.step)
            self._events.add(0, self.params[HYPERPARAMETERS])

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._meter.begin_step()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._meter.end_step(self.model.last_step(), self.model.steps_per_execution)
        super().on_train_batch_end(batch, logs)

    def on_interval(self) -> None:
        means = self._meter.read()
        if self.is_chief:
            self._events.add_scalars(self.model.step, "train", means)
