"""Learning rate schedules. Steps count from 0, as a Keras optimizer's `iterations` do."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from keras_transformer.errors import require, require_positive
from keras_transformer.tensors import Tensor


def _inverse_square_root(step: Tensor, warmup_steps: int) -> Tensor:
    progress = (ops.cast(step, "float32") + 1) / warmup_steps
    return ops.minimum(progress, ops.rsqrt(progress))


def _warmup_hold_decay(step: Tensor, warmup_steps: int, total_steps: Tensor | int) -> Tensor:
    step, total = ops.cast(step, "float32"), ops.cast(total_steps, "float32")
    rising = (step + 1) / ops.clip(0.15 * total, 1, warmup_steps)
    falling = ops.maximum(total - step, 1) / (0.5 * total)
    return ops.minimum(ops.minimum(rising, falling), 1)


@keras.saving.register_keras_serializable("keras_transformer")
class InverseSquareRoot(keras.optimizers.schedules.LearningRateSchedule):
    """Equation 3: a linear rise to `peak_rate`, then a fall with the step's inverse square root.

    The paper's peak is `(hidden_dim * warmup_steps) ** -0.5`.

    Example:
        ```python
        keras.optimizers.Adam(schedules.InverseSquareRoot(peak_rate=0.0007, warmup_steps=4000))
        ```
    """

    def __init__(self, peak_rate: float, warmup_steps: int = 4000) -> None:
        require(peak_rate > 0, "peak_rate", "positive", peak_rate)
        require_positive(warmup_steps=warmup_steps)
        self.peak_rate = peak_rate
        self.warmup_steps = warmup_steps

    def __call__(self, step: Tensor) -> Tensor:
        return self.peak_rate * _inverse_square_root(step, self.warmup_steps)

    def get_config(self) -> dict[str, Any]:
        return {"peak_rate": self.peak_rate, "warmup_steps": self.warmup_steps}


@keras.saving.register_keras_serializable("keras_transformer")
class WarmupHoldDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A linear rise to `peak_rate`, a hold until half-way, and a linear fall that stops short of zero.

    The rise takes `warmup_steps` or 15% of the run, whichever is shorter.

    Example:
        ```python
        keras.optimizers.Adam(schedules.WarmupHoldDecay(peak_rate=0.005, total_steps=3000))
        ```
    """

    def __init__(self, peak_rate: float, total_steps: int, warmup_steps: int = 300) -> None:
        require(peak_rate > 0, "peak_rate", "positive", peak_rate)
        require_positive(total_steps=total_steps, warmup_steps=warmup_steps)
        self.peak_rate = peak_rate
        self.total_steps = total_steps
        self.warmup_steps = warmup_steps

    def __call__(self, step: Tensor) -> Tensor:
        return self.peak_rate * _warmup_hold_decay(step, self.warmup_steps, self.total_steps)

    def get_config(self) -> dict[str, Any]:
        return {
            "peak_rate": self.peak_rate,
            "total_steps": self.total_steps,
            "warmup_steps": self.warmup_steps,
        }


@keras.saving.register_keras_serializable("keras_transformer")
class FittedSchedule(InverseSquareRoot):
    """`WarmupHoldDecay` over whatever run `fit` announces; `InverseSquareRoot` while there is none.

    The run is held in a variable, so that another `fit` needs no new compilation.

    Example:
        ```python
        keras.optimizers.Adam(schedules.FittedSchedule(peak_rate=0.005))
        ```
    """

    def __init__(
        self, peak_rate: float, warmup_steps: int = 300, first_step: int = 0, total_steps: int = 0
    ) -> None:
        super().__init__(peak_rate, warmup_steps)
        self.run = keras.Variable([first_step, total_steps], dtype="int", trainable=False, name="run")

    def announce(self, first_step: int, total_steps: int | None) -> None:
        self.run.assign([first_step, total_steps or 0])

    @contextlib.contextmanager
    def following(self, run: Tensor) -> Iterator[None]:
        """Read this in place of the variable `run`. JAX's step must, or it would compile that one's value."""
        variable, self.run = self.run, run
        try:
            yield
        finally:
            self.run = variable

    def __call__(self, step: Tensor) -> Tensor:
        first_step, total_steps = ops.unstack(ops.cast(self.run, "int32"))
        step_of_run = ops.maximum(ops.cast(step, "int32") - first_step, 0)
        known = _warmup_hold_decay(step_of_run, self.warmup_steps, ops.maximum(total_steps, 1))
        return ops.where(total_steps > 0, self.peak_rate * known, super().__call__(step))

    def get_config(self) -> dict[str, Any]:
        first_step, total_steps = self.run.numpy().tolist()
        return {**super().get_config(), "first_step": first_step, "total_steps": total_steps}
