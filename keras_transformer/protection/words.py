"""Sentences as a table of words, with their letter case and what a vocabulary knows of them."""

import enum
import re
from typing import NamedTuple, cast

import tensorflow as tf

from keras_transformer.text.keras_vocabulary import UNKNOWN, KerasVocabulary
from keras_transformer.text.markers import (
    AMPERSAND,
    CUT,
    OPEN,
    SPAN_END,
    contains,
    indices_of,
    join,
    matches,
    previous,
    rewrite,
    select,
    split,
    sum_before,
)
from keras_transformer.text.sentences import INVISIBLE, Translations
from keras_transformer.text.tokenizer import Tokenizer

MAX_WORDS = 1024  # Numbers, terms and unknown characters are looked after this far into a sentence.

NUMBER = r"\d{1,3}(?:[\p{Zs}']\d{3})+(?:[.,]\d+)?\b|\d+(?:[.,]\d+)*"
TWELVE_HOUR_TIME = r"(?:1[0-2]|0?[1-9])(?:[:.][0-5]\d(?::[0-5]\d)?)? ?(?i:[ap](?:\.m\b\.?|m\b))"
DASH, SPELT_MINUS = "[-−–]", r"(?i:\b(?:minus|moins|menos|null\b|z[eé]ro\b))"
_START_OF_RANGE = r"\d(?: ?[ap]\.?m\.?| %|(?: (?:st|nd|rd|th))? \pL+)?$"  # As in "5", "9 am" and "3rd May".
_BEFORE_MINUTES = "(?i::| ?h ?| Uhr | heures? )"
_TIME = rf"{TWELVE_HOUR_TIME}|(?:[01]?\d|2[0-4])(?:{_BEFORE_MINUTES})[0-5]\d(?::[0-5]\d)?\b"
_SPACED_LETTER = r"[^\PL\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = rf"X\d+|{_TIME}|{NUMBER}|{_SPACED_LETTER}(?:{_SPACED_LETTER}|[\pM\x{{200c}}\x{{200d}}])*|\pL\pM*|[^ ]"
# A time ends before the full stop of its sentence, and before the German "am" of "um 12 am Montag".
_END_OF_TIME = (
    r"(\d ?[ap]\.m)(\.$)|(\d am (?:\w+day|Eastern|Central|Mountain|Pacific)\b)"
    r"|(\d)( am (?:\d|\p{Lu}\p{Ll}|\p{Ll}{2,}(?:st|lb|ig|nd|ch)en\b))"
)
_AS_THE_MODEL_SEES = ((f"[{INVISIBLE}]", ""), (r"[\p{Zs}]{2,}|[^\P{Zs} ]", " "), (r"[\x{2010}\x{2011}]", "-"))
# RE2 cannot add twelve. So one rule writes a table of the hours behind the time, and the next reads it:
# "5:30 pm" -> "3000 5p 12a=0 1a=1 ... 5p=17 ... 11p=23" -> "17:30"
_HOURS = {f"{hour % 12 or 12}{'ap'[hour // 12]}": hour for hour in range(24)}
_TO_24_HOURS = (
    (
        r"(?i)^0?(\d\d?)(?:[:.](\d\d(?::\d\d)?))? ?([ap])\.?m\.?$",
        r"\200 \1\3 " + " ".join(f"{name}={hour}" for name, hour in _HOURS.items()),
    ),
    (
        rf"(?i)^(\d\d(?::\d\d)?)\d* (?:{'|'.join(f'{name}(?: .*)? {name}=' for name in _HOURS)})(\d+).*",
        r"\2:\1",
    ),
)
# The decimal separator becomes ";". One that stands before three digits groups them instead, unless it
# follows a lone zero, four digits or a separator of another kind. In "1,208,40" neither is the decimal one.
_NUMBER_KEY = (
    (f"^{DASH}", "-"),
    (
        r"^(-?)(?:(0|\d{4,}|\d+(?:[\p{Zs}',]\d{3})+)\.|(0|\d{4,}|\d+(?:[\p{Zs}'.]\d{3})+),)(\d+)$"
        rf"|^(-?\d+)(?:[.,]|{_BEFORE_MINUTES})(\d\d?|\d{{4,}})$",
        r"\1\2\3\5;\4\6",
    ),
    (r"[\p{Zs}'.,](\d{3})\b|^0(\d)\b|;00$", r"\1\2"),
)
SPACED = r"[\p{Lu}\p{Ll}\d]"  # What words are made of, in scripts that put spaces between them.


