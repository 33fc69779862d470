"""The steps under JAX, which are pure functions from the values of the variables to their next values."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import keras
import numpy as np
from keras import ops

from keras_transformer.keras_internals import learning_rate_schedule
from keras_transformer.layers.residual import dropout_keys
from keras_transformer.model.inputs import dense_batch
from keras_transformer.model.steps import LabelledBatch, StepModel
from keras_transformer.schedules import FittedSchedule
from keras_transformer.tensors import Tensor

Values = list[Tensor]  # One for each of some variables.


class JaxSteps(StepModel):
    """`train_step` and `test_step`. Under `keras.distribution`, the devices share the rows of each batch."""

    train_function: Any
    test_function: Any
    predict_function: Any

    @property
    def variables(self) -> list[keras.Variable]:
        """Keras hands a step only the values of these, so they include all that it reads besides weights."""
        own = [self._progress.seed, self._progress.step] if hasattr(self, "_progress") else []
        return [*super().variables, *own, *(schedule.run for schedule in self._fitted_schedules())]

    def train_step(self, state: tuple[Values, ...], data: Any) -> Any:
        weights, others, moments, metrics = state
        batch = self._batch(data)
        with _reading((self.non_trainable_variables, others), (self.optimizer.variables, moments)) as scope:
            scale = ops.divide_no_nan(self.optimizer.scale_loss(1.0), ops.sum(batch.weights))
            keys = self._progress.seed.value, self._progress.step.value, 0
            runs = [(schedule, schedule.run.value) for schedule in self._fitted_schedules()]
            self._progress.step.assign_add(1)
        others = _values(scope, self.non_trainable_variables)

        def objective(weights: Values, changing: Any, index: Tensor | int) -> Any:
            with dropout_keys(*keys, index):
                loss, changing = self._measure_purely(self._part(batch, index), weights, changing, True)
            return loss * scale, changing

        def add_part(index: Tensor | int, carried: Any) -> Any:
            gradients, changing = jax.grad(objective, has_aux=True)(weights, carried[1], index)
            return jax.tree.map(ops.add, carried[0], gradients), changing

        zeros = [ops.zeros_like(weight) for weight in weights]
        gradients, (others, metrics) = self._over_parts(add_part, (zeros, (others, metrics)))
        with contextlib.ExitStack() as stack:
            for schedule, run in runs:
                stack.enter_context(schedule.following(run))
            weights, moments = self.optimizer.stateless_apply(moments, gradients, weights)
        return self._logs(metrics), (weights, others, moments, metrics)

    def test_step(self, state: tuple[Values, ...], data: Any) -> Any:
        weights, others, metrics = state
        batch = self._batch(data)

        def measure_part(index: Tensor | int, changing: Any) -> Any:
            return self._measure_purely(self._part(batch, index), weights, changing, False)[1]

        others, metrics = self._over_parts(measure_part, (others, metrics))
        return self._logs(metrics), (weights, others, metrics)

    def predict_step(self, state: tuple[Values, ...], data: Any) -> Any:
        return super().predict_step(state, dense_batch(data, self.padding_id))

    def _over_parts(self, update: Callable[[Any, Any], Any], carried: Any) -> Any:
        count = self._accumulation_steps
        return update(0, carried) if count == 1 else jax.lax.fori_loop(0, count, update, carried)

    def _measure_purely(
        self, batch: LabelledBatch, weights: Values, changing: tuple[Values, Values], training: bool
    ) -> tuple[Tensor, tuple[Values, Values]]:
        """The summed loss, and the next `changing`: the values of the other variables and the metrics."""
        others, metrics = self.non_trainable_variables, self.metrics_variables
        with _reading(
            (self.trainable_variables, weights), (others, changing[0]), (metrics, changing[1])
        ) as scope:
            loss, _ = self._measure(batch, training)
        return loss, (_values(scope, others), _values(scope, metrics))

    def _logs(self, metrics: Values) -> dict[str, Tensor]:
        with _reading((self.metrics_variables, metrics)):
            return self.get_metrics_result()

    def _fitted_schedules(self) -> list[FittedSchedule]:
        """The optimizer's schedule if it has a variable, and otherwise nothing."""
        optimizer = getattr(self, "optimizer", None)
        schedule = optimizer and learning_rate_schedule(optimizer)
        return [schedule] if isinstance(schedule, FittedSchedule) else []

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            super().make_train_function(force)
            self.train_function = self._checking(self.train_function)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            super().make_test_function(force)
            self.test_function = self._checking(self.test_function)

    def make_predict_function(self, force: bool = False) -> None:
        if force or self.predict_function is None:
            super().make_predict_function(force)
            self.predict_function = self._checking(self.predict_function)

    def _checking(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """One of Keras's functions of the state and the batches, made to check each batch first."""

        def run(state: tuple[Values, ...], batches: Iterator[Any]) -> Any:
            try:
                data = next(batches)
                self.check_batches(*(dense_batch(batch, self.padding_id) for batch in self._each_step(data)))
                return function(state, iter([data]))
            except Exception:  # Keras has emptied the variables, and the model would be lost with `state`.
                self._put_back(state)
                raise

        return run

    def _put_back(self, state: tuple[Values, ...]) -> None:
        """The state of a test lacks the optimizer's values, and that of a prediction the metrics' too."""
        self.state_sync()
        variables = [*self.trainable_variables, *self.non_trainable_variables]
        variables += self.optimizer.variables if len(state) == 4 else []
        variables += self.metrics_variables if len(state) > 2 else []
        for variable, value in zip(variables, jax.tree.leaves(state), strict=True):
            variable.assign(value)

    def _each_step(self, data: Any) -> Sequence[Any]:
        """With `steps_per_execution`, Keras stacks the batches, or lists them in a class of its own."""
        if self.steps_per_execution == 1:
            return [data]
        if isinstance(data, list) and type(data) is not list:
            return data
        arrays = jax.tree.map(np.asarray, data)
        steps = range(len(jax.tree.leaves(arrays)[0]))
        return [jax.tree.map(lambda array, step=step: array[step], arrays) for step in steps]


def _reading(*groups: tuple[list[keras.Variable], Values]) -> keras.StatelessScope:
    """A block in which the variables have these values, and which collects what is assigned to them."""
    pairs = [pair for group in groups for pair in zip(*group, strict=True)]
    return keras.StatelessScope(pairs, collect_losses=True)


def _values(scope: keras.StatelessScope, variables: list[keras.Variable]) -> Values:
    return [scope.get_current_value(variable) for variable in variables]
