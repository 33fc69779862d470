"""What a vocabulary knows about words: whether it can spell them, and how usual they are."""

import re

import tensorflow as tf

from keras_transformer.text.markers import matches
from keras_transformer.text.tokenizer import Tokenizer

_BLOCK_SIZE = 128
_COST_PER_TOKEN = 3.0


class Spelling:
    """`letters` holds, for a character class, the letters that are tokens of their own."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        characters = [piece for piece in tokenizer.pieces if len(piece) == 1]
        self.letters = "".join(filter(str.isalpha, characters))
        self.punctuation = re.escape("".join(set(characters) & set(",;:'\"’“”„-，、")))
        # A vocabulary with bytes spells anything, but its model has not learnt a script that it never saw.
        blocks = sorted({0, *(ord(character) // _BLOCK_SIZE for character in characters)})
        ranges = (
            rf"\x{{{block * _BLOCK_SIZE:x}}}-\x{{{(block + 1) * _BLOCK_SIZE - 1:x}}}" for block in blocks
        )
        self._known_scripts = f"[{''.join(ranges)}]*" if "<0x80>" in tokenizer.pieces else None

    def lacks(self, words: tf.Tensor) -> tf.Tensor:
        if self._known_scripts is not None:
            return ~matches(words, self._known_scripts)
        ids = self._tokenizer.tokenize(words)
        return _sums(tf.equal(ids.values, self._tokenizer.unknown_id), ids.row_splits) > 0

    def cost(self, words: tf.Tensor) -> tf.Tensor:
        """An estimate of the negative log-probability by Zipf's law, since frequent tokens have low ids."""
        ids = self._tokenizer.tokenize(words)
        return _sums(tf.math.log(tf.cast(ids.values + 1, tf.float64)) + _COST_PER_TOKEN, ids.row_splits)


def _sums(values: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    # Whole hundredths add up exactly, so a word's sum does not depend on the words before it.
    totals = tf.pad(tf.cumsum(tf.cast(100 * tf.cast(values, tf.float64), tf.int64)), [(1, 0)])
    return tf.cast(tf.gather(totals, splits[1:]) - tf.gather(totals, splits[:-1]), tf.float32) / 100
