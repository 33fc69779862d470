"""The "Add & Norm" around every sublayer (section 3.1), with its normalisation and dropout (section 5.4)."""

import contextlib
import contextvars
import itertools
from collections.abc import Iterator
from typing import Any, Unpack

import keras
from keras import ops

from keras_transformer.errors import require_rate
from keras_transformer.layers.base import Layer, without_none
from keras_transformer.layers.projection import inherited
from keras_transformer.options.keywords import LayerKeywords, NormalizationKeywords
from keras_transformer.options.model import NormalizationOptions, ResidualOptions
from keras_transformer.tensors import Shape, Tensor, cast, sizes


@keras.saving.register_keras_serializable("keras_transformer")
class Residual(Layer):
    """`LayerNorm(x + Dropout(sublayer(x)))`, as in section 3.1.

    With `normalize_first=True` it is `x + Dropout(sublayer(LayerNorm(x)))`. The `sublayer` is any layer
    whose output has the shape of its first input.

    Example:
        ```python
        question, passage = keras.random.normal((2, 5, 32)), keras.random.normal((2, 40, 32))
        layers.Residual(layers.MultiHeadAttention(4, 8))(question, passage)  # Shape (2, 5, 32).
        ```
    """

    def __init__(
        self,
        sublayer: keras.Layer,
        dropout: float = ResidualOptions.dropout,
        normalize_first: bool = ResidualOptions.normalize_first,
        **kwargs: Unpack[NormalizationKeywords],
    ) -> None:
        options, others = ResidualOptions.split(kwargs, dropout=dropout, normalize_first=normalize_first)
        super().__init__(options, **others)
        self.sublayer = sublayer
        if not self.trainable:
            sublayer.trainable = False
        self.dropout = Dropout(options.dropout, **inherited(self), name="dropout")
        self.norm = LayerNorm.for_layer(self)

    def build(self, inputs_shape: Shape, context_shape: Shape | None = None) -> None:
        if not self.sublayer.built:
            self.sublayer.build(inputs_shape, *([] if context_shape is None else [context_shape]))
        self.norm.build(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        context: Tensor | None = None,
        attention_mask: Tensor | None = None,
        training: bool = False,
        attention_bias: Tensor | None = None,
        use_causal_mask: bool | None = None,
    ) -> Tensor:
        """The other arguments go to the sublayer if they are given, with `context` as its second."""
        contexts = [] if context is None else [context]
        arguments = without_none(
            attention_mask=attention_mask, attention_bias=attention_bias, use_causal_mask=use_causal_mask
        )
        hidden = self.norm(inputs) if self.options.normalize_first else inputs
        outputs = cast(self.sublayer(hidden, *contexts, **arguments), inputs.dtype)
        total = inputs + self.dropout.call(outputs, training)
        return total if self.options.normalize_first else self.norm(total)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sublayer": keras.saving.serialize_keras_object(self.sublayer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Residual":
        return cls(**{**config, "sublayer": keras.saving.deserialize_keras_object(config["sublayer"])})


@keras.saving.register_keras_serializable("keras_transformer")
class LayerNorm(Layer):
    """Gives each position mean 0 and variance 1, in float32, and then a learned scale and offset.

    With `normalization="rms"` the mean is left as it is, and there is no offset.
    """

    def __init__(self, **kwargs: Unpack[NormalizationKeywords]) -> None:
        options, others = NormalizationOptions.split(kwargs)
        super().__init__(options, **others)

    @classmethod
    def for_layer(cls, owner: Layer) -> "LayerNorm":
        return cls(**owner.options.values(NormalizationOptions), **inherited(owner), name="norm")

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(input_shape[-1:], "ones", autocast=False, name="scale")
        self.offset = None
        if self.options.normalization == "layer":
            self.offset = self.add_weight(input_shape[-1:], "zeros", autocast=False, name="offset")

    def call(self, inputs: Tensor) -> Tensor:
        values = cast(inputs, "float32")
        if self.options.normalization == "layer":
            values = values - ops.mean(values, -1, keepdims=True)
        variance = ops.mean(ops.square(values), -1, keepdims=True)
        values = values * ops.rsqrt(variance + self.options.normalization_epsilon)
        values = values * cast(self.scale.value, "float32")
        if self.offset is not None:
            values = values + cast(self.offset.value, "float32")
        return cast(values, inputs.dtype)


@keras.saving.register_keras_serializable("keras_transformer")
class Dropout(Layer):
    """Zeroes each element with probability `rate` in training, and scales up the others.

    The mask is a hash of a key and each element's position. XLA fuses the hash into the neighbouring
    arithmetic, whereas random floats would have to be drawn and stored. The hash also makes a training step
    repeatable from its key alone, which exact resuming relies on.
    """

    def __init__(self, rate: float, **kwargs: Unpack[LayerKeywords]) -> None:
        super().__init__(**kwargs)
        require_rate(dropout=rate)
        self.rate = rate
        self.seed_generator = keras.random.SeedGenerator(name="seed_generator") if rate else None
        self.built = True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or self.seed_generator is None:
            return inputs
        keys = _keys.get()
        key = _hash(*ops.unstack(self.seed_generator.next())) if keys is None else next(keys)
        noise = _scramble(ops.arange(ops.size(inputs), dtype="int32") * _signed(0x9E3779B1) + key)
        # Flipping the sign bit orders the integers as if they had no sign.
        keep = ops.reshape((noise ^ -(2**31)) >= int(self.rate * 2**32) - 2**31, sizes(inputs))
        return inputs * (cast(keep, inputs.dtype) * (1 / (1 - self.rate)))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate}


# An argument cannot do this job. The keys would have to pass through every `call` between the training step
# and a dropout, and a user's override of one passes on only the arguments that it knows.
_keys: contextvars.ContextVar[Iterator[Tensor] | None] = contextvars.ContextVar("keys", default=None)


@contextlib.contextmanager
def dropout_keys(*integers: Tensor | int) -> Iterator[None]:
    """Within this block, the n-th dropout that runs is a function of `integers` and n alone."""
    key = _hash(*integers)
    token = _keys.set(_scramble(key + n) for n in itertools.count())
    try:
        yield
    finally:
        _keys.reset(token)


def _hash(*integers: Tensor | int) -> Tensor:
    """One 32-bit key that depends on every one of the integers, and on their order."""
    key = ops.convert_to_tensor(_signed(0x9E3779B1), "int32")
    for integer in integers:
        key = _scramble(key + cast(integer, "int32"))
    return key


def _scramble(bits: Tensor) -> Tensor:
    """A bijection of 32-bit integers in which every input bit flips half of the output bits.

    The shifts and multipliers are those of MurmurHash3's finaliser.
    """

    def fold_down(bits: Tensor, shift: int) -> Tensor:
        return bits ^ (ops.right_shift(bits, shift) & (2 ** (32 - shift) - 1))

    bits = fold_down(bits, 16) * _signed(0x85EBCA6B)
    bits = fold_down(bits, 13) * _signed(0xC2B2AE35)
    return fold_down(bits, 16)


def _signed(bits: int) -> int:
    """The int32 with these bits. PyTorch has no arithmetic without a sign, and all backends hash alike."""
    return (bits + 2**31) % 2**32 - 2**31
