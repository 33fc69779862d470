"""Dropout (section 5.4) whose mask is a hash of a key and each element's position.

XLA fuses the hash into the neighbouring arithmetic, whereas random floats would have to be drawn and stored.
The hash also makes a training step repeatable from its key alone, which exact resuming relies on.
"""

import contextlib
import contextvars
import itertools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import require_rate
from keras_transformer.layers.base import Layer

_keys: contextvars.ContextVar[Iterator[tf.Tensor] | None] = contextvars.ContextVar("keys", default=None)


@contextlib.contextmanager
def dropout_keys(*integers: tf.Tensor | int) -> Iterator[None]:
    """Within this block, the n-th dropout that runs is a function of `integers` and n alone."""
    key = _fold(*integers)
    token = _keys.set(_scramble(key + tf.constant(n, tf.uint32)) for n in itertools.count())
    try:
        yield
    finally:
        _keys.reset(token)


@keras.saving.register_keras_serializable("keras_transformer")
class Dropout(Layer):
    """Zeroes each element with probability `rate` in training, and scales up the others."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_rate(dropout=rate)
        self.rate = rate
        self.seed_generator = keras.random.SeedGenerator(name="seed_generator") if rate else None
        self.built = True

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or self.seed_generator is None:
            return inputs
        keys = _keys.get()
        key = _fold(*tf.unstack(self.seed_generator.next())) if keys is None else next(keys)
        positions = tf.cast(tf.range(tf.size(inputs)), tf.uint32)
        noise = _scramble(positions * tf.constant(0x9E3779B1, tf.uint32) + key)
        keep = tf.reshape(noise >= tf.constant(int(self.rate * 2**32), tf.uint32), tf.shape(inputs))
        return inputs * (tf.cast(keep, inputs.dtype) * (1 / (1 - self.rate)))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate}


def _fold(*integers: tf.Tensor | int) -> tf.Tensor:
    key = tf.constant(0x9E3779B1, tf.uint32)
    for integer in integers:
        key = _scramble(key + tf.cast(integer, tf.uint32))
    return key


def _scramble(bits: tf.Tensor) -> tf.Tensor:
    """A bijection of 32-bit integers in which every input bit flips half of the output bits.

    The shifts and multipliers are those of MurmurHash3's finaliser.
    """

    def fold_down(bits: tf.Tensor, shift: int) -> tf.Tensor:
        return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint32)))

    bits = fold_down(bits, 16) * tf.constant(0x85EBCA6B, tf.uint32)
    bits = fold_down(bits, 13) * tf.constant(0xC2B2AE35, tf.uint32)
    return fold_down(bits, 16)
