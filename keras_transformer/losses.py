"""Label-smoothed cross-entropy (section 5.4), and any other loss as a mean over real tokens."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_transformer.errors import InputError, require, require_rate
from keras_transformer.tensors import BACKEND, Tensor, with_gradient

IGNORED_LABEL = -100  # The usual label for "do not score this token". It is treated as padding.


@keras.saving.register_keras_serializable("keras_transformer")
class SmoothedCrossEntropy(keras.losses.Loss):
    """Cross-entropy of logits against integer labels, averaged over real tokens (section 5.4).

    Args:
        smoothing: the share of probability, ε_ls, that is spread evenly over the vocabulary.
        padding_id: the label that does not count. Neither does -100.

    Example:
        ```python
        labels, logits = np.array([[4, 2, 0]]), keras.random.normal((1, 3, 10))
        losses.SmoothedCrossEntropy(smoothing=0.1)(labels, logits)  # The mean over the two real tokens.
        ```
    """

    def __init__(self, smoothing: float = 0.1, padding_id: int = 0, name: str = "smoothed_cross_entropy"):
        super().__init__(name=name, dtype="float32")
        require_rate(smoothing=smoothing)
        self.smoothing = smoothing
        self.padding_id = padding_id

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return score_tokens(y_pred, y_true, self.smoothing).loss

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        labels = ignored_as_padding(y_true, self.padding_id)
        weights = token_weights(labels, sample_weight, self.padding_id)
        total = ops.sum(self.call(labels, ops.convert_to_tensor(y_pred)) * weights)
        return ops.divide_no_nan(total, ops.sum(weights))

    def get_config(self) -> dict[str, Any]:
        return {"smoothing": self.smoothing, "padding_id": self.padding_id, "name": self.name}


class TokenScores(NamedTuple):
    """Each has the shape of the labels."""

    loss: Tensor  # Cross-entropy against the smoothed labels.
    negative_log_likelihood: Tensor  # The negative log-probability of the label.


def score_tokens(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> TokenScores:
    """Score `(..., vocabulary_size)` logits in float32. Only `loss` has a gradient.

    The gradient, `softmax - smoothed labels`, is written by hand: it takes one pass over the logits
    where automatic differentiation takes several.
    """
    floor = smoothing / logits.shape[-1]

    def gradient(upstream: Tensor, logits: Tensor, labels: Tensor, log_total: Tensor) -> Tensor:
        is_label = ops.equal(ops.arange(logits.shape[-1], dtype="int32"), labels[:, None])
        smoothed = ops.where(is_label, 1 - smoothing + floor, floor)
        return (ops.exp(logits - log_total[:, None]) - smoothed) * upstream[:, None]

    shape, inputs = ops.shape(labels), ops.cast(ops.reshape(logits, (-1, logits.shape[-1])), "float32")
    logits, labels = ops.stop_gradient(inputs), ops.reshape(ops.cast(labels, "int32"), (-1,))
    highest, chosen = ops.max(logits, -1), _at_labels(logits, labels)
    log_total = highest + ops.log(ops.sum(ops.exp(logits - highest[:, None]), -1))
    loss = log_total - (1 - smoothing) * chosen - smoothing * ops.mean(logits, -1)
    loss = with_gradient(loss, inputs, gradient, logits, labels, log_total)
    return TokenScores(ops.reshape(loss, shape), ops.reshape(log_total - chosen, shape))


def is_likeliest(logits: Tensor, labels: Tensor) -> Tensor:
    """1 where no logit is above the label's, and otherwise 0, in the shape of the labels."""
    rows = ops.cast(ops.reshape(logits, (-1, logits.shape[-1])), "float32")
    correct = _at_labels(rows, ops.reshape(labels, (-1,))) >= ops.max(rows, -1)
    return ops.reshape(ops.cast(correct, "float32"), ops.shape(labels))


