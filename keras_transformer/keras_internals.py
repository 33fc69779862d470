"""Every use of a private name in Keras or TensorFlow, each for a job that has no public way.

`tests/test_keras_internals.py` has a test for each, which fails if a new release changes the name or its
meaning. Run those tests before raising the cap on either library in `pyproject.toml`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_transformer.tensors import BACKEND, Tensor

if BACKEND == "tensorflow":
    import tensorflow as tf


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """A layer and every layer inside it, at any depth. Only a model has a public list of its layers."""
    return layer._flatten_layers()


def child_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers that a layer holds itself, without those inside them."""
    return layer._flatten_layers(include_self=False, recursive=False)


def allow_new_layers(layer: keras.Layer) -> None:
    """Lift Keras's ban on giving a layer more layers or weights once it is built."""
    layer._tracker.unlock()


def with_zero_weights(make_layer: Callable[[], keras.Layer]) -> keras.Layer:
    """The layer that `make_layer` builds, whose weights start as zeros and never run their initializers."""
    with keras.StatelessScope():  # Keras gives a new variable its value only as this block ends.
        layer = make_layer()
        for weight in layer.weights:
            weight._initializer = keras.initializers.Zeros()
    return layer


def kernel_without_lora(layer: keras.layers.Dense) -> keras.Variable:
    """The public `kernel` adds LoRA's update to the whole matrix each time that it is read."""
    return layer._kernel


def keep_scales_apart(converter: Any) -> None:
    """Keep LiteRT's converter from folding a norm's scale into the next weight matrix.

    The scale is what tames T5's outliers. Without it, a product's input could not be rounded to int8.
    """
    converter._experimental_disable_fuse_mul_and_fc = True


def traced_as_written(function: Callable[..., Any], specs: Any) -> Callable[..., Any]:
    """A traced function whose arithmetic is neither fused nor regrouped, so that it rounds as eager ops do.

    The usual switches for that hold for the whole process, so the op that calls it is given its own.
    """
    # With these attributes it stays a call, which the optimiser of an enclosing graph does not look into.
    attributes = {"_noinline": True, "_tf_data_function": True}
    traced = tf.function(
        lambda *arguments: function(*arguments), autograph=False, experimental_attributes=attributes
    ).get_concrete_function(*specs)
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    rewrites = config.graph_options.rewrite_options
    rewrites.remapping = rewrites.arithmetic_optimization = rewrites.constant_folding = rewrites.OFF

    def call(*arguments: Any) -> Any:
        traced.add_to_graph()
        outputs = tf.raw_ops.StatefulPartitionedCall(
            args=[*tf.nest.flatten(arguments), *traced.captured_inputs],
            Tout=[output.dtype for output in traced.outputs],
            f=traced,
            config_proto=config.SerializeToString(),
        )
        return tf.nest.pack_sequence_as(traced.structured_outputs, outputs)

    return call


def call_unchecked(traced: Any, arguments: Any) -> Any:
    """Call a concrete function with tensors that fit it. Its own check takes longer than a small graph."""
    return traced._call_flat(tf.nest.flatten(arguments), traced.captured_inputs)


def learning_rate_schedule(optimizer: keras.optimizers.Optimizer) -> Any:
    """The optimizer's schedule, or None for a constant rate. The public `learning_rate` is only a value."""
    rate = getattr(optimizer, "inner_optimizer", optimizer)._learning_rate
    return rate if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) else None


def for_any_backend(config: Any) -> Any:
    """A stored configuration in which Keras's optimizers have their public names.

    Under PyTorch, Keras puts a subclass of its own in the place of each, which no other backend can run.
    """
    if not isinstance(config, dict):
        return config
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers."):
        return {**config, "module": "keras.optimizers", "registered_name": None}
    return {key: for_any_backend(value) for key, value in config.items()}


def upstream_datasets(dataset: Any) -> Iterator[Any]:
    """A dataset and all those from which it was derived, by `map`, `prefetch` and the like."""
    yield dataset
    for source in dataset._inputs():
        yield from upstream_datasets(source)


