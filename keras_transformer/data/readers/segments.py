"""One side of a WMT SGML or IWSLT XML test set: the text of its `<seg>` elements.

WMT's files have bare `&` and `<`, which an XML parser rejects, so both are read by pattern.
"""

import html
import re
from collections.abc import Iterator
from html.entities import html5

from keras_transformer.data.readers.text import MAX_LINE_BYTES, File, read_text
from keras_transformer.errors import InputError

_OPENING = re.compile(r"<!--|<(?:doc|seg)[\s/>]", re.IGNORECASE)
_ELEMENT = re.compile(
    r"<!--.*?-->|<doc(?P<document>[^>]*)>|(?P<segment><seg[^>]*?(?:/>|>(?P<text>.*?)</seg\s*>))",
    re.IGNORECASE | re.DOTALL,
)
_NESTED_SEGMENT = re.compile(r"<seg[\s/>]", re.IGNORECASE)
_DOCUMENT_ID = re.compile(r"""docid\s*=\s*("[^"]*"|'[^']*'|\S+)""", re.IGNORECASE)
_ESCAPE = re.compile(r"<!\[CDATA\[(.*?)\]\]>|&(#\d{1,7};|#[xX][\da-fA-F]{1,6};)|&(\w+;)|\s*\n\s*", re.DOTALL)


def read_segments(path: File, encoding: str | None) -> Iterator[str]:
    """Iterate over the segments of a file, in order."""
    for element in _elements(path, encoding):
        if element["segment"]:
            yield _ESCAPE.sub(_unescape, element["text"] or "")


def require_same_documents(source: File, target: File, encoding: str | None) -> None:
    """Catch two sides whose totals agree although their documents differ in order or in length."""
    sources, targets = _document_sizes(source, encoding), _document_sizes(target, encoding)
    if sources.keys() != targets.keys():
        return
    for ours, theirs in zip(sources.items(), targets.items(), strict=True):
        if ours != theirs:
            raise InputError(
                f"The sides are not aligned: where {source} has document {ours[0]!r} with {ours[1]} "
                f"segments, {target} has {theirs[0]!r} with {theirs[1]}."
            )


def _document_sizes(path: File, encoding: str | None) -> dict[str, int]:
    sizes: dict[str, int] = {}
    document = ""
    for element in _elements(path, encoding):
        if element["segment"]:
            sizes[document] = sizes.get(document, 0) + 1
        elif identifier := _DOCUMENT_ID.search(element["document"] or ""):
            document = identifier[1].strip("\"'")
    return sizes


def _elements(path: File, encoding: str | None) -> Iterator[re.Match[str]]:
    """Yield each comment, `<doc>` tag and segment, holding back one that the next text will finish."""
    pending, line = "", 1
    for text in read_text(path, encoding):
        pending += text
        position = 0
        while opening := _OPENING.search(pending, position):
            element = _ELEMENT.match(pending, opening.start())
            if not element or _NESTED_SEGMENT.search(element["text"] or ""):
                break
            yield element
            position = element.end()
        position = opening.start() if opening else max(position, len(pending) - len("<seg"))
        line += pending.count("\n", 0, position)
        pending = pending[position:]
        if len(pending) > MAX_LINE_BYTES:
            break
    if _OPENING.match(pending):
        raise InputError(f"{path}, line {line}: {pending[:20]!r} is never closed.")


def _unescape(match: re.Match[str]) -> str:
    literal, number, name = match.groups()
    if number:
        return html.unescape(match[0])
    if name:
        return html5.get(name, match[0])
    return " " if literal is None else literal
