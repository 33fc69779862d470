"""Token accuracy, and any other metric as a mean over real tokens."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_transformer.errors import InputError, require
from keras_transformer.losses import (
    CROSS_ENTROPY_NAMES,
    TokenFunction,
    ignored_as_padding,
    is_likeliest,
    keras_name,
    loss_for_logits,
    token_weights,
)
from keras_transformer.tensors import Tensor


@keras.saving.register_keras_serializable("keras_transformer")
class TokenAccuracy(keras.metrics.Mean):
    """The share of real tokens whose label has the highest logit.

    Example:
        ```python
        metrics.TokenAccuracy()(np.array([[4, 2, 0]]), keras.random.normal((1, 3, 10)))
        ```
    """

    def __init__(self, padding_id: int = 0, name: str = "accuracy", dtype: Any = "float32") -> None:
        super().__init__(name=name, dtype=dtype)
        self.padding_id = padding_id

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        labels = ignored_as_padding(y_true, self.padding_id)
        correct = is_likeliest(ops.convert_to_tensor(y_pred), labels)
        super().update_state(*_by_token(correct, token_weights(labels, sample_weight, self.padding_id)))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "padding_id": self.padding_id}


@keras.saving.register_keras_serializable("keras_transformer")
class TokenMean(keras.metrics.Mean):
    """The mean of a function of `(labels, logits)` over real tokens. `compile` wraps functions in it."""

    def __init__(
        self, function: Callable[..., Any], vocabulary_size: int, padding_id: int, name: str
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.function, self.vocabulary_size, self.padding_id = function, vocabulary_size, padding_id
        self._of_tokens = TokenFunction(function, vocabulary_size, padding_id)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        labels = ignored_as_padding(y_true, self.padding_id)
        weights = token_weights(labels, sample_weight, self.padding_id)
        super().update_state(*_by_token(*self._of_tokens(labels, y_pred, weights)))

    def get_config(self) -> dict[str, Any]:
        sizes = {"vocabulary_size": self.vocabulary_size, "padding_id": self.padding_id}
        return {"function": keras.saving.serialize_keras_object(self.function), **sizes, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TokenMean":
        return cls(**keras.saving.deserialize_keras_object(config))


@keras.saving.register_keras_serializable("keras_transformer")
class _EachTokenAsRow(keras.Metric):
    """One of Keras's means over rows, made a mean over tokens however long each batch is."""

    def __init__(self, metric: keras.Metric) -> None:
        super().__init__(name=metric.name, dtype=metric.dtype)
        self.metric = metric

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        weights = None if sample_weight is None else ops.reshape(sample_weight, (-1,))
        self.metric.update_state(
            ops.reshape(y_true, (-1,)), ops.reshape(y_pred, (-1, y_pred.shape[-1])), weights
        )

    def result(self) -> Tensor:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        return {"metric": keras.saving.serialize_keras_object(self.metric)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "_EachTokenAsRow":
        return cls(**keras.saving.deserialize_keras_object(config))


def _by_token(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Keras's `Mean` first averages each row, so the tokens of a longer batch would count for less."""
    return ops.reshape(values + ops.zeros_like(weights), (-1,)), ops.reshape(weights, (-1,))


# Keras's metrics that take integer labels and logits as they are, spelt as `keras_name` spells them.
_ACCURACIES = {
    "accuracy": keras.metrics.sparse_categorical_accuracy,
    "acc": keras.metrics.sparse_categorical_accuracy,
    "sparsecategoricalaccuracy": keras.metrics.sparse_categorical_accuracy,
    "sparsetopkcategoricalaccuracy": keras.metrics.sparse_top_k_categorical_accuracy,
}
_MEANS_OVER_ROWS = (
    keras.metrics.SparseCategoricalAccuracy,
    keras.metrics.SparseCategoricalCrossentropy,
    keras.metrics.SparseTopKCategoricalAccuracy,
)


def metric_for_logits(metric: Any, vocabulary_size: int, padding_id: int) -> keras.Metric:
    """A metric that `compile` was given, as one that takes integer labels and logits."""
    if isinstance(metric, keras.metrics.SparseCategoricalCrossentropy) and not metric.from_logits:
        metric = metric.from_config({**metric.get_config(), "from_logits": True})
    if isinstance(metric, keras.Metric):
        if getattr(metric, "from_logits", None) is False:
            raise InputError(f"The model gives logits, so the metric {metric.name} needs `from_logits=True`.")
        return _EachTokenAsRow(metric) if type(metric) in _MEANS_OVER_ROWS else metric
    name = (
        metric if isinstance(metric, str) else getattr(metric, "__name__", getattr(metric, "name", "metric"))
    )
    if (known := keras_name(metric)) and known not in CROSS_ENTROPY_NAMES:
        rule = (
            "accuracy, sparse_top_k_categorical_accuracy or sparse_categorical_crossentropy, since the model "
            "gives logits for integer labels, or your own"
        )
        require(known in _ACCURACIES, "metrics", rule, metric)
        return TokenMean(_ACCURACIES[known], vocabulary_size, padding_id, name)
    if isinstance(metric, type):
        return metric()
    return TokenMean(loss_for_logits(metric), vocabulary_size, padding_id, name)
