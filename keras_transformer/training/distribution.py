"""Choosing a `tf.distribute` strategy, and the little that workers must agree on outside the train step."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator

import tensorflow as tf

from keras_transformer.errors import InputError


def make_strategy(name: str) -> tf.distribute.Strategy:
    """By name: "auto", "none", "mirrored" or "multi_worker". Call it before TensorFlow runs its first op."""
    if name == "auto":
        has_gpus = len(tf.config.list_physical_devices("GPU")) > 1
        name = "multi_worker" if os.environ.get("TF_CONFIG") else "mirrored" if has_gpus else "none"
    if name == "multi_worker":
        _check_cluster(os.environ.get("TF_CONFIG", ""))
        return tf.distribute.MultiWorkerMirroredStrategy()
    if name == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return tf.distribute.MirroredStrategy(devices)
    return tf.distribute.get_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that writes."""
    return not _has_workers(strategy) or strategy.extended.should_checkpoint


def from_every_worker(strategy: tf.distribute.Strategy, value: int) -> list[int]:
    """Each worker's value, the chief's first. Every worker must call this at the same point."""
    if not _has_workers(strategy):
        return [value]
    return _gatherer(strategy)(tf.constant(int(value), tf.int64)).numpy().tolist()


@contextlib.contextmanager
def explaining_lost_workers(strategy: tf.distribute.Strategy) -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        if not _has_workers(strategy):
            raise
        raise ConnectionError(
            "Another worker has stopped, or cannot be reached. Start all of them again to resume the run."
        ) from error


@functools.cache
def _gatherer(strategy: tf.distribute.Strategy) -> Callable[[tf.Tensor], tf.Tensor]:
    """Traced once. `strategy.gather` would trace anew at every step."""

    def on_replica(value: tf.Tensor) -> tf.Tensor:
        context = tf.distribute.get_replica_context()
        count = context.num_replicas_in_sync
        own_place = tf.one_hot(context.replica_id_in_sync_group, count, dtype=tf.int64)
        return context.all_reduce(tf.distribute.ReduceOp.SUM, own_place * value)

    def gather(value: tf.Tensor) -> tf.Tensor:
        return strategy.experimental_local_results(strategy.run(on_replica, (value,)))[0]

    return tf.function(gather, autograph=False)


def _has_workers(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def _check_cluster(text: str) -> None:
    try:
        cluster, task = (json.loads(text)[key] for key in ("cluster", "task"))
        is_valid = set(cluster) <= {"chief", "worker"} and task["index"] in range(len(cluster[task["type"]]))
    except (ValueError, KeyError, TypeError):
        is_valid = False
    if not is_valid:
        example = {
            "cluster": {"worker": ["host1:2222", "host2:2222"]},
            "task": {"type": "worker", "index": 0},
        }
        raise InputError(
            f"TF_CONFIG must list the workers and name this one, as in {json.dumps(example)}. "
            f"Received: {text!r}"
        )
