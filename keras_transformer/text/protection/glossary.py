"""Finding the terms of a glossary among words."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_transformer.errors import InputError, require
from keras_transformer.text.markers import any_in, contains, following, look_up, select, sum_before
from keras_transformer.text.protection.letter_case import lower
from keras_transformer.text.protection.words import SPACED, Kind, Words, split_words, without_invisibles
from keras_transformer.text.sentences import is_blank, one_line
from keras_transformer.text.tokenizer import as_strings, valid_utf8

MAX_TERM_WORDS = 50
# The hash of a phrase is the sum of the hashes of its words, each times the factor for its place.
_HASH_RANGE = 2**48
_FACTORS = np.arange(1, 2 * MAX_TERM_WORDS, 2, dtype=np.int64)


class Glossary:
    """A term in lower case matches in any case. Another matches as it is written, and in capitals."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self.terms = dict(terms)
        for entry in self.terms.items():
            require(all(isinstance(side, str) for side in entry), "glossary", "strings for strings", entry)
        sources = _cleaned([*self.terms, *(source.upper() for source in self.terms)])
        targets = _cleaned(2 * list(self.terms.values()))
        words = split_words(sources)
        lengths = np.bincount(words.sentences, minlength=len(sources))
        for index in np.flatnonzero(
            (is_blank(sources) | is_blank(targets)).numpy() | (lengths > MAX_TERM_WORDS)
        ):
            entry = list(self.terms.items())[index % len(self.terms)]
            raise InputError(f"The glossary's entry {entry!r} is blank, or has over {MAX_TERM_WORDS} words.")

        places = sum_before(tf.ones_like(words.sentences), words.sentences)
        hashes = tf.math.segment_sum(_hashes(words.readings) * tf.gather(_FACTORS, places), words.sentences)
        self._hashes, first = np.unique(hashes, return_index=True)
        self._targets = tf.concat([tf.gather(targets, first), [""]], 0)
        self._first_words = np.unique(_hashes(lower(select(words.readings, words.is_first()))))
        self._longest = int(lengths.max())

    def could_match(self, texts: tf.Tensor) -> tf.Tensor:
        """A quick test: whether each text has a word with which a term begins."""
        words = split_words(lower(texts))
        begins = look_up(self._first_words, _hashes(words.texts)) < len(self._first_words)
        return any_in(begins, words.sentences, tf.size(texts))

    def mark_terms(self, words: Words) -> tuple[Words, tf.Tensor]:
        """Turn the first word of each term into a `TERM`, and give the mask of the terms' other words."""
        found = tf.where(
            (exact := self._phrases(words, words.readings)) < len(self._hashes),
            exact,
            self._phrases(words, lower(words.readings)),
        )
        lengths = _longest_first(found < len(self._hashes))
        entries = tf.gather(found, tf.maximum(lengths - 1, 0), batch_dims=1)
        marked = words.turned_into(Kind.TERM, lengths > 0)
        texts = tf.where(lengths > 0, tf.gather(self._targets, entries), words.texts)
        is_inside = _covered(lengths) & (lengths == 0)
        return marked._replace(texts=tf.where(is_inside, "", texts)), is_inside

    def _phrases(self, words: Words, readings: tf.Tensor) -> tf.Tensor:
        """`(words, longest)`: the entry for the phrase of each length that starts at each word."""
        count = tf.size(readings)
        places = tf.range(count)[:, None] + tf.range(self._longest)
        members = tf.minimum(places, count - 1)
        hashes = tf.cumsum(tf.gather(_hashes(readings), members) * _FACTORS[: self._longest], 1)
        entries = tf.reshape(look_up(self._hashes, tf.reshape(hashes, (-1,))), (-1, self._longest))
        is_whole = (places < count) & tf.equal(tf.gather(words.sentences, members), words.sentences[:, None])
        # "MP" is no term in "MP3", nor "user" in "user_name", nor "can" in "can't".
        continues = words.touches(f"{SPACED}|_") & contains(words.readings, f"^(?:{SPACED}|_)")
        continues |= contains(words.readings, "['’]") & (lower(following(words.readings, "")) == "t")
        is_whole &= ~continues[:, None] & ~tf.gather(following(continues, False), members)
        return tf.where(is_whole, entries, len(self._hashes))


def _cleaned(texts: list[str]) -> tf.Tensor:
    return tensorflow_text.normalize_utf8(one_line(without_invisibles(valid_utf8(as_strings(texts)))), "NFC")


def _hashes(words: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(tf.strings.regex_replace(words, "’", "'"), _HASH_RANGE)


def _longest_first(is_term: tf.Tensor) -> tf.Tensor:
    """Choose among overlapping terms: the longest, and then the first. Gives the length at each start."""
    count, longest = tf.shape(is_term)[0], is_term.shape[1]
    starts = tf.range(count)

    def sums(flags: tf.Tensor, first: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        totals = tf.pad(tf.cumsum(tf.cast(flags, tf.int32)), [(1, 0)])
        return tf.gather(totals, tf.minimum(end, count)) - tf.gather(totals, tf.maximum(first, 0))

    def choose(lengths: tf.Tensor, is_free: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        length = tf.reduce_max(tf.where(is_free, tf.range(1, longest + 1), 0))
        candidates = is_free[:, length - 1]
        chosen = candidates & (sums(candidates, starts - length + 1, starts) == 0)
        lengths = tf.where(chosen, length, lengths)
        overlaps = sums(_covered(lengths), starts[:, None], starts[:, None] + tf.range(1, longest + 1))
        return lengths, is_free & (overlaps == 0)

    shapes = (tf.TensorShape([None]), tf.TensorShape([None, longest]))
    state = (tf.zeros_like(starts), is_term)
    return tf.while_loop(lambda _, is_free: tf.reduce_any(is_free), choose, state, shapes)[0]


def _covered(lengths: tf.Tensor) -> tf.Tensor:
    """Which words belong to a term, given the length of the term that starts at each."""
    count, is_start = tf.size(lengths), tf.sign(lengths)
    ending = tf.math.unsorted_segment_sum(is_start, tf.range(count) + lengths, count + 1)[:-1]
    return tf.cumsum(is_start - ending) > 0
