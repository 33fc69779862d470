"""Four ways to encode positions. The paper has the first two (section 3.5, and row E of Table 3).

Sinusoids and learned vectors are added to a stack's inputs. Rotary positions (Su et al., 2021) and T5's
relative bias (Raffel et al., 2020) act inside self-attention, and depend only on the distance between two
tokens. So they are right in packed rows without being told where a sentence starts.
"""

from typing import Any, Unpack

import keras
import numpy as np
from keras import ops

from keras_transformer.errors import InputError
from keras_transformer.layers.base import Layer, length_of, require_sequences
from keras_transformer.layers.cache import NO_CACHE, Cache, NoCache
from keras_transformer.layers.projection import inherited
from keras_transformer.options.keywords import LayerKeywords
from keras_transformer.options.model import (
    ABSOLUTE_ENCODINGS,
    AttentionOptions,
    LearnedPositionOptions,
    SinusoidOptions,
)
from keras_transformer.tensors import Shape, Tensor, cast, gather, has_value, reshape, sizes


def sinusoids(positions: Tensor, hidden_dim: int, layout: str = "interleaved") -> Tensor:
    """`sin` and `cos` of `position / 10000^(2i / hidden_dim)`: `(..., hidden_dim)` in float32."""
    if layout == "fairseq":
        return _fairseq_sinusoids(positions, hidden_dim)
    columns = np.arange(hidden_dim)
    if layout == "halves":
        columns = np.concatenate([columns[0::2], columns[1::2]])
    angles = _angles(positions, columns // 2, hidden_dim, 10000.0)
    return ops.where(columns % 2 == 0, ops.sin(angles), ops.cos(angles))


def _fairseq_sinusoids(positions: Tensor, hidden_dim: int) -> Tensor:
    """Positions count from 2, the last frequency is exactly 1 / 10000, and an odd width ends in zeros."""
    half = hidden_dim // 2
    angles = _angles(positions + 2, np.arange(half), 2 * max(half - 1, 1), 10000.0)
    zeros = [ops.zeros_like(angles[..., :1])] if hidden_dim % 2 else []
    return ops.concatenate([ops.sin(angles), ops.cos(angles), *zeros], -1)


def add_sinusoids(inputs: Tensor, positions: Tensor | None, layout: str) -> Tensor:
    """The inputs plus sinusoids, in float32. Any given `positions` must be below the row's length."""
    table = sinusoids(Cache.active().positions(length_of(inputs)), inputs.shape[-1], layout)
    return cast(inputs, "float32") + (table if positions is None else gather(table[0], positions))


def _angles(positions: Tensor, pairs: np.ndarray, width: int, base: float) -> Tensor:
    frequencies = float(base) ** (-2 * pairs / width)
    return ops.expand_dims(cast(positions, "float32"), -1) * cast(frequencies.astype("float32"), "float32")


@keras.saving.register_keras_serializable("keras_transformer")
class SinusoidalPositions(Layer):
    """Adds sinusoids to vectors of any kind, such as audio frames (section 3.5). It has no length limit.

    Example:
        ```python
        frames = keras.layers.Dense(64)(keras.random.normal((2, 100, 80)))
        layers.SinusoidalPositions()(frames)  # Shape (2, 100, 64).
        ```
    """

    def __init__(
        self, position_layout: str = SinusoidOptions.position_layout, **kwargs: Unpack[LayerKeywords]
    ) -> None:
        super().__init__(SinusoidOptions(position_layout=position_layout), **kwargs)

    def build(self, inputs_shape: Shape) -> None:
        require_sequences(inputs=inputs_shape)

    def call(self, inputs: Tensor, positions: Tensor | None = None) -> Tensor:
        """In packed rows, `positions`, `(batch, length)`, replaces 0, 1, 2, ..."""
        return cast(add_sinusoids(inputs, positions, self.options.position_layout), inputs.dtype)


@keras.saving.register_keras_serializable("keras_transformer")
class LearnedPositions(Layer):
    """Adds a learned vector for each position, up to `max_positions` (Table 3, row E).

    A longer sequence is refused. Where its length is not known in time for that, the output is NaN.

    Example:
        ```python
        layers.LearnedPositions(max_positions=128)(keras.random.normal((2, 100, 64)))
        ```
    """

    def __init__(
        self, max_positions: int = LearnedPositionOptions.max_positions, **kwargs: Unpack[LayerKeywords]
    ) -> None:
        super().__init__(LearnedPositionOptions(max_positions=max_positions), **kwargs)

    def build(self, inputs_shape: Shape) -> None:
        require_sequences(inputs=inputs_shape)
        # This is the deviation of sinusoids, so that positions weigh as much as with those.
        initializer = keras.initializers.RandomNormal(stddev=0.5**0.5)
        shape = (self.options.max_positions, inputs_shape[-1])
        self.embeddings = self.add_weight(shape, initializer, autocast=False, name="embeddings")

    def call(self, inputs: Tensor, positions: Tensor | None = None) -> Tensor:
        """In packed rows, `positions`, `(batch, length)`, replaces 0, 1, 2, ..."""
        if positions is None:
            self.require_room_for(inputs.shape[1] or 0)
            positions = Cache.active().positions(length_of(inputs))
        # In a step, an input of several tokens may be a functional model's encoder, which runs again with
        # meaningless positions although its result is cached. So only single tokens are checked there.
        if has_value(positions) and (not isinstance(Cache.active(), Cache) or inputs.shape[1] == 1):
            self.require_room_for(int(ops.max(positions)) + 1)
        last = self.options.max_positions - 1
        vectors = gather(self.embeddings.value, ops.minimum(positions, last))
        vectors = vectors + ops.expand_dims(ops.where(positions > last, np.nan, 0.0), -1)
        return cast(cast(inputs, "float32") + vectors, inputs.dtype)

    def require_room_for(self, length: int) -> None:
        if length > self.options.max_positions:
            raise InputError(
                f"A sequence of {length} tokens is too long for position_encoding='learned' with "
                f"max_positions={self.options.max_positions}."
            )


def rotate(heads: Tensor, positions: Tensor, options: AttentionOptions) -> Tensor:
    """Turn each pair of columns in `(batch, heads, length, width)` by an angle set by its position."""
    width = heads.shape[-1]
    columns = np.arange(width)
    if options.position_layout == "halves":
        pairs, partners = columns % (width // 2), (columns + width // 2) % width
    else:
        pairs, partners = columns // 2, columns ^ 1
    angles = _angles(ops.expand_dims(positions, 1), pairs, width, options.rotary_base)
    signs = cast(np.sign(columns - partners).astype("float32"), "float32")
    values = cast(heads, "float32")
    turned = values * ops.cos(angles) + _swap_partners(values, options) * (signs * ops.sin(angles))
    return cast(turned, heads.dtype)


def _swap_partners(values: Tensor, options: AttentionOptions) -> Tensor:
    if options.position_layout == "halves":
        return ops.concatenate(ops.split(values, 2, -1)[::-1], -1)
    in_pairs = reshape(values, (-1, 2))
    return reshape(ops.flip(in_pairs, 1), sizes(values))


@keras.saving.register_keras_serializable("keras_transformer")
class RelativeBias(Layer):
    """T5's bias on attention scores: a learned number for each head and each bucket of distances."""

    def __init__(self, **kwargs: Any) -> None:
        options, others = AttentionOptions.split(kwargs)
        super().__init__(options, **others)

    @classmethod
    def for_layer(cls, owner: Layer) -> "RelativeBias | None":
        if owner.options.position_encoding != "relative":
            return None
        return cls(**owner.options.values(AttentionOptions), **inherited(owner), name="relative_bias")

    def build(self, inputs_shape: Shape) -> None:
        shape = (self.options.relative_buckets, self.options.num_heads)
        self.embeddings = self.add_weight(shape, "random_normal", autocast=False, name="embeddings")

    def call(self, distances: Tensor, causal: bool = False) -> Tensor:
        """From key minus query positions, `(batch, queries, keys)`, to `(batch, heads, queries, keys)`."""
        farthest = self.options.relative_max_distance
        by_distance = gather(self.embeddings.value, self.buckets(causal))
        biases = gather(by_distance, ops.clip(distances, -farthest, farthest) + farthest)
        return ops.transpose(biases, (0, 3, 1, 2))

    def add_to(self, bias: Tensor | None, query: Tensor, key: Tensor, cache: NoCache, causal: bool) -> Tensor:
        """Add this layer's bias for attention from `query` to `key` to `bias`, which has a head axis."""
        key_positions = (cache if causal else NO_CACHE).key_positions(length_of(key))
        distances = ops.expand_dims(key_positions, 1) - ops.expand_dims(cache.positions(length_of(query)), 2)
        own = self.call(distances, causal)
        return own if bias is None else own + cast(bias, own.dtype)

    def buckets(self, causal: bool) -> np.ndarray:
        """The bucket of each distance from minus to plus `relative_max_distance`.

        Half of a direction's buckets hold one short distance each, and the others widen geometrically.
        Causal attention looks in one direction, so that one has all the buckets.
        """
        farthest = self.options.relative_max_distance
        distances = np.arange(-farthest, farthest + 1)
        count = self.options.relative_buckets // (1 if causal else 2)
        gaps = np.maximum(-distances, 0) if causal else np.abs(distances)
        exact = count // 2
        # The small term keeps a gap that lies exactly on a boundary from being rounded below it.
        steps = np.log(np.maximum(gaps, exact) / exact) / np.log(farthest / exact) * (count - exact) + 1e-9
        buckets = np.where(gaps < exact, gaps, np.minimum(exact + steps.astype(int), count - 1))
        return (buckets + count * (distances > 0) * (not causal)).astype(np.int32)


def absolute_positions(owner: Any, encoding: str | None, name: str) -> Layer | None:
    """The layer that adds `encoding` to the inputs of `owner`, or None if it acts inside attention."""
    if encoding == "sinusoidal":
        return SinusoidalPositions(owner.options.position_layout, **inherited(owner), name=name)
    if encoding == "learned":
        return LearnedPositions(owner.options.max_positions, **inherited(owner), name=name)
    return None


def refuse_absolute_encoding(options: AttentionOptions) -> None:
    if options.position_encoding in ABSOLUTE_ENCODINGS:
        raise InputError(
            f"position_encoding={options.position_encoding!r} is added once, before the first block. Give it "
            "to an Encoder or a Decoder, or put SinusoidalPositions or LearnedPositions before this layer."
        )
