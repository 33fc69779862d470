"""Writing the translation of one sentence, with the spans, tags, numbers and terms of its source."""

from collections.abc import Callable

import tensorflow as tf

from keras_transformer.text.markers import (
    ANY_SPAN,
    CLOSE,
    EMPTY,
    JOINT,
    MARK,
    OPEN,
    SPAN,
    contains,
    fill,
    following,
    rewrite,
    select,
)
from keras_transformer.text.protection.letter_case import upper
from keras_transformer.text.protection.placement import SLOTS_PER_GAP, place
from keras_transformer.text.protection.preparation import Style
from keras_transformer.text.protection.spans import ADDRESS, PLACEHOLDER
from keras_transformer.text.protection.stand_ins import Form, Shown, find
from keras_transformer.text.protection.words import Kind, Words, split_words

# From the words of a source and a target, each with the space before it, to a matrix of attention.
Align = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_ESCAPES = (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"))
# After a span, a `JOINT` becomes a space before any attached text, and an `EMPTY` only before a bare word.
_SPACING = (
    (f"({OPEN}[{OPEN}{CLOSE}{JOINT}]*)( +)", r"\2\1"),  # An opening tag touches the word after it.
    (rf"{JOINT}({OPEN}*[\pL\pN{SPAN}]|[^ {SPAN}-{JOINT}]+[\pL\pN])", r" \1"),
    (rf"{EMPTY}([\p{{Lu}}\p{{Ll}}\d])", r" \1"),
    (f"[{JOINT}{EMPTY}]", ""),
    (f"([%{{])({ANY_SPAN})", r"\1 \2"),  # Otherwise `%d` could become `%%d`.
    ("  +", " "),
    (f"^([{OPEN}{CLOSE}]*) | ([{OPEN}{CLOSE}]*)$", r"\1\2"),
)


def styled(texts: tf.Tensor, style: Style) -> tf.Tensor:
    """The model's text in capitals and with markup escaped, where `style` says so."""
    texts = tf.where(style.in_capitals, upper(texts), texts)
    for index, (character, reference) in enumerate(_ESCAPES):
        texts = tf.where(
            style.escapes[..., index], tf.strings.regex_replace(texts, character, reference), texts
        )
    return texts


def restore(
    words: Words, shown: Shown, translation: tf.Tensor, style: Style, align: Align
) -> tuple[tf.Tensor, tf.Tensor]:
    """The finished translation, and whether a word that the model lost had to be put back."""
    has_spans = tf.reduce_any(words.are(Kind.SPAN, Kind.COUNT))
    translation = tf.where(has_spans, tf.strings.regex_replace(translation, PLACEHOLDER, ""), translation)
    target = split_words(translation[None])
    found = find(words, shown, target)
    keys = place(words, shown, target, found.places, lambda: align(shown.texts, target.gaps + target.texts))

    # A number that the model copied stays as the model wrote it, since its separators may be localised.
    has_stand_in = (found.places >= 0) & ~shown.are(Form.OWN)
    is_inserted = has_stand_in | found.is_missing | words.are(Kind.MARK, Kind.OPEN, Kind.CLOSE)
    positions = tf.range(tf.size(target.texts))
    is_replaced = tf.reduce_any(has_stand_in[:, None] & tf.equal(found.places[:, None], positions), 0)
    kept = tf.where(found.is_surplus, "", target.gaps + tf.where(is_replaced, "", target.texts))

    # Target words come first, so that a span follows the space of the stand-in that it replaces.
    all_keys = tf.concat([SLOTS_PER_GAP * positions + 2, select(keys, is_inserted)], 0)
    order = tf.math.top_k(-all_keys, tf.size(all_keys)).indices
    pieces = tf.concat(
        [kept, select(_markers(words, tf.not_equal(keys, SLOTS_PER_GAP * found.places + 2)), is_inserted)], 0
    )
    skeleton = styled(rewrite(tf.strings.reduce_join(tf.gather(pieces, order)), _SPACING), style)
    spans = select(tf.where(words.are(Kind.TERM), styled(words.texts, style), words.texts), is_inserted)
    span_order = select(order, order >= tf.size(positions)) - tf.size(positions)
    return fill(skeleton[None], tf.gather(spans, span_order))[0][0], tf.reduce_any(found.is_missing)


def _markers(words: Words, is_moved: tf.Tensor) -> tf.Tensor:
    """Each word's marker and its spaces. A moved span has no stand-in to take them from."""
    space_before, space_after = words.gaps != "", following(words.gaps, " ") != ""
    marks = tf.where(space_before, tf.where(space_after, f" {MARK}{JOINT}", OPEN), CLOSE)
    # The model may give a number an ending, and join a placeholder by a hyphen. An address takes neither.
    spans = tf.where(words.are(Kind.SPAN, Kind.COUNT) & space_after, SPAN + EMPTY, SPAN)
    spans = tf.where(contains(words.texts, rf"(?:{ADDRESS}|\$\w+)$"), SPAN + JOINT, spans)
    spans = tf.where(is_moved, f" {SPAN}{JOINT}", spans)
    tags = tf.where(words.are(Kind.OPEN), OPEN, tf.where(words.are(Kind.CLOSE), CLOSE, marks))
    return tf.where(words.are(Kind.MARK, Kind.OPEN, Kind.CLOSE), tags, spans)
