"""The "Add & Norm" around every sublayer (sections 3.1 and 5.4)."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.base import Layer, Shape, serializable
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.normalization import LayerNorm


@serializable
class Residual(Layer):
    """`LayerNorm(x + Dropout(sublayer(x)))`, as in section 3.1.

    `Residual(MultiHeadAttention(4, 16))(passage, question)` attends from one text to another.

    Args:
        sublayer: any layer whose output has the shape of its first input.
        dropout: the rate of dropout on the sublayer's output, P_drop.
        normalize_first: compute `x + Dropout(sublayer(LayerNorm(x)))` instead (pre-norm).
    """

    def __init__(
        self, sublayer: keras.Layer, dropout: float = 0.1, normalize_first: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.sublayer = sublayer
        self.normalize_first = normalize_first
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")
        self.norm = LayerNorm(dtype=self.dtype_policy, name="norm")

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        if not self.sublayer.built:
            self.sublayer.build(inputs_shape, *([] if context_shape is None else [context_shape]))
        self.norm.build(inputs_shape)

    def call(
        self,
        inputs: tf.Tensor,
        context: tf.Tensor | None = None,
        attention_mask: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """`context`, as the second argument, and `attention_mask` go to the sublayer if they are given."""
        contexts = [] if context is None else [context]
        options = {} if attention_mask is None else {"attention_mask": attention_mask}

        def sublayer(hidden: tf.Tensor) -> tf.Tensor:
            return tf.cast(self.sublayer(hidden, *contexts, **options), inputs.dtype)

        # Calling the norm as a layer hands the Keras mask on to the sublayer.
        return self.around(inputs, sublayer, training, self.norm)

    def around(
        self,
        inputs: tf.Tensor,
        sublayer: Callable[[tf.Tensor], tf.Tensor],
        training: bool = False,
        norm: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> tf.Tensor:
        """The connection around any function, such as one decoding step of the sublayer."""
        norm = norm or self.norm.call
        if self.normalize_first:
            return inputs + self.dropout.call(sublayer(norm(inputs)), training)
        return self.norm.call(inputs + self.dropout.call(sublayer(inputs), training))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "sublayer": keras.saving.serialize_keras_object(self.sublayer),
            "dropout": self.dropout.rate,
            "normalize_first": self.normalize_first,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Residual":
        return cls(**{**config, "sublayer": keras.saving.deserialize_keras_object(config["sublayer"])})
