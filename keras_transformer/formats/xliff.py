"""The formats of translation tools: XLIFF 1.2 and 2, as a corpus and as a document, and TMX, as a corpus."""

import copy
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import is_same_language, tag_or_name
from keras_transformer.formats.passages import Code, Job, Piece
from keras_transformer.formats.reading import ReadOptions, Unit, notice_once
from keras_transformer.formats.xml import (
    XML_NAMESPACE,
    Element,
    code_text,
    contents,
    is_break,
    local_name,
    parse_xml,
    segment_text,
    stream_elements,
)
from keras_transformer.markup import XLIFF_CODES, XLIFF_ENDS, XLIFF_STARTS

_UNIT_ELEMENTS = ("trans-unit", "unit")  # In version 1.2, and in version 2.
# Version 2 has no state for this, and leaves it to each tool to name one.
REVIEW_SUBSTATE = "keras-transformer:needs-review"
_UNCHECKED_STATES = ("new", "initial", "needs-", REVIEW_SUBSTATE)


def _segments(unit: Element) -> list[Element]:
    """The elements that hold a `<source>` and its `<target>`. In version 1.2 that is the unit itself."""
    return [each for each in (unit, *unit.iterfind("{*}segment")) if each.find("{*}source") is not None]


def _inherited(element: Element, *attributes: str) -> str | None:
    """The value of one of these attributes on the element, or else on its nearest ancestor that has one."""
    values = (each.get(name) for each in (element, *element.iterancestors()) for name in attributes)
    return next(filter(None, values), None)


# Reading a corpus.


def read_tmx(path: Path, options: ReadOptions) -> Iterator[Unit]:
    usual_source = ""
    for element in stream_elements(path, options.encoding, "header", "tu"):
        if local_name(element) == "header":
            usual_source = element.get("srclang", "")
            continue
        texts: dict[str, str] = {}
        for segment in element.iter("{*}seg"):
            variant = segment.getparent()
            if language := variant.get(f"{XML_NAMESPACE}lang") or variant.get("lang"):
                texts.setdefault(tag_or_name(language), segment_text(segment, path))
        source = tag_or_name(element.get("srclang", usual_source))
        yield Unit(element.sourceline, texts, None if source == "*all*" else source)


def read_xliff(path: Path, options: ReadOptions) -> Iterator[Unit]:
    for unit in stream_elements(path, options.encoding, *_UNIT_ELEMENTS):
        source_language, target_language = _languages(unit, options)
        for segment in _segments(unit) if _inherited(unit, "translate") != "no" else ():
            source, target = (_text(segment.find(side), path) for side in ("{*}source", "{*}target"))
            if target and _is_unchecked(segment):
                notice_once(f"{path}: targets that are marked as new or as needing review are left out.")
            else:
                texts = {source_language: source, target_language: target}
                yield Unit(segment.sourceline, texts, source_language)


def _languages(unit: Element, options: ReadOptions) -> tuple[str, str]:
    """Two different tags. Where the file names no target language, that is whichever the user asks for."""
    source = tag_or_name(
        _inherited(unit, "source-language", "srcLang") or options.source_language or "source"
    )
    target = tag_or_name(_inherited(unit, "target-language", "trgLang") or source)
    if target != source:
        return source, target
    asked = filter(None, (options.target_language, options.source_language))
    return source, next((tag_or_name(name) for name in asked if not is_same_language(name, source)), "target")


def _text(side: Element | None, path: Path) -> str:
    return "" if side is None else segment_text(side, path)


def _is_unchecked(segment: Element) -> bool:
    states = segment.find("{*}target").get("state"), segment.get("state"), segment.get("subState")
    return any(state.startswith(_UNCHECKED_STATES) for state in states if state)


# Rewriting a document.