class WordKind(enum.IntEnum):
    """What a word is to protection. The `GUARDED` kinds must come back from the model."""

    PLAIN = 0
    NUMBER = 1  # Of three or more digits, with decimals, or negative.
    TIME = 2  # With "am" or "pm".
    TERM = 3  # Of the glossary.
    SPAN = 4
    COUNT = 5  # A span that stands for a number, such as `%d`.
    # The model never sees the rest.
    MARK = 6
    OPEN = 7
    CLOSE = 8


GUARDED = (WordKind.NUMBER, WordKind.TIME, WordKind.TERM, WordKind.SPAN, WordKind.COUNT)


class Words(NamedTuple):
    """Each field has an entry for each word."""

    sentences: tf.Tensor  # The index of its sentence.
    gaps: tf.Tensor  # The space before it, or "".
    readings: tf.Tensor  # What the model reads: in ordinary case, and with `&` in place of `&amp;`.
    texts: tf.Tensor  # What comes back: the word as it was written, or the translation of a term.
    kinds: tf.Tensor

    def at(self, indices: tf.Tensor) -> "Words":
        return Words(*(tf.gather(column, indices) for column in self))

    def are(self, *kinds: WordKind) -> tf.Tensor:
        return tf.gather([kind in kinds for kind in WordKind], self.kinds)

    def is_first(self) -> tf.Tensor:
        return tf.not_equal(self.sentences, previous(self.sentences, -1))

    def is_early(self) -> tf.Tensor:
        return sum_before(tf.ones_like(self.sentences), self.sentences) < MAX_WORDS

    def touches(self, pattern: str) -> tf.Tensor:
        """Which words follow, without a space, one that ends in `pattern`."""
        return (self.gaps == "") & ~self.is_first() & contains(previous(self.readings, ""), f"(?:{pattern})$")

    def follow_minus(self) -> tf.Tensor:
        """Which words of a source touch a minus sign. In a translation any `DASH` will do.

        There is none in "5-7", "Covid-19" and "5 May -7 June".
        """
        last = previous(self.readings, "")
        before = previous(previous(last, ""), "") + " " + previous(last, "") + " " + last
        is_range = contains(before, _START_OF_RANGE) & ~matches(last, "to|and|or")
        is_apart = (self.gaps != "") & ~is_range
        may_be_sign = self.is_first() | is_apart | self.touches(rf"[(\[=\"'„“«»{OPEN}]")
        return self.touches("^[-−]") & previous(may_be_sign, False)

    def follow_with_currency(self, flags: tf.Tensor) -> tf.Tensor:
        """Which words touch a currency sign that has the flag, as the "5" of "-$5" does after a minus."""
        return self.touches(r"\p{Sc}") & previous(flags, False)

    def turned_into(self, kind: WordKind, where: tf.Tensor) -> "Words":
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
    """Words, numbers, times and single signs, all of them `PLAIN`.

    "It's 1,250 km by 5 pm." -> "It", "'", "s", "1,250", "km", "by", "5 pm", "."
    """
    rules = ((_END_OF_TIME, rf"\1\3\4{CUT}\2\5"), (f" *(?:{_WORD})", rf"\0{CUT}"))
    pieces, owners = split(rewrite(sentences, rules))
    texts = tf.strings.regex_replace(pieces, "^ +", "")
    gaps, is_word = tf.where(tf.equal(pieces, texts), "", " "), tf.not_equal(texts, "")
    owners, gaps, texts = (select(column, is_word) for column in (owners, gaps, texts))
    return Words(owners, gaps, texts, texts, tf.zeros_like(owners))


def on_24_hour_clock(words: tf.Tensor) -> tf.Tensor:
    """Rewrite the times with "am" or "pm", and leave other words alone: "12:15 am" -> "0:15"."""
    return rewrite(words, _TO_24_HOURS)


