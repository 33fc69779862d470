"""HTML as tokens that keep their source, and the open elements that decide what is translated."""

import itertools
import re
from html.parser import HTMLParser
from typing import Literal, NamedTuple

_VOID = "area base br col embed hr img input link meta source track wbr"
# These end a passage. All other elements, custom ones too, stand within a sentence.
_BLOCKS = """
address article aside audio base blockquote body button canvas caption center col colgroup datalist dd
details dialog div dl dt fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hgroup hr
html iframe legend li link main menu meta nav noscript object ol optgroup option p pre script search
section select style summary table tbody td template textarea tfoot th thead title tr ul video
"""
_CODE = "code kbd math pre samp script style svg textarea tt var"
VOID_ELEMENTS, BLOCK_ELEMENTS, _CODE_ELEMENTS = (set(names.split()) for names in (_VOID, _BLOCKS, _CODE))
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


class Token(NamedTuple):
    kind: Literal["start", "end", "empty", "text", "other"]
    value: str  # An element's name, or text with its entities resolved.
    attributes: dict[str, str | None]
    line: int
    source: str = ""


def tokenize(text: str, first_line: int = 1) -> list[Token]:
    """The sources of the tokens add up to `text`."""
    parser = _Parser()
    parser.feed(text)
    parser.close()
    line_starts = [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]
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

    def enter(self, tag: Token) -> bool:
        """Take note of a start tag or an empty tag. Returns whether its attributes are to be translated."""
        while self._open and self._open[-1][0] in _IMPLIED_ENDS.get(tag.value, ()):
            self._open.pop()
        stated = (tag.attributes.get("translate") or "").lower()
        is_refused = stated == "no" or "notranslate" in (tag.attributes.get("class") or "").split()
        translates = stated == "yes" or (self.translates and not is_refused)
        if tag.kind == "start":
            self._open.append((tag.value, translates and tag.value not in _CODE_ELEMENTS))
        return translates

    def leave(self, tag: Token) -> None:
        for index in reversed(range(len(self._open))):
            if self._open[index][0] == tag.value:
                del self._open[index:]
                return


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[Token, int]] = [(Token("other", "", {}, 1), 0)]  # Each with its column.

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
        self.found.append((Token(kind, value, dict(attributes), line), column))