def rewrite(text: str, job: Job) -> str:
    root = parse_xml(text, job.name)
    if local_name(root) != "xliff":
        raise InputError(f"{job.name}, line {root.sourceline}: this is not XLIFF, whose root is <xliff>.")
    for unit in list(root.iter(*(f"{{*}}{name}" for name in _UNIT_ELEMENTS))):
        markers: list[Element] = []
        for segment in _segments(unit):
            # Version 1.2 may repeat the source, divided into sentences, and the target then follows that.
            source = [*segment.iterchildren("{*}source", "{*}seg-source")][-1]
            pieces = list(_pieces(source, markers, job.name))
            if _is_empty(segment.find("{*}target")) and any(map(_is_text, pieces)):
                _fill(segment, source, pieces, job)
    document = etree.tostring(root.getroottree(), encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _pieces(element: Element, markers: list[Element], name: str) -> Iterator[Piece]:
    """The text and the codes within an element.

    `markers` holds the open `<sm>` elements that have a `translate` attribute. The segments of a unit share
    this list, because a marker may start in one of them and end in another.
    """
    for part in contents(element, name):
        if isinstance(part, str):
            is_kept = _inherited(markers[-1] if markers else element, "translate") == "no"
            is_kept = is_kept or _inherited(element, "mtype") == "protected"
            yield Code(part, "word") if is_kept and part.strip() else part
        elif local_name(part) in XLIFF_CODES:
            if local_name(part) == "sm" and part.get("translate"):
                markers.append(part)
            markers[:] = [marker for marker in markers if marker.get("id") != part.get("startRef")]
            yield _code(part)
        else:
            yield Code("", "start", local_name(part), part)
            yield from _pieces(part, markers, name)
            yield Code("", "end", local_name(part), part)


def _code(element: Element) -> Code:
    kind = local_name(element)
    if kind in XLIFF_STARTS | XLIFF_ENDS:
        name = element.get("startRef") or element.get("rid") or element.get("id")
        return Code(element.text or "", "start" if kind in XLIFF_STARTS else "end", f"#{name}", element)
    if is_break(element):
        return Code("", "break", element=element)
    return Code(code_text(element), "mark" if kind == "it" else "word", element=element)


def _is_text(piece: Piece) -> bool:
    return isinstance(piece, str) and bool(piece.strip())


def _is_empty(target: Element | None) -> bool:
    if target is None:
        return True
    return not "".join(target.itertext()).strip() and XLIFF_CODES.isdisjoint(map(local_name, target.iter()))


def _fill(segment: Element, source: Element, pieces: list[Piece], job: Job) -> None:
    _state_language(segment, job)
    # A line break that is followed by indentation was made by a program that laid the XML out.
    is_wrapped = _inherited(source, f"{XML_NAMESPACE}space") != "preserve" and any(
        isinstance(piece, str) and ("\n  " in piece or "\n\t" in piece) for piece in pieces
    )
    translation = job.translate(pieces, source.sourceline, is_wrapped=is_wrapped)
    if translation is None:
        return
    target = segment.find("{*}target")
    if target is None:
        target = etree.SubElement(segment, etree.QName(etree.QName(source).namespace, "target"))
        source.addnext(target)
        target.tail, source.tail = source.tail, segment.text
        if space := source.get(f"{XML_NAMESPACE}space"):
            target.set(f"{XML_NAMESPACE}space", space)
    _write(target, translation)
    if local_name(segment) == "segment":
        segment.attrib.update({"state": "translated", "subState": REVIEW_SUBSTATE})
    else:
        target.set("state", "needs-review-translation")
        segment.attrib.pop("approved", None)


def _state_language(segment: Element, job: Job) -> None:
    stated = _inherited(segment, "target-language", "trgLang")
    job.require_target_language(stated)
    if stated:
        return
    if local_name(segment) == "segment":  # Version 2 allows no target without a language.
        if not job.target_language:
            job.warn(1, "the target language is unknown, so trgLang is 'und'. Give --target-language.")
        segment.getroottree().getroot().set("trgLang", job.target_language or "und")
    elif job.target_language:
        for file in segment.iterancestors("{*}file"):
            file.set("target-language", job.target_language)


def _write(target: Element, pieces: list[Piece]) -> None:
    target.text, target[:] = None, []
    parent = target
    for piece in pieces:
        if isinstance(piece, str) or piece.element is None:
            text = piece if isinstance(piece, str) else piece.spelling
            if len(parent):
                parent[-1].tail = (parent[-1].tail or "") + text
            else:
                parent.text = (parent.text or "") + text
        elif local_name(piece.element) in XLIFF_CODES:
            parent.append(copy.deepcopy(piece.element))
            parent[-1].tail = None
        elif piece.role == "start":
            parent = etree.SubElement(parent, piece.element.tag, piece.element.attrib)
        else:
            parent = parent.getparent()
