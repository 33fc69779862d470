"""One training or test step. The loss is the mean over the real tokens of all replicas together."""

import inspect
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_transformer.errors import InputError, require, require_positive
from keras_transformer.keras_internals import ModelWithoutTrialBatch, all_layers, apply_summed
from keras_transformer.layers.residual import dropout_keys
from keras_transformer.losses import (
    IGNORED_LABEL,
    SmoothedCrossEntropy,
    TokenFunction,
    ignored_as_padding,
    loss_for_logits,
    score_tokens,
    setting_of,
    token_weights,
)
from keras_transformer.metrics import TokenAccuracy, metric_for_logits
from keras_transformer.optimizers import recipe_for
from keras_transformer.options.model import ModelOptions
from keras_transformer.tensors import sizes


class LabelledBatch(NamedTuple):
    """What a step works on. `weights` has an entry for each label, which is 0 for padding."""

    inputs: tuple[tf.Tensor, ...]
    labels: tf.Tensor
    weights: tf.Tensor


class StepStatistics(NamedTuple):
    """One training step over all replicas. The first three are sums over its real target tokens."""

    loss: float
    negative_log_likelihood: float  # Without label smoothing.
    correct: float
    tokens: float
    gradient_norm: float  # Before clipping. Not finite in a step that float16 loss scaling skips.
    learning_rate: float