def number_keys(words: tf.Tensor) -> tf.Tensor:
    """A form that is the same for all the right ways to write one number or one time.

    "1,234.5", "1 234,5" -> "1234;5"     "5:30 pm", "17.30", "17 h 30" -> "17;30"     "5 pm", "17:00" -> "17"
    """
    return rewrite(on_24_hour_clock(words), _NUMBER_KEY)


# What the vocabulary knows.

_BLOCK_SIZE = 128  # A script lies within a few such blocks of code points.
_COST_PER_TOKEN, _COST_OF_UNKNOWN = 3.0, 100.0
_PUNCTUATION = ",;:'\"’“”„-，、"


class Lexicon:
    """What a vocabulary can spell, and how well."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        characters = [piece for piece in tokenizer.pieces if len(piece) == 1]
        self._letters = "".join(filter(str.isalpha, characters))
        self._punctuation = re.escape("".join(set(characters) & set(_PUNCTUATION)))
        # A vocabulary with bytes spells anything, but its model has not learnt a script that it never saw.
        blocks = sorted({0, *(ord(character) // _BLOCK_SIZE for character in characters)})
        ranges = (
            rf"\x{{{block * _BLOCK_SIZE:x}}}-\x{{{(block + 1) * _BLOCK_SIZE - 1:x}}}" for block in blocks
        )
        self._known_scripts = f"[{''.join(ranges)}]*" if "<0x80>" in tokenizer.pieces else None

    def is_ordinary(self, texts: tf.Tensor) -> tf.Tensor:
        """A quick test for prose in ordinary case, without layout, spans, long numbers or unknown letters."""
        letters, others = self._letters or "a", self._punctuation
        simple = rf"[{letters}][{letters}{others}]*(?: (?:[{letters}{others}]+|\d\d?))*"
        with_small_word = f"[^.!?]*(?:{_SMALL_WORD})[^.!?]*"
        is_simple = matches(texts, f"(?:{simple}[.!?] )*{simple}[.!?。]?")
        return is_simple & matches(texts, f"(?:{with_small_word}[.!?]?)+")

    def lacks(self, words: tf.Tensor) -> tf.Tensor:
        """Which words hold a character that the model cannot read."""
        if self._known_scripts is not None:
            return ~matches(words, self._known_scripts)
        return self._has_unknown(words)

    def is_one_token(self, words: tf.Tensor) -> tf.Tensor:
        splits = self._tokenizer.tokenize(words).row_splits
        return splits[1:] - splits[:-1] == 1

    def cost(self, words: tf.Tensor) -> tf.Tensor:
        """An estimate of the negative log-probability by Zipf's law, since frequent tokens have low ids."""
        ids = self._tokenizer.tokenize(words)
        return _sums(tf.math.log(tf.cast(ids.values + 1, tf.float64)) + _COST_PER_TOKEN, ids.row_splits)

    def as_written(self, terms: tf.Tensor) -> tf.Tensor:
        """A glossary's translations, in the only letter case in which the model could write them."""
        return terms

    def _has_unknown(self, texts: tf.Tensor) -> tf.Tensor:
        ids = self._tokenizer.tokenize(texts)
        return _sums(tf.equal(ids.values, self._tokenizer.unknown_id), ids.row_splits) > 0


