"""`fit`, `evaluate` and `predict`: their checks, the length of the schedule, and the place in the data."""

import contextlib
import functools
import inspect
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, Unpack, cast

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.keras_internals import (
    MidEpochCallbacks,
    learning_rate_schedule,
    upstream_datasets,
)
from keras_transformer.machine import release_freed_memory
from keras_transformer.model.inputs import (
    dense_batch,
    dense_inputs,
    is_ragged,
)
from keras_transformer.model.steps import StepModel
from keras_transformer.options.keywords import EvaluateKeywords, FitKeywords, PredictKeywords
from keras_transformer.schedules import FittedSchedule
from keras_transformer.tensors import BACKEND

if BACKEND == "tensorflow":
    from keras_transformer.model.tensorflow_steps import TensorFlowSteps as BackendSteps
elif BACKEND == "jax":
    from keras_transformer.model.jax_steps import JaxSteps as BackendSteps
elif BACKEND == "torch":
    from keras_transformer.model.torch_steps import TorchSteps as BackendSteps
else:  # Keras's other backends do not train.
    BackendSteps = StepModel  # type: ignore[misc]

Method = TypeVar("Method", bound=Callable[..., Any])

logger = logging.getLogger(__name__)


def _guarded(method: Method) -> Method:
    @functools.wraps(method)
    def run(model: StepModel, *args: Any, **kwargs: Any) -> Any:
        with model.guarded():
            return method(model, *args, **kwargs)

    return cast(Method, run)


class Resuming(keras.callbacks.Callback):
    """A callback that can put a model back where an earlier run stopped. `fit` calls it after all others."""

    def resume(
        self, model: StepModel, batches: Any, others: list[keras.callbacks.Callback]
    ) -> contextlib.AbstractContextManager[None]:
        """Entered before the first batch is read, and left however `fit` ends.

        `fit` goes on from `model.step`, unless this sets `model.stop_training`.
        """
        raise NotImplementedError


