"""One layer of the encoder and one of the decoder: the two halves of Figure 1 (section 3.1)."""

from typing import Unpack

import keras

from keras_transformer.errors import InputError
from keras_transformer.layers.attention import MultiHeadAttention, intersect, key_padding_mask
from keras_transformer.layers.base import Layer, require_sequences, without_none
from keras_transformer.layers.feed_forward import FeedForward
from keras_transformer.layers.positions import refuse_absolute_encoding
from keras_transformer.layers.projection import inherited
from keras_transformer.layers.residual import Residual
from keras_transformer.options.keywords import Activation, BlockKeywords
from keras_transformer.options.model import (
    AttentionOptions,
    BlockOptions,
    FeedForwardOptions,
    ResidualOptions,
)
from keras_transformer.tensors import Shape, Tensor


class _Block(Layer):
    """The constructor that both kinds of block share, and the three kinds of part that they build."""

    def __init__(
        self,
        num_heads: int = BlockOptions.num_heads,
        intermediate_dim: int = BlockOptions.intermediate_dim,
        dropout: float = BlockOptions.dropout,
        activation: Activation = BlockOptions.activation,
        normalize_first: bool = BlockOptions.normalize_first,
        **kwargs: Unpack[BlockKeywords],
    ) -> None:
        options, others = BlockOptions.split(
            kwargs,
            num_heads=num_heads,
            intermediate_dim=intermediate_dim,
            dropout=dropout,
            activation=activation,
            normalize_first=normalize_first,
        )
        super().__init__(options, **others)
        refuse_absolute_encoding(options)

    def _self_attention(self, inputs_shape: Shape) -> Residual:
        require_sequences(inputs=inputs_shape)
        options = self.options.values(AttentionOptions, **inherited(self))
        return self._residual("self_attention", MultiHeadAttention(**options, name="heads"), inputs_shape)

    def _cross_attention(self, inputs_shape: Shape, memory_shape: Shape) -> Residual:
        require_sequences(memory=memory_shape)
        # The distance between a position in one sequence and a position in another means nothing.
        options = self.options.values(AttentionOptions, position_encoding=None, **inherited(self))
        attention = MultiHeadAttention(**options, name="heads")
        return self._residual("cross_attention", attention, inputs_shape, memory_shape)

    def _feed_forward(self, inputs_shape: Shape) -> Residual:
        options = self.options.values(FeedForwardOptions, **inherited(self))
        return self._residual("feed_forward", FeedForward(**options, name="network"), inputs_shape)

    def _residual(self, name: str, sublayer: Layer, *shapes: Shape) -> Residual:
        options = self.options.values(ResidualOptions, **inherited(self))
        residual = Residual(sublayer, **options, name=name)
        residual.build(*shapes)
        return residual


@keras.saving.register_keras_serializable("keras_transformer")
class EncoderBlock(_Block):
    """Self-attention, then a feed-forward network, each in a residual connection (section 3.1).

    Example:
        ```python
        layers.EncoderBlock(num_heads=4, intermediate_dim=64)(keras.random.normal((2, 5, 32)))
        ```
    """

    def build(self, inputs_shape: Shape) -> None:
        self.self_attention = self._self_attention(inputs_shape)
        self.feed_forward = self._feed_forward(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        attention_mask: Tensor | None = None,
        mask: Tensor | None = None,
        training: bool = False,
        attention_bias: Tensor | None = None,
    ) -> Tensor:
        """`attention_mask` is `(batch, length, length)`, and `mask` is Keras's `(batch, length)`."""
        allowed = intersect(attention_mask, key_padding_mask(mask))
        bias = without_none(attention_bias=attention_bias)
        hidden = self.self_attention(inputs, attention_mask=allowed, training=training, **bias)
        return self.feed_forward(hidden, training=training)


@keras.saving.register_keras_serializable("keras_transformer")
class DecoderBlock(_Block):
    """Causal self-attention, attention over the encoder's output, then a feed-forward network (section 3.1).

    If its first call has no `memory`, it has no cross-attention: it is the block of a language model.

    Example:
        ```python
        target, memory = keras.random.normal((2, 5, 32)), keras.random.normal((2, 7, 32))
        layers.DecoderBlock(num_heads=4, intermediate_dim=64)(target, memory)
        ```
    """

    def build(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> None:
        self.self_attention = self._self_attention(inputs_shape)
        self.cross_attention = self._cross_attention(inputs_shape, memory_shape) if memory_shape else None
        self.feed_forward = self._feed_forward(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        memory: Tensor | None = None,
        self_attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
        training: bool = False,
        attention_bias: Tensor | None = None,
    ) -> Tensor:
        """Self-attention is causal whatever its mask allows, and `attention_bias` is added to its scores."""
        if (memory is None) != (self.cross_attention is None):
            built = "with" if memory is None else "without"
            raise InputError(f"This decoder was built {built} a `memory`, so it must be called {built} one.")
        bias = without_none(attention_bias=attention_bias)
        hidden = self.self_attention(
            inputs, attention_mask=self_attention_mask, use_causal_mask=True, training=training, **bias
        )
        if self.cross_attention is not None:
            hidden = self.cross_attention(hidden, memory, cross_attention_mask, training=training)
        return self.feed_forward(hidden, training=training)
