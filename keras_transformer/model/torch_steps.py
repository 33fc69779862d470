"""The steps under PyTorch."""

from typing import Any

import torch

from keras_transformer.errors import InputError
from keras_transformer.layers.residual import dropout_keys
from keras_transformer.model.inputs import dense_batch
from keras_transformer.model.steps import LabelledBatch, StepModel
from keras_transformer.tensors import Tensor


class TorchSteps(StepModel):
    """`train_step`, `test_step` and `predict_step`, op by op and on one device."""

    def train_step(self, data: Any) -> dict[str, Tensor]:
        if torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1:
            raise InputError(
                "Under PyTorch, `fit` does not share gradients among processes. To train on several "
                "devices, set KERAS_BACKEND to jax or tensorflow."
            )
        batch, weights = self._checked(data), self.trainable_weights
        tokens = batch.weights.sum()
        scale = self.optimizer.scale_loss(torch.where(tokens > 0, 1 / tokens, 0))
        values = [weight.value for weight in weights]
        for value in values:
            value.grad = None
        for index in range(self._accumulation_steps):
            with dropout_keys(self._progress.seed, self._progress.step, 0, index):
                loss, _ = self._measure(self._part(batch, index), training=True)
            (loss * scale).backward()
        with torch.no_grad():
            gradients = [torch.zeros_like(value) if value.grad is None else value.grad for value in values]
            self.optimizer.apply(gradients, weights)
        self._progress.step.assign_add(1)
        return self.get_metrics_result()

    def test_step(self, data: Any) -> dict[str, Tensor]:
        batch = self._checked(data)
        for index in range(self._accumulation_steps):
            self._measure(self._part(batch, index), training=False)
        return self.get_metrics_result()

    def predict_step(self, data: Any) -> Tensor:
        self.check_batches(data := dense_batch(data, self.padding_id))
        return super().predict_step(data)

    def _checked(self, data: Any) -> LabelledBatch:
        self.check_batches(data := dense_batch(data, self.padding_id))
        return self._labelled(*data)
