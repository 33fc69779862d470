"""What each row asks of its search: its options, and the prefix with which its translation must begin.

They are tensors with an entry for each row, so that new values need no new trace.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.graphs import after_bytes
from keras_transformer.options.search import SearchOptions, SentenceOptions, seed_of_row
from keras_transformer.search.rules import ForcedPrefix, spell
from keras_transformer.search.step import NO_TOKEN
from keras_transformer.text.markers import CUT, any_in, contains, following, join, rewrite, sum_before
from keras_transformer.text.sentences import one_line, split_sentences
from keras_transformer.text.tokenizer import TokenLists, as_strings, as_utf8, valid_utf8

NUMBERS = (*(name for name in SentenceOptions.declared() if name != "banned_words"), "batch_size")
_MAY_BE_NONE = {name for name in NUMBERS if SearchOptions.declared()[name].may_be_none}
UNSET = -1.0  # Stands for None. No option may be negative.
_OPEN_TOKENS = 3  # Of a prefix's last word, which the model may spell in another way.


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
        if name in _MAY_BE_NONE:
            column = tf.where(tf.equal(column, UNSET), np.float64(unset), column)
        return tf.cast(column, dtype)

    def changed(self, name: str, values: tf.Tensor) -> "RowOptions":
        is_column = np.array(NUMBERS) == name
        return self._replace(numbers=tf.where(is_column, tf.cast(values, tf.float64)[:, None], self.numbers))

    def at(self, rows: tf.Tensor) -> "RowOptions":
        return RowOptions(*(tf.gather(field, rows) for field in self))

    def for_sentences(self, rows: tf.Tensor, is_plain: tf.Tensor) -> "RowOptions":
        """The options of each sentence, given its row. Only a plain row keeps its prefix as it is."""
        return self._replace(prefixes=tf.where(is_plain, self.prefixes, "")).at(rows)


def _row(options: SearchOptions) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and the banned words of one row."""
    values = [getattr(options, name) for name in NUMBERS]
    numbers = np.array([[UNSET if value is None else value for value in values]], np.float64)
    words = "\n".join(" ".join(word.split()) for word in options.banned_words)
    return numbers, np.array([as_utf8(words)], object)


class PrefixShares(NamedTuple):
    """What the prefix of its row means for each sentence."""

    texts: tf.Tensor  # How its translation must begin. A closing space means that the last word is whole.
    written: tf.Tensor  # The whole prefix as it was given, in the sentence in which it ends.
    is_covered: tf.Tensor  # The prefix holds all of its translation.


def share_out(prefixes: tf.Tensor, rows: tf.Tensor, splits_sentences: bool) -> PrefixShares:
    """The nth sentence of a prefix goes to the nth of its row, and any further ones go to the last."""
    count = tf.size(rows)

    def divide() -> PrefixShares:
        # A capital stands for the text to come, so that a sentence that is followed by a space has ended.
        is_closed = contains(prefixes, r"[^\pZ\s][\pZ\s]+$")
        lines = one_line(prefixes) + tf.where(is_closed, " X", "")
        parts, owners = split_sentences(lines) if splits_sentences else (lines, tf.range(tf.size(lines)))
        first, last = (reduce(tf.range(count), rows) for reduce in (tf.math.segment_min, tf.math.segment_max))
        places = tf.gather(first, owners) + sum_before(tf.ones_like(owners), owners)
        places = tf.minimum(places, tf.gather(last, owners))
        is_last = tf.not_equal(owners, following(owners, -1))
        endings = tf.where(is_last, tf.where(tf.gather(is_closed, owners), CUT, ""), " ")
        texts = rewrite(join(parts + endings, places, count), [(f"X{CUT}", "")])
        ends_here = any_in(is_last, places, count)
        is_covered = any_in(~is_last, places, count) & ~ends_here
        return PrefixShares(
            tf.where(ends_here, texts, ""), tf.where(ends_here, tf.gather(prefixes, rows), ""), is_covered
        )

    blank = tf.fill((count,), "")
    nothing = PrefixShares(blank, blank, tf.zeros((count,), tf.bool))
    shares = tf.cond(tf.reduce_any(tf.not_equal(prefixes, "")), divide, lambda: nothing)
    return PrefixShares(*(tf.reshape(field, (-1,)) for field in shares))


class TargetPrefixes(NamedTuple):
    """The prefix of each sentence, with its tokens."""

    shares: PrefixShares
    tokens: TokenLists

    def rule(self, spellings: tf.Tensor, chosen: tf.Tensor) -> ForcedPrefix:
        """Force all tokens but the last few of an unfinished word, of which only the text is forced."""
        ids, texts = self._spelt(spellings, chosen)
        lengths, places = tf.gather(self.tokens.lengths, chosen), tf.range(tf.shape(ids)[1])
        pieces = tf.gather(spellings, tf.maximum(ids, 0))
        word_starts = tf.where(tf.equal(tf.strings.substr(pieces, 0, 1), " "), places, 0)
        # No text could ask for an unknown token, so it is forced.
        starts = tf.where(ids > NO_TOKEN, tf.where(tf.equal(pieces, ""), places + 1, word_starts), 0)
        forced = tf.maximum(tf.reduce_max(starts, 1), lengths - _OPEN_TOKENS)
        forced = tf.where(self.is_closed(chosen), lengths, forced)
        ids = tf.where(places < forced[:, None], ids, NO_TOKEN)[:, : tf.reduce_max(forced)]
        return ForcedPrefix(spellings, ids, texts, lengths)

    def rests(
        self, spellings: tf.Tensor, chosen: tf.Tensor, ids: tf.Tensor, lengths: tf.Tensor, texts: tf.Tensor
    ) -> tf.Tensor:
        """Replace each of `texts` that has a prefix by what follows that prefix.

        The texts are translations of the `chosen` sentences, and each has `lengths` of the flat `ids`.
        """
        is_given = tf.gather(self.tokens.lengths, chosen) > 0

        def after_prefixes() -> tf.Tensor:
            count = tf.size(lengths)
            whole = join(tf.gather(spellings, ids), tf.repeat(tf.range(count), lengths), count)
            rests = after_bytes(whole, tf.strings.length(self._spelt(spellings, chosen)[1]))
            # `one_line` would strip the space with which the rest may begin.
            return tf.where(is_given, tf.strings.substr(one_line("." + valid_utf8(rests)), 1, -1), texts)

        return tf.cond(tf.reduce_any(is_given), after_prefixes, lambda: texts)

    def _spelt(self, spellings: tf.Tensor, chosen: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ids = self.tokens.padded(chosen, NO_TOKEN, NO_TOKEN)
        return ids, spell(spellings, ids) + tf.where(self.is_closed(chosen), " ", "")

    def is_closed(self, chosen: tf.Tensor) -> tf.Tensor:
        return contains(tf.gather(self.shares.texts, chosen), " $")
