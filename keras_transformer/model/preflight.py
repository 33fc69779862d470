"""Saying before training what a stock callback or a transformed dataset would lose, and what to use."""

import logging
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.keras_internals import learning_rate_schedule, upstream_datasets
from keras_transformer.model.steps import StepModel
from keras_transformer.schedules import FittedSchedule

logger = logging.getLogger(__name__)


def check_model(model: StepModel) -> None:
    if not model.options.lora_rank and any(weight.dtype == "int8" for weight in model.weights):
        logger.warning("int8 weights do not train. Quantise after training, or call `enable_lora` first.")


def check_callbacks(model: StepModel, callbacks: list[Any]) -> None:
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


def check_dataset(model: StepModel, data: Any, steps_per_epoch: int | None) -> None:
    if (batches := source_batches(data)) is None:
        return
    model.require_batches(batches)
    if hasattr(data, "batches"):
        return
    if model.distribute_strategy.num_replicas_in_sync > 1:
        logger.warning(
            "This dataset was derived from that of `make_dataset`, so the replicas split each batch, where "
            "each would have taken a whole one. Give `fit` the original dataset, which already prefetches."
        )
    if steps_per_epoch is None and isinstance(learning_rate_schedule(model.optimizer), FittedSchedule):
        logger.warning(
            "This dataset was derived from that of `make_dataset` and has lost its length, so the learning "
            "rate cannot fall towards the end of the run. Give `fit` the original, or `steps_per_epoch`."
        )


def source_batches(data: Any) -> Any:
    """The `Batches` behind a dataset from `make_dataset`, or behind one that was derived from it."""
    datasets = upstream_datasets(data) if isinstance(data, tf.data.Dataset) else ()
    return next((dataset.batches for dataset in datasets if hasattr(dataset, "batches")), None)
