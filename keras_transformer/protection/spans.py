"""Finding the spans that must come back unchanged. The patterns are RE2's."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_transformer import markup
from keras_transformer.errors import InputError
from keras_transformer.protection.icu import ICU_COUNT, ICU_START, ICU_SYNTAX
from keras_transformer.text.markers import (
    AMPERSAND,
    BLOCK,
    CLOSE,
    CUT,
    EMPTY,
    ENTITY,
    MARK,
    OPEN,
    PREFIX_END,
    SPAN,
    SPAN_END,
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


def _up_to(end: str, tag: str) -> str:
    """A pattern for any text up to `end`, unless `<` and the letters of `tag` come first.

    Without that condition, each of many unclosed tags would be followed to the end of the text.
    """
    other_tags = "|".join(f"{tag[:length]}[^{tag[length]}]" for length in range(len(tag)))
    return rf"(?:[^<]|<(?:{other_tags}|{tag}\w))*?<?{end}"


_PRINTF = r"[-+0#']*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|ll|I64|[hlLzjt])?"
_ARGUMENT = r"(?:\d+\$|\([\w.-]+\)|<\w+>)"
_NESTED_BRACES = r"\{(?:[^{}\n]|\{[^{}\n]*\})*\}"
PRINTF = rf"%{_ARGUMENT}?{_PRINTF}[A-Za-z@]"
_PLACEHOLDER = "|".join(
    (
        rf"%(?:[A-Z_]{{2,}}|[A-Za-z_]{{4,}})%|%L\d\d?\b|{PRINTF}|%\d\d?\b|%%",
        # A tag that is never closed ends at the next one, or the whole line would be searched for each.
        rf"\$?\{{\{{(?:(?:[^{{}}\n]|{_NESTED_BRACES})*|[^{{\n]*?)\}}\}}",
        r"\{%(?:[^{\n]|\{+[^{%\n])*?%\}",
        rf"[$#%]?{_NESTED_BRACES}|\$[A-Za-z_]\w*|\$\(\w+\)",
    )
)
# RE2 cannot look around. So prose that would be mistaken for a span is matched too, and passed over.
PROSE = r"\d%(?:[a-z]{2,}|-\pL)|\pL\$\b"
# These are recognised among the spans that were found.
POSITIONAL = rf"%{_PRINTF}[A-Za-z@]|\{{(?:[!:][^{{}}]*)?\}}"
COUNT = (
    rf"%{_ARGUMENT}?{_PRINTF}[diuf]|%n|#|\{{[^{{}}]*(?:count|num|:[^{{}}]*[df])[^{{}}]*\}}|<x .*x-count.*>"
    f"|{ICU_COUNT}"
)

# A prefix may end within a span or a list marker.
_UNFINISHED = (
    r"</?(?:[A-Za-z\d][^<>]*)?|\{+[^{}]*|\[/?\w*|`[^`]*|\B(?:%(?:\(\w*\)?|[\d$.]*)|\$\{?\w*|[#@])|(?m:^)[-*+]"
)
_END_OF_PREFIX = f"(?:{_UNFINISHED})?{PREFIX_END}"

# RE2 gives up its fast matcher for a large pattern, and each `\pL` is large. So these are the blocks of the
# scripts that put spaces between words, without the commas and full stops among them.
_OTHER_LETTERS = (
    r"\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{588}\x{591}-\x{5ff}\x{620}-\x{6d3}\x{6d5}-\x{963}\x{966}-\x{135f}"
    r"\x{1369}-\x{1fff}\x{ac00}-\x{d7a3}"
)
_LETTER = f"[A-Za-z{_OTHER_LETTERS}]"
# Chinese or Japanese may follow an address without a space. It is part of it only after `/`, `=` or `#`.
_URL_END = rf"(?:{_LETTER}|[\d_&%~+}}-]|[/=#][\p{{Han}}\p{{Katakana}}\x{{30fc}}]*|\([^\s()<>]*\)|\[[\w:]*\])"
# An address has few `%`. With any number, each of many directives in a row would be followed to the last.
_MAILBOX = rf"(?:{_LETTER}|[\d_+-])+"
# An e-mail address or a path could begin anywhere in a run of these characters, and looking for one at each
# place takes quadratic time. Neither is this long, so such a run is interrupted by markers that cut nothing.
_LONG_RUN = (rf"[\w.+\\{_OTHER_LETTERS}-]{{300}}", rf"\0{CUT}{SPAN_END}")
_IN_URL = rf"(?:{_URL_END}|[.,:;!?'*@$|^{{]|{CUT}{SPAN_END})"
ADDRESS = "|".join(
    (
        rf"(?:\b[a-zA-Z][a-zA-Z0-9+]*://|\b(?i:www)\.|\bmailto:){_IN_URL}*{_URL_END}",
        rf"%?{_MAILBOX}(?:\.{_MAILBOX})*(?:%[\w.-]+)?@%?{_MAILBOX}(?:\.{_MAILBOX})+",
        # A Windows path has a drive, or a backslash that does not begin an escape.
        r"\b[A-Z]:\\(?:[\w.\\-]*[\w\\])?|[\w.\\-]*\\(?:[^\Wnrt]|[rt][a-z])(?:[\w.\\-]*[\w\\])?",
    )
)
_ESCAPE = r"\\[nrt]"
# Backticks also hold the roles and links of reStructuredText: :ref:`name` and `text <address>`_.
_CODE = r"```(?s:.*?)```|``[^\n]+?``|(?:\B:[\w:.+-]{1,40}:)?`[^`\n]+`(?:__?\b)?"
# Its directives and link targets begin a line. What follows some of them is no prose either.
_DIRECTIVE = (
    r"(?m:^)[ \t]*\.\. (?:(?:code(?:-block)?|highlight|image|figure|\w*include|math|auto\w+|\w+:\w+)::"
    r"[^\r\n]*|(?:\|[\w -]+\| )?[\w-]+::|_[^:\n]+:[^\r\n]*)"
)
_MENU_KEY_IN_BRACKETS = r"\(&(?:amp;)?[A-Za-z\d]\)"  # As Chinese and Japanese labels have it.
# These look so much like punctuation and words that they are tried last, after `_PUNCTUATION`.
_IDENTIFIER = "|".join(
    (
        rf"\B[#@](?:\d*{_LETTER}|_)(?:{_LETTER}|[\d_])*",  # #dog, @anna
        r"\B--[A-Za-z](?:[\w-]*\w)?(?:=[\w./:,-]*[\w/])?|\B-(?:[A-Za-z]|[b-df-hj-np-tv-xz]{2,4})\b",  # -v
        r"\B(?:(?:~|\.\.?)/|/[\w.-]+/)[\w./-]*[\w/]",  # ~/.profile, /usr/bin
        r"\B\*?\.(?:[a-z]|[A-Z]{2})(?:[\w./-]*\w)?",  # .env, *.txt
        r"\b\w+(?:::\w+)+|::",  # std::vector, and the end of a paragraph before a literal block
        r"\b[A-Za-z][A-Za-z\d]*(?:[-_.][A-Za-z\d]+){0,8}__?\b|\B\|\w+\|_{0,2}",  # target_, |substitution|
    )
)
# A dash or dots between words, a sign after a letter that `\b` does not know, and _emphasis_.
_PUNCTUATION = rf"\b--+|\.\.+\b|[{_OTHER_LETTERS}][-.#@]+|\b_(?:{_LETTER}|[ ,'’-])+_\b"
_PICTURE = r"[\x{1f000}-\x{1faff}\x{2600}-\x{27bf}\x{2b00}-\x{2bff}\x{231a}-\x{23ff}]"
_EMOJI = (
    rf"(?:{_PICTURE}|[#*\d]\x{{fe0f}}?\x{{20e3}}|[\pS\pP]\x{{fe0f}})"
    rf"(?:{_PICTURE}|[\x{{fe0e}}\x{{fe0f}}\x{{e0020}}-\x{{e007f}}]|\x{{200d}}\pS)*"
)
_FOOTNOTE = r"\[\d{1,3}\]_?"
_REFERENCE = r"&(?:[A-Za-z][A-Za-z\d]{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});"

_TAG = r"""</?\pL[\pL\w:.-]*(?:[\s=](?:"[^"]*"|'[^']*'|[^<>"',;!?])*)?/?>|</?\d+/?>"""
_BBCODE = r"\[/?(?:b|i|u|s|url|color|size|font|code|quote|center)(?:=[^\[\]\s]*)?\]"
# What these hold is code, and not text.
_CODE_ELEMENT = "|".join(
    rf"<{name}(?:\s(?:[^<>]*[^<>/])?)?>" + _up_to(f"</{name}>", name)
    for name in sorted(markup.CODE_ELEMENTS | markup.XLIFF_CODE_ELEMENTS)
)
# An element with `translate="no"` is kept whole. RE2 cannot count, so the levels within it are spelt out.
_MAX_DEPTH = 8
_NO_ELEMENT = rf"[^<]|<[^A-Za-z/]|<(?i:{markup.any_of(markup.VOID_ELEMENTS)})\b[^<>]*>|<[^<>]*/>"
_CONTENT = rf"(?:{_NO_ELEMENT}|<[A-Za-z][^<>]*>" * _MAX_DEPTH + "[^<]*" + "</[^<>]*>)*" * _MAX_DEPTH
_UNTRANSLATED = r"""<(?i:[a-z][^<>]*\stranslate\s*=\s*["']?no\b)(?:[^<>]*[^<>/])?>""" + _CONTENT + "</[^<>]*>"
# A superscript or a subscript that holds no prose. A document gives every pair of tags as `<g>`.
_SCRIPT = (
    r"<su[bp]\b[^<>]*>(?:[^<\s]| [^<A-Za-z]| [A-Za-z]\b|</?(?:a|b|i|em|span)\b[^<>]*>)*</su[bp]>"
    r'|\b<g id="\d+">(?:[\d+−,-]+|st|nd|rd|th)</g>'
)
# It forms one span with a number, a unit or a symbol. After a word it is a mark, like a footnote.
_SYMBOLS = "(?:[A-Z][a-z]?)+"  # Of chemical elements.
_INDEX = r'<g id="\d+">[a-z]</g>'
_BASE = rf"\d+(?:[.,]\d+)*|[a-z]|[cdkmn]m|ft|mc|log|{_SYMBOLS}"
_FORMULA = (
    rf"\b(?:{_BASE})(?:(?:{_SCRIPT}|{_INDEX})(?:{_SYMBOLS})?)+"
    rf"|(?:{_SCRIPT})(?:{_SYMBOLS}\b)?"
)
# The last pronunciation is part of the closing tag, so that it follows the word that it marks.
_RUBY_END = r"(?:<r[pt]\b[^<>]*>[^<]*(?:</r[pt]>)?){1,4}</ruby>"
_COMMENT = "|".join(
    ("<!--" + _up_to("-->", "!-"), r"<!\[CDATA\[" + _up_to(r"\]\]>", "!"), "<[!?][A-Za-z][^<>]*>")
)
_BLOCKS = markup.any_of(markup.BLOCK_ELEMENTS | markup.BREAK_ELEMENTS)
# These stand between words. XLIFF's `em` has the name of HTML's, and is told from it by its attribute.
_CODES = markup.any_of(
    (markup.XLIFF_STARTS | markup.XLIFF_ENDS | markup.XLIFF_CODE_ELEMENTS | {"wbr"})
    - markup.XLIFF_PLACEHOLDERS
    - markup.INLINE_ELEMENTS
)
_SPANS = (
    _COMMENT,
    _UNTRANSLATED,
    _RUBY_END,
    _CODE_ELEMENT,
    _FORMULA,
    _TAG,
    _DIRECTIVE,
    _BBCODE,
    _CODE,
    ADDRESS,
    _PLACEHOLDER,
    _EMOJI,
    _FOOTNOTE,
    _MENU_KEY_IN_BRACKETS,
    _REFERENCE,
    _ESCAPE,
)
_IN_MESSAGES = (ICU_SYNTAX, ICU_COUNT, "'#'", r"#\B", rf"\}}\s*=?\w*\s*{PREFIX_END}")
# A span has the marker of the first of these that it matches, and `SPAN` if there is none.
_MARKERS = (
    (BLOCK, rf"</?(?i:{_BLOCKS})(?:[\s/>].*)?>|<[!?][A-Za-z].*>|{_ESCAPE}|{ICU_SYNTAX}|[ \t]*\.\. .*"),
    (
        MARK,
        rf"<(?i:{_CODES}|em\s.*startRef.*)\b.*/{_CODES}?>|<wbr>|<!.*>|<(?:su[bp]|r[pt]|g)\b.*</(?:su[bp]|r[pt]|g)>",
    ),
    (CLOSE, _RUBY_END),
    (SPAN, "<.*>.*</.*"),
    (EMPTY, rf"<.*/>|<(?i:{markup.any_of(markup.WORD_ELEMENTS)})\b.*>"),
    (CLOSE, r"</.*>|\[/.*\]"),
    (OPEN, f"{_TAG}|{_BBCODE}"),
    (AMPERSAND, "&amp;"),
    (ENTITY, _REFERENCE),
    (MARK, f"{_EMOJI}|{_FOOTNOTE}|{_MENU_KEY_IN_BRACKETS}|::"),
)
_INLINE = rf"<(?i:{markup.any_of(markup.INLINE_ELEMENTS | markup.XLIFF_INLINE_ELEMENTS)})>|.*=.*"
# An empty tag takes the place of a word if it is set off like one.
_EMPTY_TAGS = (
    (rf"([\p{{Zs}}(\"“„']{OPEN}*){EMPTY}({CLOSE}*(?:[\p{{Zs}}.,:;!?)\"”“']|$))", rf"\1{SPAN}\2"),
    (rf"(^{OPEN}*){EMPTY}({CLOSE}*,?\p{{Zs}}+\p{{Ll}})", rf"\1{SPAN}\2"),
    (EMPTY, MARK),
)


class Skeletons(NamedTuple):
    texts: tf.Tensor  # With a marker in place of each span.
    spans: tf.Tensor  # Of all the texts, in order.
    rows: tf.Tensor  # The text of each span.
    is_markup: tf.Tensor  # For each text: it has tags or character references.


def check_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        try:
            tf.raw_ops.RegexFullMatch(input="", pattern=f"(?:{pattern})")
            matches_nothing = tf.raw_ops.RegexFullMatch(input="", pattern=pattern)
        except tf.errors.InvalidArgumentError as error:
            reason = error.message.rpartition("error: ")[2].partition(" [Op:")[0]
            raise InputError(f"The protected pattern {pattern!r} is not in RE2's syntax: {reason}") from None
        if matches_nothing:
            raise InputError(
                f"The protected pattern {pattern!r} matches an empty text. It must match a span."
            )


def take_out_spans(texts: tf.Tensor, own_patterns: Sequence[str] = ()) -> Skeletons:
    """Replace each span of `(batch,)` strings, which are `without_markers` of their own, by its marker.

    "<b>Hi</b> %s" -> OPEN + "Hi" + CLOSE + " " + SPAN, and the spans "<b>", "</b>" and "%s"
    """
    is_icu = contains(texts, ICU_START)
    plain = _cut_around(tf.where(is_icu, "", texts), *own_patterns, _END_OF_PREFIX, *_SPANS)
    icu = _cut_around(tf.where(is_icu, texts, ""), *own_patterns, *_IN_MESSAGES, _END_OF_PREFIX, *_SPANS)
    pieces, rows = split(plain + icu)
    is_span = tf.equal(sum_before(tf.ones_like(rows), rows) % 2, 1)
    spans, span_rows = select(pieces, is_span), select(rows, is_span)
    markers, is_markup = _classify(spans, span_rows, texts)
    skeletons = join(tf.where(is_span, spread(markers, is_span, ""), pieces), rows, tf.size(texts))
    return Skeletons(rewrite(skeletons, _EMPTY_TAGS), spans, span_rows, is_markup)


def _cut_around(texts: tf.Tensor, *patterns: str) -> tf.Tensor:
    """Put a `CUT` before and after each span. Of two patterns that match at one place, the first wins."""
    span = "|".join(f"(?:{pattern})" for pattern in patterns)
    around = (f"({span})|({PROSE}|{_PUNCTUATION})|({_IDENTIFIER})", rf"\2{CUT}\1\3{SPAN_END}")
    return rewrite(texts, (_LONG_RUN, around, (CUT + SPAN_END, ""), (SPAN_END, CUT)))


def _classify(spans: tf.Tensor, rows: tf.Tensor, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The marker of each span, and whether each text is markup."""
    markers, count = tf.fill(tf.shape(spans), SPAN), tf.size(texts)
    for marker, pattern in reversed(_MARKERS):
        markers = tf.where(matches(spans, pattern), marker, markers)
    # In a text that closes no tag, `<Enter>` or `<name>` is a word.
    closes = tf.gather(any_in(tf.equal(markers, CLOSE), rows, count), rows)
    is_word = tf.equal(markers, OPEN) & ~closes & ~matches(spans, _INLINE)
    # So is `<address>` or `<option>`, which is also the name of a block, unless the text looks like a page.
    is_page = tf.gather(contains(texts, r"^\s*<|</"), rows)
    is_word |= tf.equal(markers, BLOCK) & matches(spans, r"<\pL{4,}>") & ~is_page
    is_markup = any_in(contains(spans, "^[<&]|</(?:su[bp]|g)>") & ~is_word, rows, count)
    return tf.where(is_word, SPAN, markers), is_markup
