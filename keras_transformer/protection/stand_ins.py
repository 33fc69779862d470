"""What the model sees in place of each word, and whether its translation has kept that.

A model copies a short code or a small number far more reliably than a placeholder or a long number. A word
that a translation loses is shown in its next form, and the sentence is translated again.
"""

import enum
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.protection.spans import POSITIONAL
from keras_transformer.protection.words import SPACED, Kind, Words, capitalized, number_keys, split_words
from keras_transformer.tensors import for_each
from keras_transformer.text.markers import contains, following, indices_of, look_up, sum_before


class Form(enum.IntEnum):
    OWN = 0
    TARGET = 1  # The translation of a term, put into the source.
    CODE = 2  # Such as "X47".
    DIGITS = 3  # Such as "47".
    LEFT_OUT = 4  # The last resort, which cannot fail: the word is put back by the model's attention.


ROUNDS = 4
_FORMS = {
    Kind.PLAIN: [Form.OWN] * ROUNDS,
    Kind.NUMBER: [Form.OWN, Form.DIGITS, Form.CODE, Form.LEFT_OUT],
    Kind.TERM: [Form.OWN, Form.TARGET, Form.CODE, Form.LEFT_OUT],
    Kind.SPAN: [Form.CODE, Form.DIGITS, Form.LEFT_OUT, Form.LEFT_OUT],
    Kind.COUNT: [Form.DIGITS, Form.CODE, Form.LEFT_OUT, Form.LEFT_OUT],
}
GUARDED = (Kind.NUMBER, Kind.TERM, Kind.SPAN, Kind.COUNT)
# These are no hour, no day of a month and no round number, which a model might rewrite or spell out.
_NUMBERS = [str(number) for number in sorted(range(32, 100), key=lambda n: n * 29 % 67) if number % 5]


class Shown(NamedTuple):
    """For each word, its form, and its text in the model's input with the space before it."""

    forms: tf.Tensor
    texts: tf.Tensor

    def at(self, indices: tf.Tensor) -> "Shown":
        return Shown(tf.gather(self.forms, indices), tf.gather(self.texts, indices))

    def are(self, *forms: Form) -> tf.Tensor:
        return tf.gather([form in forms for form in Form], self.forms)


class Found(NamedTuple):
    places: tf.Tensor  # For each source word, the target word that stands for it, or -1.
    is_missing: tf.Tensor  # For each source word: it must come back, and the translation lacks it.
    is_repeated: tf.Tensor  # For each source word: the translation has it too often.
    is_surplus: tf.Tensor  # For each target word: it is a repetition of that kind, or out of order.


def free_numbers(words: Words, count: tf.Tensor) -> tf.Tensor:
    """For each guarded word, two digits that nothing else in its sentence has, or "" if none are left."""
    size = len(_NUMBERS)
    used = look_up(_NUMBERS, tf.strings.regex_replace(words.readings, "^X", ""))
    uses = tf.math.unsorted_segment_sum(
        tf.ones_like(used), words.sentences * (size + 1) + used, count * (size + 1)
    )
    is_free, order = tf.math.top_k(tf.cast(tf.reshape(uses, (-1, size + 1))[:, :size] == 0, tf.int32), size)
    choices = tf.pad(tf.where(is_free > 0, order, size), [(0, 0), (0, 1)], constant_values=size)
    ranks = tf.minimum(sum_before(tf.cast(words.are(*GUARDED), tf.int32), words.sentences), size)
    return tf.gather([*_NUMBERS, ""], tf.gather_nd(choices, tf.stack([words.sentences, ranks], 1)))


def show(words: Words, numbers: tf.Tensor, failures: tf.Tensor) -> Shown:
    """The form of each word, given how often a translation has lost it."""
    table = [[form.value for form in _FORMS.get(kind, [Form.LEFT_OUT] * ROUNDS)] for kind in Kind]
    forms = tf.gather_nd(table, tf.stack([words.kinds, failures], 1))
    forms = tf.where((forms >= Form.CODE.value) & (numbers == ""), Form.LEFT_OUT.value, forms)
    # A stand-in must not run into the word before it, nor two words into each other where a mark stood.
    apart = tf.where(words.touches(SPACED), " ", "")
    parts_words = words.are(Kind.MARK) & contains(following(words.readings, ""), f"^{SPACED}")
    left_out = tf.where(parts_words, apart, "")
    choices = [words.readings, words.texts, apart + "X" + numbers, apart + numbers, left_out]
    return Shown(forms, words.gaps + tf.gather(tf.stack(choices, 1), forms, batch_dims=1))


def find(words: Words, shown: Shown, target: Words) -> Found:
    """Look for the guarded words of one sentence in one of its translations."""
    is_term = words.are(Kind.TERM) & shown.are(Form.OWN, Form.TARGET)
    is_copied = words.are(*GUARDED) & ~is_term & ~shown.are(Form.LEFT_OUT)
    keys = tf.where(is_term, words.texts, number_keys(tf.strings.strip(shown.texts)))
    order = tf.range(tf.size(keys))
    is_earlier = order < order[:, None]
    is_same = tf.equal(keys, keys[:, None]) & tf.equal(is_term, is_term[:, None]) & (is_term | is_copied)
    ranks = tf.reduce_sum(tf.cast(is_earlier & is_same, tf.int32), 1)

    is_equal = is_copied[:, None] & tf.equal(keys[:, None], number_keys(target.texts))
    is_match = is_equal & tf.equal(tf.cumsum(tf.cast(is_equal, tf.int32), 1, exclusive=True), ranks[:, None])
    places = tf.reduce_sum(tf.where(is_match, tf.range(tf.size(target.texts)) + 1, 0), 1) - 1
    is_positional = is_positional_placeholder(words)
    is_overtaken = tf.reduce_any(is_earlier & is_positional & (places > places[:, None]), 1)
    places = tf.where(is_positional & is_overtaken, -1, places)
    is_surplus = tf.reduce_any(is_equal, 0) & ~tf.reduce_any(is_match & (places >= 0)[:, None], 0)

    is_used = is_term & (count_uses(tf.where(is_term, words.texts, ""), target) > ranks)
    is_missing = words.are(*GUARDED) & (places < 0) & ~is_used
    return Found(places, is_missing, tf.reduce_any(is_equal & is_surplus, 1), is_surplus)


def find_lost(words: Words, shown: Shown, translation: tf.Tensor) -> tf.Tensor:
    """Which words of one sentence its translation lacks, or has too often."""
    found = find(words, shown, split_words(translation[None]))
    return found.is_missing | found.is_repeated


def is_positional_placeholder(words: Words) -> tf.Tensor:
    return words.are(Kind.SPAN, Kind.COUNT) & contains(words.texts, POSITIONAL)


def count_uses(terms: tf.Tensor, target: Words) -> tf.Tensor:
    """How often each term starts a word of one translation. It may be inflected, or begin with a capital."""
    translation = tf.strings.reduce_join(" " + target.texts)

    def count(term: tf.Tensor) -> tf.Tensor:
        spaced = tf.strings.reduce_join(" " + split_words(term[None]).texts)
        return tf.size(tf.raw_ops.StringSplitV2(input=translation[None], sep=spaced).values) - 1

    def add(index: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        term, capital = terms[index], capitalized(terms[index])
        total = count(term) + tf.where(tf.equal(term, capital), 0, count(capital))
        return tf.tensor_scatter_nd_update(counts, [[index]], [total])

    return for_each(indices_of(terms != ""), add, tf.zeros_like(terms, tf.int32))