class StepModel(ModelWithoutTrialBatch):
    """`compile`, `train_step` and `test_step` for a model from token ids to logits."""

    vocabulary_size: int
    target_vocabulary_size: int
    hidden_dim: int
    padding_id: int
    options: ModelOptions

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Keras must not count these among the weights, so they are plain TensorFlow variables. The seed comes
        # from Python's `random`, which `keras.utils.set_random_seed` seeds.
        self._dropout_seed = _state(tf.constant(random.getrandbits(31), tf.int64))
        self._step = _state(tf.constant(0, tf.int64))
        self._statistics = _state(tf.zeros(len(StepStatistics._fields)))

    @property
    def step(self) -> int:
        """The number of training steps taken. Dropout and the order of the data are functions of it."""
        return int(self._step.numpy())

    @step.setter
    def step(self, value: int) -> None:
        self._step.assign(value)

    @property
    def dropout_seed(self) -> int:
        return int(self._dropout_seed.numpy())

    @dropout_seed.setter
    def dropout_seed(self, value: int) -> None:
        self._dropout_seed.assign(value)

    def last_step(self) -> StepStatistics:
        """What the latest training step measured. Keras's own logs are means over the epoch so far."""
        return StepStatistics(*self._statistics.numpy().tolist())

    def require_vocabulary(self, size: int, padding_id: int, target_size: int | None = None) -> None:
        """Refuse a tokenizer that is not the model's. `target_size` is for one with two vocabularies."""
        if (size, padding_id) != (self.vocabulary_size, self.padding_id):
            raise InputError(
                f"The tokenizer does not match the model: it has {size} tokens and padding id {padding_id}, "
                f"but the model has vocabulary_size={self.vocabulary_size} and padding_id={self.padding_id}."
            )
        if (target_size or size) != self.target_vocabulary_size:
            raise InputError(
                f"The tokenizer does not match the model: it has {target_size or size} tokens for the "
                f"target, but the model has target_vocabulary_size={self.target_vocabulary_size}."
            )

    def require_batches(self, batches: Any) -> None:
        """Refuse the batches of `make_dataset` if this model cannot read them."""
        words = batches.tokenizer
        self.require_vocabulary(words.vocabulary_size, words.padding_id, words.target_vocabulary_size)

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        loss_weights: float | None = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
        *,
        accumulation_steps: int = 1,
    ) -> None:
        """As in Keras, with the model's recipe for whatever is left out, and XLA also on a CPU.

        Losses and metrics receive logits, and are averaged over real tokens. So is a function of yours that
        returns its own mean over the batch's tokens.

        Args:
            accumulation_steps: work through each batch in this many parts, to save memory. The update
                is that of the whole batch.
        """
        require_positive(accumulation_steps=accumulation_steps)
        require(loss_weights is None, "loss_weights", "None, since the model has one output", loss_weights)
        self.build_added_layers()
        if optimizer is None:
            optimizer = recipe_for(self.options).make_optimizer(self.hidden_dim)
        loss = SmoothedCrossEntropy(padding_id=self.padding_id) if loss is None else loss_for_logits(loss)
        vocabulary = self.target_vocabulary_size, self.padding_id
        self._token_loss = TokenFunction(loss, *vocabulary)
        self._ignored_labels = tuple({IGNORED_LABEL, setting_of(loss, "ignore_class")} - {None})
        metrics = tf.nest.flatten([metrics or [], weighted_metrics or []])
        metrics = [metric_for_logits(metric, *vocabulary) for metric in metrics]
        if not metrics and isinstance(loss, SmoothedCrossEntropy):
            metrics = [TokenAccuracy(self.padding_id)]
        self._use_xla = bool(jit_compile) and not run_eagerly
        self._accumulation_steps = accumulation_steps
        super().compile(
            optimizer,
            loss,
            weighted_metrics=metrics or None,
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=self._use_xla and not self._is_replicated,
            auto_scale_loss=auto_scale_loss,
        )

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        return {
            **super().get_compile_config(),
            "jit_compile": self._use_xla,
            "accumulation_steps": self._accumulation_steps,
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def build_added_layers(self) -> None:
        """Call the model once if a subclass has added layers that have yet to create their weights."""
        if not all(layer.built for layer in all_layers(self)):
            ids = tf.zeros((1, 1), tf.int32)
            self((ids, ids))

    def build_training_state(self) -> None:
        with self.distribute_strategy.scope():
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
            # Keras creates its metrics in their first update. A weight of zero leaves them as they were.
            labels = tf.zeros((1, 1), tf.int32)
            logits, weights = tf.zeros((1, 1, self.target_vocabulary_size)), tf.zeros((1, 1))
            if self._is_replicated:
                self.distribute_strategy.run(
                    self.compute_metrics, ((labels, labels), labels, logits, weights)
                )

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        """The compiled loss, averaged over the batch's real tokens, plus the layers' own losses.

        An override must return such a mean too. In `fit`, `sample_weight` has a weight for each label, which
        is 0 for padding.
        """
        labels = ignored_as_padding(y, self.padding_id)
        losses, weights = self._token_loss(
            labels, y_pred, token_weights(labels, sample_weight, self.padding_id)
        )
        total = tf.reduce_sum(losses * weights)
        penalty = sum(tf.cast(value, tf.float32) for value in self.losses)
        return tf.math.divide_no_nan(total, tf.reduce_sum(weights)) + penalty

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["progress"] = [self.dropout_seed, self.step]

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables({key: store[key] for key in store.keys() if key != "progress"})  # noqa: SIM118
        self.dropout_seed, self.step = store["progress"]

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        batch = self._batch(data)
        tokens = _sum_over_replicas(tf.reduce_sum(batch.weights))
        scale = self.optimizer.scale_loss(tf.constant(1.0))
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        keys = tuple(tf.cast(key, tf.int64) for key in (self._dropout_seed, self._step, replica))
        gradients, sums = self._on_replica(self._gradients)(batch, tf.math.divide_no_nan(scale, tokens), keys)

        gradients, sums = _sum_over_replicas((gradients, sums))
        norm = tf.linalg.global_norm(gradients) / scale
        rate = tf.cast(self.optimizer.learning_rate, tf.float32)
        self._statistics.assign(tf.concat([sums, [tokens, norm, rate]], 0))
        if self._is_replicated:
            apply_summed(self.optimizer, gradients, self.trainable_weights)
        else:
            self.optimizer.apply(gradients, self.trainable_weights)
        self._step.assign_add(1)
        return self._step_logs()

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        def measure(batch: LabelledBatch) -> tf.Tensor:
            return self._sum_over_parts(batch, lambda part, _: self._measure(part, training=False))

        self._on_replica(measure)(self._batch(data))
        return self._step_logs()

    def _step_logs(self) -> dict[str, tf.Tensor]:
        logs, strategy = self.get_metrics_result(), self.distribute_strategy
        if self._is_replicated and len(strategy.extended.worker_devices) < strategy.num_replicas_in_sync:
            # Keras averages the logs of several workers along a first axis, which a scalar lacks.
            return tf.nest.map_structure(lambda value: tf.expand_dims(value, 0), logs)
        return logs

    @property
    def _is_replicated(self) -> bool:
        return self.distribute_strategy.num_replicas_in_sync > 1

    def _on_replica(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """With several replicas, compile this part alone, since XLA cannot compile their communication."""
        if self._use_xla and self._is_replicated:
            return tf.function(function, jit_compile=True, autograph=False)
        return function

    def _batch(self, data: Any) -> LabelledBatch:
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        require(labels is not None, "y", "the target ids, one step ahead of the decoder's input", labels)
        for ignored in self._ignored_labels:
            labels = ignored_as_padding(labels, self.padding_id, ignored)
        return LabelledBatch(tuple(inputs), labels, token_weights(labels, weights, self.padding_id))

    def _gradients(self, batch: LabelledBatch, scale: tf.Tensor, keys: tuple[tf.Tensor, ...]) -> Any:
        """The gradients of `scale` times the summed loss, and the sums of `_measure`."""
        weights = [weight.value for weight in self.trainable_weights]

        def of_part(part: LabelledBatch, index: tf.Tensor | int) -> Any:
            with tf.GradientTape() as tape, dropout_keys(*keys, index):
                sums = self._measure(part, training=True)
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
        rows = sizes(batch.labels)[0]
        size = (rows + count - 1) // count

        def add_part(index: tf.Tensor, total: Any) -> Any:
            # The last part is filled up with copies of the last row, which weigh nothing.
            chosen = index * size + tf.range(size)
            part = tf.nest.map_structure(lambda x: tf.gather(x, tf.minimum(chosen, rows - 1)), batch)
            part = part._replace(weights=part.weights * tf.cast(chosen < rows, tf.float32)[:, None])
            return index + 1, tf.nest.map_structure(tf.add, total, function(part, index))

        start = tf.zeros(3) if gradients is None else (gradients, tf.zeros(3))
        return tf.while_loop(lambda index, _: index < count, add_part, (0, start), parallel_iterations=1)[1]

    def _measure(self, batch: LabelledBatch, training: bool) -> tf.Tensor:
        """Run the model and update the metrics. Returns the first three sums of `StepStatistics`."""
        logits = self(batch.inputs, training=training)
        # As in Keras, an override need not take `training`.
        mode = {"training": training} if "training" in inspect.signature(self.compute_loss).parameters else {}
        loss = self.compute_loss(
            x=batch.inputs, y=batch.labels, y_pred=logits, sample_weight=batch.weights, **mode
        )
        loss, logits = tf.cast(loss, tf.float32), tf.stop_gradient(logits)

        tokens = tf.reduce_sum(batch.weights)
        next(metric for metric in self.metrics if metric.name == "loss").update_state(loss, tokens)
        self.compute_metrics(batch.inputs, batch.labels, logits, batch.weights)
        _, *scores = score_tokens(logits, batch.labels)
        return tf.stack([loss * tokens, *(tf.reduce_sum(values * batch.weights) for values in scores)])


def _state(value: tf.Tensor) -> tf.Variable:
    return tf.Variable(value, trainable=False, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)


def _sum_over_replicas(values: Any) -> Any:
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, values)
