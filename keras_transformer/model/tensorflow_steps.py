"""The steps under TensorFlow. The loss is the mean over the real tokens of all replicas together."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.keras_internals import ModelWithStepHook, apply_summed
from keras_transformer.layers.residual import dropout_keys
from keras_transformer.losses import is_likeliest, score_tokens
from keras_transformer.machine import refuse_forked_child
from keras_transformer.model.inputs import dense_batch
from keras_transformer.model.steps import LabelledBatch, StepModel, state


class StepStatistics(NamedTuple):
    """One training step over all replicas. The first three are sums over its real target tokens."""

    loss: float
    negative_log_likelihood: float  # Without label smoothing.
    correct: float
    tokens: float
    gradient_norm: float  # Before clipping. Not finite in a step that float16 loss scaling skips.
    learning_rate: float


class _Statistics:
    """The variable that holds the latest `StepStatistics`. In here, Keras does not take it for a weight."""

    def __init__(self) -> None:
        self.values = state("statistics", 0, (len(StepStatistics._fields),), "float32")


class TensorFlowSteps(StepModel, ModelWithStepHook):
    """`train_step` and `test_step`, on one device or under a distribution strategy."""

    jit_compile: bool

    def __init__(self, **kwargs: Any) -> None:
        refuse_forked_child()
        super().__init__(**kwargs)
        self._statistics = _Statistics()

    def last_step(self) -> StepStatistics:
        """What the latest training step measured. Keras's own logs are means over the epoch so far."""
        return StepStatistics(*self._statistics.values.numpy().tolist())

    @property
    def num_replicas(self) -> int:
        return self.distribute_strategy.num_replicas_in_sync

    def compile_with_recipe(self) -> None:
        with self.distribute_strategy.scope():
            self.compile()

    def build_training_state(self) -> None:
        with self.distribute_strategy.scope():
            super().build_training_state()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """An `InputError` from inside a graph reaches Python as TensorFlow's error. Make it ours again."""
        refuse_forked_child()
        try:
            yield
        except tf.errors.OpError as error:
            if ours := re.search(r"InputError: (.*)", error.message):
                raise InputError(ours[1]) from None
            raise

    def stream(self, batches: Any, start: int) -> Any:
        """Every worker makes the batches of its own replicas."""
        if self.num_replicas == 1:
            return batches.stream(start)

        def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
            count = context.num_replicas_in_sync // context.num_input_pipelines
            first = context.input_pipeline_id * count
            return batches.stream(start, range(first, first + count), context.num_replicas_in_sync)

        return self.distribute_strategy.distribute_datasets_from_function(for_worker)

    def make_predict_function(self, force: bool = False) -> None:
        """Predictions keep each batch's own length, so they do without XLA, which would compile for each."""
        jit_compile, self.jit_compile = self.jit_compile, False
        super().make_predict_function(force)
        self.jit_compile = jit_compile

    def run_step(self, step: Callable[[Any], Any], data: Any) -> Any:
        """Check every batch, wherever it comes from."""
        data = dense_batch(data, self.padding_id)
        replicas = self.distribute_strategy.experimental_local_results(data)
        if tf.executing_eagerly():
            self.check_batches(*replicas)
            return step(data)

        def check(*arrays: np.ndarray) -> bool:
            self.check_batches(*tf.nest.pack_sequence_as(replicas, arrays))
            return True

        with tf.control_dependencies([tf.numpy_function(check, tf.nest.flatten(replicas), tf.bool)]):
            return step(data)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        batch = self._batch(data)
        tokens = _sum_over_replicas(tf.reduce_sum(batch.weights))
        scale = self.optimizer.scale_loss(tf.constant(1.0))
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        keys = tuple(
            tf.cast(key, tf.int64) for key in (self._progress.seed.value, self._progress.step.value, replica)
        )
        gradients, sums = self._on_replica(self._gradients)(batch, tf.math.divide_no_nan(scale, tokens), keys)

        gradients, sums = _sum_over_replicas((gradients, sums))
        norm = tf.linalg.global_norm(gradients) / scale
        rate = tf.cast(self.optimizer.learning_rate, tf.float32)
        self._statistics.values.assign(tf.concat([sums, [tokens, norm, rate]], 0))
        if self.num_replicas > 1:
            apply_summed(self.optimizer, gradients, self.trainable_weights)
        else:
            self.optimizer.apply(gradients, self.trainable_weights)
        self._progress.step.assign_add(1)
        return self._step_logs()

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        def measure(batch: LabelledBatch) -> tf.Tensor:
            return self._sum_over_parts(batch, lambda part, _: self._sums(part, training=False))

        self._on_replica(measure)(self._batch(data))
        return self._step_logs()

    def _step_logs(self) -> dict[str, tf.Tensor]:
        logs, strategy = self.get_metrics_result(), self.distribute_strategy
        if self.num_replicas > 1 and len(strategy.extended.worker_devices) < strategy.num_replicas_in_sync:
            # Keras averages the logs of several workers along a first axis, which a scalar lacks.
            return tf.nest.map_structure(lambda value: tf.expand_dims(value, 0), logs)
        return logs

    def _on_replica(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """With several replicas, compile this part alone, since XLA cannot compile their communication."""
        if self._use_xla and self.num_replicas > 1:
            return tf.function(function, jit_compile=True, autograph=False)
        return function

    def _gradients(self, batch: LabelledBatch, scale: tf.Tensor, keys: tuple[tf.Tensor, ...]) -> Any:
        """The gradients of `scale` times the summed loss, and the `_sums`."""
        weights = [weight.value for weight in self.trainable_weights]

        def of_part(part: LabelledBatch, index: tf.Tensor | int) -> Any:
            with tf.GradientTape() as tape, dropout_keys(*keys, index):
                sums = self._sums(part, training=True)
                objective = sums[0] * scale
            gradients = tape.gradient(objective, weights, unconnected_gradients="zero")
            return [tf.convert_to_tensor(gradient) for gradient in gradients], sums

        zeros = [tf.zeros(weight.shape, weight.dtype) for weight in weights]
        return self._sum_over_parts(batch, of_part, zeros)

    def _sum_over_parts(
        self, batch: LabelledBatch, function: Callable[..., Any], gradients: Any = None
    ) -> Any:
        """Add up `function(part, index)` over the `accumulation_steps` parts of a batch."""
        count = self._accumulation_steps
        if count == 1:
            return function(batch, 0)

        def add_part(index: tf.Tensor, total: Any) -> Any:
            return index + 1, tf.nest.map_structure(tf.add, total, function(self._part(batch, index), index))

        start = tf.zeros(3) if gradients is None else (gradients, tf.zeros(3))
        return tf.while_loop(lambda index, _: index < count, add_part, (0, start), parallel_iterations=1)[1]

    def _sums(self, batch: LabelledBatch, training: bool) -> tf.Tensor:
        """`_measure` a batch, and give the first three fields of `StepStatistics`."""
        loss, logits = self._measure(batch, training)
        scores = (
            score_tokens(logits, batch.labels).negative_log_likelihood,
            is_likeliest(logits, batch.labels),
        )
        return tf.stack([loss, *(tf.reduce_sum(values * batch.weights) for values in scores)])


def _sum_over_replicas(values: Any) -> Any:
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, values)
