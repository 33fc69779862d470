"""Muon (Jordan et al., 2024), the optimizer of the small-corpus recipe."""

import collections
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.keras_internals import JointUpdateOptimizer
from keras_transformer.registry import serializable

_MOMENTUM = 0.95
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.98, 1e-9


@serializable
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

    def __init__(self, learning_rate: Any = 0.005, **kwargs: Any) -> None:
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

    def update_all(self, gradients: list[tf.Tensor], weights: list[keras.Variable], rate: tf.Tensor) -> None:
        if len(weights) != sum(map(len, self._groups)):
            raise InputError("Muon needs a gradient for every weight that it was built with.")
        pairs = dict(zip(map(self.position_of, weights), zip(weights, gradients, strict=True), strict=True))
        rate = tf.cast(rate, tf.float32)
        shrink = 1 - rate * (self.weight_decay or 0)

        for members, moments in zip(self._groups, self._moments, strict=True):
            group_weights, group_gradients = zip(*(pairs[index] for index in members), strict=True)
            direction = self._muon_direction if len(moments) == 1 else self._adam_direction
            updates = rate * direction(tf.stack(group_gradients), *moments)
            for weight, update in zip(group_weights, tf.unstack(updates), strict=True):
                decays = len(weight.shape) > 1 and self.is_decayed(weight)
                value = tf.convert_to_tensor(weight)
                self.assign(weight, (value * shrink if decays else value) - update)

    def _muon_direction(self, gradients: tf.Tensor, momentum: keras.Variable) -> tf.Tensor:
        moved = _MOMENTUM * momentum.value + gradients
        self.assign(momentum, moved)
        # The scale makes an update about as large as one of Adam's, so that both can share a rate.
        return _orthogonalize(gradients + _MOMENTUM * moved) * (0.2 * max(gradients.shape[1:]) ** 0.5)

    def _adam_direction(
        self, gradients: tf.Tensor, momentum: keras.Variable, velocity: keras.Variable
    ) -> tf.Tensor:
        mean = _BETA_1 * momentum.value + (1 - _BETA_1) * gradients
        square = _BETA_2 * velocity.value + (1 - _BETA_2) * tf.square(gradients)
        self.assign(momentum, mean)
        self.assign(velocity, square)
        step = tf.cast(self.iterations, tf.float32) + 1
        return mean / (tf.sqrt(square) + _EPSILON) * (tf.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step))


def _orthogonalize(matrices: tf.Tensor) -> tf.Tensor:
    """Bring the singular values of `(count, rows, columns)` near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return tf.linalg.matrix_transpose(_orthogonalize(tf.linalg.matrix_transpose(matrices)))
    identity = tf.eye(matrices.shape[1])
    matrices /= tf.sqrt(tf.reduce_sum(tf.square(matrices), (1, 2), keepdims=True)) + 1e-7
    for _ in range(5):
        gram = tf.matmul(matrices, matrices, transpose_b=True)
        matrices = (3.4445 * identity - 4.7750 * gram + 2.0315 * (gram @ gram)) @ matrices
    return matrices
