"""Scaled dot-product attention (section 3.2.1), multi-head attention (3.2.2) and their masks (3.2.3)."""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import keras
from keras import ops

from keras_transformer.errors import InputError, require_rate
from keras_transformer.layers.base import Layer, length_of, require_sequences
from keras_transformer.layers.cache import (
    NO_CACHE,
    AttentionInputs,
    Cache,
    KeysAndValues,
    NoCache,
    active_ops,
)
from keras_transformer.layers.positions import RelativeBias, refuse_absolute_encoding, rotate
from keras_transformer.layers.projection import add_projection, inherited
from keras_transformer.layers.residual import Dropout
from keras_transformer.options.keywords import AttentionKeywords
from keras_transformer.options.model import AttentionOptions
from keras_transformer.tensors import (
    BACKEND,
    IMPOSSIBLE,
    Shape,
    Tensor,
    cast,
    gather,
    reshape_positions,
)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    on_weights: Callable[[Tensor], Tensor] | None = None,
    *,
    bias: Tensor | None = None,
) -> Tensor:
    """Equation 1: `softmax(Q Kᵀ / sqrt(d_k)) V`.

    Args:
        query: `(..., query_length, key_dim)`.
        key: `(..., key_length, key_dim)`.
        value: `(..., key_length, value_dim)`.
        mask: true where a query may attend to a key. A query that may attend to none gives zeros.
        on_weights: maps the attention weights to those that are used, as dropout does.
        bias: added to the scores. Like `mask`, it broadcasts to `(..., query_length, key_length)`.

    Returns:
        `(..., query_length, value_dim)`.

    Example:
        ```python
        query, memory = keras.random.normal((3, 8)), keras.random.normal((5, 8))
        layers.scaled_dot_product_attention(query, memory, memory)  # Shape (3, 8).
        ```
    """
    query, key, value = map(ops.convert_to_tensor, (query, key, value))
    weights = attention_weights(query, key, None if mask is None else ops.convert_to_tensor(mask), bias)
    return active_ops().matmul(on_weights(weights) if on_weights else weights, value)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    """`softmax(Q Kᵀ / sqrt(d_k) + bias)` over the keys that `mask` allows. The softmax is in float32."""
    products = active_ops().matmul(query * query.shape[-1] ** -0.5, key, transpose_b=True)
    scores = cast(products, "float32")
    if bias is not None:
        scores = scores + cast(bias, "float32")
    if mask is None:
        weights = _softmax(scores)
    elif keras.backend.is_float_dtype(mask.dtype):  # A mask of floats is added, as a bias is.
        weights = _softmax(scores + cast(mask, "float32"))
    else:  # Multiplying by the mask gives weights of zero to a query that may attend to no key.
        weights = _softmax(scores + as_bias(cast(mask, "bool"))) * cast(mask, "float32")
    return cast(weights, products.dtype)


def _softmax(scores: Tensor) -> Tensor:
    # One key gets all the weight, which Keras's softmax would warn of.
    return ops.exp(scores - scores) if scores.shape[-1] == 1 else ops.softmax(scores)


def is_fused_faster(query: Tensor) -> bool:
    """On a CPU only PyTorch's kernel beats equation 1 as it is written above, and only on long inputs."""
    return BACKEND == "torch" and query.shape[2] >= 200


def fused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """Equation 1 for `(batch, heads, length, width)`, in the backend's kernel, which keeps no weights."""
    query, key, value = map(swap_middle_axes, (query, key, value))
    heads = swap_middle_axes(ops.dot_product_attention(query, key, value, mask=mask))
    return heads if mask is None else heads * cast(ops.any(mask, -1, keepdims=True), heads.dtype)