class WordLexicon(Lexicon):
    """What a vocabulary from `Tokenizer.from_keras` can spell.

    Its model has learnt to read and write "[UNK]" for a rare word. So it sees each word as in training,
    and what it could not spell is copied into its translation afterwards.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        self._letters, self._punctuation = r"\pL", re.escape(_PUNCTUATION)
        self._has_whole_words = cast(KerasVocabulary, tokenizer.vocabulary).target.split != "character"

    def is_ordinary(self, texts: tf.Tensor) -> tf.Tensor:
        return super().is_ordinary(texts) & ~self._has_unknown(texts)

    def lacks(self, words: tf.Tensor) -> tf.Tensor:
        return tf.zeros_like(words, tf.bool)

    def cost(self, words: tf.Tensor) -> tf.Tensor:
        """The unknown token has a low id, but is the dearest."""
        return super().cost(words) + tf.where(self._has_unknown(words), _COST_OF_UNKNOWN, 0.0)

    def as_written(self, terms: tf.Tensor) -> tf.Tensor:
        written = self._tokenizer.detokenize(self._tokenizer.tokenize(terms, target=True))
        return tf.where(lower(written) == lower(terms), written, terms)

    def with_unknown_words(self, sources: tf.Tensor, translations: Translations) -> Translations:
        """Where a translation has as many unknown words as its source, copy them in their order.

        "Zebulon has X47 dogs.", "[UNK] hat [UNK] hunde" -> "Zebulon hat X47 hunde"
        """
        if not self._has_whole_words:
            return translations
        words, owners = split(tf.strings.regex_replace(sources, " ", CUT))
        is_unknown, count = self._has_unknown(words), tf.size(sources)
        unknown_words = tf.strings.regex_replace(select(words, is_unknown), r"^\pP+|\pP+$", "")
        in_source = tf.math.unsorted_segment_sum(tf.cast(is_unknown, tf.int32), owners, count)

        shape, flat = tf.shape(translations.texts), tf.reshape(translations.texts, (-1,))
        parts, hypotheses = split(tf.strings.regex_replace(flat, re.escape(UNKNOWN), CUT))
        ones, sentences = tf.ones_like(hypotheses), hypotheses // shape[1]
        ranks = sum_before(ones, hypotheses)  # Every part but the first follows an unknown word.
        in_target = tf.gather(tf.math.segment_sum(ones, hypotheses), hypotheses) - 1
        places = tf.gather(tf.cumsum(in_source, exclusive=True), sentences) + ranks + 1
        places = tf.where(tf.equal(in_target, tf.gather(in_source, sentences)), places, 1)
        before = tf.gather(tf.concat([["", UNKNOWN], unknown_words], 0), tf.where(ranks > 0, places, 0))
        return translations._replace(texts=tf.reshape(join(before + parts, hypotheses, tf.size(flat)), shape))


def _sums(values: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    # Whole hundredths add up exactly, so a word's sum does not depend on the words before it.
    totals = tf.pad(tf.cumsum(tf.cast(100 * tf.cast(values, tf.float64), tf.int64)), [(1, 0)])
    return tf.cast(tf.gather(totals, splits[1:]) - tf.gather(totals, splits[:-1]), tf.float32) / 100


# Menu keys.

_AMPERSAND = f"[&{AMPERSAND}]"
_WITHOUT_KEY = rf"(?:[^&{AMPERSAND}]|{_AMPERSAND}(?:[^\pL\pN]|$))*"  # `&&` and "you & me" mark nothing.
# Nor do "AT&T", "Barnes&Noble", "a=1&b=2" and a few names that are often typed in lower case.
_NAME_WITH_AMPERSAND = (
    r"\p{Lu}&\p{Lu}(?:\P{Lu}|$)|\p{Ll}&\p{Lu}|\pN&|\pL&\pN|&\w+=|\b(?i:at&t|[rq]&[abd]|b&[bw]|[hm]&[am]|rock&roll)\b"
).replace("&", _AMPERSAND)
# "Book&marks" is a label, but in a sentence with a full stop such an ampersand joins two words.
_JOINED_WORDS = rf".*[A-Za-z]{{4}}{_AMPERSAND}[a-z]{{4}}(?:.*[^.])?[.!?]"
_WITH_KEY = rf"({_WITHOUT_KEY})({_AMPERSAND})([\pL\pN])({_WITHOUT_KEY})"
_LABEL = rf"(?s)^(?:.*(?:{_NAME_WITH_AMPERSAND}).*|{_JOINED_WORDS}|{_WITH_KEY}|.*)$"
_BEFORE_KEY = rf"(?:[^&{CUT}]|&[^ ;{CUT}]*[ ;]|{CUT}[^{SPAN_END}]*{SPAN_END})*?"


def take_menu_keys(skeletons: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Sentences without the marks of their menu keys, and the keys. A sentence with several has none.

    "Sa&ve all" -> "Save all" and "&v"
    """
    keys = rewrite(skeletons, ((_LABEL, r"\2\3"), (AMPERSAND, "&amp;")))
    return tf.where(keys == "", skeletons, tf.strings.regex_replace(skeletons, _LABEL, r"\1\3\4")), keys


