"""The cache that lets a model read a sequence a few tokens at a time, without reading any token twice.

A decoding step is an ordinary call of the model, made while a cache is active. Attention and the position
encodings ask for the active cache, so the layers in between need not pass it on. That is why a functional
model, or a block whose `call` a user has overridden, decodes just as it trains.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from keras_transformer.layers.masks import intersect, key_padding_mask
from keras_transformer.tensors import sizes

# The position of a key that no query may see. Causal attention hides it, since it lies after every query.
HIDDEN = 2**30


class KeysAndValues(NamedTuple):
    """Projected and split into heads: each is `(batch, num_key_value_heads, key_length, head_dim)`."""

    keys: tf.Tensor
    values: tf.Tensor


class NoCache:
    """What the layers ask of a cache, answered for a call that holds its whole sequence."""

    def positions(self, length: Any) -> tf.Tensor:
        """The positions of this call's tokens: `(batch, length)`, or `(1, length)` if all rows agree."""
        return tf.range(length)[None]

    def key_positions(self, length: Any) -> tf.Tensor:
        """The positions of the keys that causal attention has in a call with `length` tokens."""
        return self.positions(length)

    def causal_mask(self, query_length: Any, key_length: Any, is_real: tf.Tensor | None) -> tf.Tensor:
        """A query may attend to its own position and to earlier ones (section 3.2.3), except padding."""
        keys, queries = self.key_positions(key_length), self.positions(query_length)
        is_earlier = tf.expand_dims(keys, 1) <= tf.expand_dims(queries, 2)
        return intersect(is_earlier, key_padding_mask(is_real))

    def extend(self, new: KeysAndValues) -> KeysAndValues:
        """The keys and values of all the tokens so far, given those of this call's."""
        return new

    def memory(self, project: Callable[[], KeysAndValues]) -> KeysAndValues:
        """The keys and values of another sequence, which is the same in every call."""
        return project()

    def once(self, compute: Callable[[], tf.Tensor]) -> tf.Tensor:
        """A tensor that is the same in every call, such as an encoder's output."""
        return compute()

    def attend(self, attention: Callable[..., tf.Tensor], *arguments: Any) -> tf.Tensor:
        """Call `attention(queries, keys, values, mask, bias)` on keys and values from this cache."""
        return attention(*arguments)


NO_CACHE = NoCache()
_active = contextvars.ContextVar("cache", default=NO_CACHE)


class Cache(NoCache):
    """Keeps each attention layer's keys and values, so that a call continues the sequences of the last one.

    Each `with` block is one step, and holds one call of the model on the new tokens alone. The layers must
    run in the same order in every step. Cross-attention projects its memory in the first step only.

    Args:
        lengths: the number of real tokens in each row of the first step, if those are padded on the right.

    Example:
        ```python
        decoder = layers.Decoder(2, 4, 64, position_encoding="rotary")
        hidden = keras.random.normal((1, 6, 32))
        cache = layers.Cache()
        with cache:
            decoder(hidden[:, :5])
        with cache:
            last = decoder(hidden[:, 5:])  # The same as decoder(hidden)[:, 5:].
        ```
    """

    def __init__(self, lengths: Any = None) -> None:
        self.histories: list[KeysAndValues] = []  # Of each causal attention, in the order of their calls.
        self.memories: list[KeysAndValues] = []  # Of each cross-attention.
        self.constants: list[tf.Tensor] = []  # Of each call of `once`.
        self.next_position = tf.zeros((1, 1), tf.int32)
        self.past_positions: tf.Tensor | None = None  # Of the histories' columns: (batch, columns).
        self._lengths = None if lengths is None else tf.reshape(tf.cast(lengths, tf.int32), (-1, 1))

    @staticmethod
    def active() -> NoCache:
        """The cache of the running step. A layer of your own can ask it for `positions(length)`."""
        return _active.get()

    def __enter__(self) -> Self:
        self._extended: list[KeysAndValues] = []
        self._memories_read = self._constants_read = 0
        self._is_real: tf.Tensor | None = None
        self._token = _active.set(self)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        _active.reset(self._token)
        if error_type is None and self._extended:
            self._advance()
            self.histories = self._extended

    def positions(self, length: Any) -> tf.Tensor:
        return self.next_position + tf.range(length)

    def key_positions(self, length: Any) -> tf.Tensor:
        new = self.positions(length)
        if self._is_real is not None:
            new = tf.where(self._is_real, new, HIDDEN)
        if self.past_positions is None:
            return new
        return tf.concat([self.past_positions, new + tf.zeros_like(self.past_positions[:, :1])], 1)

    def causal_mask(self, query_length: Any, key_length: Any, is_real: tf.Tensor | None) -> tf.Tensor:
        # Padding must stay hidden in later steps too, so it goes into the positions and not into this mask.
        self._is_real = intersect(self._is_real, is_real)
        return super().causal_mask(query_length, key_length, None)

    def extend(self, new: KeysAndValues) -> KeysAndValues:
        self._batch, _, self._length, _ = sizes(new.keys)
        if self.histories:
            new = KeysAndValues(*map(self._append, self.histories[len(self._extended)], new))
        self._extended.append(new)
        return new

    def memory(self, project: Callable[[], KeysAndValues]) -> KeysAndValues:
        if self._memories_read == len(self.memories):
            self.memories.append(project())
        self._memories_read += 1
        return self.memories[self._memories_read - 1]

    def once(self, compute: Callable[[], tf.Tensor]) -> tf.Tensor:
        if self._constants_read == len(self.constants):
            token = _active.set(NO_CACHE)
            try:
                self.constants.append(compute())
            finally:
                _active.reset(token)
        self._constants_read += 1
        return self.constants[self._constants_read - 1]

    def _append(self, history: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        return tf.concat([history, new], 2)

    def _advance(self) -> None:
        positions = self.key_positions(self._length) + tf.zeros((self._batch, 1), tf.int32)
        if self.past_positions is None and self._lengths is not None:
            positions = tf.where(positions < self._lengths, positions, HIDDEN)
            self.next_position = self._lengths
        else:
            self.next_position += self._length
        self.past_positions = positions


WeightsByLayer = dict[keras.Layer, tf.Tensor]

_recording: contextvars.ContextVar[WeightsByLayer | None] = contextvars.ContextVar("recording", default=None)


@contextlib.contextmanager
def record_attention() -> Iterator[WeightsByLayer]:
    """Collect the weights of each `MultiHeadAttention` that is called eagerly in this block."""
    weights: WeightsByLayer = {}
    token = _recording.set(weights)
    try:
        yield weights
    finally:
        _recording.reset(token)


def recorded_weights() -> WeightsByLayer:
    """Where an attention layer puts its weights. Outside `record_attention`, nothing keeps them."""
    weights = _recording.get()
    return {} if weights is None else weights
