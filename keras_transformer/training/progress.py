"""Progress as whole lines, which read as well in a log file as at a terminal."""

import logging
import sys
import time
from typing import Any

import keras
from tqdm import tqdm

from keras_transformer.training.curves import Meter

_SECONDS_AT_A_TERMINAL, _SECONDS_IN_A_FILE = 10, 60

logger = logging.getLogger(__name__)


class Progress(keras.callbacks.Callback):
    """The time left is from the pace since this process's first step, validations included."""

    def __init__(self, total_steps: int, steps_per_epoch: int) -> None:
        super().__init__()
        self._total_steps, self._steps_per_epoch = total_steps, steps_per_epoch
        self._interval = _SECONDS_AT_A_TERMINAL if sys.stderr.isatty() else _SECONDS_IN_A_FILE
        self._meter = Meter()
        self._first: tuple[int, float] | None = None
        self._next_line = 0.0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._first is None:
            logger.info("Compiling the training step.")
        self._meter.begin_step()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._meter.end_step(self.model.last_step())
        step, now = self.model.step, time.monotonic()
        if self._first is None:
            self._first, self._next_line = (step, now), now + _SECONDS_AT_A_TERMINAL
        elif now >= self._next_line or step == self._total_steps:
            self._next_line = now + self._interval
            left = (self._total_steps - step) * (now - self._first[1]) / (step - self._first[0])
            means = self._meter.read()
            logger.info(
                f"Step {step:,} of {self._total_steps:,}, epoch {step / self._steps_per_epoch:.1f}: "
                f"loss {means['loss']:.3f}, accuracy {means['accuracy']:.1%}, "
                f"{means['tokens_per_second']:,.0f} tokens/s, {tqdm.format_interval(left)} left"
            )
