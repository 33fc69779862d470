"""One layer of the encoder and one of the decoder: the two halves of Figure 1 (section 3.1)."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import require
from keras_transformer.layers.attention import KeysAndValues, MultiHeadAttention
from keras_transformer.layers.base import (
    Layer,
    Shape,
    require_positive,
    require_rate,
    require_sequences,
    serializable,
)
from keras_transformer.layers.cache import Step, attend, extend
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.masks import causal_mask, intersect, key_padding_mask
from keras_transformer.layers.residual import Residual


class BlockOptions(Layer):
    """The arguments that blocks and stacks share. `EncoderBlock` describes them."""

    def __init__(
        self,
        num_heads: int,
        intermediate_dim: int,
        dropout: float = 0.1,
        activation: Any = "relu",
        normalize_first: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_positive(num_heads=num_heads, intermediate_dim=intermediate_dim)
        require_rate(dropout=dropout)
        self.num_heads = num_heads
        self.intermediate_dim = intermediate_dim
        self.dropout = dropout
        self.activation = keras.activations.get(activation)
        self.normalize_first = normalize_first

    def block_options(self) -> dict[str, Any]:
        return {
            "num_heads": self.num_heads,
            "intermediate_dim": self.intermediate_dim,
            "dropout": self.dropout,
            "activation": keras.activations.serialize(self.activation),
            "normalize_first": self.normalize_first,
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.block_options()}


class _Block(BlockOptions):
    def _attention(self, name: str, inputs_shape: Shape, memory_shape: Shape | None = None) -> Residual:
        require_sequences(inputs=inputs_shape, memory=memory_shape or inputs_shape)
        hidden_dim: Any = inputs_shape[-1]
        rule = f"a divisor of hidden_dim={hidden_dim}"
        require(hidden_dim % self.num_heads == 0, "num_heads", rule, self.num_heads)
        attention = MultiHeadAttention(
            self.num_heads, hidden_dim // self.num_heads, dtype=self.dtype_policy, name="heads"
        )
        return self._residual(name, attention, inputs_shape, memory_shape)

    def _feed_forward(self, inputs_shape: Shape) -> Residual:
        network = FeedForward(self.intermediate_dim, self.activation, dtype=self.dtype_policy, name="network")
        return self._residual("feed_forward", network, inputs_shape)

    def _residual(
        self, name: str, sublayer: Layer, inputs_shape: Shape, memory_shape: Shape | None = None
    ) -> Residual:
        residual = Residual(sublayer, self.dropout, self.normalize_first, dtype=self.dtype_policy, name=name)
        residual.build(inputs_shape, memory_shape)
        return residual


@serializable
class EncoderBlock(_Block):
    """Self-attention, then a feed-forward network, each in a residual connection (section 3.1).

    Args:
        num_heads: the paper's h. It must divide the width of the inputs.
        intermediate_dim: the feed-forward network's inner width, d_ff.
        dropout: the rate of dropout on each sublayer's output, P_drop.
        activation: the feed-forward network's activation.
        normalize_first: normalise before each sublayer (pre-norm), not after it as the paper does.
    """

    def build(self, inputs_shape: Shape) -> None:
        self.self_attention = self._attention("self_attention", inputs_shape)
        self.feed_forward = self._feed_forward(inputs_shape)

    def call(
        self,
        inputs: tf.Tensor,
        attention_mask: tf.Tensor | None = None,
        mask: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """`attention_mask` is `(batch, length, length)`, and `mask` is Keras's `(batch, length)`."""
        allowed = intersect(attention_mask, key_padding_mask(mask))
        hidden = self.self_attention(inputs, attention_mask=allowed, training=training)
        return self.feed_forward(hidden, training=training)


@serializable
class DecoderBlock(_Block):
    """Masked self-attention, attention over the encoder's output, then a feed-forward network.

    See section 3.1. The arguments are those of `EncoderBlock`.
    """

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        self.self_attention = self._attention("self_attention", inputs_shape)
        self.cross_attention = self._attention("cross_attention", inputs_shape, memory_shape)
        self.feed_forward = self._feed_forward(inputs_shape)

    def call(
        self,
        inputs: tf.Tensor,
        memory: tf.Tensor,
        self_attention_mask: tf.Tensor | None = None,
        cross_attention_mask: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """`memory` is the encoder's output. Self-attention is causal whatever its mask allows."""
        length = tf.shape(inputs)[1]
        allowed = intersect(self_attention_mask, causal_mask(length, length))
        hidden = self.self_attention(inputs, attention_mask=allowed, training=training)
        hidden = self.cross_attention(hidden, memory, attention_mask=cross_attention_mask, training=training)
        return self.feed_forward(hidden, training=training)

    def step(
        self, inputs: tf.Tensor, history: KeysAndValues, memory: KeysAndValues, step: Step
    ) -> tuple[tf.Tensor, KeysAndValues]:
        """`call` for one new token a hypothesis, `(rows, hidden_dim)`; also the new history."""

        def attend_to_history(hidden: tf.Tensor) -> tf.Tensor:
            nonlocal history
            heads = self.self_attention.sublayer
            history = extend(heads, history, hidden, step)
            return attend(heads, hidden, history, step.history_mask, step.rows)

        def attend_to_memory(hidden: tf.Tensor) -> tf.Tensor:
            return attend(self.cross_attention.sublayer, hidden, memory, step.memory_mask, step.rows)

        hidden = self.self_attention.around(inputs, attend_to_history)
        hidden = self.cross_attention.around(hidden, attend_to_memory)
        return self.feed_forward.around(hidden, self.feed_forward.sublayer.step), history
