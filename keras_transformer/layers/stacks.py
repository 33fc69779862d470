"""The encoder and the decoder: stacks of N identical blocks (section 3.1)."""

from typing import Any, Unpack

import keras

from keras_transformer.layers.attention import with_head_axis
from keras_transformer.layers.base import Layer, without_none
from keras_transformer.layers.blocks import DecoderBlock, EncoderBlock
from keras_transformer.layers.cache import NO_CACHE, Cache
from keras_transformer.layers.positions import RelativeBias, absolute_positions
from keras_transformer.layers.projection import inherited
from keras_transformer.layers.residual import LayerNorm
from keras_transformer.options.keywords import Activation, StackKeywords
from keras_transformer.options.model import BlockOptions, StackOptions
from keras_transformer.tensors import Shape, Tensor


class _Stack(Layer):
    """What the encoder and the decoder share: positions, then the blocks, then perhaps a norm."""

    block_class: type[Layer]

    def __init__(
        self,
        num_layers: int = StackOptions.num_layers,
        num_heads: int = StackOptions.num_heads,
        intermediate_dim: int = StackOptions.intermediate_dim,
        dropout: float = StackOptions.dropout,
        activation: Activation = StackOptions.activation,
        normalize_first: bool = StackOptions.normalize_first,
        **kwargs: Unpack[StackKeywords],
    ) -> None:
        options, others = StackOptions.split(
            kwargs,
            num_layers=num_layers,
            num_heads=num_heads,
            intermediate_dim=intermediate_dim,
            dropout=dropout,
            activation=activation,
            normalize_first=normalize_first,
        )
        super().__init__(options, **others)
        # Rotary positions act in every block. The stack applies the other encodings, once for all its blocks.
        encoding = options.position_encoding
        self.positions = absolute_positions(self, encoding, "positions")
        self.relative_bias = RelativeBias.for_layer(self)
        shared = options.values(BlockOptions, position_encoding=encoding if encoding == "rotary" else None)
        self.blocks = [
            self.block_class(**shared, **inherited(self), name=f"block_{index}")
            for index in range(options.num_layers)
        ]
        # Pre-norm blocks leave their sum unnormalised, so the stack ends with a norm of its own.
        self.norm = LayerNorm.for_layer(self) if options.normalize_first else None

    def _build(self, inputs_shape: Shape, *memory_shape: Shape) -> None:
        for block in self.blocks:
            block.build(inputs_shape, *memory_shape)
        for layer in (self.positions, self.relative_bias, self.norm):
            if layer is not None:
                layer.build(inputs_shape)

    def _run_blocks(
        self, inputs: Tensor, *arguments: Any, causal: bool, positions: Any, bias: Any, **keywords: Any
    ) -> Tensor:
        hidden = inputs if self.positions is None else self.positions(inputs, positions)
        if self.relative_bias is not None:
            cache = Cache.active() if causal else NO_CACHE
            bias = self.relative_bias.add_to(with_head_axis(bias), inputs, inputs, cache, causal)
        for block in self.blocks:
            hidden = block(hidden, *arguments, **keywords, **without_none(attention_bias=bias))
        return hidden if self.norm is None else self.norm(hidden)


@keras.saving.register_keras_serializable("keras_transformer")
class Encoder(_Stack):
    """`num_layers` of `EncoderBlock` (section 3.1). A subclass may name another `block_class`.

    Example:
        ```python
        hidden = layers.SinusoidalPositionalEmbedding(8000, 64)(np.array([[5, 9, 2, 0]]))
        layers.Encoder(num_layers=2, num_heads=4, intermediate_dim=128)(hidden)  # Shape (1, 4, 64).
        ```
    """

    block_class = EncoderBlock

    def build(self, inputs_shape: Shape) -> None:
        self._build(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        attention_mask: Tensor | None = None,
        mask: Tensor | None = None,
        training: bool = False,
        attention_bias: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> Tensor:
        """As in `EncoderBlock`. Packed rows need `positions` if this stack adds sinusoids or learned ones."""
        keywords = {"attention_mask": attention_mask, "mask": mask, "training": training}
        return self._run_blocks(inputs, causal=False, positions=positions, bias=attention_bias, **keywords)


@keras.saving.register_keras_serializable("keras_transformer")
class Decoder(_Stack):
    """`num_layers` of `DecoderBlock` (section 3.1). A subclass may name another `block_class`.

    Without a `memory` it is a decoder-only stack, as in a language model.

    Example:
        ```python
        decoder = layers.Decoder(2, 4, 64, position_encoding="rotary", normalization="rms", gated=True)
        decoder(keras.random.normal((2, 5, 32)))  # Shape (2, 5, 32).
        ```
    """

    block_class = DecoderBlock

    def build(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> None:
        self._build(inputs_shape, *([memory_shape] if memory_shape else []))

    def call(
        self,
        inputs: Tensor,
        memory: Tensor | None = None,
        self_attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
        training: bool = False,
        attention_bias: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> Tensor:
        """As in `DecoderBlock`. Packed rows need `positions` if this stack adds sinusoids or learned ones."""
        arguments = (memory, self_attention_mask, cross_attention_mask)
        return self._run_blocks(
            inputs, *arguments, causal=True, positions=positions, bias=attention_bias, training=training
        )
