"""Writing the translation of one sentence, with the spans, tags, numbers and terms of its source."""

from collections.abc import Callable

import tensorflow as tf

from keras_transformer.text.markers import (
    CLOSE,
    HYPHEN_OR_SPACE,
    JOINT,
    MARK,
    MARKERS,
    OPEN,
    SPAN,
    contains,
    fill,
    following,
    previous,
    rewrite,
    select,
)
from keras_transformer.text.protection.letter_case import capitalized, upper
from keras_transformer.text.protection.placement import SLOTS_PER_GAP, place
from keras_transformer.text.protection.preparation import Style
from keras_transformer.text.protection.spans import ADDRESS, PRINTF, PROSE
from keras_transformer.text.protection.stand_ins import Form, Shown, find
from keras_transformer.text.protection.words import SPACED, Kind, Words, split_words

# From the words of a source and a target, each with the space before it, to a matrix of attention.
Align = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_ESCAPES = (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"))
_RULES = (
    (f"({OPEN}[{OPEN}{CLOSE}{JOINT}]*)( +)", r"\2\1"),  # An opening tag touches the word after it.
    (rf"{JOINT}({OPEN}*[\pL\pN{SPAN}]|[^ {MARKERS}]+[\pL\pN])", r" \1"),
    (f"{HYPHEN_OR_SPACE}({SPACED})", r" \1"),
    (f"[{JOINT}{HYPHEN_OR_SPACE}]", ""),
    (f"([%{{]){SPAN}", rf"\1 {SPAN}"),  # Otherwise `%d` could become `%%d`.
    ("  +", " "),
    (f"^([{OPEN}{CLOSE}]*) | ([{OPEN}{CLOSE}]*)$", r"\1\2"),
)
_INVENTED_PLACEHOLDER = rf"({PROSE})|{PRINTF}|\{{\w*\}}"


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
    target = split_words(translation[None])
    found = find(words, shown, target)
    keys = place(words, shown, target, found.places, lambda: align(shown.texts, target.gaps + target.texts))

    # A number that the model copied stays as the model wrote it, since its separators may be localised.
    has_stand_in = (found.places >= 0) & ~shown.are(Form.OWN)
    is_inserted = has_stand_in | found.is_missing | words.are(Kind.MARK, Kind.OPEN, Kind.CLOSE)
    kept = tf.where(
        found.is_surplus, "", _without_stand_ins(target, words, tf.where(has_stand_in, found.places, -1))
    )
    is_moved = tf.not_equal(keys, SLOTS_PER_GAP * found.places + 2)

    # Target words come first, so that a span follows the space of the stand-in that it replaces.
    length = tf.size(kept)
    all_keys = tf.concat([SLOTS_PER_GAP * tf.range(length) + 2, select(keys, is_inserted)], 0)
    order = tf.math.top_k(-all_keys, tf.size(all_keys)).indices
    pieces = tf.concat([kept, select(_spaced_markers(words, is_moved), is_inserted)], 0)
    skeleton = tf.strings.reduce_join(tf.gather(pieces, order))
    has_spans = tf.reduce_any(words.are(Kind.SPAN, Kind.COUNT))
    skeleton = tf.where(has_spans, tf.strings.regex_replace(skeleton, _INVENTED_PLACEHOLDER, r"\1"), skeleton)
    skeleton = styled(rewrite(skeleton, _RULES), style)

    begins_sentence = (
        (found.places == 0) & contains(words.readings[0], r"^\p{Lu}") & ~contains(words.texts, r"\p{Lu}")
    )
    terms = styled(tf.where(begins_sentence, capitalized(words.texts), words.texts), style)
    spans = select(tf.where(words.are(Kind.TERM), terms, words.texts), is_inserted)
    spans = tf.gather(spans, select(order, order >= length) - length)
    return fill(skeleton[None], spans)[0][0], tf.reduce_any(found.is_missing)


def _without_stand_ins(target: Words, words: Words, places: tf.Tensor) -> tf.Tensor:
    """Each target word with its space. Of a stand-in, only the space is left."""
    replaces = tf.equal(places[:, None], tf.range(tf.size(target.texts)))
    # If the model has copied the word that a span touched, as in "file{0}", the two touch again.
    has_same_neighbour = tf.equal(previous(words.readings, "")[:, None], previous(target.texts, ""))
    touches = tf.reduce_any(replaces & has_same_neighbour & words.touches(SPACED)[:, None], 0)
    return tf.where(touches, "", target.gaps) + tf.where(tf.reduce_any(replaces, 0), "", target.texts)


def _spaced_markers(words: Words, is_moved: tf.Tensor) -> tf.Tensor:
    """Each word's marker and its spaces. A moved span has no stand-in to take them from."""
    space_before, space_after = words.gaps != "", following(words.gaps, " ") != ""
    # A mark that touches one of its neighbours is spaced as a tag on that side would be.
    marks = tf.where(space_before, tf.where(space_after, f" {MARK}{JOINT}", OPEN), CLOSE)
    # The model may give a number an ending, and join a placeholder by a hyphen. An address takes neither.
    spans = tf.where(words.are(Kind.SPAN, Kind.COUNT) & space_after, SPAN + HYPHEN_OR_SPACE, SPAN)
    spans = tf.where(contains(words.texts, f"(?:{ADDRESS})$"), SPAN + JOINT, spans)
    spans = tf.where(is_moved, f" {SPAN}{JOINT}", spans)
    tags = tf.where(words.are(Kind.OPEN), OPEN, tf.where(words.are(Kind.CLOSE), CLOSE, marks))
    return tf.where(words.are(Kind.MARK, Kind.OPEN, Kind.CLOSE), tags, spans)
