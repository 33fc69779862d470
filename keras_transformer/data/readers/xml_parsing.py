"""The one XML parser. It fetches no DTD and expands no declared entity."""

import re
from collections.abc import Iterable, Iterator
from html.entities import html5
from pathlib import Path
from typing import Any

from lxml import etree

from keras_transformer.data.readers.text import read_text
from keras_transformer.errors import InputError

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
