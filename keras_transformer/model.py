"""The Transformer: from token ids to logits."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import require
from keras_transformer.fitting import TokenModel
from keras_transformer.layers import Decoder, Encoder, SinusoidalPositionalEmbedding
from keras_transformer.layers.base import read, require_positive, serializable
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.embedding import add_embeddings
from keras_transformer.layers.kernels import batch_matmul
from keras_transformer.layers.masks import key_padding_mask, segment_mask, segment_positions
from keras_transformer.layers.projection import flat_matmul
from keras_transformer.manifests import require_readable
from keras_transformer.presets import PRESETS, RECIPES

FORMAT_VERSION = 1  # Of the configuration and the weights in a `.keras` file.


@serializable
class Transformer(TokenModel):
    """The encoder-decoder of "Attention Is All You Need" (Figure 1). The defaults are its base model.

    `model((source_ids, target_ids))` gives logits, `(batch, target_length, vocabulary_size)`, where
    `target_ids` begins with the start token and is padded on the right. Packed rows add two inputs,
    `source_segments` and `target_segments`, that number the pairs in each row from 1, with 0 for padding.

    Args:
        vocabulary_size: the number of ids, which source and target share.
        num_layers: the paper's N.
        hidden_dim: d_model.
        num_heads: h.
        intermediate_dim: d_ff.
        dropout: P_drop, on every sublayer's output and on the embeddings.
        normalize_first: pre-norm, not the paper's post-norm.
        token_dropout: the share of input tokens that training replaces by the padding token's embedding.
        tie_embeddings: one matrix for source, target and output (section 3.4), or else three.
        num_decoder_layers: the decoder's depth, if it is not `num_layers`.
        activation: the feed-forward networks' activation.
        output_bias: add a learned bias to the logits.
        padding_id, position_layout, zero_padding_embedding: as in `SinusoidalPositionalEmbedding`.
        recipe: what `compile()` uses without arguments: "paper", "small_corpus" or "fine_tuning".
    """

    def __init__(
        self,
        vocabulary_size: int,
        num_layers: int = 6,
        hidden_dim: int = 512,
        num_heads: int = 8,
        intermediate_dim: int = 2048,
        dropout: float = 0.1,
        normalize_first: bool = False,
        *,
        token_dropout: float = 0.0,
        tie_embeddings: bool = True,
        num_decoder_layers: int | None = None,
        activation: Any = "relu",
        output_bias: bool = False,
        padding_id: int = 0,
        position_layout: str = "interleaved",
        zero_padding_embedding: bool = False,
        recipe: str = "paper",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        num_decoder_layers = num_layers if num_decoder_layers is None else num_decoder_layers
        require_positive(num_layers=num_layers, num_decoder_layers=num_decoder_layers)
        require(recipe in RECIPES, "recipe", f"in {tuple(RECIPES)}", recipe)
        self.vocabulary_size = vocabulary_size
        self.hidden_dim = hidden_dim
        self.tie_embeddings = tie_embeddings
        self.has_output_bias = output_bias
        self.padding_id = padding_id
        self.recipe = recipe

        def embedding(name: str) -> SinusoidalPositionalEmbedding:
            options = (vocabulary_size, hidden_dim, padding_id, position_layout, zero_padding_embedding)
            return SinusoidalPositionalEmbedding(*options, dtype=self.dtype_policy, name=name)

        blocks = (num_heads, intermediate_dim, dropout, activation, normalize_first)
        self.source_embedding = embedding("embedding")
        self._untied_embedding = None if tie_embeddings else embedding("target_embedding")
        self.embedding_dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")
        self.token_dropout = Dropout(token_dropout, dtype="float32", name="token_dropout")
        self.encoder = Encoder(num_layers, *blocks, dtype=self.dtype_policy, name="encoder")
        self.decoder = Decoder(num_decoder_layers, *blocks, dtype=self.dtype_policy, name="decoder")
        self.build()

    @classmethod
    def from_preset(cls, name: str, vocabulary_size: int, **overrides: Any) -> "Transformer":
        """A new model of a named size: "tiny", "small", "base" or "big"."""
        require(name in PRESETS, "preset", f"in {tuple(PRESETS)}", name)
        return cls(vocabulary_size, **{**PRESETS[name], **overrides})

    def build(self, input_shape: Any = None) -> None:
        if self.built:  # No weight depends on the inputs, so the constructor has made them all.
            return
        hidden_shape = (None, None, self.hidden_dim)
        self.source_embedding.build((None, None))
        self.encoder.build(hidden_shape)
        self.decoder.build(hidden_shape, hidden_shape)
        self.output_bias: keras.Variable | None = None
        if self._untied_embedding is not None:
            self._untied_embedding.build((None, None))
            self._untied_output = add_embeddings(
                self, self.vocabulary_size, self.hidden_dim, "output_embeddings"
            )
        if self.has_output_bias:
            shape = (self.vocabulary_size,)
            self.output_bias = self.add_weight(shape, "zeros", autocast=False, name="output_bias")

    @property
    def target_embedding(self) -> SinusoidalPositionalEmbedding:
        return self._untied_embedding or self.source_embedding

    @property
    def output_embeddings(self) -> keras.Variable:
        """The matrix that turns the decoder's output into logits: `(vocabulary_size, hidden_dim)`."""
        return self.source_embedding.embeddings if self.tie_embeddings else self._untied_output

    def call(self, inputs: tuple[tf.Tensor, ...], training: bool = False) -> tf.Tensor:
        return self.logits(self.decode(inputs, training))

    def encode(
        self, source_ids: tf.Tensor, segments: tf.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        """The encoder's output, `(batch, source_length, hidden_dim)`."""
        source = self._embed(self.source_embedding, source_ids, segments, training)
        mask = self.padding_mask(source_ids) if segments is None else segment_mask(segments, segments)
        return self.encoder(source, attention_mask=mask, training=training)

    def decode(self, inputs: tuple[tf.Tensor, ...], training: bool = False) -> tf.Tensor:
        """The decoder's output for the model's inputs, `(batch, target_length, hidden_dim)`."""
        rule = "(source_ids, target_ids), followed in packed rows by their segments"
        require(isinstance(inputs, tuple | list) and len(inputs) in (2, 4), "inputs", rule, inputs)
        source_ids, target_ids, source_segments, target_segments = (*inputs, None, None)[:4]
        if source_segments is None:
            # The causal mask already hides the target's padding, which is on the right.
            self_mask, cross_mask = None, self.padding_mask(source_ids)
        else:
            self_mask = segment_mask(target_segments, target_segments)
            cross_mask = segment_mask(target_segments, source_segments)
        memory = self.encode(source_ids, source_segments, training)
        target = self._embed(self.target_embedding, target_ids, target_segments, training)
        return self.decoder(target, memory, self_mask, cross_mask, training=training)

    def logits(self, hidden: tf.Tensor, kernel: tf.Tensor | None = None) -> tf.Tensor:
        """Project the decoder's output onto the vocabulary (section 3.4), in float32.

        A loop of small products runs faster with `kernel`, the `output_embeddings` transposed once.
        """
        matrix = read(self.output_embeddings, hidden) if kernel is None else tf.cast(kernel, hidden.dtype)
        is_step = kernel is not None and hidden.shape.rank == 2
        multiply = batch_matmul if is_step else flat_matmul
        logits = tf.cast(multiply(hidden, matrix, transpose=kernel is None), tf.float32)
        return logits if self.output_bias is None else logits + self.output_bias.value

    def padding_mask(self, source_ids: tf.Tensor) -> tf.Tensor:
        return key_padding_mask(tf.not_equal(source_ids, self.padding_id))

    def _embed(
        self, layer: SinusoidalPositionalEmbedding, ids: tf.Tensor, segments: tf.Tensor | None, training: bool
    ) -> tf.Tensor:
        if training and self.token_dropout.rate:
            ids = tf.where(
                self.token_dropout.call(tf.ones_like(ids, tf.float32), True) > 0, ids, self.padding_id
            )
        positions = None if segments is None else segment_positions(segments)
        return self.embedding_dropout.call(layer.call(ids, positions), training)

    def compute_output_spec(self, inputs: Any, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((*inputs[1].shape, self.vocabulary_size), "float32")

    def named_weights(self) -> dict[str, keras.Variable]:
        """The weights by their paths within the model, which are the names that stored formats use."""
        return {weight.path.split(f"{self.name}/", 1)[1]: weight for weight in self.weights}

    def architecture(self) -> dict[str, Any]:
        """The constructor's own arguments, as plain values."""
        return {
            "vocabulary_size": self.vocabulary_size,
            "num_layers": len(self.encoder.blocks),
            "hidden_dim": self.hidden_dim,
            **self.encoder.block_options(),
            "token_dropout": self.token_dropout.rate,
            "tie_embeddings": self.tie_embeddings,
            "num_decoder_layers": len(self.decoder.blocks),
            "output_bias": self.has_output_bias,
            "padding_id": self.padding_id,
            "position_layout": self.source_embedding.position_layout,
            "zero_padding_embedding": self.source_embedding.zero_padding_embedding,
            "recipe": self.recipe,
        }

    def get_config(self) -> dict[str, Any]:
        return {**keras.Layer.get_config(self), **self.architecture(), "format_version": FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Transformer":
        config = dict(config)
        require_readable("The model", config.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
        return cls(**config)