@keras.saving.register_keras_serializable("keras_transformer")
class MultiHeadAttention(Layer):
    """Several attentions side by side, each in its own projection of the inputs (section 3.2.2).

    The first five arguments mean what they do in `keras.layers.MultiHeadAttention`, and come in the same
    order. So `dropout` is this layer's other name for `attention_dropout`.

    Example:
        ```python
        question, passage = keras.random.normal((2, 5, 32)), keras.random.normal((2, 40, 32))
        layers.MultiHeadAttention(num_heads=4, key_dim=8)(question, passage)  # Shape (2, 5, 32).
        ```
    """

    def __init__(
        self,
        num_heads: int = AttentionOptions.num_heads,
        key_dim: int | None = AttentionOptions.key_dim,
        value_dim: int | None = AttentionOptions.value_dim,
        dropout: float = 0.0,
        use_bias: bool = AttentionOptions.use_bias,
        **kwargs: Unpack[AttentionKeywords],
    ) -> None:
        options, others = AttentionOptions.split(
            kwargs, num_heads=num_heads, key_dim=key_dim, value_dim=value_dim, use_bias=use_bias
        )
        super().__init__(options, **others)
        require_rate(dropout=dropout)
        refuse_absolute_encoding(options)
        if dropout and options.attention_dropout not in (0, dropout):
            raise InputError("`dropout` and `attention_dropout` are the same rate here. Give only one.")
        self.dropout = Dropout(dropout or options.attention_dropout, **inherited(self), name="dropout")
        self.num_key_value_heads = options.num_key_value_heads or options.num_heads
        self.relative_bias = RelativeBias.for_layer(self)

    def build(
        self, query_shape: Shape, value_shape: Shape | None = None, key_shape: Shape | None = None
    ) -> None:
        value_shape = value_shape or query_shape
        key_shape = key_shape or value_shape
        require_sequences(query=query_shape, value=value_shape)
        self.key_dim, self.value_dim = self.options.head_widths(query_shape[-1])
        heads, shared_heads = self.num_heads, self.num_key_value_heads
        self.to_queries = add_projection(self, "query", query_shape[-1], heads * self.key_dim)
        self.to_keys = add_projection(self, "key", key_shape[-1], shared_heads * self.key_dim)
        self.to_values = add_projection(self, "value", value_shape[-1], shared_heads * self.value_dim)
        self.to_outputs = add_projection(
            self, "output", heads * self.value_dim, query_shape[-1], is_output=True
        )
        if self.relative_bias is not None:
            self.relative_bias.build(query_shape)

    def call(
        self,
        query: Tensor,
        value: Tensor | None = None,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool = False,
        use_causal_mask: bool = False,
        mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Attend from `query` to `value`, or to `query` itself if no `value` is given.

        `attention_mask` and `attention_bias` are `(batch, query_length, key_length)`, or have a head axis
        after the batch. Keras fills the other masks by itself: `mask` when `query` is the only tensor.
        """
        # Self-attention that looks both ways always gets its whole sequence, so it has nothing to cache.
        cache = NO_CACHE if value is None and not use_causal_mask else Cache.active()
        if value is None:
            value, value_mask = query, intersect(value_mask, query_mask, mask)
        key = value if key is None else key
        is_real = intersect(value_mask, key_mask)

        # Project into heads, and decide which keys each query may see.
        queries = self._rotate(_split_heads(self.to_queries(query), self.key_dim), cache)
        if use_causal_mask:
            keys, values = cache.extend(self._keys_and_values(key, value, cache))
            allowed = causal_mask(query, key, is_real, cache)
        else:
            keys, values = cache.read_memory() or cache.keep_memory(self._keys_and_values(key, value))
            allowed = key_padding_mask(is_real)
        allowed, bias = with_head_axis(intersect(allowed, attention_mask)), with_head_axis(attention_bias)
        if self.relative_bias is not None:
            bias = self.relative_bias.add_to(bias, query, key, cache, use_causal_mask)
        queries, keys, values, allowed, bias = cache.group_by_sentence(
            AttentionInputs(queries, self._share(keys), self._share(values), allowed, bias)
        )

        # Equation 1 in every head, and one projection of all the heads together.
        needs_weights = return_attention_scores or Cache.active().records or (training and self.dropout.rate)
        if is_fused_faster(queries) and not needs_weights and bias is None and self.key_dim == self.value_dim:
            heads = fused_attention(queries, keys, values, allowed)
        else:
            weights = attention_weights(queries, keys, allowed, bias)
            Cache.active().record(self, weights)
            heads = active_ops().matmul(self.dropout.call(weights, training), values)
        outputs = self.to_outputs(_join_heads(cache.ungroup(heads)))
        return (outputs, weights) if return_attention_scores else outputs

    def _keys_and_values(self, key: Tensor, value: Tensor, cache: NoCache = NO_CACHE) -> KeysAndValues:
        keys = self._rotate(_split_heads(self.to_keys(key), self.key_dim), cache)
        return KeysAndValues(keys, _split_heads(self.to_values(value), self.value_dim))

    def _rotate(self, heads: Tensor, cache: NoCache) -> Tensor:
        if self.options.position_encoding != "rotary":
            return heads
        return rotate(heads, cache.positions(length_of(heads, axis=2)), self.options)

    def _share(self, heads: Tensor) -> Tensor:
        """Repeat each head of keys or values for the group of query heads that shares it."""
        group_size = self.num_heads // self.num_key_value_heads
        return heads if group_size == 1 else gather(heads, ops.arange(self.num_heads) // group_size, axis=1)

    def compute_output_spec(
        self, query: Any, value: Any = None, *others: Any, return_attention_scores: bool = False, **_: Any
    ) -> Any:
        outputs = keras.KerasTensor(query.shape, self.compute_dtype)
        if not return_attention_scores:
            return outputs
        batch, query_length, _width = query.shape
        key_length = (query if value is None else value).shape[1]
        weights_shape = (batch, self.num_heads, query_length, key_length)
        return outputs, keras.KerasTensor(weights_shape, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "dropout": self.dropout.rate}


def swap_middle_axes(tensor: Tensor) -> Tensor:
    """`(batch, length, heads, width)` to `(batch, heads, length, width)`, or back."""
    return ops.transpose(tensor, (0, 2, 1, 3))


def _split_heads(inputs: Tensor, head_dim: int) -> Tensor:
    """`(batch, length, heads * head_dim)` to `(batch, heads, length, head_dim)`."""
    return swap_middle_axes(reshape_positions(inputs, inputs.shape[-1] // head_dim, head_dim))


def _join_heads(heads: Tensor) -> Tensor:
    return reshape_positions(swap_middle_axes(heads), heads.shape[1] * heads.shape[3])


# A mask broadcasts to `(batch, query_length, key_length)`, and is true where a query may attend to a key.


def causal_mask(query: Tensor, key: Tensor, is_real: Tensor | None, cache: NoCache) -> Tensor:
    """A query may attend to its own position and to earlier ones (section 3.2.3), except padding."""
    is_real = cache.hide_padding(is_real)
    key_positions, query_positions = cache.key_positions(length_of(key)), cache.positions(length_of(query))
    is_earlier = ops.expand_dims(key_positions, 1) <= ops.expand_dims(query_positions, 2)
    return intersect(is_earlier, key_padding_mask(is_real))


def key_padding_mask(is_real: Tensor | None) -> Tensor | None:
    """Turn a Keras mask, `(batch, key_length)`, into an attention mask."""
    return None if is_real is None else ops.expand_dims(is_real, 1)


def segment_mask(query_segments: Tensor, key_segments: Tensor) -> Tensor:
    """In packed rows, a token may attend only to the tokens of its own sentence pair."""
    return ops.equal(query_segments[:, :, None], key_segments[:, None, :])


def intersect(*masks: Tensor | None) -> Tensor | None:
    """What all the given masks allow, or None if there is none. If one has a head axis, so has the result."""
    given = [cast(mask, "bool") for mask in masks if mask is not None]
    if any(mask.ndim == 4 for mask in given):
        given = [with_head_axis(mask) for mask in given]
    return functools.reduce(ops.logical_and, given) if given else None


def with_head_axis(mask: Tensor | None) -> Tensor | None:
    """A mask or a bias that broadcasts to `(batch, num_heads, query_length, key_length)`."""
    return mask if mask is None or mask.ndim == 4 else ops.expand_dims(mask, -3)


def as_bias(mask: Tensor) -> Tensor:
    """A mask as a float32 term to add to attention scores."""
    return ops.where(mask, 0.0, IMPOSSIBLE)
