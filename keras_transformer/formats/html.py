"""HTML documents. Passages and attributes are replaced within the source, so all else stays as it is."""

import html
import itertools
import re
from html.parser import HTMLParser
from typing import Literal, NamedTuple

from keras_transformer.formats.passages import Code, Job, Piece, joined, line_offsets, spelled
from keras_transformer.markup import (
    BLOCK_ELEMENTS,
    BREAK_ELEMENTS,
    CODE_ELEMENTS,
    TEXT_ATTRIBUTES,
    VOID_ELEMENTS,
    WORD_ELEMENTS,
)

# Tokens, and the elements that are open at each.


# The elements that a start tag closes, since their own end tags may be left out.
_IMPLIED_ENDS = {
    **dict.fromkeys(BLOCK_ELEMENTS - {"button", "script", "select", "textarea"}, ("p",)),
    "body": ("head",),
    "li": ("p", "li"),
    "option": ("option",),
    **dict.fromkeys(("dd", "dt"), ("p", "dd", "dt")),
    **dict.fromkeys(("td", "th"), ("p", "td", "th")),
    "tr": ("p", "td", "th", "tr"),
    **dict.fromkeys(("tbody", "tfoot"), ("p", "td", "th", "tr", "thead", "tbody")),
}
_CDATA = re.compile(r"<!\[CDATA\[.*?\]\]>", re.DOTALL)
_PHP = re.compile(r"<\?(?:php|=).*?\?>", re.DOTALL)


class HtmlToken(NamedTuple):
    kind: Literal["start", "end", "empty", "text", "other"]
    value: str  # An element's name, or text with its entities resolved.
    attributes: dict[str, str | None]
    line: int
    source: str = ""


def tokenize(text: str, first_line: int = 1) -> list[HtmlToken]:
    """Split HTML into tags and text. Joining the `source` of each token gives `text` again, exactly."""
    parser = _Parser()
    parser.feed(text)
    parser.close()
    line_starts = line_offsets(text)
    starts = [line_starts[token.line - 1] + column for token, column in parser.found]
    return [
        token._replace(line=token.line + first_line - 1, source=text[start:end])
        for (token, _), start, end in zip(parser.found, starts, [*starts[1:], len(text)], strict=True)
    ]


