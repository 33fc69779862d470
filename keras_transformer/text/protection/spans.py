"""Finding the spans that must come back unchanged. The patterns are RE2's."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.text.markers import (
    ANY_MARKER,
    BLOCK,
    CLOSE,
    CUT,
    EMPTY,
    ENTITY,
    JOINT,
    MARK,
    OPEN,
    SPAN,
    any_in,
    contains,
    join,
    matches,
    rewrite,
    select,
    split,
    spread,
    sum_before,
)

_PRINTF = r"[-+0#']*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|ll|[hlLzjt])?"
_ARGUMENT = r"(?:\d+\$|\([\w.]+\))"
_BRACES = r"\{[^{}\n]*\}"
PLACEHOLDER = "|".join(
    (
        rf"%{_ARGUMENT}?{_PRINTF}[diuoxXeEfFgGaAcsSprvq@]|%%|%L?\d\d?\b|%[A-Z_]{{2,}}%|%n\b",
        r"\{\{\{[^{}\n]*\}\}\}|\$?\{\{.*?\}\}|\{%.*?%\}",
        rf"[$#%]?\{{(?:[^{{}}\n]|{_BRACES})*\}}|\$[A-Za-z_]\w*|\$\(\w+\)",
    )
)
# These are recognised among the spans that were found.
POSITIONAL = rf"%{_PRINTF}[A-Za-z@]|\{{(?:[!:][^{{}}]*)?\}}"
COUNT = rf"%{_ARGUMENT}?{_PRINTF}[diuf]|%n|\{{[^{{}}]*(?:count|num|:[^{{}}]*[df])[^{{}}]*\}}"

_ADDRESS_PART = r"""[^\pZ\pC<>"`()\[\]“”«»\x{3000}-\x{303f}\x{ff01}-\x{ff65}]"""
_ADDRESS_END = r"(?:[\pL\pN/=#_&%~+}-]|\([^\pZ\pC()<>]*\))"
ADDRESS = "|".join(
    (
        rf"(?:\b[a-zA-Z][a-zA-Z0-9+]*://|\b(?i:www)\.|\bmailto:)(?:{_ADDRESS_PART}|{_ADDRESS_END})*{_ADDRESS_END}",
        r"[\w.+\x{c0}-\x{24f}-]+@[\w\x{c0}-\x{24f}-]+(?:\.[\w-]+)+",
        r'\b[A-Z]:\\(?:[^\pZ\pC<>"]*[\w\\])?',
    )
)
_CODE = r"```(?s:.*?)```|``[^\n]+?``|`[^`\n]+`"
_PICTURE = r"[\x{1f000}-\x{1faff}\x{2600}-\x{27bf}\x{2b00}-\x{2bff}\x{231a}-\x{23ff}]"
_EMOJI = (
    rf"(?:{_PICTURE}|[#*\d]\x{{fe0f}}?\x{{20e3}}|[\pS\pP]\x{{fe0f}})"
    rf"(?:{_PICTURE}|[\x{{fe0e}}\x{{fe0f}}\x{{e0020}}-\x{{e007f}}]|\x{{200d}}\pS)*"
)
_FOOTNOTE = r"\[\d{1,3}\]"
_REFERENCE = r"&(?:[A-Za-z][A-Za-z\d]{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});"

_NAME = r"[A-Za-z][\w:.-]*"
_ATTRIBUTES = rf"""(?:\s+[@:]?{_NAME}(?:\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'<>]+))?)*\s*"""
_TAG = rf"</?{_NAME}{_ATTRIBUTES}/?>|</?\d+/?>"
_BBCODE = r"\[/?(?:b|i|u|s|url|color|size|font|code|quote|center)(?:=[^\[\]\s]*)?\]"
# What these hold is code, and not text.
_CODE_ELEMENT = "|".join(
    rf"<{name}(?:\s(?:[^<>]*[^<>/])?)?>(?s:.*?)</{name}>"
    for name in ("code", "kbd", "ph", "bpt", "ept", "it", "script", "style")
)
_COMMENT = r"<!--(?s:.*?)-->|<!\[CDATA\[(?s:.*?)\]\]>|<[!?][A-Za-z][^<>]*>"
_BLOCKS = (
    "p|div|br|hr|h[1-6]|ul|ol|li|dl|dt|dd|table|thead|tbody|tfoot|tr|td|th|caption|blockquote|pre|html|head|"
    "body|title|meta|link|section|article|aside|header|footer|nav|main|figure|figcaption|form|option|script|style"
)
# A span has the marker of the first of these that it matches, and `SPAN` if there is none.
_MARKERS = (
    (BLOCK, rf"</?(?i:{_BLOCKS})(?:[\s/].*)?>|<[!?][A-Za-z].*>"),
    (MARK, r"<(?i:bx|ex|bpt|ept|it|sc|ec|sm|em\s.*startRef.*|wbr)\b.*/(?:bpt|ept|it)?>|<wbr>|<!.*>"),
    (SPAN, _CODE_ELEMENT),
    (EMPTY, r"<.*/>|<(?i:img|input)\b.*>"),
    (CLOSE, r"</.*>|\[/.*\]"),
    (OPEN, f"{_TAG}|{_BBCODE}"),
    (ENTITY, _REFERENCE),
    (MARK, rf"{_EMOJI}|{_FOOTNOTE}|\\[nrt]"),
)
_INLINE = r"<(?i:a|b|i|u|s|em|strong|span|small|sub|sup|font|mark|g)>|.*=.*"
# An empty tag takes the place of a word if it is set off like one.
_EMPTY_TAGS = (
    (rf"([\p{{Zs}}(\"“„']{OPEN}*){EMPTY}({CLOSE}*(?:[\p{{Zs}}.,:;!?)\"”“']|$))", rf"\1{SPAN}\2"),
    (rf"(^{OPEN}*){EMPTY}({CLOSE}*,?\p{{Zs}}+\p{{Ll}})", rf"\1{SPAN}\2"),
    (EMPTY, MARK),
)
# RE2 cannot look around. So prose that would be mistaken for a span is matched first, and passed over.
_PROSE = r"\d%(?:[a-z]{2,}|-\pL)|\b(?:US|[ACRS]|AU|CA|HK|NZ)\$"


class Skeletons(NamedTuple):
    texts: tf.Tensor  # With a marker in place of each span.
    spans: tf.Tensor  # Of all the texts, in order.
    rows: tf.Tensor  # The text of each span.
    is_markup: tf.Tensor  # For each text: it has tags.


def check_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        try:
            matches_nothing = tf.raw_ops.RegexFullMatch(input="", pattern=pattern)
        except tf.errors.InvalidArgumentError as error:
            reason = error.message.rpartition("error: ")[2].partition(" [Op:")[0]
            raise InputError(f"The protected pattern {pattern!r} is not in RE2's syntax: {reason}") from None
        if matches_nothing:
            raise InputError(
                f"The protected pattern {pattern!r} matches an empty text. It must match a span."
            )


def take_out_spans(texts: tf.Tensor, own_patterns: Sequence[str] = ()) -> Skeletons:
    """Replace each span of `(batch,)` strings by its marker."""
    known = [
        _COMMENT,
        _CODE_ELEMENT,
        _TAG,
        _BBCODE,
        _CODE,
        ADDRESS,
        PLACEHOLDER,
        _EMOJI,
        _FOOTNOTE,
        _REFERENCE,
    ]
    pattern = "|".join(f"(?:{part})" for part in (*own_patterns, *known, r"\\[nrt]"))
    rules = (
        (ANY_MARKER, "\ufffd"),
        (f"({_PROSE})|({pattern})", rf"\1{CUT}\2{JOINT}"),
        (f"{CUT}{JOINT}", ""),
        (JOINT, CUT),
    )
    pieces, rows = split(rewrite(texts, rules))
    is_span = tf.equal(sum_before(tf.ones_like(rows), rows) % 2, 1)
    spans, span_rows = select(pieces, is_span), select(rows, is_span)
    markers, is_markup = _markers(spans, span_rows, tf.size(texts))
    skeletons = join(tf.where(is_span, spread(markers, is_span, ""), pieces), rows, tf.size(texts))
    return Skeletons(rewrite(skeletons, _EMPTY_TAGS), spans, span_rows, is_markup)


def _markers(spans: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The marker of each span, and whether each text is markup."""
    markers = tf.fill(tf.shape(spans), SPAN)
    for marker, pattern in reversed(_MARKERS):
        markers = tf.where(matches(spans, pattern), marker, markers)
    # In a text that closes no tag, `<Enter>` or `<name>` is a word.
    closes = tf.gather(any_in(tf.equal(markers, CLOSE), rows, count), rows)
    is_word = tf.equal(markers, OPEN) & ~closes & ~matches(spans, _INLINE)
    is_markup = any_in(contains(spans, "^<") & ~is_word, rows, count)
    is_bare_reference = tf.equal(markers, ENTITY) & ~tf.gather(is_markup, rows)
    return tf.where(is_word, SPAN, tf.where(is_bare_reference, MARK, markers)), is_markup
