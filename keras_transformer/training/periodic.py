"""What the callbacks share: an interval in steps, and a plain copy of the model to translate with."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import require_positive
from keras_transformer.model import Transformer
from keras_transformer.model.copies import Description, assign_weights, float32_copy, weights_of
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training.distribution import is_chief
from keras_transformer.translator import Translator


class Periodic(keras.callbacks.Callback):
    """Calls `on_interval` every `every` steps and after the last one, or else after each epoch."""

    def __init__(self, every: int | None) -> None:
        super().__init__()
        if every is not None:
            require_positive(every=every)
        self.every = every
        self._is_last_epoch = False

    @property
    def is_chief(self) -> bool:
        return is_chief(self.model.distribute_strategy)

    def on_interval(self) -> None:
        raise NotImplementedError

    def is_due(self, batch: int) -> bool:
        ends_epoch = self.params["steps"] is not None and batch + 1 >= self.params["steps"]
        if self.every is None:
            return ends_epoch
        return self.model.step % self.every < self.model.steps_per_execution or (
            ends_epoch and self._is_last_epoch
        )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._is_last_epoch = epoch + 1 == self.params["epochs"]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.is_due(batch):
            self.on_interval()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.params["steps"] is None and self.every is None:  # The epoch's length was not known.
            self.on_interval()


class ModelCopy:
    """A float32 copy on one device, which translates as the stored model will. It is traced only once."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._translator: Translator | None = None

    def translator(self, model: Transformer, weights: Mapping[str, np.ndarray] | None = None) -> Translator:
        """A translator with the model's present weights, or with `weights`."""
        if self._translator is None or Description.of(self._translator.model) != Description.of(model):
            # With one engine, a resumed run's validations round as an unbroken run's do.
            self._translator = Translator(float32_copy(model), self._tokenizer, engine="graph")
        assign_weights(self._translator.model, weights_of(model) if weights is None else weights)
        return self._translator