class OpenElements:
    """Follows the tags of a document, to tell whether the text at the present place is to be translated."""

    def __init__(self) -> None:
        self._open: list[tuple[str, bool]] = []

    @property
    def translates(self) -> bool:
        return self._open[-1][1] if self._open else True

    def enter(self, tag: HtmlToken) -> bool:
        """Take note of a start tag or an empty tag. Returns whether its attributes are to be translated."""
        while self._open and self._open[-1][0] in _IMPLIED_ENDS.get(tag.value, ()):
            self._open.pop()
        stated = (tag.attributes.get("translate") or "").lower()
        is_refused = stated == "no" or "notranslate" in (tag.attributes.get("class") or "").split()
        translates = stated == "yes" or (self.translates and not is_refused)
        if tag.kind == "start":
            self._open.append((tag.value, translates and tag.value not in CODE_ELEMENTS))
        return translates

    def leave(self, tag: HtmlToken) -> None:
        for index in reversed(range(len(self._open))):
            if self._open[index][0] == tag.value:
                del self._open[index:]
                return


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[HtmlToken, int]] = [
            (HtmlToken("other", "", {}, 1), 0)
        ]  # Each with its column.

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("empty" if tag in VOID_ELEMENTS else "start", tag, attrs)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("empty", tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        self._add("end", tag, [])

    def handle_data(self, data: str) -> None:
        self._add("text", data, [])

    def handle_comment(self, data: str) -> None:
        self._add("other", "", [])

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        """Browsers take `<![` for the start of a comment, where older Pythons fail on it."""
        return self._skip(_CDATA, i) or self.parse_bogus_comment(i)

    def parse_pi(self, i: int) -> int:
        return self._skip(_PHP, i) or super().parse_pi(i)

    def _skip(self, pattern: re.Pattern[str], start: int) -> int | None:
        """Keep a section whole, where the parser would end it at its first `>`. Returns its end."""
        match = pattern.match(self.rawdata, start)
        if match:
            self._add("other", "", [])
        return match.end() if match else None

    def _add(
        self, kind: Literal["start", "end", "empty", "text", "other"], value: str, attributes: list
    ) -> None:
        line, column = self.getpos()
        self.found.append((HtmlToken(kind, value, dict(attributes), line), column))


# Rewriting a document.

_ATTRIBUTE = re.compile(r"""([^\s/>=]+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]*)""")
_ENCODING = re.compile(r"""(\b(?:charset|encoding)\s*=\s*["']?)(?!utf-8)[\w-]+""", re.IGNORECASE)
_LANGUAGE = re.compile(r"""(\s(?:xml:)?lang\s*=\s*["']?)[\w-]*""", re.IGNORECASE)
_PAGE_START = re.compile(r"<(?:!doctype|html|head)[\s>]", re.IGNORECASE)


def rewrite(text: str, job: Job) -> str:
    result = rewrite_fragment(text, job, OpenElements())
    tokens = tokenize(result)
    parts = [_with_output_metadata(token, job.target_language) for token in tokens]
    if text.isascii() and not result.isascii() and not any(map(_names_encoding, tokens)):
        # The page did not need to name its encoding before.
        starts = [index for index, token in enumerate(tokens) if _is_page_start(token)]
        if starts:
            parts[starts[-1]] += '<meta charset="utf-8"/>'
    return "".join(parts)


def _with_output_metadata(token: HtmlToken, language: str | None) -> str:
    """A token's source. If it names the page's encoding or language, it now names those of the output."""
    if _names_encoding(token):
        return _ENCODING.sub(r"\1utf-8", token.source)
    if language and (token.kind, token.value) == ("start", "html"):
        return _LANGUAGE.sub(lambda match: match[1] + html.escape(language), token.source)
    return token.source


def _is_page_start(token: HtmlToken) -> bool:
    return token.kind != "text" and bool(_PAGE_START.match(token.source))


def _names_encoding(token: HtmlToken) -> bool:
    if token.kind == "other":
        return token.source.startswith("<?xml ") and "encoding" in token.source
    is_content_type = (token.attributes.get("http-equiv") or "").lower() == "content-type"
    return token.value == "meta" and (is_content_type or "charset" in token.attributes)


def rewrite_fragment(text: str, job: Job, elements: OpenElements, first_line: int = 1) -> str:
    """Translate the passages between the block tags of any stretch of HTML, such as one within Markdown."""
    parts = []
    for is_block, group in itertools.groupby(tokenize(text, first_line), _is_block):
        tokens = list(group)
        pieces = [to_piece(token, job, elements) for token in tokens]
        parts.append(spelled(pieces) if is_block else _rewrite_passage(tokens, pieces, job))
    return "".join(parts)


def to_piece(token: HtmlToken, job: Job, elements: OpenElements) -> Piece:
    """Text that is to be translated, or a code. The attributes of a tag are translated here."""
    if token.kind == "text":
        return token.value if elements.translates else Code(token.source, "word")
    if token.kind == "other":
        return Code(token.source, "mark")
    if token.kind == "end":
        elements.leave(token)
        return Code(token.source, "end", token.value)
    tag = _rewrite_attributes(token, job) if elements.enter(token) else token.source
    if token.kind == "start":
        return Code(tag, "start", token.value)
    if token.value in BREAK_ELEMENTS:
        return Code(tag, "break")
    return Code(tag, "word" if token.value in WORD_ELEMENTS else "mark")


def _is_block(token: HtmlToken) -> bool:
    return token.kind != "text" and token.value in BLOCK_ELEMENTS


def _rewrite_passage(tokens: list[HtmlToken], pieces: list[Piece], job: Job) -> str:
    first = next((token for token in tokens if token.kind == "text" and token.value.strip()), tokens[0])
    line = first.line + first.source.removesuffix(first.source.lstrip()).count("\n")
    translation = job.translate(pieces, line, is_wrapped=True)
    if translation is None or translation == joined(pieces):
        sources = zip(tokens, pieces, strict=True)
        return spelled(token.source if isinstance(piece, str) else piece for token, piece in sources)
    return spelled(
        html.escape(piece, quote=False) if isinstance(piece, str) else piece for piece in translation
    )


def _rewrite_attributes(tag: HtmlToken, job: Job) -> str:
    def rewritten(match: re.Match[str]) -> str:
        value = tag.attributes.get(match[1].lower()) if match[1].lower() in TEXT_ATTRIBUTES else None
        translation = value and job.translate([value], tag.line, is_wrapped=True)
        if not translation or translation == [value]:
            return match[0]
        return f'{match[1]}="{html.escape(spelled(translation))}"'

    return _ATTRIBUTE.sub(rewritten, tag.source)
