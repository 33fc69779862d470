"""The corpora of the WMT and IWSLT shared tasks: SGML, XML and tagged lines."""

import html
import re
from collections.abc import Iterator
from html.entities import html5
from pathlib import Path

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import tag_or_name
from keras_transformer.formats.reading import ReadOptions, Unit, notice_once
from keras_transformer.formats.text import MAX_LINE_BYTES, File, read_lines, read_text
from keras_transformer.formats.xml import Element, segment_text, stream_elements

# Files of `<seg>` elements in one language. Their bare `&` and `<` would stop an XML parser.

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


# WMT's XML, which holds both languages.


def read_wmt(path: Path, options: ReadOptions) -> Iterator[Unit]:
    """Yield a unit for each source segment. The systems' outputs, in `<hyp>`, are left out."""
    for document in stream_elements(path, options.encoding, "doc"):
        sides: dict[str, dict[str, str]] = {}
        for side in [*document.iterfind("src"), *document.iterfind("ref")]:
            language = tag_or_name(side.get("lang", side.tag))
            if language in sides:
                notice_once(f"{path} has several references in {language!r}. A document's first is read.")
            sides.setdefault(language, _segments(side, path))
        for number in next(iter(sides.values()), ()):
            texts = {language: segments.get(number, "") for language, segments in sides.items()}
            yield Unit(document.sourceline, texts, next(iter(sides)))


def has_one_side(path: Path, encoding: str | None) -> bool:
    """Whether a file has only sources, only references or only a system's output."""
    return len(set(re.findall(r"<(src|ref|hyp)[\s>]", "".join(read_text(path, encoding))))) < 2


def _segments(side: Element, path: Path) -> dict[str, str]:
    """The texts by their ids, since a reference may lack some."""
    texts = {}
    for position, segment in enumerate(side.iter("seg"), 1):
        number = segment.get("id", str(position))
        if number in texts:
            raise InputError(f"{path}, line {segment.sourceline}: the document has two segments {number!r}.")
        texts[number] = segment_text(segment, path)
    return texts


# IWSLT's training files.


_METADATA = re.compile(
    r"\s*</?(?:doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript)[\s/>]"
)


def read_tagged(path: Path, encoding: str | None) -> Iterator[str]:
    """Iterate over the lines that are not metadata."""
    return (line for line in read_lines(path, encoding) if not _METADATA.match(line))
