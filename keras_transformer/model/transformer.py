"""The Transformer: from token ids to logits."""

from typing import Any, Self, Unpack

import keras
from keras import ops

from keras_transformer.errors import InputError, require
from keras_transformer.keras_internals import allow_new_layers
from keras_transformer.layers import Cache, Decoder, Encoder, SinusoidalPositionalEmbedding, TokenEmbedding
from keras_transformer.layers.attention import key_padding_mask, segment_mask
from keras_transformer.layers.base import (
    freeze_parts,
    frozen_parts,
    require_tensorflow_backend,
    stored_values,
)
from keras_transformer.layers.cache import active_ops
from keras_transformer.layers.embedding import embedding_initializer
from keras_transformer.layers.positions import absolute_positions
from keras_transformer.layers.projection import add_lora, inherited
from keras_transformer.layers.residual import Dropout
from keras_transformer.manifests import require_readable
from keras_transformer.model.fitting import FittingModel
from keras_transformer.model.inputs import dense_inputs
from keras_transformer.options.keywords import ModelKeywords, PresetKeywords
from keras_transformer.options.model import (
    ABSOLUTE_ENCODINGS,
    EmbeddingOptions,
    ModelOptions,
    SinusoidalEmbeddingOptions,
    StackOptions,
    preset_options,
)
from keras_transformer.tensors import Tensor, sizes

FORMAT_VERSION = 3  # Of the configuration and the weights in a `.keras` file.


