"""Callbacks for `model.fit`. `keras-transformer train` is these, put together."""

from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.monitoring import AttentionImages, EmbeddingProjector, TrainingCurves
from keras_transformer.training.validation import Validation

__all__ = ["AttentionImages", "Checkpoints", "EmbeddingProjector", "TrainingCurves", "Validation"]
