"""Splitting a row into sentences and joining their translations, as graph ops.

A model that was trained on single sentences tends to translate the first of several and drop the rest.
"""

import tensorflow as tf
import tensorflow_text

from keras_transformer.tensors import IMPOSSIBLE

_LINE_BREAKS = r"[\t-\r\x{1c}-\x{1e}\x{85}\x{2028}\x{2029}]"
_BLANK = r"[\pZ\pC]*"
_CLOSING = r"""["'”“’»«)\]」』）]"""
_OPENING = r"""["'“„‘«»¿¡(\[「『（]"""
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\x{3000}-\x{303f}\x{ff01}-\x{ff65}]"
_WORD_START = r"(?:^|[^\pL\pN'’])"
_ABBREVIATIONS = (
    "Dr|Mr|Mrs|Ms|Prof|St|Mt|Ft|Jr|Sr|Sra|Gen|Gov|Sen|Rep|Rev|Hon|Capt|Col|Lt|Sgt|Pres|vs|cf|approx|"
    "Hr|Fr|Nr|bzw|ca|vgl|ggf|evtl|inkl|sog|Mio|Mrd|Mme|Mlle|Dipl|Ing"
)
_BEFORE_NUMBERS = "No|no|Fig|fig|Vol|vol|Art|Abs|pp|Tel|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sep|Sept|Oct|Nov|Dec"
_BEFORE_ORDINALS = "(?i:am|im|vom|zum|zur|beim|bis|der|die|das|den|dem|des|ihre?[mnrs]?|seine?[mnrs]?)"
_AFTER_ORDINALS = "Januar|Februar|März|April|Mai|Juni|Juli|August|September|Oktober|November|Dezember"

# RE2 cannot look around, so a line feed first marks every likely end, and then some marks are taken back.
_RULES = (
    (rf"([.!?…؟।]{_CLOSING}*(?:\pZ»)?)( +(?:«\pZ)?{_OPENING}*[\p{{Lu}}\p{{Lo}}\pN])", "\\1\n\\2"),
    (r"([!?])( +\p{Ll})", "\\1\n\\2"),
    (rf"([。！？｡][。！？!?]*{_CLOSING.replace('“', '')}*)", "\\1\n"),
    (r"([\p{Han}\p{Hiragana}\p{Katakana}]．)", "\\1\n"),
    (rf"([!?])({_UNSPACED})", "\\1\n\\2"),
    (r"\n([。！？、，」』）])", r"\1"),
    (r"([」』])\n([とっ])", r"\1\2"),
    (rf"({_WORD_START}(?:{_ABBREVIATIONS}|[^\P{{Lu}}I]|\p{{Ll}})\.)\n", r"\1"),
    (rf"({_WORD_START}(?:{_BEFORE_NUMBERS})\.)\n( +\pN)", r"\1\2"),
    (rf"((?:^|{_WORD_START}{_BEFORE_ORDINALS} )\d\d?\.)\n", r"\1"),
    (rf"({_WORD_START}\d\d?\.)\n( +(?:{_AFTER_ORDINALS}))", r"\1\2"),
    (rf"\n{_BLANK}$", ""),
    (r"\n[\pZ]*", "\n"),
)
_LANGUAGE_TAG = r">>[\w-]{1,20}<<"  # Bounded, because it is repeated.


def one_line(texts: tf.Tensor) -> tf.Tensor:
    """Turn tabs and every kind of line break into spaces, and strip the ends."""
    return tf.strings.strip(tf.strings.regex_replace(texts, _LINE_BREAKS, " "))


def is_blank(texts: tf.Tensor) -> tf.Tensor:
    """Whether there is nothing to see: only spaces, control characters and the like."""
    return tf.strings.regex_full_match(texts, _BLANK)


def split_sentences(lines: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The sentences of `one_line` texts, at least one for each, and the row that each came from.

    A leading `>>language<<` tag, which multilingual models need, is repeated on each sentence.
    """
    lines = tensorflow_text.normalize_utf8(lines, "NFC")  # The rules know "É" and "März" only composed.
    tags = tf.strings.regex_replace(lines, f"^({_LANGUAGE_TAG} ?)?.*", r"\1", replace_global=False)
    marked = tf.strings.regex_replace(lines, f"^{_LANGUAGE_TAG} *", "")
    for pattern, replacement in _RULES:
        marked = tf.strings.regex_replace(marked, pattern, replacement)
    indices, sentences, _ = tf.raw_ops.StringSplitV2(input=marked, sep="\n")
    rows = tf.cast(indices[:, 0], tf.int32)
    return tf.gather(tags, rows) + sentences, rows


def join_sentences(texts: tf.Tensor, scores: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """From each sentence's n best translations, `(sentences, n)`, each row's: `(rows, n)`.

    A row's score is the sum of its sentences'. Neighbours are merged in pairs until each row is one.
    """
    n = texts.shape[1]

    def merge_pairs(texts: tf.Tensor, scores: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
        places = tf.range(tf.size(rows))
        left = tf.boolean_mask(places, (places - tf.gather(tf.math.segment_min(places, rows), rows)) % 2 == 0)
        right = tf.minimum(left + 1, tf.size(rows) - 1)
        paired = ((right > left) & tf.equal(tf.gather(rows, left), tf.gather(rows, right)))[:, None]
        right_texts = tf.where(paired, tf.gather(texts, right), "")
        right_scores = tf.where(paired, tf.gather(scores, right), tf.one_hot(0, n, 0.0, IMPOSSIBLE))
        sums = tf.gather(scores, left)[:, :, None] + right_scores[:, None, :]
        best, choices = tf.math.top_k(tf.reshape(sums, (-1, n * n)), n)
        first = tf.gather(tf.gather(texts, left), choices // n, batch_dims=1)
        second = tf.gather(right_texts, choices % n, batch_dims=1)
        unspaced = tf.strings.regex_full_match(first, f"(?:.*{_UNSPACED}{_CLOSING}*)?") | tf.equal(second, "")
        joined = first + tf.where(unspaced, "", " ") + second
        return joined, tf.maximum(best, IMPOSSIBLE), tf.gather(rows, left)

    matrix = tf.TensorShape([None, n])
    texts, scores, _ = tf.while_loop(
        lambda texts, scores, rows: tf.reduce_any(tf.equal(rows[1:], rows[:-1])),
        merge_pairs,
        (texts, scores, rows),
        shape_invariants=(matrix, matrix, tf.TensorShape([None])),
    )
    return texts, scores
