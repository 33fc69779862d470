"""Token embeddings (section 3.4), alone or with sinusoidal positions (section 3.5)."""

from typing import Any, Unpack

import keras
import numpy as np
from keras import ops

from keras_transformer.layers.base import OptionsAsAttributes
from keras_transformer.layers.cache import active_ops
from keras_transformer.layers.positions import add_sinusoids
from keras_transformer.layers.projection import Int8Weights
from keras_transformer.options.keywords import LayerKeywords
from keras_transformer.options.model import EmbeddingOptions, SinusoidalEmbeddingOptions
from keras_transformer.tensors import Shape, Tensor, cast, gather


def embedding_initializer(hidden_dim: int) -> keras.Initializer:
    """Rows that have unit variance once they are multiplied by `sqrt(hidden_dim)`."""
    return keras.initializers.RandomNormal(stddev=hidden_dim**-0.5)


class _Embedding(OptionsAsAttributes, Int8Weights, keras.layers.Embedding):
    """The table of token vectors, which the two public layers share. Keras's own class gives it int8."""

    def __init__(self, options: EmbeddingOptions, **kwargs: Any) -> None:
        initializer = embedding_initializer(options.hidden_dim)
        super().__init__(int(options.vocabulary_size), int(options.hidden_dim), initializer, **kwargs)
        self.options: Any = options
        self.supports_masking = True

    def scaled_embeddings(self, ids: Tensor) -> Tensor:
        """The rows for `ids` times `sqrt(hidden_dim)`, in float32."""
        ids = cast(ids, "int32")
        vectors = cast(gather(self.embeddings, ids), "float32") * self.output_dim**0.5
        if self.quantization_mode:
            vectors = vectors / ops.expand_dims(gather(self.embeddings_scale.value, ids), -1)
        if self.options.zero_padding_embedding:
            vectors = vectors * ops.expand_dims(
                cast(ops.not_equal(ids, self.options.padding_id), "float32"), -1
            )
        return vectors

    def logits(self, hidden: Tensor) -> Tensor:
        """Project vectors back onto the vocabulary with the same matrix (section 3.4), in float32."""
        logits = cast(active_ops().project(hidden, self.embeddings, transpose_b=True), "float32")
        return logits / self.embeddings_scale.value if self.quantization_mode else logits

    def plain_embeddings(self) -> np.ndarray:
        """The float32 matrix that has the same effect, without quantisation."""
        table = self.embeddings.numpy().astype(np.float32)
        return table / self.embeddings_scale.numpy()[:, None] if self.quantization_mode else table

    def add_weight(self, *args: Any, **kwargs: Any) -> keras.Variable:
        """Under mixed precision, Keras would otherwise cast the whole table in order to read a few rows."""
        return super().add_weight(*args, **{**kwargs, "autocast": False})

    def compute_mask(self, ids: Tensor, previous_mask: Tensor | None = None) -> Tensor:
        return ops.not_equal(ids, self.options.padding_id)

    def compute_output_spec(self, ids: Any, *_: Any, **__: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(ids.shape), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape = (), **_: Shape) -> Shape:
        return (*input_shape, self.output_dim)

    def get_config(self) -> dict[str, Any]:
        return {**keras.Layer.get_config(self), **self.options.values()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**config)


@keras.saving.register_keras_serializable("keras_transformer")
class TokenEmbedding(_Embedding):
    """Token embeddings times `sqrt(hidden_dim)` (section 3.4), for a stack that encodes positions itself.

    It takes ids, `(batch, length)`, and masks the padding for the layers that follow.

    Example:
        ```python
        hidden = layers.TokenEmbedding(8000, 64)(np.array([[5, 9, 2, 0]]))
        layers.Encoder(2, 4, 128, position_encoding="rotary")(hidden)
        ```
    """

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int = EmbeddingOptions.hidden_dim,
        padding_id: int = EmbeddingOptions.padding_id,
        *,
        zero_padding_embedding: bool = EmbeddingOptions.zero_padding_embedding,
        **kwargs: Unpack[LayerKeywords],
    ) -> None:
        options = EmbeddingOptions(
            vocabulary_size=vocabulary_size,
            hidden_dim=hidden_dim,
            padding_id=padding_id,
            zero_padding_embedding=zero_padding_embedding,
        )
        super().__init__(options, **kwargs)

    def call(self, ids: Tensor) -> Tensor:
        return cast(self.scaled_embeddings(ids), self.compute_dtype)


@keras.saving.register_keras_serializable("keras_transformer")
class SinusoidalPositionalEmbedding(_Embedding):
    """Token embeddings times `sqrt(hidden_dim)`, plus sinusoids (sections 3.4 and 3.5).

    It takes ids, `(batch, length)`, of any length, and masks the padding for the layers that follow.

    Example:
        ```python
        layers.SinusoidalPositionalEmbedding(8000, 64)(np.array([[5, 9, 2, 0]]))  # Shape (1, 4, 64).
        ```
    """

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int = SinusoidalEmbeddingOptions.hidden_dim,
        padding_id: int = SinusoidalEmbeddingOptions.padding_id,
        position_layout: str = SinusoidalEmbeddingOptions.position_layout,
        zero_padding_embedding: bool = SinusoidalEmbeddingOptions.zero_padding_embedding,
        **kwargs: Unpack[LayerKeywords],
    ) -> None:
        options = SinusoidalEmbeddingOptions(
            vocabulary_size=vocabulary_size,
            hidden_dim=hidden_dim,
            padding_id=padding_id,
            position_layout=position_layout,
            zero_padding_embedding=zero_padding_embedding,
        )
        super().__init__(options, **kwargs)

    def call(self, ids: Tensor, positions: Tensor | None = None) -> Tensor:
        """In packed rows, `positions`, `(batch, length)`, replaces 0, 1, 2, ..."""
        vectors = add_sinusoids(self.scaled_embeddings(ids), positions, self.options.position_layout)
        return cast(vectors, self.compute_dtype)
