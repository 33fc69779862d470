"""The `Transformer`, and what `compile`, `fit` and `evaluate` do for it."""

from keras_transformer.model.transformer import Transformer

__all__ = ["Transformer"]
