"""ICU messages, such as `You have {n, plural, one {# message} other {# messages}} waiting.`

A branch cannot be translated by itself, since the words around it change with it. So the message is first
rewritten into an equal one in which each branch is a whole sentence, as ICU's manual advises its authors.
"""

import tensorflow as tf

from keras_transformer.graphs import repeat_while
from keras_transformer.text.markers import (
    CUT,
    LABEL,
    SPAN_END,
    VISITED,
    contains,
    join,
    look_up,
    rewrite,
    split,
)

# Each argument multiplies the branches of the others. Past these limits, a branch stays as it is.
MAX_ARGUMENTS = 24  # Each copy of a nested one counts.
MAX_MESSAGE_BYTES = 10_000

_HEAD = r"\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,(?:\s*offset:\d+)?"
_SELECTOR = r"\s*=?\w+\s*"
_BRACED = r"\{(?:[^{}]|" * 9 + r"\{[^{}]*\}" + r")*\}" * 9  # RE2 cannot count, so the levels are spelt out.
_TEXT = f"(?:[^{{}}]|{_BRACED})"
# The label of a count has the name of its argument and the selector of its branch, as in "n:one".
_LABEL = f"{LABEL}[^{LABEL}]*{LABEL}"

ICU_START = rf"\{{{_HEAD}{_SELECTOR}\{{"
ICU_SYNTAX = rf"{ICU_START}|\}}{_SELECTOR}\{{|\}}\s*\}}"
ICU_COUNT = rf"{_LABEL}(?:#|\{{[^{{}}]*\}})"

# The outermost argument that has not been visited, and the text that it shares a branch or the message with.
_NEXT_ARGUMENT = (
    rf"(?s)^(?:(.*?(?:^|\{{)\s*)({_TEXT}*?)\{{({_HEAD})((?:{_SELECTOR}{_BRACED})+)(\s*\}})({_TEXT}*?)"
    r"(\s*(?:\}.*)?)|(.*))$"
)
# In another argument, `#` would be that argument's number.
_NAME_COUNTS = (rf"({LABEL}(\w+):[^{LABEL}]*{LABEL})#", r"\1{\2, number}")
_QUOTE_HASHES = (
    (f"({ICU_COUNT}|{_BRACED})|(#)", rf"\1{CUT}\2{SPAN_END}"),
    (CUT + SPAN_END, ""),
    (f"[{CUT}{SPAN_END}]", "'"),
)
# A count with an offset has no other name than `#`, and a document needs each of its codes exactly once.
_IMMOVABLE = rf"""{LABEL}:[^{LABEL}]*{LABEL}#|'#'|<[gx] id="\d+"|</g>"""
_BRANCH_OF_COUNT = rf"(?s)^(?:{LABEL}\w*:([^{LABEL}]*)|<x [^<>]*x-count-(\w+))?.*"
_NUMBERS = {"zero": "0", "one": "1", "two": "2", "few": "3"} | {f"={n}": str(n) for n in range(32)}


def in_whole_sentences(texts: tf.Tensor, may_move: tf.Tensor) -> tf.Tensor:
    """Move the text around each argument into its branches, where `may_move`, and label the counts.

    "Got {n, plural, one {# hat} other {# hats}}." -> "{n, plural, one {Got # hat.} other {Got # hats.}}",
    with the labels "n:one" and "n:other" before the two `#`
    """
    is_message = contains(texts, ICU_START)
    _, messages = repeat_while(
        lambda state: (state[0] < MAX_ARGUMENTS) & tf.reduce_any(contains(state[1], ICU_START)),
        lambda state: (state[0] + 1, _visit_next_argument(state[1], may_move)),
        (tf.constant(0), tf.where(is_message, texts, "")),
    )
    return tf.where(is_message, tf.strings.regex_replace(messages, VISITED, ""), texts)


def _visit_next_argument(messages: tf.Tensor, may_move: tf.Tensor) -> tf.Tensor:
    marked = tf.strings.regex_replace(
        messages, _NEXT_ARGUMENT, r"\1\8" + CUT.join(["", *[r"\2", r"\3", r"\4", r"\5", r"\6", r"\7"]])
    )
    start, before, heads, branches, closers, after, end = tf.unstack(
        tf.reshape(split(marked)[0], (-1, 7)), axis=1
    )
    # The last piece of each message is empty.
    branches, owners = split(tf.strings.regex_replace(branches, _SELECTOR + _BRACED, rf"\0{CUT}"))
    count, is_plural = tf.size(messages), contains(heads, r",\s*(?:plural|selectordinal)")

    around = tf.strings.regex_replace(tf.stack([before, after]), *_NAME_COUNTS)
    around = tf.where(is_plural, rewrite(around, _QUOTE_HASHES), around)
    added = tf.math.segment_sum(tf.gather(tf.strings.length(before + after), owners), owners)
    moves = may_move & ~contains(before + after, _IMMOVABLE)
    moves &= tf.strings.length(messages) + added <= MAX_MESSAGE_BYTES
    first, last = tf.unstack(tf.gather(tf.where(moves, around, ""), owners, axis=1), 2)

    openers = tf.strings.regex_replace(branches, r"(?s)\{.*", "{")
    sentences = first + tf.strings.regex_replace(branches, r"^[^{]*\{|\}$", "") + last
    sentences = _with_labels(sentences, openers, tf.gather(tf.where(is_plural, heads, ""), owners))
    branches = join(tf.where(branches == "", "", openers + sentences + "}"), owners, count)
    argument = tf.where(heads == "", "", "{" + VISITED) + heads + branches + closers
    return start + tf.where(moves, argument, before + argument + after) + end


def _with_labels(branches: tf.Tensor, openers: tf.Tensor, plural_heads: tf.Tensor) -> tf.Tensor:
    """Label the `#`, `{n}` and `{n, number}` in the branches of a plural, but not in their arguments."""
    pieces, owners = split(
        tf.strings.regex_replace(branches, f"{ICU_COUNT}|'#'|{_BRACED}|#", rf"{CUT}\0{CUT}")
    )
    names = tf.strings.regex_replace(plural_heads, r"(?s)\s|,.*", "")
    selectors = tf.strings.regex_replace(openers, r"[\s{]", "")
    labels = tf.strings.join(
        [LABEL, tf.where(contains(plural_heads, "offset:"), "", names), ":", selectors, LABEL]
    )
    own = tf.gather("{" + names + "}", owners)
    bare = tf.strings.regex_replace(pieces, r",\s*number\s*(?:,\s*integer)?|\s", "")
    is_count = (own != "{}") & ((pieces == "#") | (bare == own))
    return join(tf.where(is_count, tf.gather(labels, owners), "") + pieces, owners, tf.size(branches))


def branch_numbers(spans: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """A number that fits the branch of each labelled count: "1" for "n:one". The rest get `others`.

    A catalog's singular names its branch in a code: `<x id="1" ctype="x-count-one"/>`.
    """
    selectors = tf.strings.regex_replace(spans, _BRANCH_OF_COUNT, r"\1\2")
    found = look_up(list(_NUMBERS), selectors)
    return tf.where(found < len(_NUMBERS), tf.gather([*_NUMBERS.values(), ""], found), others)


def without_labels(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(texts, _LABEL, "")


def without_false_quotes(translations: tf.Tensor) -> tf.Tensor:
    """In a message, the apostrophe of "d'{name}" would begin a quotation, so it becomes "d’{name}"."""
    curled = tf.strings.regex_replace(translations, r"(\pL)'(\{\w|#[^']|\})", r"\1’\2")
    return tf.where(contains(translations, ICU_START), curled, translations)