@keras.saving.register_keras_serializable("keras_transformer")
class Transformer(FittingModel):
    """The encoder-decoder of "Attention Is All You Need" (Figure 1). The defaults are its base model.

    `model((source_ids, target_ids))` gives logits, `(batch, target_length, target_vocabulary_size)`, where
    `target_ids` begins with the start token. Both must be padded on the right, with `padding_id`. `fit`,
    `evaluate` and `predict` check that, but a direct call does not. Packed rows add two inputs,
    `source_segments` and `target_segments`, that number the pairs in each row from 1, with 0 for padding.
    The inputs may also be ragged, and may come in a dictionary under those names.

    This one forward pass is also what searches and what is exported. A subclass may override any part of
    it, or name another `encoder_class` or `decoder_class`.

    Example:
        ```python
        model = Transformer(8000, num_layers=2, hidden_dim=64, num_heads=4, intermediate_dim=128)
        model((np.array([[5, 9, 3]]), np.array([[2, 7]])))  # Shape (1, 2, 8000).
        ```
    """

    encoder_class = Encoder
    decoder_class = Decoder

    def __init__(
        self,
        vocabulary_size: int,
        num_layers: int = ModelOptions.num_layers,
        hidden_dim: int = ModelOptions.hidden_dim,
        num_heads: int = ModelOptions.num_heads,
        intermediate_dim: int = ModelOptions.intermediate_dim,
        dropout: float = ModelOptions.dropout,
        normalize_first: bool = ModelOptions.normalize_first,
        **kwargs: Unpack[ModelKeywords],
    ) -> None:
        options, others = ModelOptions.split(
            kwargs,
            vocabulary_size=vocabulary_size,
            num_layers=num_layers,
            hidden_dim=hidden_dim,
            num_heads=num_heads,
            intermediate_dim=intermediate_dim,
            dropout=dropout,
            normalize_first=normalize_first,
        )
        super().__init__(**others)
        self.options = options = options.spelled_out()
        self.vocabulary_size = options.vocabulary_size
        self.target_vocabulary_size = options.target_vocabulary_size or options.vocabulary_size
        self.hidden_dim = options.hidden_dim
        self.padding_id = options.padding_id
        self.tie_embeddings = options.tie_embeddings
        self.revision = 0  # Counts the changes that replace weights, after which traced graphs are stale.

        self.source_embedding = self._make_embedding("embedding", self.vocabulary_size)
        self._untied_embedding = None
        if options.target_vocabulary_size or not options.tie_embeddings:
            self._untied_embedding = self._make_embedding("target_embedding", self.target_vocabulary_size)
        learned = "learned" if options.position_encoding == "learned" else None
        self.source_positions = absolute_positions(self, learned, "source_positions")
        self.target_positions = absolute_positions(self, learned, "target_positions")
        self.embedding_dropout = Dropout(options.dropout, **inherited(self), name="dropout")
        self.token_dropout = Dropout(options.token_dropout, dtype="float32", name="token_dropout")

        stack = options.values(StackOptions, **inherited(self))
        if options.position_encoding in ABSOLUTE_ENCODINGS:  # They are added here, before the dropout.
            stack["position_encoding"] = None
        self.encoder = self.encoder_class(**stack, name="encoder")
        self.decoder = self.decoder_class(
            **{**stack, "num_layers": options.num_decoder_layers}, name="decoder"
        )
        self.build()
        if options.lora_rank:
            add_lora(self, options.lora_rank)
        allow_new_layers(self)  # The constructor of a subclass may go on to add its own.

    @classmethod
    def from_preset(cls, name: str, vocabulary_size: int, **overrides: Unpack[PresetKeywords]) -> Self:
        """A new model of a named size: "mini", "tiny", "small", "base" or "big"."""
        return cls(vocabulary_size, **preset_options(name, overrides))

    def _make_embedding(self, name: str, vocabulary_size: int) -> keras.Layer:
        if self.options.position_encoding == "sinusoidal":
            options = self.options.values(SinusoidalEmbeddingOptions, vocabulary_size=vocabulary_size)
            return SinusoidalPositionalEmbedding(**options, **inherited(self), name=name)
        options = self.options.values(EmbeddingOptions, vocabulary_size=vocabulary_size)
        return TokenEmbedding(**options, **inherited(self), name=name)

    def build(self, input_shape: Any = None) -> None:
        if self.built:  # No weight depends on the inputs, so the constructor has made them all.
            return
        hidden_shape = (None, None, self.hidden_dim)
        for embedding in filter(None, (self.source_embedding, self._untied_embedding)):
            embedding.build((None, None))
        for positions in filter(None, (self.source_positions, self.target_positions)):
            positions.build(hidden_shape)
        self.encoder.build(hidden_shape)
        self.decoder.build(hidden_shape, hidden_shape)
        self._untied_output: Any = None
        self.output_bias: Any = None
        if not (self.options.tie_embeddings and self.options.tie_output):
            shape = (self.target_vocabulary_size, self.hidden_dim)
            initializer = embedding_initializer(self.hidden_dim)
            self._untied_output = self.add_weight(
                shape, initializer, autocast=False, name="output_embeddings"
            )
        if self.options.output_bias:
            self.output_bias = self.add_weight(
                (self.target_vocabulary_size,), "zeros", autocast=False, name="output_bias"
            )

    @property
    def recipe(self) -> str:
        """The name of the recipe that `compile` follows. It may be set."""
        return self.options.recipe

    @recipe.setter
    def recipe(self, name: str) -> None:
        self.options = self.options.replace(recipe=name)

    @property
    def target_embedding(self) -> keras.Layer:
        return self._untied_embedding or self.source_embedding

    @property
    def output_embeddings(self) -> keras.Variable:
        """The matrix that turns the decoder's output into logits: `(target_vocabulary_size, hidden_dim)`."""
        return self.target_embedding.embeddings if self._untied_output is None else self._untied_output

    @property
    def max_length(self) -> int | None:
        """The longest sequence that the model can read. Only learned positions set a limit."""
        return None if self.source_positions is None else self.options.max_positions

    def call(self, inputs: Any, training: bool = False) -> Tensor:
        return self.logits(self.decode(inputs, training))

    def encode(self, source_ids: Tensor, segments: Tensor | None = None, training: bool = False) -> Tensor:
        """The encoder's output, `(batch, source_length, hidden_dim)`."""
        source = self._embed(self.source_embedding, self.source_positions, source_ids, segments, training)
        mask = self.padding_mask(source_ids) if segments is None else segment_mask(segments, segments)
        return self.encoder(source, attention_mask=mask, training=training)

    def decode(self, inputs: Any, training: bool = False) -> Tensor:
        """The decoder's output for the model's inputs, `(batch, target_length, hidden_dim)`."""
        inputs = dense_inputs(inputs, self.padding_id)
        rule = "(source_ids, target_ids), followed in packed rows by their segments"
        require(len(inputs) in (2, 4), "inputs", rule, inputs)
        source_ids, target_ids, source_segments, target_segments = (*inputs, None, None)[:4]
        if source_segments is None:
            # The causal mask already hides the target's padding, which is on the right.
            self_mask, cross_mask = None, self.padding_mask(source_ids)
        else:
            self_mask = segment_mask(target_segments, target_segments)
            cross_mask = segment_mask(target_segments, source_segments)
        memory = Cache.active().once(self.encode, source_ids, source_segments, training)
        target = self._embed(
            self.target_embedding, self.target_positions, target_ids, target_segments, training
        )
        return self.decoder(target, memory, self_mask, cross_mask, training=training)

    def logits(self, hidden: Tensor) -> Tensor:
        """Project the decoder's output onto the vocabulary (section 3.4), in float32."""
        if self._untied_output is not None:
            logits = active_ops().project(hidden, self._untied_output, transpose_b=True)
        else:
            logits = self.target_embedding.logits(hidden)
        logits = ops.cast(logits, "float32")
        return logits if self.output_bias is None else logits + self.output_bias.value

    def padding_mask(self, source_ids: Tensor) -> Tensor:
        return key_padding_mask(ops.not_equal(source_ids, self.padding_id))

    def _embed(
        self, embedding: Any, learned: Any, ids: Tensor, segments: Tensor | None, training: bool
    ) -> Tensor:
        if training and self.token_dropout.rate:
            is_kept = self.token_dropout.call(ops.ones_like(ids, "float32"), True) > 0
            ids = ops.where(is_kept, ids, self.padding_id)
        positions = None if segments is None else _positions_in_segments(segments)
        # Calling `call` itself attaches no Keras mask. A mask would hide the dropped tokens, and also the
        # start token of vocabularies in which that is the padding token.
        if self.options.position_encoding == "sinusoidal":
            hidden = embedding.call(ids, positions)
        else:
            hidden = embedding.call(ids) if learned is None else learned(embedding.call(ids), positions)
        return self.embedding_dropout.call(hidden, training)

    def compute_output_spec(self, inputs: Any, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(
            (*dense_inputs(inputs, self.padding_id)[1].shape, self.target_vocabulary_size), "float32"
        )

    def require_batches(self, batches: Any) -> None:
        super().require_batches(batches)
        if self.max_length is not None and batches.longest_sequence > self.max_length:
            raise InputError(
                f"The corpus has a sentence of {batches.longest_sequence} tokens with its end token, but the "
                f"model has max_positions={self.max_length}. Raise that, or lower max_length to below it."
            )

    def enable_lora(self, rank: int) -> None:
        """Freeze the weights, and give every projection a trainable update of this rank. Then compile."""
        self.build_added_layers()
        add_lora(self, rank)
        self.options = self.options.replace(lora_rank=rank)
        self.revision += 1
        self.compiled = False  # An optimizer belongs to the weights that it was built with.

    def quantize(
        self,
        mode: str | None = None,
        config: Any = None,
        filters: Any = None,
        verbose: bool = False,
        *,
        type_check: bool = True,
    ) -> Any:
        """As in Keras, for the mode "int8". It stores the projections and the embeddings in 8 bits."""
        self.revision += 1
        return super().quantize(mode, config, filters, verbose, type_check=type_check)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: Any = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> Any:
        """As in Keras, from `(source_ids, target_ids)` to logits. For text, use `Translator.export`."""
        require_tensorflow_backend("An export")
        ids = [keras.InputSpec("int32", (None, None), name=name) for name in ("source_ids", "target_ids")]
        return super().export(filepath, format, verbose, input_signature or [tuple(ids)], **kwargs)

    def named_weights(self) -> dict[str, keras.Variable]:
        """The weights by their paths within the model, which are the names that stored formats use."""
        return {weight.path.split(f"{self.name}/", 1)[-1]: weight for weight in self.weights}

    def architecture(self) -> dict[str, Any]:
        """The constructor's own arguments, as plain values."""
        return stored_values(self.options)

    def get_config(self) -> dict[str, Any]:
        stored = {"frozen": frozen_parts(self), "format_version": FORMAT_VERSION}
        return {**keras.Layer.get_config(self), **self.architecture(), **stored}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Transformer":
        config = dict(config)
        require_readable("The model", config.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
        frozen = config.pop("frozen", ())
        model = cls(**config)
        freeze_parts(model, frozen)
        return model


def _positions_in_segments(segments: Tensor) -> Tensor:
    """Each token's position in its own sentence: the number of earlier tokens in the same segment."""
    columns = ops.arange(sizes(segments)[1], dtype="int32")
    up_to_here = segment_mask(segments, segments) & (columns <= columns[:, None])
    return ops.sum(ops.cast(up_to_here, "int32"), axis=-1) - 1
