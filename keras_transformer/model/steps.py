"""What a training or test step is on every backend. The loss is the mean over the real tokens of a batch.

`tensorflow_steps.py`, `jax_steps.py` and `torch_steps.py` each add their backend's way of taking gradients.
"""

import contextlib
import inspect
import random
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_transformer.errors import InputError, require, require_positive
from keras_transformer.keras_internals import ModelWithoutTrialBatch, all_layers, for_any_backend
from keras_transformer.losses import (
    IGNORED_LABEL,
    SmoothedCrossEntropy,
    TokenFunction,
    ignored_as_padding,
    loss_for_logits,
    setting_of,
    token_weights,
)
from keras_transformer.metrics import TokenAccuracy, metric_for_logits
from keras_transformer.model.inputs import dense_batch, require_ids, require_right_padding
from keras_transformer.optimizers import recipe_for
from keras_transformer.options.model import ABSOLUTE_ENCODINGS, ModelOptions
from keras_transformer.tensors import BACKEND, Shape, Tensor, gather, sizes


class LabelledBatch(NamedTuple):
    """What a step works on. `weights` has an entry for each label, which is 0 for padding."""

    inputs: tuple[Tensor, ...]
    labels: Tensor
    weights: Tensor


class Progress:
    """The variables that set a step's dropout. In here, Keras does not take them for weights."""

    def __init__(self) -> None:
        # The seed comes from Python's `random`, which `keras.utils.set_random_seed` seeds.
        self.seed, self.step = state("seed", random.getrandbits(31)), state("step", 0)


def state(name: str, value: int, shape: Shape = (), dtype: str = "int") -> keras.Variable:
    options = {"trainable": False, "autocast": False, "aggregation": "only_first_replica", "name": name}
    return keras.Variable(keras.initializers.Constant(value), shape, dtype, **options)