def _at_labels(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.take_along_axis(logits, labels[:, None], 1)[:, 0]


def ignored_as_padding(labels: Any, padding_id: int, ignored: int = IGNORED_LABEL) -> Tensor:
    labels = ops.cast(labels, "int32")
    return ops.where(ops.equal(labels, ignored), padding_id, labels)


def token_weights(labels: Tensor, sample_weight: Tensor | None, padding_id: int) -> Tensor:
    """A weight for each label: 0 for padding, else the weight given for the token or its row, or 1."""
    weights = ops.cast(ops.not_equal(labels, padding_id), "float32")
    if sample_weight is None:
        return weights
    sample_weight = ops.cast(sample_weight, "float32")
    is_by_row = sample_weight.ndim == 1 and weights.ndim == 2
    return weights * (sample_weight[:, None] if is_by_row else sample_weight)


class TokenFunction:
    """A loss or a metric function of `(labels, logits)`, made to give a value for each token.

    Some functions give one number for the whole batch. If that number is a mean over tokens, the function is
    applied to each token alone. So weights, parts of a batch and replicas all add up to the exact mean.

    Attributes:
        can_be_weighted: false if it gives one number that is no mean over tokens, as a perplexity is.
    """

    def __init__(self, function: Callable[..., Any], vocabulary_size: int, padding_id: int) -> None:
        # A Keras loss gives a value for each token in `call`, unless a subclass does its work in `__call__`.
        reduces_call = type(function).__call__ in (keras.losses.Loss.__call__, SmoothedCrossEntropy.__call__)
        self._function = function.call if reduces_call else function  # type: ignore[attr-defined]
        self._masked_label = padding_id  # The label that makes the function pass over a token.
        self._is_mean, self.can_be_weighted = False, True
        labels, logits = _trial_batch(vocabulary_size, padding_id)
        if self._takes_probabilities(labels[:1], vocabulary_size):
            raise InputError(
                f"The model gives logits, but {getattr(function, '__name__', 'a loss or a metric')} reads "
                "them as probabilities. Give its cross-entropy `from_logits=True`."
            )
        # A trial may fail, since a function may need the real batch's shape, or ops that cannot be mapped.
        with contextlib.suppress(Exception):
            if np.shape(whole := ops.convert_to_numpy(self._function(labels, logits))) == ():
                self.can_be_weighted = False
                each = ops.convert_to_numpy(self._of_each_token(labels, logits))
                counts = ~np.isnan(each)
                means = [
                    each[chosen].mean()
                    for chosen in (counts, counts & (ops.convert_to_numpy(labels) != padding_id))
                    if chosen.any()
                ]
                self._is_mean = self.can_be_weighted = bool(np.isclose(means, whole, rtol=1e-4).any())
        if not self.can_be_weighted and not self._passes_over(labels, logits, padding_id):
            ignoring = ops.where(labels == padding_id, IGNORED_LABEL, labels)
            if self._passes_over(ignoring, logits, IGNORED_LABEL):
                self._masked_label = IGNORED_LABEL

    def _takes_probabilities(self, labels: Tensor, vocabulary_size: int) -> bool:
        """Whether the function gives the cross-entropy when it gets probabilities in place of logits."""
        with contextlib.suppress(Exception):
            probabilities = ops.where(
                ops.one_hot(labels, vocabulary_size) > 0, 0.9, 0.1 / (vocabulary_size - 1)
            )
            mean = float(ops.mean(self._function(labels, probabilities)))
            return bool(np.isclose(mean, -np.log(0.9), rtol=1e-3))
        return False

    def _passes_over(self, labels: Tensor, logits: Tensor, label: int) -> bool:
        """Whether the function's value is the same whatever the logits of the tokens with this label are."""
        with contextlib.suppress(Exception):
            changed = ops.where((labels == label)[..., None], -logits, logits)
            before, after = (float(self._function(labels, each)) for each in (logits, changed))
            return bool(np.isclose(before, after))
        return False

    def __call__(self, labels: Tensor, logits: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The values and their weights. The values have an entry for each label, or for each row."""
        if self.can_be_weighted and not self._is_mean:
            values = ops.cast(self._function(labels, logits), "float32")
            if values.ndim != 0:
                is_in_rows = labels.ndim == 2
                return (ops.reshape(values, (ops.shape(labels)[0], -1)) if is_in_rows else values), weights
            self.can_be_weighted = False  # Its trial failed, so this shows only now.

        # A masked mean is 0 / 0 where all its tokens are masked. Such a value does not count.
        labels, logits = ops.where(weights > 0, labels, self._masked_label), _without_nan_gradients(logits)
        values = (self._of_each_token if self._is_mean else self._function)(labels, logits)
        values = ops.cast(values, "float32") + ops.zeros_like(weights)
        is_masked = ops.isnan(values) & ops.isfinite(logits[..., 0])
        return ops.where(is_masked, 0.0, values), ops.where(is_masked, 0.0, weights)

    def _of_each_token(self, labels: Tensor, logits: Tensor) -> Tensor:
        """The function of each token alone."""
        tokens = ops.reshape(labels, (-1, 1, 1)), ops.reshape(logits, (-1, 1, 1, logits.shape[-1]))

        def of_token(token: tuple[Tensor, Tensor]) -> Tensor:
            return ops.cast(self._function(*token), "float32")

        if BACKEND != "tensorflow":
            return ops.reshape(ops.vectorized_map(of_token, tokens), ops.shape(labels))
        from keras_transformer.graphs import values_and_slopes

        # A gradient through the map would make XLA treat the logits as constants, and compile each step anew.
        values, slopes = values_and_slopes(of_token, *tokens)
        values, slopes = ops.reshape(values, ops.shape(labels)), ops.reshape(slopes, ops.shape(logits))
        return with_gradient(values, logits, lambda upstream, slopes: upstream[..., None] * slopes, slopes)


def _trial_batch(vocabulary_size: int, padding_id: int) -> tuple[Tensor, Tensor]:
    """Labels and logits on which a mean over tokens differs from one over sentences or with class weights.

    The first row is long and predicted badly, and the second is short and predicted well. The labels are the
    first ids, which are the special and the commonest tokens, and some from the rest of the vocabulary.
    """
    ids = {*range(min(24, vocabulary_size)), *np.linspace(0, vocabulary_size - 1, 9, dtype=int)}
    labels = np.resize(sorted(ids - {padding_id}), (2, 24)).astype("int32")
    labels[1, 8:] = padding_id
    strengths = np.linspace([-8, 4], [2, 8], 24, axis=1, dtype="float32")
    return ops.convert_to_tensor(labels), ops.multiply(
        ops.one_hot(labels, vocabulary_size), strengths[..., None]
    )


def _without_nan_gradients(logits: Tensor) -> Tensor:
    return with_gradient(logits, logits, lambda upstream: ops.where(ops.isnan(upstream), 0.0, upstream))


def loss_for_logits(loss: Any) -> Any:
    """The loss that `compile` was given, as one that takes integer labels and logits."""
    if name := keras_name(loss):
        rule = "sparse_categorical_crossentropy, since the model gives logits for integer labels, or your own"
        require(name in CROSS_ENTROPY_NAMES, "loss", rule, loss)
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    loss = keras.losses.get(loss)
    if setting_of(loss, "from_logits") is False:
        raise InputError("The model gives logits, so the loss needs `from_logits=True`.")
    return loss


# Keras takes these for a function of probabilities. They are spelt as `keras_name` spells them.
CROSS_ENTROPY_NAMES = ("sparsecategoricalcrossentropy", "crossentropy", "ce")


def keras_name(identifier: Any) -> str | None:
    """For a string, or one of Keras's own functions or classes, its name in small letters without `_`."""
    if not isinstance(identifier, str):
        is_from_keras = str(getattr(identifier, "__module__", "")).startswith("keras.")
        identifier = getattr(identifier, "__name__", None) if is_from_keras else None
    return identifier and identifier.lower().replace("_", "")


def setting_of(loss: Any, name: str) -> Any:
    """An argument of a loss or a metric, or None. Keras's losses keep theirs only in their configuration."""
    configuration = loss.get_config() if isinstance(loss, keras.losses.Loss) else {}
    return configuration.get(name, getattr(loss, name, None))
