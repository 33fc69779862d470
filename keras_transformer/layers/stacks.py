"""The encoder and the decoder: stacks of N identical blocks (section 3.1)."""

from typing import Any

import tensorflow as tf

from keras_transformer.layers.attention import KeysAndValues
from keras_transformer.layers.base import Shape, require_positive, serializable, sizes
from keras_transformer.layers.blocks import BlockOptions, DecoderBlock, EncoderBlock
from keras_transformer.layers.cache import Step
from keras_transformer.layers.normalization import LayerNorm


class _Stack(BlockOptions):
    block_class: type[BlockOptions]

    def __init__(
        self,
        num_layers: int,
        num_heads: int,
        intermediate_dim: int,
        dropout: float = 0.1,
        activation: Any = "relu",
        normalize_first: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, intermediate_dim, dropout, activation, normalize_first, **kwargs)
        require_positive(num_layers=num_layers)
        options = {**self.block_options(), "activation": self.activation, "dtype": self.dtype_policy}
        self.blocks = [self.block_class(**options, name=f"block_{index}") for index in range(num_layers)]
        # Pre-norm blocks leave their sum unnormalised, so the stack ends with a norm of its own.
        self.norm = LayerNorm(dtype=self.dtype_policy, name="norm") if normalize_first else None

    def _build(self, *shapes: Shape) -> None:
        for block in self.blocks:
            block.build(*shapes)
        if self.norm is not None:
            self.norm.build(shapes[0])

    def _finish(self, hidden: tf.Tensor) -> tf.Tensor:
        return hidden if self.norm is None else self.norm.call(hidden)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_layers": len(self.blocks)}


@serializable
class Encoder(_Stack):
    """`num_layers` of `EncoderBlock`, whose other arguments and whose call it takes (section 3.1)."""

    block_class = EncoderBlock

    def build(self, inputs_shape: Shape) -> None:
        self._build(inputs_shape)

    def call(
        self,
        inputs: tf.Tensor,
        attention_mask: tf.Tensor | None = None,
        mask: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        hidden = inputs
        for block in self.blocks:
            hidden = block(hidden, attention_mask=attention_mask, mask=mask, training=training)
        return self._finish(hidden)


@serializable
class Decoder(_Stack):
    """`num_layers` of `DecoderBlock`, whose other arguments and whose call it takes (section 3.1)."""

    block_class = DecoderBlock

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        self._build(inputs_shape, memory_shape)

    def call(
        self,
        inputs: tf.Tensor,
        memory: tf.Tensor,
        self_attention_mask: tf.Tensor | None = None,
        cross_attention_mask: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        hidden = inputs
        for block in self.blocks:
            hidden = block(hidden, memory, self_attention_mask, cross_attention_mask, training=training)
        return self._finish(hidden)

    def project_memory(self, memory: tf.Tensor) -> tuple[KeysAndValues, ...]:
        """Each block's keys and values of the encoder's output, which all decoding steps share."""
        batch, length, hidden_dim = sizes(memory)
        flat = tf.reshape(memory, (-1, hidden_dim))
        return tuple(
            block.cross_attention.sublayer.project(flat, flat, (batch, length)) for block in self.blocks
        )

    def step(
        self,
        inputs: tf.Tensor,
        histories: tuple[KeysAndValues, ...],
        memories: tuple[KeysAndValues, ...],
        step: Step,
    ) -> tuple[tf.Tensor, tuple[KeysAndValues, ...]]:
        """`DecoderBlock.step` through the whole stack."""
        hidden, extended = inputs, []
        for block, history, memory in zip(self.blocks, histories, memories, strict=True):
            hidden, history = block.step(hidden, history, memory, step)
            extended.append(history)
        return self._finish(hidden), tuple(extended)
