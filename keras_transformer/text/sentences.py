"""Splitting a row into sentences and joining their translations, as graph ops.

A model that was trained on single sentences tends to translate the first of several and drop the rest.
"""

from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

from keras_transformer.options.corpora import LANGUAGE_TAG
from keras_transformer.tensors import IMPOSSIBLE
from keras_transformer.text.markers import (
    AMPERSAND,
    ANY_MARKER,
    CLOSE,
    CUT,
    ENTITY,
    JOINT,
    MARK,
    OPEN,
    SPAN,
    any_in,
    indices_of,
    rewrite,
    split,
    sum_before,
)

# These two go inside a character class.
LINE_BREAKS = r"\t-\r\x{1c}-\x{1e}\x{85}\x{2028}\x{2029}"
INVISIBLE = r"\x{ad}\x{200b}\x{2060}\x{feff}"  # The soft hyphen and the zero-width spaces, but no joiner.
GERMAN_MONTHS = (
    r"Januar|Februar|M(?:ä|a\x{308})rz|April|Mai|Juni|Juli|August|September|Oktober|November|Dezember"
)

_BLANK = r"[\pZ\pC]*"
_SPACE = rf"[{INVISIBLE}]*\p{{Zs}}[\p{{Zs}}{INVISIBLE}]*"
_CLOSING = rf"""["'”“’»«)\]」』）{CLOSE}{MARK}{ENTITY}]"""
_OPENING = rf"""["'“„‘«»¿¡(\[「『（\p{{Sc}}&{AMPERSAND}{ENTITY}]"""
_ORNAMENT = rf"[\p{{So}}\p{{Pd}}•‣·*\x{{fe0f}}\x{{200d}}{MARK}{OPEN}{CLOSE}]\p{{Zs}}*"
_END = rf"[.!?…؟।۔։](?:{_CLOSING}|\[\d+\])*(?:\pZ»)?"
_START = rf"(?:{_ORNAMENT})*(?:«\pZ)?{_OPENING}*{OPEN}*[\p{{Lu}}\p{{Lo}}\pN\p{{Georgian}}{SPAN}]"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\x{3000}-\x{303f}\x{ff01}-\x{ff65}]"
_WORD_START = r"(?:^|[^\pL\pM\pN'’])"
_TITLES = "Dr|Mr|Mrs|Ms|Prof|St|Mt|Ft|Jr|Sr|Sra|Gen|Gov|Sen|Rep|Rev|Hon|Capt|Col|Lt|Sgt|Pres|Mme|Mlle"
_ABBREVIATIONS = (
    f"{_TITLES}|{_TITLES.upper()}|vs|cf|approx|Hr|Fr|Nr|bzw|ca|vgl|ggf|evtl|inkl|sog|Mio|Mrd|Dipl|Ing"
)
_BEFORE_NUMBERS = (
    "(?i:No|max|min|Inc|Corp|Ltd|Fig|Vol|Art|Abs|pp|Tel|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sep|Sept|Oct|Nov|Dec)"
)
# These may end a sentence, but not before a word in lower case.
_BEFORE_LOWER_CASE = (
    f"(?i:{_ABBREVIATIONS}|etc|usw|usf|bspw|zzgl|insb|bzgl|gem|geb|Std|Str|al|ibid|viz|resp|esp|incl|excl|est|"
    "avg|misc|dept|govt|univ|assn|bros|Inc|Corp|Ltd|Co|Ave|Blvd|Rd|max|min|mins|sec|secs|hrs|yr|yrs|lb|lbs|oz|sq|"
    "tsp|tbsp|pp|vol|ed|eds|Tel|Jan|Feb|Apr|Aug|Sep|Sept|Oct|Nov|Dec|env|av|Ph[.]D|figs?|ch|"
    "chap|para|eq|ref|ver|temp|eng|pty|mfg|qty|pkg|pcs|mgr|asst|acct|apt|intl)|Calif|Fla|Mass"
)
# An abbreviation that is not listed shows itself by the word after it, and a sign that is only named by the
# word before it: "Acme Hldg. and Sons", "Type ? for help".
_IN_MID_SENTENCE = (
    rf"(\b[A-Z][a-z]{{1,4}}\.){CUT}( (?:and|or|of|than|und|oder|et|ou) )"
    rf"|(\b(?i:type|press|enter|hit|use|the|or|and|with) [!?]){CUT}( [a-z])"
)
_SENTENCE_OPENERS = (
    "The|This|That|There|It|I|He|She|We|You|They|A|An|But|Then|If|Please|"
    "My|Our|Your|What|How|Do|Don|Be|Bring|Come|Call|See"
)
_AFTER_LONE_LETTER = "i|he|she|we|you|they|it|let"  # These begin a sentence in "gate b. it was closed".
_BEFORE_ORDINALS = (
    "(?i:am|im|vom|zum|zur|beim|bis|ins|der|die|das|den|dem|des|jede[mnrs]?|diese[mnrs]?|"
    "(?:ein|mein|dein|sein|ihr|unser|euer|eur)(?:e[mnrs]?)?)"
)
_AFTER_ORDINALS = f"(?:{GERMAN_MONTHS}|(?:bis|und|oder) )"
_FALSE_END = f"([{CLOSE}{MARK}]*){CUT}"

