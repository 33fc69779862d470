"""Marker characters, and the string operations that work with them, as graph ops.

A *skeleton* is a text in which each protected span has been replaced by one marker. The markers are Unicode
noncharacters, which are reserved for such use inside a program.
"""

from collections.abc import Iterable

import tensorflow as tf

SPAN = "\ufde0"  # Takes the place of a word, as a placeholder or a URL does.
MARK = "\ufde1"  # Stands between words, as an emoji or a footnote does.
OPEN = "\ufde2"  # An opening inline tag.
CLOSE = "\ufde3"  # A closing inline tag.
BLOCK = "\ufde4"  # A tag that no sentence crosses, such as `<p>`.
ENTITY = "\ufde5"  # A character reference in markup, such as `&amp;`.
EMPTY = "\ufde6"  # An empty tag, until its neighbours have shown whether it is a `SPAN` or a `MARK`.
AMPERSAND = "\ufddf"  # The reference `&amp;`, which may mark a menu key.
ANY_SPAN = f"[{AMPERSAND}-{EMPTY}]"

CUT = "\ufde7"  # Where `split` divides a text.
JOINT = "\ufde8"  # A space, unless the text around it has no use for one.
HYPHEN_OR_SPACE = "\ufde9"  # After a span: a word that follows needs a hyphen or a space before it.
SPAN_END = "\ufdea"
WRAP = "\ufdeb"  # Before a line feed that only wraps a paragraph.
LABEL = "\ufdec"  # Around the label of a count in an ICU message.
VISITED = "\ufded"  # In an argument of an ICU message, once its branches are whole sentences.
PREFIX_END = "\ufdee"  # Where a prefix ends, and the model's own text begins.
MARKERS = f"{AMPERSAND}-{PREFIX_END}"  # All of them, for a character class.
ANY_MARKER = f"[{MARKERS}]"


def matches(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_full_match(texts, f"(?s:{pattern})")


def contains(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_full_match(texts, f"(?s:.*)(?:{pattern})(?s:.*)")


def rewrite(texts: tf.Tensor, rules: Iterable[tuple[str, str]]) -> tf.Tensor:
    """Apply each pattern and its replacement in turn."""
    for pattern, replacement in rules:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts


def without_markers(texts: tf.Tensor) -> tf.Tensor:
    """A user's text, in which nothing can be taken for one of our markers."""
    return tf.strings.regex_replace(texts, ANY_MARKER, "\ufffd")


def split(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The pieces between `CUT`s, at least one for each text, and the index of the text that owns each."""
    indices, pieces, _ = tf.raw_ops.StringSplitV2(input=texts, sep=CUT)
    return pieces, tf.cast(indices[:, 0], tf.int32)


def join(pieces: tf.Tensor, owners: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Concatenate the pieces of each of `count` texts."""
    return tf.reshape(tf.strings.unsorted_segment_join(pieces, owners, count), (count,))


def fill(skeletons: tf.Tensor, spans: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Put `spans` in the places of the markers, in order. Also gives the index of the text of each span."""
    pieces, owners = split(tf.strings.regex_replace(skeletons, ANY_SPAN, CUT))
    follows_span = tf.equal(owners, previous(owners, -1))
    filled = spread(spans, follows_span, "") + pieces
    return join(filled, owners, tf.size(skeletons)), select(owners, follows_span)


def previous(values: tf.Tensor, first: object) -> tf.Tensor:
    """Each value's predecessor, with `first` before the first."""
    return tf.concat([tf.constant([first], values.dtype), values], 0)[:-1]


def following(values: tf.Tensor, last: object) -> tf.Tensor:
    return tf.concat([values, tf.constant([last], values.dtype)], 0)[1:]


def indices_of(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


def select(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, indices_of(mask))


def spread(values: tf.Tensor, mask: tf.Tensor, default: object) -> tf.Tensor:
    """The inverse of `select`: `values` where `mask` is true, and `default` elsewhere."""
    padded = tf.concat([tf.constant([default], values.dtype), values], 0)
    counts = tf.cast(mask, tf.int32)
    return tf.gather(padded, tf.cumsum(counts) * counts)


def look_up(table: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """The index of each key in a table of distinct entries, or the table's size where it has none."""
    size = tf.size(table)
    return tf.minimum(tf.unique(tf.concat([table, keys], 0)).idx[size:], size)


def any_in(flags: tf.Tensor, owners: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """For each of `count` owners, whether any of its flags is true."""
    return tf.math.unsorted_segment_sum(tf.cast(flags, tf.int32), owners, count) > 0


def any_equal(flags: tf.Tensor, texts: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
    """For each text, whether the flag is true of an equal text of the same owner, or of itself."""
    ids = tf.unique(tf.strings.as_string(owners) + CUT + texts).idx
    return tf.gather(any_in(flags, ids, tf.size(ids)), ids)


def sum_before(amounts: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
    """For each amount, the sum of the earlier ones of the same owner. The owners must be sorted."""
    before = tf.cumsum(amounts, exclusive=True)
    return before - tf.gather(tf.math.segment_min(before, owners), owners)
