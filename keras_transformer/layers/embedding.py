"""Token embeddings (section 3.4) and sinusoidal positions (section 3.5)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.errors import require
from keras_transformer.layers.base import Layer, Shape, require_positive, serializable

POSITION_LAYOUTS = ("interleaved", "halves")


def sinusoids(positions: tf.Tensor, hidden_dim: int, layout: str = "interleaved") -> tf.Tensor:
    """`sin` and `cos` of `position / 10000^(2i / hidden_dim)`: `(..., hidden_dim)` in float32."""
    columns = np.arange(hidden_dim)
    if layout == "halves":
        columns = np.concatenate([columns[0::2], columns[1::2]])
    frequencies = 10000.0 ** (-2 * (columns // 2) / hidden_dim)
    angles = tf.expand_dims(tf.cast(positions, tf.float32), -1) * frequencies.astype("float32")
    return tf.where(columns % 2 == 0, tf.sin(angles), tf.cos(angles))


@serializable
class SinusoidalPositionalEmbedding(Layer):
    """Token embeddings times `sqrt(hidden_dim)`, plus sinusoids (sections 3.4 and 3.5).

    Takes ids, `(batch, length)`, of any length, and masks the padding for the layers that follow.

    Args:
        vocabulary_size: the number of ids.
        hidden_dim: the paper's d_model.
        padding_id: the id that is masked.
        position_layout: "interleaved" alternates sines and cosines, as in the paper; "halves" puts all
            the sines first, as in Marian.
        zero_padding_embedding: embed `padding_id` as zeros. Marian's decoder starts from that.
    """

    def __init__(
        self,
        vocabulary_size: int,
        hidden_dim: int,
        padding_id: int = 0,
        position_layout: str = "interleaved",
        zero_padding_embedding: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})  # Ids given as floats must not be rounded.
        require_positive(vocabulary_size=vocabulary_size, hidden_dim=hidden_dim)
        require(0 <= padding_id < vocabulary_size, "padding_id", "an id of the vocabulary", padding_id)
        require(
            position_layout in POSITION_LAYOUTS, "position_layout", f"in {POSITION_LAYOUTS}", position_layout
        )
        self.vocabulary_size = vocabulary_size
        self.hidden_dim = hidden_dim
        self.padding_id = padding_id
        self.position_layout = position_layout
        self.zero_padding_embedding = zero_padding_embedding

    def build(self, input_shape: Shape | None = None) -> None:
        self.embeddings = add_embeddings(self, self.vocabulary_size, self.hidden_dim, "embeddings")

    def call(self, ids: tf.Tensor, positions: tf.Tensor | None = None) -> tf.Tensor:
        """`positions`, like `ids` and each below their length, replaces 0, 1, 2, ... in packed rows."""
        table = sinusoids(tf.range(tf.shape(ids)[1]), self.hidden_dim, self.position_layout)
        return self._embed(ids, table if positions is None else tf.gather(table, positions))

    def step(self, ids: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """Embed `(rows,)` ids that are all at one position."""
        return self._embed(ids, sinusoids(position, self.hidden_dim, self.position_layout))

    def _embed(self, ids: tf.Tensor, signal: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(ids, tf.int32)
        tokens = tf.cast(tf.gather(self.embeddings.value, ids), tf.float32) * self.hidden_dim**0.5
        if self.zero_padding_embedding:
            tokens *= tf.expand_dims(tf.cast(tf.not_equal(ids, self.padding_id), tf.float32), -1)
        return tf.cast(tokens + signal, self.compute_dtype)

    def compute_mask(self, ids: tf.Tensor, previous_mask: tf.Tensor | None = None) -> tf.Tensor:
        return keras.ops.not_equal(ids, self.padding_id)

    def compute_output_shape(self, input_shape: Shape = (), **_: Shape) -> Shape:
        return (*input_shape, self.hidden_dim)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "vocabulary_size": self.vocabulary_size,
            "hidden_dim": self.hidden_dim,
            "padding_id": self.padding_id,
            "position_layout": self.position_layout,
            "zero_padding_embedding": self.zero_padding_embedding,
        }


def add_embeddings(layer: keras.Layer, vocabulary_size: int, hidden_dim: int, name: str) -> keras.Variable:
    """Give a layer a table whose rows have unit variance once multiplied by `sqrt(hidden_dim)`."""
    initializer = keras.initializers.RandomNormal(stddev=hidden_dim**-0.5)
    return layer.add_weight((vocabulary_size, hidden_dim), initializer, autocast=False, name=name)
