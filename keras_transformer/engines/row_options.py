"""Options as tensors with an entry for each row, so that new values need no new trace."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.options.search import SearchOptions, SentenceOptions, seed_of_row
from keras_transformer.text.tokenizer import as_strings, as_utf8

NUMBERS = (*(name for name in SentenceOptions.declared() if name != "banned_words"), "batch_size")
UNSET = -1.0  # Stands for None. No option may be negative.


class RowOptions(NamedTuple):
    numbers: tf.Tensor  # (rows, len(NUMBERS)), in float64, which holds every seed exactly.
    banned_words: tf.Tensor  # (rows,), with a line feed between two words.
    prefixes: tf.Tensor  # (rows,): how each translation must begin.

    @classmethod
    def shared(cls, options: SearchOptions, count: tf.Tensor | int) -> "RowOptions":
        """The same options for each of `count` rows, and no prefixes."""
        numbers, words = _row(options)
        return cls(tf.tile(numbers, (count, 1)), tf.tile(words, (count,)), tf.fill((count,), ""))

    @classmethod
    def of_input(cls, options: SearchOptions, prefixes: Sequence[str], first_index: int) -> "RowOptions":
        """For consecutive rows of one input, each with the seed of its place."""
        numbers, words = (tf.constant(field.repeat(len(prefixes), 0)) for field in _row(options))
        shared = cls(numbers, words, as_strings(prefixes))
        if options.temperature is None:
            return shared
        seed = random.getrandbits(32) if options.seed is None else options.seed
        return shared.changed("seed", seed_of_row(seed, first_index + np.arange(len(prefixes))))

    def number(self, name: str, dtype: tf.DType = tf.int32, unset: float = 0) -> tf.Tensor:
        """`(rows,)` values of one option."""
        column = self.numbers[:, NUMBERS.index(name)]
        if SearchOptions.declared()[name].may_be_none:
            column = tf.where(tf.equal(column, UNSET), np.float64(unset), column)
        return tf.cast(column, dtype)

    def changed(self, name: str, values: tf.Tensor) -> "RowOptions":
        is_column = np.array(NUMBERS) == name
        return self._replace(numbers=tf.where(is_column, tf.cast(values, tf.float64)[:, None], self.numbers))

    def at(self, rows: tf.Tensor) -> "RowOptions":
        return RowOptions(*(tf.gather(field, rows) for field in self))


def _row(options: SearchOptions) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and the banned words of one row."""
    values = [getattr(options, name) for name in NUMBERS]
    numbers = np.array([[UNSET if value is None else value for value in values]], np.float64)
    words = "\n".join(" ".join(word.split()) for word in options.banned_words)
    return numbers, np.array([as_utf8(words)], object)
