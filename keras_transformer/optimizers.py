"""The recipes that train a model, the paper's first (section 5.3), and Muon (Jordan et al., 2024)."""

import collections
from collections.abc import Sequence
from typing import Any, Unpack

import keras
from keras import ops

from keras_transformer.errors import InputError
from keras_transformer.keras_internals import JointUpdateOptimizer
from keras_transformer.options.keywords import KerasOptimizerKeywords
from keras_transformer.options.model import ModelOptions
from keras_transformer.options.training import OptimizerOptions
from keras_transformer.schedules import FittedSchedule, InverseSquareRoot
from keras_transformer.tensors import Tensor, matmul


class Recipe(OptimizerOptions):
    """An optimizer and its schedule. The defaults are the paper's (section 5.3)."""

    def make_optimizer(self, hidden_dim: int) -> keras.optimizers.Optimizer:
        peak_rate = self.learning_rate or (hidden_dim * self.warmup_steps) ** -0.5
        schedule = InverseSquareRoot if self.schedule == "inverse_square_root" else FittedSchedule
        options: dict[str, Any] = {
            "learning_rate": schedule(peak_rate, self.warmup_steps),
            "weight_decay": self.weight_decay or None,
            "global_clipnorm": self.clip_norm or None,
        }
        if self.optimizer == "muon":
            return Muon(**options)
        return keras.optimizers.Adam(beta_1=0.9, beta_2=0.98, epsilon=1e-9, **options)


_SHORT_RUN = Recipe(schedule="warmup_hold_decay", warmup_steps=300, clip_norm=1.0)
RECIPES = {
    "paper": Recipe(),
    "small_corpus": _SHORT_RUN.replace(optimizer="muon", weight_decay=0.05),
    "mini": _SHORT_RUN.replace(optimizer="muon", warmup_steps=100, weight_decay=0.1),
    "fine_tuning": _SHORT_RUN.replace(learning_rate=0.0001),
    "t5_fine_tuning": _SHORT_RUN.replace(learning_rate=0.001),  # T5's weights are larger than most.
}
_LORA_RATE_FACTOR = 10  # The update is a product of two matrices, of which one starts at zero.


def recipe_for(model: ModelOptions, is_fine_tuning: bool = False) -> Recipe:
    """The model's own recipe, unless that is one for a new model and this model is being fine-tuned."""
    is_new = not (is_fine_tuning or model.lora_rank)
    recipe = RECIPES[model.recipe if is_new or model.recipe.endswith("fine_tuning") else "fine_tuning"]
    if model.lora_rank and recipe.learning_rate:
        return recipe.replace(learning_rate=_LORA_RATE_FACTOR * recipe.learning_rate)
    return recipe


_MOMENTUM = 0.95
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.98, 1e-9


@keras.saving.register_keras_serializable("keras_transformer")
class Muon(JointUpdateOptimizer):
    """Orthogonalised momentum for the blocks' matrices, and Adam (0.9, 0.98, 1e-9) for the rest.

    The updates are those of `keras.optimizers.Muon`. That class works on one weight at a time; this one
    stacks the weights of each shape, which takes far less time to compile and to run. Weight decay
    leaves biases and norms alone.

    Example:
        ```python
        model.compile(Muon(learning_rate=0.005, weight_decay=0.05))
        ```
    """

    def __init__(self, learning_rate: Any = 0.005, **kwargs: Unpack[KerasOptimizerKeywords]) -> None:
        super().__init__(learning_rate, **kwargs)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        groups = collections.defaultdict(list)
        for index, variable in enumerate(variables):
            is_block_matrix = len(variable.shape) == 2 and "embedding" not in variable.name
            groups[is_block_matrix, tuple(variable.shape)].append(index)
        self._groups = list(groups.values())
        self._moments = [
            [
                self.add_variable((len(members), *shape), name=f"{name}_{members[0]}")
                for name in (["momentum"] if is_block_matrix else ["momentum", "velocity"])
            ]
            for (is_block_matrix, shape), members in groups.items()
        ]

    def update_all(self, gradients: list[Tensor], weights: list[keras.Variable], rate: Tensor) -> None:
        if len(weights) != sum(map(len, self._groups)):
            raise InputError("Muon needs a gradient for every weight that it was built with.")
        pairs = dict(zip(map(self.position_of, weights), zip(weights, gradients, strict=True), strict=True))
        rate = ops.cast(rate, "float32")
        shrink = 1 - rate * (self.weight_decay or 0)

        for members, moments in zip(self._groups, self._moments, strict=True):
            group_weights, group_gradients = zip(*(pairs[index] for index in members), strict=True)
            direction = self._muon_direction if len(moments) == 1 else self._adam_direction
            updates = rate * direction(ops.stack(group_gradients), *moments)
            for weight, update in zip(group_weights, ops.unstack(updates), strict=True):
                decays = len(weight.shape) > 1 and self.is_decayed(weight)
                value = weight.value
                self.assign(weight, (value * shrink if decays else value) - update)

    def _muon_direction(self, gradients: Tensor, momentum: keras.Variable) -> Tensor:
        moved = _MOMENTUM * momentum.value + gradients
        self.assign(momentum, moved)
        # The scale makes an update about as large as one of Adam's, so that both can share a rate.
        return _orthogonalize(gradients + _MOMENTUM * moved) * (0.2 * max(gradients.shape[1:]) ** 0.5)

    def _adam_direction(
        self, gradients: Tensor, momentum: keras.Variable, velocity: keras.Variable
    ) -> Tensor:
        mean = _BETA_1 * momentum.value + (1 - _BETA_1) * gradients
        square = _BETA_2 * velocity.value + (1 - _BETA_2) * ops.square(gradients)
        self.assign(momentum, mean)
        self.assign(velocity, square)
        step = ops.cast(self.iterations, "float32") + 1
        return mean / (ops.sqrt(square) + _EPSILON) * (ops.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step))


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of `(count, rows, columns)` near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return ops.swapaxes(_orthogonalize(ops.swapaxes(matrices, 1, 2)), 1, 2)
    identity = ops.eye(matrices.shape[1])
    matrices = matrices / (ops.sqrt(ops.sum(ops.square(matrices), (1, 2), keepdims=True)) + 1e-7)
    for _ in range(5):
        gram = matmul(matrices, matrices, transpose_b=True)
        matrices = (3.4445 * identity - 4.7750 * gram + 2.0315 * (gram @ gram)) @ matrices
    return matrices
