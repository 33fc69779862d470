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
from keras import ops

from keras_transformer.tensors import Tensor, cast, matmul, reshape, sizes

# The position of a key that no query may see. Causal attention hides it, since it lies after every query.
HIDDEN = 2**30

WeightsByLayer = dict[keras.Layer, Tensor]


class KeysAndValues(NamedTuple):
    """Projected and split into heads: each is `(batch, num_key_value_heads, key_length, head_dim)`."""

    keys: Tensor
    values: Tensor


class AttentionInputs(NamedTuple):
    """What Equation 1 reads. Each tensor has a batch axis and a head axis before those of the equation."""

    queries: Tensor
    keys: Tensor
    values: Tensor
    mask: Tensor | None
    bias: Tensor | None


class Ops:
    """The two operations in which the layers spend their time.

    An engine gives its caches a subclass, whose operations compute the same but are faster in its search.
    """

    def matmul(self, left: Tensor, right: Tensor, transpose_b: bool = False) -> Tensor:
        return matmul(left, right, transpose_b)

    def project(self, inputs: Tensor, matrix: Tensor, transpose_b: bool = False) -> Tensor:
        """Multiply the last axis by a weight matrix, with all positions as the rows of one product."""
        matrix = cast(matrix, inputs.dtype)
        if len(inputs.shape) == 2:
            return self.matmul(inputs, matrix, transpose_b)
        *leading, width = sizes(inputs)
        outputs = self.matmul(reshape(inputs, (-1, width)), matrix, transpose_b)
        return reshape(outputs, (*leading, outputs.shape[-1]))


