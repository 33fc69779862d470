"""Giving a sentence in capitals or in Title Case the ordinary case that the model learnt from."""

import tensorflow as tf

from keras_transformer.text.markers import contains, matches, sum_before
from keras_transformer.text.protection.spelling import Spelling
from keras_transformer.text.protection.words import Words

_MINOR_WORDS = "a|an|the|and|but|or|nor|as|at|by|for|in|of|off|on|to|up|via|vs|with|from|into|over"
# A cheap sign of ordinary case: a long word in lower case, which is not one of the above.
SMALL_WORD = r" [^\P{Ll}fiow]\p{Ll}{3}| \p{Ll}{5}|\p{Lo}"
_CAPITALIZED = r"\p{Lu}[\p{Ll}\pM]*"
# What a form must save, in the units of `Spelling.cost`, to be chosen over the lower-case one.
_COST_OF_CAPITAL, _COST_OF_CAPITALS = 0.5, 1.0


def lower(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.lower(texts, "utf-8")


def upper(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.upper(texts, "utf-8")


def capitalized(texts: tf.Tensor) -> tf.Tensor:
    return upper(tf.strings.substr(texts, 0, 1, "UTF8_CHAR")) + tf.strings.regex_replace(texts, "^.", "")


def is_in_capitals(sentences: tf.Tensor) -> tf.Tensor:
    """A few small letters, as in "McDONALD", do not count against it."""
    small, large = (_count(sentences, letters) for letters in ("Ll", "Lu"))
    return (large >= 2) & (10 * small < large) & (_count(sentences, "Lo") == 0)


def is_in_title_case(sentences: tf.Tensor) -> tf.Tensor:
    """Fewer than four capitalised words are as likely to be a name, as in "The White House"."""
    without_minor_words = tf.strings.regex_replace(sentences, rf" (?:{_MINOR_WORDS})\b", "")
    has_small_word = contains(without_minor_words, r"(?:^| )\p{Ll}+(?:\PL|$)|\p{Lo}")
    return ~has_small_word & contains(sentences, r"\p{Lu}(?:.* \pP*\p{Lu}){3}")


def in_ordinary_case(
    words: Words, in_capitals: tf.Tensor, in_title_case: tf.Tensor, spelling: Spelling
) -> Words:
    """Choose for each word of such sentences the case in which the vocabulary knows it best."""
    is_capitals = tf.gather(in_capitals, words.sentences) & matches(words.readings, r"[\p{Lu}\pM]+")
    is_title = tf.gather(in_title_case, words.sentences) & matches(words.readings, _CAPITALIZED)
    given = tf.where(is_capitals | is_title, words.readings, "")
    forms = tf.stack([lower(given), capitalized(lower(given)), given], 1)
    costs = tf.reshape(spelling.cost(tf.reshape(forms, (-1,))), (-1, 3))
    best = tf.argmin(costs + tf.constant([0, _COST_OF_CAPITAL, _COST_OF_CAPITALS]), 1, tf.int32)

    is_suffix = words.touches(r"['’\d]") & matches(given, "S|T|D|M|LL|RE|VE|ST|ND|RD|TH")
    is_first = tf.equal(
        sum_before(tf.cast(contains(words.readings, r"[\pL\pN]"), tf.int32), words.sentences), 0
    )
    best = tf.where(is_suffix, 0, tf.where(is_first, tf.maximum(best, 1), best))
    return words._replace(
        readings=tf.where(is_capitals | is_title, tf.gather(forms, best, batch_dims=1), words.readings)
    )


def _count(texts: tf.Tensor, category: str) -> tf.Tensor:
    return tf.strings.length(tf.strings.regex_replace(texts, rf"\P{{{category}}}+", ""), unit="UTF8_CHAR")
