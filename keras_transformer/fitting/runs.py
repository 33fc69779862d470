"""`fit`, which tells the schedule how long the run is and takes the data up where a run left off."""

import contextlib
import inspect
import math
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.fitting.steps import StepModel
from keras_transformer.process import release_freed_memory
from keras_transformer.schedules import FittedSchedule


class Resuming(keras.callbacks.Callback):
    """A callback that can put a model back where an earlier run stopped. `fit` calls it after all others."""

    def resume(
        self, model: StepModel, batches: Any, others: list[keras.callbacks.Callback]
    ) -> contextlib.AbstractContextManager[None]:
        """Entered before the first batch is read, and left however `fit` ends.

        `fit` goes on from `model.step`, unless this sets `model.stop_training`.
        """
        raise NotImplementedError


class RunModel(StepModel):
    train_function: Any

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As in Keras. With a dataset from `make_dataset`, each replica takes a whole batch a step."""
        if not self.compiled:  # So a model that `Translator.load` has rebuilt is ready to train on.
            with self.distribute_strategy.scope():
                self.compile()
        bound = inspect.signature(super().fit).bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments
        callbacks = tf.nest.flatten(arguments["callbacks"] or [])
        resuming = [callback for callback in callbacks if isinstance(callback, Resuming)]
        steps_per_epoch = self._steps_per_epoch(arguments)

        if (batches := getattr(arguments["x"], "batches", None)) is not None:
            self.require_vocabulary(batches.tokenizer.vocabulary_size, batches.tokenizer.padding_id)
            arguments["steps_per_epoch"] = steps_per_epoch
        if isinstance(arguments["x"], tf.data.Dataset | tf.distribute.DistributedDataset):
            arguments["shuffle"] = False

        if resuming:
            with self._resumed(resuming, callbacks, arguments):
                # Counted from the run's start, a resumed schedule is that of an unbroken run.
                self._announce(0, steps_per_epoch, arguments["epochs"])
                return super().fit(**{**arguments, "x": self._stream(batches, self.step)})

        position = arguments["initial_epoch"] * (steps_per_epoch or 0)
        if batches is not None:  # A further `fit` begins a new pass over the data, in a new order.
            arguments["x"] = self._stream(batches, max(position, _round_up(self.step, steps_per_epoch or 1)))
        self._announce(
            int(self.optimizer.iterations.numpy()) - position, steps_per_epoch, arguments["epochs"]
        )
        return super().fit(**arguments)

    def make_train_function(self, force: bool = False) -> None:
        """As in Keras, and what compiling has freed is released after the first step."""
        if self.train_function is not None and not force:
            return
        super().make_train_function(force)
        train = self.train_function

        def train_first(iterator: Any) -> Any:
            self.train_function = train
            logs = train(iterator)
            release_freed_memory()
            return logs

        self.train_function = train_first

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        if (batches := getattr(x, "batches", None)) is not None:
            self.require_vocabulary(batches.tokenizer.vocabulary_size, batches.tokenizer.padding_id)
        return super().evaluate(x, *args, **kwargs)

    def _announce(self, first_step: int, steps_per_epoch: int | None, epochs: int) -> None:
        # Keras has no public way to reach the schedule of an optimizer that was loaded from a file.
        optimizer: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        schedule = optimizer._learning_rate
        if isinstance(schedule, FittedSchedule):
            schedule.announce(first_step, _round_up(steps_per_epoch or 0, self.steps_per_execution) * epochs)

    def _steps_per_epoch(self, arguments: dict[str, Any]) -> int | None:
        data = arguments["x"]
        if arguments["steps_per_epoch"]:
            return arguments["steps_per_epoch"]
        if hasattr(data, "batches"):
            return data.batches.steps_per_epoch(self.distribute_strategy.num_replicas_in_sync)
        if isinstance(data, tf.data.Dataset):
            count = int(data.cardinality())
            return count if count > 0 else None
        if isinstance(data, keras.utils.PyDataset):
            return data.num_batches
        if isinstance(data, tuple | list):
            rows = math.floor(len(data[0]) * (1 - arguments["validation_split"]))
            return math.ceil(rows / (arguments["batch_size"] or 32))
        return None

    def _stream(self, batches: Any, start: int) -> Any:
        """The endless batches from step `start` on. Every worker makes those of its own replicas."""
        if not self._is_replicated:
            return batches.stream(start)

        def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
            count = context.num_replicas_in_sync // context.num_input_pipelines
            first = context.input_pipeline_id * count
            return batches.stream(start, range(first, first + count), context.num_replicas_in_sync)

        return self.distribute_strategy.distribute_datasets_from_function(for_worker)

    @contextlib.contextmanager
    def _resumed(
        self, resuming: list[Resuming], callbacks: list[Any], arguments: dict[str, Any]
    ) -> Iterator[None]:
        """Let the callback restore the model, and change `arguments` so that Keras begins at its step."""
        if not hasattr(arguments["x"], "batches"):
            raise InputError("Checkpoints need the dataset exactly as `make_dataset` returns it.")
        if self.steps_per_execution != 1:
            raise InputError("Checkpoints need a model that is compiled with steps_per_execution=1.")
        if len(resuming) > 1:
            raise InputError("A run can have only one `Checkpoints` callback.")
        others = [callback for callback in callbacks if callback is not resuming[0]]
        self._build_optimizer()
        self.stop_training = False
        with resuming[0].resume(self, arguments["x"].batches, others):
            epoch, done = divmod(self.step, arguments["steps_per_epoch"])
            arguments["initial_epoch"] = arguments["epochs"] if self.stop_training else epoch
            arguments["callbacks"] = _SkippingCallbacks(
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

    def _build_optimizer(self) -> None:
        if not self.optimizer.built:
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_variables)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Under a strategy Keras builds from the mean of the replicas' batches, which fails on several
        workers. The weights exist already, so only the optimizer and the metrics are left to build."""
        if not self.compiled or self._distribute_strategy is None:
            return
        self._build_optimizer()
        with self.distribute_strategy.scope():
            if self._compile_metrics is not None and not self._compile_metrics.built:
                ids = keras.KerasTensor((None, None), "int32")
                self._compile_metrics.build(ids, self.compute_output_spec((ids, ids)))


class _SkippingCallbacks(keras.callbacks.CallbackList):
    """Keras begins every epoch at its first step. This makes the first `count` steps do nothing."""

    def __init__(self, count: int, **options: Any) -> None:
        super().__init__(**options)
        self._remaining = count

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._remaining:
            self._train_function, self.model.train_function = self.model.train_function, lambda _: {}
        else:
            super().on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._remaining:
            self._remaining -= 1
            self.model.train_function = self._train_function
        else:
            super().on_train_batch_end(batch, logs)


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
