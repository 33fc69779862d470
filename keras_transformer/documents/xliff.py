"""XLIFF 1.2 and 2. Empty targets are filled, and marked for review."""

import copy
from collections.abc import Iterator

from lxml import etree

from keras_transformer.data.readers.inline_codes import CODES, code_text, is_break
from keras_transformer.data.readers.xliff import REVIEW_SUBSTATE, UNITS, inherited, segments_of
from keras_transformer.data.readers.xml_parsing import XML_NAMESPACE, Element, contents, local_name, parse_xml
from keras_transformer.documents.job import Job
from keras_transformer.documents.pieces import Code, Piece
from keras_transformer.errors import InputError

# Codes that start and end a span without enclosing it.
_STARTS, _ENDS = {"bpt", "bx", "sc", "sm"}, {"ept", "ex", "ec", "em"}


def rewrite(text: str, job: Job) -> str:
    root = parse_xml(text, job.name)
    if local_name(root) != "xliff":
        raise InputError(f"{job.name}, line {root.sourceline}: this is not XLIFF, whose root is <xliff>.")
    for unit in list(root.iter(*(f"{{*}}{name}" for name in UNITS))):
        markers: list[Element] = []
        for segment in segments_of(unit):
            # Version 1.2 may repeat the source, divided into sentences, and the target then follows that.
            source = [*segment.iterchildren("{*}source", "{*}seg-source")][-1]
            pieces = list(_pieces(source, markers, job.name))
            if _is_empty(segment.find("{*}target")) and any(map(_is_text, pieces)):
                _fill(segment, source, pieces, job)
    document = etree.tostring(root.getroottree(), encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _pieces(element: Element, markers: list[Element], name: str) -> Iterator[Piece]:
    """`markers` are the open `<sm>` elements that say whether to translate, which may span segments."""
    for part in contents(element, name):
        if isinstance(part, str):
            is_kept = inherited(markers[-1] if markers else element, "translate") == "no"
            is_kept = is_kept or inherited(element, "mtype") == "protected"
            yield Code(part, "word") if is_kept and part.strip() else part
        elif local_name(part) in CODES:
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
    if kind in _STARTS | _ENDS:
        name = element.get("startRef") or element.get("rid") or element.get("id")
        return Code(element.text or "", "start" if kind in _STARTS else "end", f"#{name}", element)
    if is_break(element):
        return Code("", "break", element=element)
    return Code(code_text(element), "mark" if kind == "it" else "word", element=element)


def _is_text(piece: Piece) -> bool:
    return isinstance(piece, str) and bool(piece.strip())


def _is_empty(target: Element | None) -> bool:
    if target is None:
        return True
    return not "".join(target.itertext()).strip() and CODES.isdisjoint(map(local_name, target.iter()))


def _fill(segment: Element, source: Element, pieces: list[Piece], job: Job) -> None:
    _state_language(segment, job)
    # A line break that is followed by indentation was made by a program that laid the XML out.
    is_wrapped = inherited(source, f"{XML_NAMESPACE}space") != "preserve" and any(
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
    stated = inherited(segment, "target-language", "trgLang")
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
        elif local_name(piece.element) in CODES:
            parent.append(copy.deepcopy(piece.element))
            parent[-1].tail = None
        elif piece.role == "start":
            parent = etree.SubElement(parent, piece.element.tag, piece.element.attrib)
        else:
            parent = parent.getparent()
