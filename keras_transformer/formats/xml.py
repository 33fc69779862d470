"""What the XML formats share: a parser that fetches no DTD and expands no entity, and inline codes."""

import functools
import html
import re
from collections.abc import Iterable, Iterator
from html.entities import html5
from pathlib import Path
from typing import Any

from lxml import etree

from keras_transformer.errors import InputError
from keras_transformer.formats.reading import notice_once
from keras_transformer.formats.text import read_text
from keras_transformer.markup import SPACING_ELEMENTS, XLIFF_CODES, XLIFF_PLACEHOLDERS, any_of

Element = Any  # lxml has no public name for the class.
XML_NAMESPACE = "{http://www.w3.org/XML/1998/namespace}"


def parse_xml(text: str, name: str) -> Element:
    """The root of a whole document."""
    *_, root = _parse([text], name)
    return root


def stream_elements(path: Path, encoding: str | None, *names: str) -> Iterator[Element]:
    """Yield each complete element that has one of these names, and then drop it to save memory."""
    for element in _parse(read_text(path, encoding), str(path), [f"{{*}}{name}" for name in names]):
        if local_name(element) in names and element.getparent() is not None:
            yield element
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]


def local_name(node: Element) -> str:
    """An element's name without its namespace. A comment or an entity has an empty one."""
    return node.tag.rpartition("}")[2] if isinstance(node.tag, str) else ""


def contents(element: Element, name: object) -> Iterator[str | Element]:
    """The text and the child elements of an element, in order. HTML's entities count as text."""
    yield element.text or ""
    for child in element:
        if child.tag is etree.Entity:
            if f"{child.name};" not in html5:
                raise InputError(
                    f"{name}, line {element.sourceline}: the entity {child.text} is unknown; "
                    "replace it with its text."
                )
            yield html5[f"{child.name};"]
        elif local_name(child):
            yield child
        yield child.tail or ""


def _parse(texts: Iterable[str], name: str, tags: list[str] | None = None) -> Iterator[Element]:
    """Yield elements as they end, and finally the root."""
    parser = etree.XMLPullParser(
        ("start", "end"),
        tag=tags,
        encoding="utf-8",
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        strip_cdata=False,
    )
    try:
        for text in texts:
            parser.feed(text.encode())
            yield from _finished(parser, name)
            # lxml raises nothing for an undeclared entity, and would take the next text for a new document.
            for fatal in parser.feed_error_log.filter_from_fatals():
                raise etree.XMLSyntaxError(fatal.message, fatal.type, fatal.line, fatal.column)
        root = parser.close()
    except etree.XMLSyntaxError as error:
        yield from _finished(parser, name)  # A declared entity may be the cause.
        reason = re.sub(r", line \d+, column \d+$", "", error.msg).strip()
        raise InputError(f"{name}, line {error.lineno}: this is not well-formed XML ({reason}).") from None
    yield from _finished(parser, name)
    yield root


def _finished(parser: etree.XMLPullParser, name: str) -> Iterator[Element]:
    """The elements that have ended since the last call, unless the file declares an entity."""
    events = list(parser.read_events())
    doctype = events[0][1].getroottree().docinfo.internalDTD if events else None
    for entity in doctype.iterentities() if doctype is not None else ():
        raise InputError(
            f"{name}: the file's DOCTYPE declares the entity {entity.name!r}, "
            "which could expand without bound; remove it."
        )
    return (element for event, element in events if event == "end")


# The inline codes of TMX and XLIFF.


# Codes that separate words, and so become a space: breaks, blocks and tabs in HTML, office XML and RTF.
_BREAK = re.compile(
    rf"</?(?:\w+:)?{any_of(SPACING_ELEMENTS)}(?![\w-])"
    r"|\\(?:par|line|tab|cell|[nrt])(?![a-z])|&nbsp;|\A\s+\Z",
    re.IGNORECASE,
)
_BREAK_TYPES = {"lb", "pb", "cb", "xlf:lb", "xlf:pb"}  # Line, page and column breaks.
_FORMATTING = re.compile(r"<[^<>]*>|\{?\\[a-z*].*", re.DOTALL)  # A tag, or RTF.
# While a segment is collected, NUL stands for a break, since XML text never has one.
_BREAKS = re.compile(" ?\0[\0 ]*")


def segment_text(segment: Element, name: object) -> str:
    text = "".join(_texts(segment, name))
    return _BREAKS.sub(" ", text) if "\0" in text else text


def code_text(code: Element) -> str:
    """What a code adds to its sentence: `{name}` for a variable, and nothing for formatting."""
    if local_name(code) == "cp":  # XLIFF 2 spells control characters so.
        return " "
    is_placeholder = local_name(code) in XLIFF_PLACEHOLDERS
    return html.unescape(_FORMATTING.sub("", _original(code))) if is_placeholder else ""


def _texts(element: Element, name: object) -> Iterator[str]:
    for part in contents(element, name):
        if isinstance(part, str):
            yield part
        elif local_name(part) not in XLIFF_CODES:
            yield from _texts(part, name)
        elif is_break(part):
            # Tools merge neighbouring codes, as in `{name}<br/>`.
            yield f"\0{code_text(part).strip()}\0" if _BREAK.search(_original(part)) else "\0"
        else:
            if local_name(part) in XLIFF_PLACEHOLDERS and not _original(part):
                notice_once(f"{name}: codes that do not say what they stand for are left out of its pairs.")
            yield code_text(part)


def is_break(code: Element) -> bool:
    types = map(code.get, ("type", "ctype", "subType"))
    return not _BREAK_TYPES.isdisjoint(types) or bool(_BREAK.search(_original(code)))


def _original(code: Element) -> str:
    """What stood in the original document, from wherever this version of the format keeps it."""
    if reference := code.get("dataRef"):
        for unit in code.iterancestors("{*}unit"):
            if reference in (originals := _original_data(unit)):
                return originals[reference]
    return "".join(code.itertext()) or code.get("equiv-text") or code.get("disp") or code.get("equiv", "")


@functools.lru_cache(maxsize=1)
def _original_data(unit: Element) -> dict[str, str]:
    return {data.get("id"): data.text or "" for data in unit.iterfind("{*}originalData/{*}data")}