def with_menu_key(translation: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """Mark the same letter in one translation, or else its first, but none between `CUT` and `SPAN_END`.

    With the key "&v": "Archiv" -> "Archi&v", "Speichern" -> "&Speichern", and "保存" -> "保存(&V)"
    """
    mark, letter = tf.strings.regex_replace(key, ".$", ""), tf.strings.regex_replace(key, "^&(amp;)?", "")
    choices = [letter, "(?i:" + letter + ")", SPACED]
    pattern = tf.strings.join([f"(?s)^({_BEFORE_KEY})(" + choice + ")" for choice in choices], "|")
    marked = tf.strings.regex_replace(translation, pattern, r"\1\3\5" + mark + r"\2\4\6", False)
    in_brackets = translation + "(" + mark + upper(letter) + ")"
    return tf.where((marked == translation) & (key != ""), in_brackets, marked)


# Letter case.

_MINOR_WORDS = "a|an|the|and|but|or|nor|as|at|by|for|in|of|off|on|to|up|via|vs|with|from|into|over"
# A cheap sign of ordinary case: a long word in lower case, which is not one of the above.
_SMALL_WORD = r" [^\P{Ll}fiow]\p{Ll}{3}| \p{Ll}{5}|\p{Lo}"
_CAPITALIZED = r"\p{Lu}[\p{Ll}\pM]*"
# What a form must save, in the units of `Lexicon.cost`, to be chosen over the lower-case one.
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
    words: Words, in_capitals: tf.Tensor, in_title_case: tf.Tensor, lexicon: Lexicon
) -> Words:
    """Read each word of a sentence in capitals or in Title Case in the case that the vocabulary knows best.

    "THE DOG RUNS." -> "The dog runs."
    """
    is_capitals = tf.gather(in_capitals, words.sentences) & matches(words.readings, r"[\p{Lu}\pM]+")
    is_title = tf.gather(in_title_case, words.sentences) & matches(words.readings, _CAPITALIZED)
    given = tf.where(is_capitals | is_title, words.readings, "")
    forms = tf.stack([lower(given), capitalized(lower(given)), given], 1)
    costs = tf.reshape(lexicon.cost(tf.reshape(forms, (-1,))), (-1, 3))
    best = tf.argmin(costs + tf.constant([0, _COST_OF_CAPITAL, _COST_OF_CAPITALS]), 1, tf.int32)

    is_suffix = words.touches(r"['’\d]") & matches(given, "S|T|D|M|LL|RE|VE|ST|ND|RD|TH")
    is_first = tf.equal(
        sum_before(tf.cast(contains(words.readings, r"[\pL\pN]"), tf.int32), words.sentences), 0
    )
    best = tf.where(is_suffix, 0, tf.where(is_first, tf.maximum(best, 1), best))
    return words._replace(
        readings=tf.where(is_capitals | is_title, tf.gather(forms, best, batch_dims=1), words.readings)
    )


def with_first_capitals(words: Words, in_lower_case: tf.Tensor, lexicon: Lexicon) -> Words:
    """Give a sentence that was typed in lower case its capitals, where the vocabulary has them in one token.

    "so i ran." -> "So I ran.", but "ls lists files." stays
    """
    is_first = words.is_first()
    is_candidate = tf.gather(in_lower_case, words.sentences) & (is_first | (words.readings == "i"))
    given = tf.where(is_candidate, words.readings, "")
    capitals = capitalized(given)
    has_capital, has_small = tf.split(lexicon.is_one_token(tf.concat([capitals, given], 0)), 2)
    # Where "i" is a word, as in Italian, the vocabulary has it.
    return words._replace(readings=tf.where(has_capital & (is_first | ~has_small), capitals, words.readings))


def _count(texts: tf.Tensor, category: str) -> tf.Tensor:
    return tf.strings.length(tf.strings.regex_replace(texts, rf"\P{{{category}}}+", ""), unit="UTF8_CHAR")
