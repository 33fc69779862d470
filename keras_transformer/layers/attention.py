"""Scaled dot-product attention (section 3.2.1) and multi-head attention (section 3.2.2)."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_transformer.layers import kernels
from keras_transformer.layers.base import (
    Layer,
    Shape,
    require_positive,
    require_sequences,
    serializable,
    sizes,
)
from keras_transformer.layers.dropout import Dropout
from keras_transformer.layers.masks import as_bias, causal_mask, intersect, key_padding_mask, with_head_axis
from keras_transformer.layers.projection import Projection


def scaled_dot_product_attention(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    mask: tf.Tensor | None = None,
    on_weights: Callable[[tf.Tensor], tf.Tensor] | None = None,
) -> tf.Tensor:
    """Equation 1: `softmax(Q Kᵀ / sqrt(d_k)) V`.

    Args:
        query: `(..., query_length, key_dim)`.
        key: `(..., key_length, key_dim)`.
        value: `(..., key_length, value_dim)`.
        mask: broadcasts to `(..., query_length, key_length)`. Either boolean, true for "may attend",
            where a query that may attend to nothing gives zeros; or floats to add to the scores.
        on_weights: maps the attention weights to those that are used, as dropout does.

    Returns:
        `(..., query_length, value_dim)`.
    """
    scores = kernels.batch_matmul(query * query.shape[-1] ** -0.5, key, transpose=True)
    scores = tf.cast(scores, tf.float32)
    if mask is None:
        weights = tf.nn.softmax(scores)
    elif (mask := tf.convert_to_tensor(mask)).dtype.is_floating:
        weights = kernels.softmax(scores + tf.cast(mask, tf.float32))
    else:
        weights = tf.nn.softmax(scores + as_bias(tf.cast(mask, tf.bool))) * tf.cast(mask, tf.float32)
    weights = tf.cast(weights, value.dtype)
    return kernels.batch_matmul(on_weights(weights) if on_weights else weights, value)


class KeysAndValues(NamedTuple):
    """Projected and split into heads: each is `(batch, num_heads, key_length, head_dim)`."""

    keys: tf.Tensor
    values: tf.Tensor


_recording: contextvars.ContextVar[dict[Layer, tf.Tensor] | None] = contextvars.ContextVar(
    "recording", default=None
)


@contextlib.contextmanager
def record_attention() -> Iterator[dict[Layer, tf.Tensor]]:
    """Collect the weights of each `MultiHeadAttention` that is called eagerly in this block."""
    weights: dict[Layer, tf.Tensor] = {}
    token = _recording.set(weights)
    try:
        yield weights
    finally:
        _recording.reset(token)


@serializable
class MultiHeadAttention(Layer):
    """Several attentions side by side, each in its own projection of the inputs (section 3.2.2).

    The arguments mean what they do in `keras.layers.MultiHeadAttention`, and come in the same order.

    Args:
        num_heads: the paper's h.
        key_dim: the width of one head's queries and keys, d_k.
        value_dim: the width of one head's values, d_v. Defaults to `key_dim`.
        dropout: the rate of dropout on the attention weights.
        use_bias: whether the four projections have biases.
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.key_dim = key_dim
        self.value_dim = key_dim if value_dim is None else value_dim
        self.use_bias = use_bias
        require_positive(num_heads=num_heads, key_dim=key_dim, value_dim=self.value_dim)
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    def build(
        self, query_shape: Shape, value_shape: Shape | None = None, key_shape: Shape | None = None
    ) -> None:
        def projection(name: str, input_dim: Any, units: Any) -> Projection:
            layer = Projection(units, self.use_bias, dtype=self.dtype_policy, name=name)
            layer.build((None, input_dim))
            return layer

        value_shape = value_shape or query_shape
        require_sequences(query=query_shape, value=value_shape)
        key_shape = key_shape or value_shape
        self.to_queries = projection("query", query_shape[-1], self.num_heads * self.key_dim)
        self.to_keys = projection("key", key_shape[-1], self.num_heads * self.key_dim)
        self.to_values = projection("value", value_shape[-1], self.num_heads * self.value_dim)
        self.to_outputs = projection("output", self.num_heads * self.value_dim, query_shape[-1])

    def call(
        self,
        query: tf.Tensor,
        value: tf.Tensor | None = None,
        key: tf.Tensor | None = None,
        query_mask: tf.Tensor | None = None,
        value_mask: tf.Tensor | None = None,
        key_mask: tf.Tensor | None = None,
        attention_mask: tf.Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool = False,
        use_causal_mask: bool = False,
        mask: tf.Tensor | None = None,
    ) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
        """Attend from `query` to `value`, or to `query` itself if no `value` is given.

        `attention_mask` is `(batch, query_length, key_length)`, or has a head axis after the batch.
        Keras fills the other masks by itself: `mask` when `query` is the only tensor.
        """
        if value is None:
            value, value_mask = query, intersect(value_mask, query_mask, mask)
        key = value if key is None else key
        batch, query_length, _ = sizes(query)

        allowed = intersect(
            key_padding_mask(intersect(value_mask, key_mask)),
            causal_mask(query_length, sizes(key)[1]) if use_causal_mask else None,
            attention_mask,
        )
        weights = _recording.get()
        weights = {} if weights is None else weights

        def keep_and_drop(attention_weights: tf.Tensor) -> tf.Tensor:
            weights[self] = attention_weights
            return self.dropout.call(attention_weights, training)

        memory = self.project(key, value, (batch, sizes(key)[1]))
        outputs = self.attend(query, memory, with_head_axis(allowed), (batch, query_length), keep_and_drop)
        return (outputs, weights[self]) if return_attention_scores else outputs

    # The two halves of `call`. Decoding takes the first, to project the encoder's output once for all steps.
    # Their inputs may be flat, `(batch * length, hidden_dim)`: `layout` is `(batch, length)`.

    def project(self, key: tf.Tensor, value: tf.Tensor, layout: tuple[Any, Any]) -> KeysAndValues:
        return KeysAndValues(
            self._split_heads(self.to_keys.call(key), layout),
            self._split_heads(self.to_values.call(value), layout),
        )

    def attend(
        self,
        query: tf.Tensor,
        memory: KeysAndValues,
        mask: tf.Tensor | None,
        layout: tuple[Any, Any],
        on_weights: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> tf.Tensor:
        queries = self._split_heads(self.to_queries.call(query), layout)
        heads = scaled_dot_product_attention(queries, memory.keys, memory.values, mask, on_weights)
        leading = (-1,) if query.shape.rank == 2 else layout
        joined = tf.reshape(kernels.swap_middle_axes(heads), (*leading, self.num_heads * self.value_dim))
        return self.to_outputs.call(joined)

    def _split_heads(self, inputs: tf.Tensor, layout: tuple[Any, Any]) -> tf.Tensor:
        heads = tf.reshape(inputs, (*layout, self.num_heads, inputs.shape[-1] // self.num_heads))
        return kernels.swap_middle_axes(heads)

    def compute_output_spec(
        self, query: Any, value: Any = None, *others: Any, return_attention_scores: bool = False, **_: Any
    ) -> Any:
        outputs = keras.KerasTensor(query.shape, self.compute_dtype)
        if not return_attention_scores:
            return outputs
        batch, query_length, _width = query.shape
        key_length = (query if value is None else value).shape[1]
        return outputs, keras.KerasTensor(
            (batch, self.num_heads, query_length, key_length), self.compute_dtype
        )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_heads": self.num_heads,
            "key_dim": self.key_dim,
            "value_dim": self.value_dim,
            "dropout": self.dropout.rate,
            "use_bias": self.use_bias,
        }
