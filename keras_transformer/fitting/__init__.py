"""What `compile`, `fit` and `evaluate` do for a model whose labels are tokens."""

from keras_transformer.fitting.runs import RunModel as TokenModel

__all__ = ["TokenModel"]