class StepModel(ModelWithoutTrialBatch):
    """`compile`, the loss and the checks of a batch, for a model from token ids to logits."""

    vocabulary_size: int
    target_vocabulary_size: int
    hidden_dim: int
    padding_id: int
    options: ModelOptions

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._progress = Progress()

    @property
    def step(self) -> int:
        """The number of training steps taken. Dropout and the order of the data are functions of it."""
        return int(self._progress.step.numpy())

    @step.setter
    def step(self, value: int) -> None:
        self._progress.step.assign(value)

    @property
    def dropout_seed(self) -> int:
        return int(self._progress.seed.numpy())

    @dropout_seed.setter
    def dropout_seed(self, value: int) -> None:
        self._progress.seed.assign(value)

    @property
    def num_replicas(self) -> int:
        """How many batches of `make_dataset` one step takes."""
        return 1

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
        returns its own mean over the batch's tokens. PyTorch has no XLA, and runs its steps op by op.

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
        metrics = keras.tree.flatten([metrics or [], weighted_metrics or []])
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
            jit_compile=self._compiles_steps and self.num_replicas == 1,
            auto_scale_loss=auto_scale_loss,
        )

    @property
    def _compiles_steps(self) -> bool:
        """`_use_xla` is what was asked for, which a `.keras` file takes to the other backends."""
        return self._use_xla and BACKEND != "torch"

    def compile_with_recipe(self) -> None:
        """What `fit` does for a model that has not been compiled, such as one from `Translator.load`."""
        self.compile()

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        return {
            **for_any_backend(super().get_compile_config()),
            "jit_compile": self._use_xla,
            "accumulation_steps": self._accumulation_steps,
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def build_added_layers(self) -> None:
        """Call the model once if a subclass has added layers that have yet to create their weights."""
        if not all(layer.built for layer in all_layers(self)):
            ids = ops.zeros((1, 1), "int32")
            self((ids, ids))

    def build_training_state(self) -> None:
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)
        self.build_metrics(ops.zeros((1, 1), "int32"), ops.zeros((1, 1, self.target_vocabulary_size)))

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """The compiled loss, averaged over the batch's real tokens, plus the layers' own losses.

        An override must return such a mean too. In `fit`, `sample_weight` has a weight for each label, which
        is 0 for padding.
        """
        labels = ignored_as_padding(y, self.padding_id)
        losses, weights = self._token_loss(
            labels, y_pred, token_weights(labels, sample_weight, self.padding_id)
        )
        total = ops.sum(losses * weights)
        penalty = sum(ops.cast(value, "float32") for value in self.losses)
        return ops.divide_no_nan(total, ops.sum(weights)) + penalty

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["progress"] = [self.dropout_seed, self.step]

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables({key: store[key] for key in store.keys() if key != "progress"})  # noqa: SIM118
        self.dropout_seed, self.step = store["progress"]

    def guarded(self) -> contextlib.AbstractContextManager[None]:
        """The block in which `fit`, `evaluate` and `predict` run."""
        return contextlib.nullcontext()

    def stream(self, batches: Any, start: int) -> Any:
        """The endless batches of `make_dataset` from step `start` on."""
        return batches.stream(start)

    def check_batches(self, *batches: Any) -> None:
        """Refuse dense batches that the model would misread. Inside a step, XLA would drop the checks."""
        for inputs, labels, weights in map(keras.utils.unpack_x_y_sample_weight, batches):
            if len(inputs) not in (2, 4):  # Only a subclass can know what these inputs are.
                return
            source_ids, target_ids = map(ops.convert_to_numpy, inputs[:2])
            if target_ids.ndim < 2:
                raise InputError("`target_ids` must be (batch, length). A dataset must be in batches.")
            if source_ids.ndim == 2:  # A subclass may encode something else than ids.
                require_ids("source_ids", source_ids, self.vocabulary_size)
                # Padding shifts no rotary or relative positions, and none that are counted in segments.
                if len(inputs) == 2 and self.options.position_encoding in ABSOLUTE_ENCODINGS:
                    require_right_padding("source_ids", source_ids, self.padding_id)
            require_ids("target_ids", target_ids, self.target_vocabulary_size)
            if len(inputs) == 2:  # A target may begin with the padding id, which is T5's start token.
                require_right_padding("target_ids", target_ids, self.padding_id, allowed=1)
            if labels is not None and self.compiled:
                self._check_labels(ops.convert_to_numpy(labels), target_ids.shape, weights)

    def _check_labels(self, labels: np.ndarray, shape: tuple[int, ...], weights: Any) -> None:
        if labels.shape != shape:
            raise InputError(
                f"The labels have the shape {labels.shape}, but `target_ids` has {shape}. For a target that "
                "runs from its start token to its end token, they are target[:, 1:] and target[:, :-1]."
            )
        require_ids("y", labels, self.target_vocabulary_size, self._ignored_labels)
        if (
            weights is not None
            and not self._token_loss.can_be_weighted
            and not np.isin(ops.convert_to_numpy(weights), (0, 1)).all()
        ):
            raise InputError(
                "The loss gives one number for the batch, which cannot be taken apart into tokens, so it "
                "cannot follow `sample_weight`. Make it return a value for each token, as (batch, length)."
            )

    def _batch(self, data: Any) -> LabelledBatch:
        return self._labelled(*dense_batch(data, self.padding_id))

    def _labelled(self, inputs: Any, labels: Tensor = None, weights: Tensor = None) -> LabelledBatch:
        require(labels is not None, "y", "the target ids, one step ahead of the decoder's input", labels)
        for ignored in self._ignored_labels:
            labels = ignored_as_padding(labels, self.padding_id, ignored)
        return LabelledBatch(tuple(inputs), labels, token_weights(labels, weights, self.padding_id))

    def _part(self, batch: LabelledBatch, index: Tensor | int) -> LabelledBatch:
        """One of the `accumulation_steps` parts of a batch. All have the same size."""
        count, rows = self._accumulation_steps, sizes(batch.labels)[0]
        if count == 1:
            return batch
        # The last part is filled up with copies of the last row, which weigh nothing.
        size = (rows + count - 1) // count
        chosen = index * size + ops.arange(size, dtype="int32")
        part = keras.tree.map_structure(lambda whole: gather(whole, ops.minimum(chosen, rows - 1)), batch)
        return part._replace(weights=part.weights * ops.cast(chosen < rows, "float32")[:, None])

    def _measure(self, batch: LabelledBatch, training: bool) -> tuple[Tensor, Tensor]:
        """Run the model and update the metrics. Returns the loss, summed over the tokens, and the logits."""
        logits = self(batch.inputs, training=training)
        # As in Keras, an override need not take `training`.
        mode = {"training": training} if "training" in inspect.signature(self.compute_loss).parameters else {}
        loss = self.compute_loss(
            x=batch.inputs, y=batch.labels, y_pred=logits, sample_weight=batch.weights, **mode
        )
        loss, logits = ops.cast(loss, "float32"), ops.stop_gradient(logits)

        tokens = ops.sum(batch.weights)
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(ops.stop_gradient(loss), tokens)
        self.compute_metrics(batch.inputs, batch.labels, logits, batch.weights)
        return loss * tokens, logits