class NoCache:
    """Everything that the layers ask of a cache, answered for a call that holds its whole sequence."""

    records = False  # Whether `record` must get the weights, which a fused kernel does not give.

    def __init__(self, ops: Ops | None = None) -> None:
        self.ops = ops or Ops()

    def __enter__(self) -> Self:
        self._token = _active.set(self)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        _active.reset(self._token)

    def positions(self, length: Any) -> Tensor:
        """The positions of this call's tokens: `(batch, length)`, or `(1, length)` if all rows agree."""
        return ops.arange(length, dtype="int32")[None]

    def key_positions(self, length: Any) -> Tensor:
        """The positions of the keys that causal attention has in a call with `length` tokens."""
        return self.positions(length)

    def hide_padding(self, is_real: Tensor | None) -> Tensor | None:
        """Take note of this call's padding, and return the part of it that attention must still mask."""
        return is_real

    def extend(self, new: KeysAndValues) -> KeysAndValues:
        """The keys and values of all the tokens so far, given those of this call's."""
        return new

    def read_memory(self) -> KeysAndValues | None:
        """The keys and values that the next cross-attention kept in an earlier step, if there was one."""
        return None

    def keep_memory(self, memory: KeysAndValues) -> KeysAndValues:
        """Store what `read_memory` did not have, and return it."""
        return memory

    def once(self, compute: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """`compute(*arguments)`, for a tensor that is the same in every step, such as an encoder's output."""
        return compute(*arguments)

    def group_by_sentence(self, inputs: AttentionInputs) -> AttentionInputs:
        """In a search, put together the queries of the hypotheses that share a sentence's keys and values."""
        return inputs

    def ungroup(self, heads: Tensor) -> Tensor:
        """Undo `group_by_sentence` for attention's result, so that each hypothesis has a row again."""
        return heads

    def record(self, layer: keras.Layer, weights: Tensor) -> None:
        """Every attention layer hands in its weights here. Only a cache that needs them keeps them."""


NO_CACHE = NoCache()

# An argument cannot do this job. A functional model calls each layer with the arguments that it was wired
# with, and a user's own `call` passes on only those that it knows.
_active = contextvars.ContextVar("cache", default=NO_CACHE)


def active_ops() -> Ops:
    return _active.get().ops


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

    def __init__(self, lengths: Any = None, *, ops: Ops | None = None) -> None:
        super().__init__(ops)
        self.histories: list[KeysAndValues] = []  # Of each causal attention, in the order of their calls.
        self.memories: list[KeysAndValues] = []  # Of each cross-attention.
        self.constants: list[Tensor] = []  # Of each call of `once`.
        self.next_position = keras.ops.zeros((1, 1), "int32")
        self.past_positions: Tensor = None  # Of the histories' columns: (batch, columns).
        self._lengths = None if lengths is None else _column(lengths)

    @staticmethod
    def active() -> NoCache:
        """The cache of the running step. A layer of your own can ask it for `positions(length)`."""
        return _active.get()

    def __enter__(self) -> Self:
        self._extended: list[KeysAndValues] = []
        self._memories_read = self._constants_read = 0
        self._is_real: Tensor | None = None
        return super().__enter__()

    def __exit__(self, error_type: type | None, *_: object) -> None:
        super().__exit__(error_type)
        if error_type is None and self._extended:
            self._advance()
            self.histories = self._extended

    def positions(self, length: Any) -> Tensor:
        is_one_token = isinstance(length, int) and length == 1
        return self.next_position if is_one_token else self.next_position + ops.arange(length, dtype="int32")

    def key_positions(self, length: Any) -> Tensor:
        new = self.positions(length)
        if self._is_real is not None:
            new = ops.where(self._is_real, new, HIDDEN)
        if self.past_positions is None:
            return new
        return self._append_positions(new + ops.zeros_like(self.past_positions[:, :1]))

    def hide_padding(self, is_real: Tensor | None) -> None:
        """Padding must stay hidden in later steps too, so it gets the position `HIDDEN` and needs no mask."""
        if is_real is not None:
            self._is_real = is_real if self._is_real is None else self._is_real & is_real

    def extend(self, new: KeysAndValues) -> KeysAndValues:
        self._new_keys = new.keys
        if self.histories:
            new = KeysAndValues(*map(self._append, self.histories[len(self._extended)], new))
        self._extended.append(new)
        return new

    def read_memory(self) -> KeysAndValues | None:
        self._memories_read += 1
        return self.memories[self._memories_read - 1] if self._memories_read <= len(self.memories) else None

    def keep_memory(self, memory: KeysAndValues) -> KeysAndValues:
        self.memories.append(memory)
        return memory

    def once(self, compute: Callable[..., Tensor], *arguments: Any) -> Tensor:
        if self._constants_read == len(self.constants):
            with NoCache(self.ops):
                self.constants.append(compute(*arguments))
        self._constants_read += 1
        return self.constants[self._constants_read - 1]

    def _append(self, history: Tensor, new: Tensor) -> Tensor:
        return ops.concatenate([history, new], 2)

    def _append_positions(self, new: Tensor) -> Tensor:
        return ops.concatenate([self.past_positions, new], 1)

    def _advance(self) -> None:
        """At the end of a step, its tokens become past ones."""
        batch, _, length, _ = sizes(self._new_keys)
        positions = self.key_positions(length) + ops.zeros((batch, 1), "int32")
        if self.past_positions is None and self._lengths is not None:
            positions = ops.where(positions < self._lengths, positions, HIDDEN)
            self.next_position = self._lengths
        else:
            self.next_position = self.next_position + length
        self.past_positions = positions


def _column(integers: Any) -> Tensor:
    return reshape(cast(integers, "int32"), (-1, 1))


class _AttentionRecorder(NoCache):
    records = True

    def __init__(self) -> None:
        super().__init__()
        self.weights: WeightsByLayer = {}

    def record(self, layer: keras.Layer, weights: Tensor) -> None:
        self.weights[layer] = weights


@contextlib.contextmanager
def record_attention() -> Iterator[WeightsByLayer]:
    """Collect the weights of each `MultiHeadAttention` that is called on whole sequences in this block."""
    with _AttentionRecorder() as recorder:
        yield recorder.weights
