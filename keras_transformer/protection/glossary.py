"""Finding the terms of a glossary among words."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_transformer.errors import InputError, require
from keras_transformer.protection.words import (
    SPACED,
    WordKind,
    Words,
    lower,
    split_words,
    upper,
    without_invisibles,
)
from keras_transformer.text.markers import any_in, contains, following, look_up, select, sum_before
from keras_transformer.text.sentences import is_blank, one_line
from keras_transformer.text.tokenizer import as_strings, valid_utf8

MAX_TERM_WORDS, MAX_ROW_TERM_WORDS = 50, 8
MAX_ROW_TERM_BYTES = 200  # Of its translation, which a row may ask for thousands of times.
# A multiple of this is added to the hashes of a row's own terms, so that they match in no other row.
_ROW_SALT = 0x9E3779B97
# The hash of a phrase is the sum of the hashes of its words, each times the factor for its place.
_HASH_RANGE = 2**48
_FACTORS = np.arange(1, 2 * MAX_TERM_WORDS, 2, dtype=np.int64)


class RowTerms(NamedTuple):
    """Terms that each hold for one row of a request."""

    sources: tf.Tensor
    targets: tf.Tensor
    rows: tf.Tensor

    @classmethod
    def none(cls) -> "RowTerms":
        return cls(*(tf.zeros((0,), dtype) for dtype in (tf.string, tf.string, tf.int32)))

    def are_unusable(self) -> tf.Tensor:
        sources = _cleaned(self.sources)
        return (
            is_blank(sources)
            | is_blank(_cleaned(self.targets))
            | (_word_counts(sources) > MAX_ROW_TERM_WORDS)
            | (tf.strings.length(self.targets) > MAX_ROW_TERM_BYTES)
        )


class Glossary(NamedTuple):
    """A term in lower case matches in any case. Another matches as it is written, and in capitals.

    It holds only tensors, so another glossary needs no new trace.
    """

    hashes: tf.Tensor  # Of each term.
    targets: tf.Tensor  # The translation of each term, and then an empty one for a phrase that is no term.
    first_words: tf.Tensor  # The hashes of the words with which terms begin, in lower case.
    longest: tf.Tensor  # The most words in a term.
    own_rows: tf.Tensor  # The rows that have terms of their own.

    @classmethod
    @functools.cache
    def empty(cls) -> "Glossary":
        with tf.init_scope():
            no_hashes = tf.constant([], tf.int64)
            return cls(no_hashes, tf.constant([""]), no_hashes, tf.constant(1), tf.constant([], tf.int32))

    @classmethod
    def of(cls, terms: Mapping[str, str]) -> "Glossary":
        if not terms:
            return cls.empty()
        no_rows = cls.empty().own_rows
        for entry in terms.items():
            require(all(isinstance(side, str) for side in entry), "glossary", "strings for strings", entry)
        sources = _cleaned(as_strings([*terms, *(source.upper() for source in terms)]))
        targets = _cleaned(as_strings(2 * list(terms.values())))
        words, lengths = split_words(sources), _word_counts(sources)
        for index in np.flatnonzero(is_blank(sources) | is_blank(targets) | (lengths > MAX_TERM_WORDS)):
            entry = list(terms.items())[index % len(terms)]
            raise InputError(f"The glossary's entry {entry!r} is blank, or has over {MAX_TERM_WORDS} words.")
        first_words = tf.unique(_hashes(lower(select(words.readings, words.is_first())))).y
        return cls(*_distinct(_phrase_hashes(sources), targets), first_words, tf.reduce_max(lengths), no_rows)

    def with_row_terms(self, terms: RowTerms) -> "Glossary":
        """This glossary, in which some rows also have terms of their own. Those come first."""
        sources, targets = _cleaned(terms.sources), _cleaned(terms.targets)
        hashes = _phrase_hashes(tf.concat([sources, upper(sources)], 0)) + _salts(tf.tile(terms.rows, [2]))
        hashes, targets = _distinct(
            tf.concat([hashes, self.hashes], 0), tf.concat([targets, targets, self.targets[:-1]], 0)
        )
        return Glossary(
            hashes, targets, self.first_words, tf.maximum(self.longest, MAX_ROW_TERM_WORDS), terms.rows
        )

    def could_match(self, texts: tf.Tensor) -> tf.Tensor:
        """A quick test: whether each text has terms of its own, or a word with which a term begins."""

        def look() -> tf.Tensor:
            words, count = split_words(lower(texts)), tf.size(texts)
            begins = look_up(self.first_words, _hashes(words.texts)) < tf.size(self.first_words)
            has_own = any_in(tf.ones_like(self.own_rows), self.own_rows, count)
            return has_own | any_in(begins, words.sentences, count)

        return tf.cond(tf.size(self.hashes) > 0, look, lambda: tf.zeros_like(texts, tf.bool))

    def mark_terms(self, words: Words, rows: tf.Tensor) -> tuple[Words, tf.Tensor]:
        """Turn the first word of each term into a `TERM`, and give the mask of the terms' other words.

        `rows` has the row of each word. With the glossary {"red dog": "Rothund"}, these are the `texts`:

        "A", "red", "dog", "." -> "A", "Rothund", "", "."
        """

        def mark() -> tuple[Words, tf.Tensor]:
            found = self._phrases(words, [words.readings, lower(words.readings)], _salts(rows))
            lengths = _longest_first(found < tf.size(self.hashes))
            entries = tf.gather(found, tf.maximum(lengths - 1, 0), batch_dims=1)
            marked = words.turned_into(WordKind.TERM, lengths > 0)
            texts = tf.where(lengths > 0, tf.gather(self.targets, entries), words.texts)
            is_inside = _covered(lengths) & (lengths == 0)
            return marked._replace(texts=tf.where(is_inside, "", texts)), is_inside

        return tf.cond(tf.size(self.hashes) > 0, mark, lambda: (words, tf.zeros_like(rows, tf.bool)))

    def _phrases(self, words: Words, readings: list[tf.Tensor], salts: tf.Tensor) -> tf.Tensor:
        """`(words, longest)`: the entry for the phrase of each length that starts at each word.

        A row's own term is preferred, and then one that matches an earlier one of the `readings`.
        """
        count, missing = tf.size(words.readings), tf.size(self.hashes)
        places = tf.range(count)[:, None] + tf.range(self.longest)
        members = tf.minimum(places, count - 1)
        factors = tf.gather(_FACTORS, tf.range(self.longest))
        keys = [tf.cumsum(tf.gather(_hashes(each), members) * factors, 1) for each in readings]
        keys = [*(each + salts[:, None] for each in keys), *keys]
        found = look_up(self.hashes, tf.reshape(tf.stack(keys), (-1,)))
        choices = tf.unstack(tf.reshape(found, (len(keys), count, self.longest)), len(keys))
        entries = functools.reduce(lambda first, second: tf.where(first < missing, first, second), choices)
        is_whole = (places < count) & tf.equal(tf.gather(words.sentences, members), words.sentences[:, None])
        # "MP" is no term in "MP3", nor "user" in "user_name", nor "can" in "can't".
        continues = words.touches(f"{SPACED}|_") & contains(words.readings, f"^(?:{SPACED}|_)")
        continues |= contains(words.readings, "['’]") & (lower(following(words.readings, "")) == "t")
        is_whole &= ~continues[:, None] & ~tf.gather(following(continues, False), members)
        return tf.where(is_whole, entries, missing)


def _cleaned(texts: tf.Tensor) -> tf.Tensor:
    return tensorflow_text.normalize_utf8(one_line(without_invisibles(valid_utf8(texts))), "NFC")


def _word_counts(texts: tf.Tensor) -> tf.Tensor:
    owners = split_words(texts).sentences
    return tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, tf.size(texts))


def _phrase_hashes(phrases: tf.Tensor) -> tf.Tensor:
    words = split_words(phrases)
    places = sum_before(tf.ones_like(words.sentences), words.sentences)
    weighted = _hashes(words.readings) * tf.gather(_FACTORS, tf.minimum(places, MAX_TERM_WORDS - 1))
    return tf.math.unsorted_segment_sum(weighted, words.sentences, tf.size(phrases))


def _salts(rows: tf.Tensor) -> tf.Tensor:
    return tf.cast(rows + 1, tf.int64) * _ROW_SALT


def _distinct(hashes: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each hash once, with the first target that it has. An empty target follows, for a miss."""
    distinct, places = tf.unique(hashes)
    first = tf.math.unsorted_segment_min(tf.range(tf.size(hashes)), places, tf.size(distinct))
    return distinct, tf.concat([tf.gather(targets, first), [""]], 0)


def _hashes(words: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(tf.strings.regex_replace(words, "’", "'"), _HASH_RANGE)


def _longest_first(is_term: tf.Tensor) -> tf.Tensor:
    """Choose among overlapping terms: the longest, and then the first. Gives the length at each start."""
    count, longest = tf.shape(is_term)[0], tf.shape(is_term)[1]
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

    shapes = (tf.TensorShape([None]), tf.TensorShape([None, None]))
    state = (tf.zeros_like(starts), is_term)
    return tf.while_loop(lambda _, is_free: tf.reduce_any(is_free), choose, state, shapes)[0]


def _covered(lengths: tf.Tensor) -> tf.Tensor:
    """Which words belong to a term, given the length of the term that starts at each."""
    count, is_start = tf.size(lengths), tf.sign(lengths)
    ending = tf.math.unsorted_segment_sum(is_start, tf.range(count) + lengths, count + 1)[:-1]
    return tf.cumsum(is_start - ending) > 0