def apply_summed(optimizer: keras.optimizers.Optimizer, gradients: list[Any], weights: list[Any]) -> None:
    """Apply gradients that every replica already holds summed, so that it is their sum that is clipped.

    Left to itself, an optimizer clips each replica's gradients, and then sums them.
    """
    updater = getattr(optimizer, "inner_optimizer", optimizer)
    if type(updater).apply is not keras.optimizers.Optimizer.apply:
        # It may pass them to others, which sum again, so all replicas but the first give zeros. Multiplying
        # keeps an overflow visible as NaN, so that every replica skips the same steps under loss scaling.
        is_first = tf.equal(tf.distribute.get_replica_context().replica_id_in_sync_group, 0)
        optimizer.apply([gradient * tf.cast(is_first, gradient.dtype) for gradient in gradients], weights)
        return
    vars(updater)["_all_reduce_sum_gradients"] = list
    try:
        optimizer.apply(gradients, weights)
    finally:  # Another training step may use the same optimizer, and rely on its sum.
        vars(updater).pop("_all_reduce_sum_gradients", None)


class JointUpdateOptimizer(keras.optimizers.Optimizer):
    """An optimizer that updates all weights in one call. The public `update_step` gets one at a time."""

    def update_all(self, gradients: list[Tensor], weights: list[keras.Variable], rate: Tensor) -> None:
        """Apply the clipped gradients, summed over the replicas, and weight decay to their weights."""
        raise NotImplementedError

    def is_decayed(self, weight: keras.Variable) -> bool:
        """False for a weight that was given to `exclude_from_weight_decay`."""
        return self._use_weight_decay(weight)

    def position_of(self, weight: keras.Variable) -> int:
        """The weight's index in the list with which the optimizer was built."""
        return self._get_variable_index(weight)

    def _backend_update_step(self, gradients: list[Any], weights: list[Any], learning_rate: Any) -> None:
        if BACKEND == "tensorflow":  # Only its replicas each have gradients of their own.
            pairs = zip(map(tf.convert_to_tensor, gradients), weights, strict=True)
            gradients = [gradient for gradient, _ in self._all_reduce_sum_gradients(pairs)]
        self.update_all(gradients, weights, learning_rate)

    def _apply_weight_decay(self, weights: list[Any]) -> None:
        """`update_all` includes the decay, which saves a pass over the weights."""


class ModelWithoutTrialBatch(keras.Model):
    """A model whose weights all exist before `fit`, so that Keras need not build it from a batch.

    Under a distribution strategy, Keras builds from the mean of the replicas' first batches. That fails
    with several workers, and for batches of token ids it means nothing. Under JAX and PyTorch it would trace
    the whole model once more for every `fit` and `evaluate`.
    """

    def build_training_state(self) -> None:
        """Create the variables of the optimizer and the metrics, in the strategy's scope."""
        raise NotImplementedError

    def build_metrics(self, labels: Tensor, outputs: Tensor) -> None:
        """Create the compiled metrics, which Keras otherwise does in their first update."""
        if self._compile_metrics is not None and not self._compile_metrics.built:
            self._compile_metrics.build(labels, outputs)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        if self.compiled and (BACKEND != "tensorflow" or self._distribute_strategy is not None):
            self.build_training_state()

    _symbolic_build = _maybe_symbolic_build


class ModelWithStepHook(keras.Model):
    """A model that sees each batch before its compiled step does. No callback is given the data."""

    def run_step(self, step: Callable[[Any], Any], data: Any) -> Any:
        """Return `step(data)`, for a step of training, testing or predicting. XLA never compiles this.

        It is traced when predicting, and if one execution has several steps. Otherwise it runs eagerly.
        """
        raise NotImplementedError

    def _autoconvert_optionals(self, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return super()._autoconvert_optionals(lambda data: self.run_step(step, data))


class MidEpochCallbacks(keras.callbacks.CallbackList):
    """Callbacks for a `fit` that resumes in mid-epoch, although Keras begins every epoch at its first step.

    During the first `skipped_steps` steps the model's `train_function` does nothing, and no callback is told.
    """

    def __init__(self, skipped_steps: int, **options: Any) -> None:
        super().__init__(**options)
        self.steps_to_skip = skipped_steps

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.steps_to_skip:
            self.real_train_function, self.model.train_function = self.model.train_function, lambda _: {}
        else:
            super().on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.steps_to_skip:
            self.steps_to_skip -= 1
            self.model.train_function = self.real_train_function
        else:
            super().on_train_batch_end(batch, logs)


def wordpieces_of(tokenizer: Any) -> tuple[list[str], bool]:
    """The pieces of a `BertTokenizer` in the order of their ids, and whether it puts text in lower case."""
    pieces, _ = tokenizer._wordpiece_tokenizer._get_vocab_and_ids()
    return [piece.decode() for piece in pieces.numpy()], tokenizer._basic_tokenizer._lower_case