# RE2 cannot look around, so every likely end is marked first, and then some marks are taken back.
_RULES = (
    (f"({_END})({_SPACE}{_START}|{OPEN}+\\p{{Lu}})", rf"\1{CUT}\2"),
    (rf"([!?]|[^. ]\.[{CLOSE}{MARK}]*)( +(?:{MARK} )*{OPEN}*\p{{Ll}})", rf"\1{CUT}\2"),
    (rf"(\p{{Greek}}[;\x{{37e}}])({_SPACE}[^\P{{Greek}}\p{{Ll}}])", rf"\1{CUT}\2"),
    (
        rf"[。！？｡።፧][。！？!?]*{_CLOSING.replace('“', '')}*|[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}]．",
        rf"\0{CUT}",
    ),
    (rf"([!?])({_UNSPACED})", rf"\1{CUT}\2"),
    (rf"{CUT}([。！？、，」』）])", r"\1"),
    (rf"([」』]){CUT}([とっ])", r"\1\2"),
    (rf"({_WORD_START}(?:{_ABBREVIATIONS}|[^\P{{Lu}}I]\pM*|\p{{Ll}}\pM*)\.){_FALSE_END}", r"\1\2"),
    (
        rf"({_WORD_START}{_BEFORE_NUMBERS}\.){_FALSE_END}({_SPACE}[\pN\p{{Sc}}{SPAN}])"
        rf"|(\b(?:{_BEFORE_LOWER_CASE})\.){_FALSE_END}( +(?:{MARK} )*{OPEN}*\p{{Ll}})",
        r"\1\2\3\4\5\6",
    ),
    (rf"((?:^|{_WORD_START}{_BEFORE_ORDINALS}{_SPACE})\d{{1,3}}\.){_FALSE_END}", r"\1\2"),
    (rf"({_WORD_START}\d\d?\.){_FALSE_END}({_SPACE}{_AFTER_ORDINALS})", r"\1\2\3"),
    (_IN_MID_SENTENCE, r"\1\2\3\4"),
    (
        rf"(\d ?[ap]\.m\.)( (?:{_SENTENCE_OPENERS})\b)|([a-z] [b-z]\.)( (?:{_AFTER_LONE_LETTER})[ '’])",
        rf"\1\3{CUT}\2\4",
    ),
    (rf"{CUT}([\pZ\p{{Cc}}\p{{Cf}}]*)$", r"\1"),
)
_JOINTS = (
    (f"^{JOINT}+|{JOINT}+$", ""),
    (f"({_UNSPACED}{_CLOSING}*){JOINT}+", r"\1"),
    (f"{JOINT}+", " "),
)