class FittingModel(BackendSteps):
    """`fit`, `evaluate` and `predict` for a model from token ids to logits."""

    @property
    def max_length(self) -> int | None:
        """The longest sequence that the model can read, if there is a limit."""
        return None

    @_guarded
    def fit(self, *args: Any, **kwargs: Unpack[FitKeywords]) -> keras.callbacks.History:
        """As in Keras. With a dataset from `make_dataset`, each replica takes a whole batch a step."""
        if not self.compiled:
            self.compile_with_recipe()
        bound = inspect.signature(super().fit).bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments
        if arguments["class_weight"]:
            raise InputError(
                "Keras's `class_weight` would take each row of labels for one class. Give a weight for each "
                "token as `sample_weight`, such as weights[labels]."
            )
        callbacks = keras.tree.flatten(arguments["callbacks"] or [])
        resuming = [callback for callback in callbacks if isinstance(callback, Resuming)]
        arguments |= self._prepared(arguments["x"], arguments["y"], arguments["sample_weight"])
        if (validation := arguments["validation_data"]) is not None:
            x, *targets = self._prepared(*keras.utils.unpack_x_y_sample_weight(validation)).values()
            arguments["validation_data"] = self._for_devices(x), *targets
        steps_per_epoch = self._steps_per_epoch(arguments)
        _check_model(self)
        _check_callbacks(self, callbacks)
        _check_dataset(self, arguments["x"], steps_per_epoch)
        if not isinstance(arguments["callbacks"], keras.callbacks.CallbackList):
            arguments["callbacks"] = callbacks = [*callbacks, _ReleaseCompilerMemory()]

        if (batches := getattr(arguments["x"], "batches", None)) is not None:
            arguments["steps_per_epoch"] = steps_per_epoch
        if hasattr(arguments["x"], "element_spec"):  # A dataset of TensorFlow's, which may be distributed.
            arguments["shuffle"] = False

        if resuming:
            with self._resumed(resuming, callbacks, arguments):
                # The schedule counts from the run's first step, so it is the same as in an unbroken run.
                self._fit_schedule(0, steps_per_epoch, arguments["epochs"])
                return super().fit(**{**arguments, "x": self.stream(batches, self.step)})

        position = arguments["initial_epoch"] * (steps_per_epoch or 0)
        if batches is not None:  # A further `fit` begins a new pass over the data, in a new order.
            start = max(position, _round_up(self.step, steps_per_epoch or 1))
            arguments["x"] = self.stream(batches, start)
        self._fit_schedule(
            int(self.optimizer.iterations.numpy()) - position, steps_per_epoch, arguments["epochs"]
        )
        return super().fit(**{**arguments, "x": self._for_devices(arguments["x"])})

    @_guarded
    def evaluate(self, x: Any = None, *args: Any, **kwargs: Unpack[EvaluateKeywords]) -> Any:
        if (batches := _source_batches(x)) is not None:
            self.require_batches(batches)
        bound = inspect.signature(super().evaluate).bind(x, *args, **kwargs)
        bound.apply_defaults()
        if not bound.arguments["kwargs"]:  # Only `fit` gives further keywords, and its data is prepared.
            bound.arguments.update(self._prepared(x, bound.arguments["y"], bound.arguments["sample_weight"]))
            bound.arguments["x"] = self._for_devices(bound.arguments["x"])
        return super().evaluate(*bound.args, **bound.kwargs)

    @_guarded
    def predict(self, x: Any, *args: Any, **kwargs: Unpack[PredictKeywords]) -> Any:
        if _is_in_memory(x):
            x = dense_inputs(x, self.padding_id)
        elif _is_dataset(x) and BACKEND != "tensorflow":
            x = _datasets().without_ragged_rows(x, self.padding_id)
        return super().predict(x, *args, **kwargs)

    def _prepared(self, x: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
        """The data in a form for which XLA compiles few steps. What is in memory is checked at once."""
        if _is_in_memory(x):
            data = dense_batch((x, y, sample_weight), self.padding_id)
            self.check_batches(data)
            x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        elif _is_dataset(x) and _source_batches(x) is None and self.compiled:
            if self._compiles_steps:
                x = _datasets().with_few_lengths(x, self.padding_id, self.max_length)
            elif BACKEND != "tensorflow":
                x = _datasets().without_ragged_rows(x, self.padding_id)
        return {"x": x, "y": y, "sample_weight": sample_weight}

    def _for_devices(self, x: Any) -> Any:
        """`keras.distribution` cuts each batch into equal parts, one for each device."""
        if BACKEND == "jax" and _is_dataset(x) and (distribution := keras.distribution.distribution()):
            return _datasets().with_rows_for_devices(x, self.padding_id, distribution.num_model_replicas)
        return x

    def _fit_schedule(self, first_step: int, steps_per_epoch: int | None, epochs: int) -> None:
        """Tell a schedule that fits itself to the run where the run starts, and how many steps it has."""
        schedule = learning_rate_schedule(self.optimizer)
        if isinstance(schedule, FittedSchedule):
            schedule.announce(first_step, _round_up(steps_per_epoch or 0, self.steps_per_execution) * epochs)

    def _steps_per_epoch(self, arguments: dict[str, Any]) -> int | None:
        data = arguments["x"]
        if arguments["steps_per_epoch"]:
            return arguments["steps_per_epoch"]
        if hasattr(data, "batches"):
            return data.batches.steps_per_epoch(self.num_replicas)
        if _is_dataset(data):
            count = int(data.cardinality())
            return count if count > 0 else None
        if isinstance(data, keras.utils.PyDataset):
            return data.num_batches
        if hasattr(data, "batch_sampler"):  # PyTorch's `DataLoader`, which has a length if its dataset does.
            with contextlib.suppress(TypeError):
                return len(data)
        if isinstance(data, tuple | list):
            rows = math.floor(len(data[0]) * (1 - arguments["validation_split"]))
            return math.ceil(rows / (arguments["batch_size"] or 32))
        return None

    @contextlib.contextmanager
    def _resumed(
        self, resuming: list[Resuming], callbacks: list[Any], arguments: dict[str, Any]
    ) -> Iterator[None]:
        """Let the callback restore the model, and change `arguments` so that Keras begins at its step."""
        if not hasattr(arguments["x"], "batches"):
            raise InputError(
                "Checkpoints need the dataset exactly as `make_dataset` returns it, because a run cannot "
                "resume in the middle of one that went through `map`, `prefetch` or the like."
            )
        if self.steps_per_execution != 1:
            raise InputError("Checkpoints need a model that is compiled with steps_per_execution=1.")
        if len(resuming) > 1:
            raise InputError("A run can have only one `Checkpoints` callback.")
        others = [callback for callback in callbacks if callback is not resuming[0]]
        self.build_training_state()
        self.stop_training = False
        with resuming[0].resume(self, arguments["x"].batches, others):
            epoch, done = divmod(self.step, arguments["steps_per_epoch"])
            arguments["initial_epoch"] = arguments["epochs"] if self.stop_training else epoch
            arguments["callbacks"] = MidEpochCallbacks(
                done,
                callbacks=[*others, *resuming],
                add_history=True,
                add_progbar=arguments["verbose"] != 0,
                model=self,
                verbose=arguments["verbose"],
                epochs=arguments["epochs"],
                steps=arguments["steps_per_epoch"],
            )
            yield


class _ReleaseCompilerMemory(keras.callbacks.Callback):
    """Gives the memory that compiling has freed back to the system, after the first step."""

    async_safe = True  # Otherwise Keras would stop running the other callbacks in the background.
    _is_released = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self._is_released:
            self._is_released = True
            release_freed_memory()


def _check_model(model: StepModel) -> None:
    if not model.options.lora_rank and any(weight.dtype == "int8" for weight in model.weights):
        logger.warning("int8 weights do not train. Quantise after training, or call `enable_lora` first.")


def _check_callbacks(model: StepModel, callbacks: list[Any]) -> None:
    for callback in callbacks:
        sets_rate = isinstance(
            callback, keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler
        )
        if sets_rate and learning_rate_schedule(model.optimizer) is not None:
            raise InputError(
                f"{type(callback).__name__} sets the learning rate, but this model's optimizer follows a "
                "schedule. Compile with a constant rate, as in `compile(keras.optimizers.Adam(0.0005))`."
            )
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            logger.warning(
                "BackupAndRestore restores the weights and the optimizer, but not the position in the data, "
                "so a restored run repeats the order of its first epochs. "
                "Use keras_transformer.callbacks.Checkpoints to resume exactly."
            )


def _check_dataset(model: StepModel, data: Any, steps_per_epoch: int | None) -> None:
    if (batches := _source_batches(data)) is None:
        return
    model.require_batches(batches)
    if hasattr(data, "batches"):
        return
    if model.num_replicas > 1:
        logger.warning(
            "This dataset was derived from that of `make_dataset`, so the replicas split each batch, where "
            "each would have taken a whole one. Give `fit` the original dataset, which already prefetches."
        )
    if steps_per_epoch is None and isinstance(learning_rate_schedule(model.optimizer), FittedSchedule):
        logger.warning(
            "This dataset was derived from that of `make_dataset` and has lost its length, so the learning "
            "rate cannot fall towards the end of the run. Give `fit` the original, or `steps_per_epoch`."
        )


def _is_in_memory(x: Any) -> bool:
    """Whether `x` holds the arrays themselves, and is not a dataset or a generator of batches."""
    return isinstance(x, tuple | list | dict | np.ndarray) or keras.ops.is_tensor(x) or is_ragged(x)


def _is_dataset(x: Any) -> bool:
    """Whether `x` is a `tf.data.Dataset`. Telling that does not import TensorFlow."""
    return hasattr(x, "as_numpy_iterator")


def _datasets() -> Any:
    """The module that reshapes such datasets, and so does import it."""
    from keras_transformer.model import datasets

    return datasets


def _source_batches(data: Any) -> Any:
    """The `Batches` behind a dataset from `make_dataset`, or behind one that was derived from it."""
    datasets = upstream_datasets(data) if _is_dataset(data) else ()
    return next((dataset.batches for dataset in datasets if hasattr(dataset, "batches")), None)


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
