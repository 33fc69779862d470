"""Sentences as one flat table of words. A punctuation mark, a span and a Chinese character are words too."""

import enum
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.text.markers import (
    CUT,
    contains,
    indices_of,
    join,
    previous,
    rewrite,
    select,
    split,
    sum_before,
)
from keras_transformer.text.sentences import INVISIBLE

MAX_WORDS = 1024  # Numbers, terms and unknown characters are looked after this far into a sentence.

NUMBER = r"\d{1,3}(?:[\p{Zs}']\d{3})+(?:[.,]\d+)?\b|\d+(?:[.,]\d+)*"
_SPACED_LETTER = r"[^\PL\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = rf"X\d+|{NUMBER}|{_SPACED_LETTER}(?:{_SPACED_LETTER}|[\pM\x{{200c}}\x{{200d}}])*|\pL\pM*|[^ ]"
_AS_THE_MODEL_SEES = ((f"[{INVISIBLE}]", ""), (r"[\p{Zs}]{2,}|[^\P{Zs} ]", " "), (r"[\x{2010}\x{2011}]", "-"))
# A separator before three digits groups them, unless it follows a lone zero or a separator of another kind.
_NUMBER_KEY = (
    (r"(^0|[\p{Zs}',]\d{3})\.|(^0|[\p{Zs}'.]\d{3}),", r"\1\2;"),
    (r"[\p{Zs}'.,](\d{3})\b", r"\1"),
    ("[.,]", ";"),
)
SPACED = r"[\p{Lu}\p{Ll}\d]"  # What words are made of, in scripts that put spaces between them.


class Kind(enum.IntEnum):
    PLAIN = 0
    NUMBER = 1  # Of three or more digits.
    TERM = 2  # Of the glossary.
    SPAN = 3
    COUNT = 4  # A span that stands for a number, such as `%d`.
    # The model never sees the rest.
    MARK = 5
    OPEN = 6
    CLOSE = 7


class Words(NamedTuple):
    """Each field has an entry for each word."""

    sentences: tf.Tensor  # The index of its sentence.
    gaps: tf.Tensor  # The space before it, or "".
    readings: (
        tf.Tensor
    )  # What it is to the model: in ordinary case, and with references such as `&amp;` read.
    texts: tf.Tensor  # What comes back: the word as it was written, or the translation of a term.
    kinds: tf.Tensor

    def at(self, indices: tf.Tensor) -> "Words":
        return Words(*(tf.gather(column, indices) for column in self))

    def are(self, *kinds: Kind) -> tf.Tensor:
        return tf.gather([kind in kinds for kind in Kind], self.kinds)

    def is_first(self) -> tf.Tensor:
        return tf.not_equal(self.sentences, previous(self.sentences, -1))

    def is_early(self) -> tf.Tensor:
        return sum_before(tf.ones_like(self.sentences), self.sentences) < MAX_WORDS

    def touches(self, pattern: str) -> tf.Tensor:
        """Which words follow, without a space, one that ends in `pattern`."""
        return (self.gaps == "") & ~self.is_first() & contains(previous(self.readings, ""), f"(?:{pattern})$")

    def turned_into(self, kind: Kind, where: tf.Tensor) -> "Words":
        return self._replace(kinds=tf.where(where, kind.value, self.kinds))

    def merged(self, joins_previous: tf.Tensor) -> "Words":
        """Make one word of each run. It has the kind of the run's first word."""
        first = indices_of(~joins_previous)
        runs = tf.cumsum(tf.cast(~joins_previous, tf.int32)) - 1
        inner_gaps = tf.where(joins_previous, self.gaps, "")
        return self.at(first)._replace(
            readings=join(inner_gaps + self.readings, runs, tf.size(first)),
            texts=join(inner_gaps + self.texts, runs, tf.size(first)),
        )


def without_invisibles(texts: tf.Tensor) -> tf.Tensor:
    """Drop soft hyphens and zero-width spaces, and make other kinds of space and hyphen plain ones."""
    return rewrite(texts, _AS_THE_MODEL_SEES)


def split_words(sentences: tf.Tensor) -> Words:
    pieces, owners = split(tf.strings.regex_replace(sentences, f" *(?:{_WORD})", rf"\0{CUT}"))
    texts = tf.strings.regex_replace(pieces, "^ +", "")
    gaps, is_word = tf.where(tf.equal(pieces, texts), "", " "), tf.not_equal(texts, "")
    owners, gaps, texts = (select(column, is_word) for column in (owners, gaps, texts))
    return Words(owners, gaps, texts, texts, tf.zeros_like(owners))


def number_keys(words: tf.Tensor) -> tf.Tensor:
    """A form in which 1,234.5 and 1 234,5 are equal, and differ from 123.45."""
    return rewrite(words, _NUMBER_KEY)