class Translations(NamedTuple):
    """The n best translations of each of some texts. Every field after `scores` is a flag for each text."""

    texts: tf.Tensor  # (count, n), best first.
    scores: tf.Tensor  # (count, n)
    truncated: tf.Tensor  # The source, or the best translation, hit a limit.
    put_back: tf.Tensor  # The model lost a protected word in every attempt, so its place is a guess.
    untranslated: tf.Tensor  # A sentence is given as in the source, since no attempt was faithful.

    @classmethod
    def empty(cls, count: tf.Tensor, n: tf.Tensor) -> "Translations":
        flags = [tf.fill((count,), False)] * (len(cls._fields) - 2)
        return cls(tf.fill((count, n), ""), tf.fill((count, n), 0.0), *flags)

    def replaced(self, where: tf.Tensor, new: "Translations") -> "Translations":
        """These translations, with `new` ones for the texts at which `where` is true."""
        masks = [where[:, None]] * 2 + [where] * (len(self) - 2)
        return Translations(*map(tf.where, masks, new, self))


def one_line(texts: tf.Tensor) -> tf.Tensor:
    """Turn tabs, every kind of line break and our own markers into spaces, and strip the ends."""
    return tf.strings.strip(tf.strings.regex_replace(texts, f"[{LINE_BREAKS}]|{ANY_MARKER}", " "))


def is_blank(texts: tf.Tensor) -> tf.Tensor:
    """Whether there is nothing to see: only spaces, control characters and the like."""
    return tf.strings.regex_full_match(texts, _BLANK)


def take_language_tags(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The leading `>>language<<` tag of each text, which multilingual models need, and the rest."""
    tags = tf.strings.regex_replace(texts, f"(?s)^({LANGUAGE_TAG} ?)?.*", r"\1", replace_global=False)
    return tags, tf.strings.regex_replace(texts, f"^{LANGUAGE_TAG} *", "")


def cut_sentences(lines: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The sentences of lines or of their skeletons, and the line of each. Nothing is dropped, not a space."""
    return split(rewrite(lines, _RULES))


def split_sentences(lines: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The sentences of `one_line` texts as a model takes them, each with its row's language tag."""
    tags, lines = take_language_tags(tensorflow_text.normalize_utf8(lines, "NFC"))
    sentences, rows = cut_sentences(lines)
    return tf.gather(tags, rows) + tf.strings.regex_replace(sentences, r"^\pZ+|\pZ+$", ""), rows


def join_sentences(sentences: Translations, rows: tf.Tensor, separator: str = JOINT) -> Translations:
    """From the n best translations of each sentence, those of each row. Every row must have a sentence.

    A row's score is the sum of its sentences', and it has each flag that one of them has. Neighbours are
    merged in pairs until each row is one text. A `JOINT` becomes a space, except after Chinese or Japanese.
    """
    n = tf.shape(sentences.scores)[1]

    def merge_pairs(texts: tf.Tensor, scores: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
        left = indices_of(sum_before(tf.ones_like(rows), rows) % 2 == 0)
        right = tf.minimum(left + 1, tf.size(rows) - 1)
        paired = ((right > left) & tf.equal(tf.gather(rows, left), tf.gather(rows, right)))[:, None]
        right_texts = tf.where(paired, separator + tf.gather(texts, right), "")
        right_scores = tf.where(paired, tf.gather(scores, right), tf.one_hot(0, n, 0.0, IMPOSSIBLE))
        sums = tf.gather(scores, left)[:, :, None] + right_scores[:, None, :]
        best, choices = tf.math.top_k(tf.reshape(sums, (-1, n * n)), n)
        first = tf.gather(tf.gather(texts, left), choices // n, batch_dims=1)
        second = tf.gather(right_texts, choices % n, batch_dims=1)
        return first + second, tf.maximum(best, IMPOSSIBLE), tf.gather(rows, left)

    matrix = tf.TensorShape([None, None])
    texts, scores, _ = tf.while_loop(
        lambda texts, scores, rows: tf.reduce_any(tf.equal(rows[1:], rows[:-1])),
        merge_pairs,
        (sentences.texts, sentences.scores, rows),
        shape_invariants=(matrix, matrix, tf.TensorShape([None])),
    )
    flags = (any_in(flag, rows, tf.shape(texts)[0]) for flag in sentences[2:])
    return Translations(rewrite(texts, _JOINTS), scores, *flags)
