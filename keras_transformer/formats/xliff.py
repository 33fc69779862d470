"""The formats of translation tools: XLIFF 1.2 and 2, as a corpus and as a document, and TMX, as a corpus."""

import collections
import copy
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from lxml import etree

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import is_same_language, require_language, tag_or_name
from keras_transformer.formats.passages import Code, Job, MemoryRecord, Piece, joined
from keras_transformer.formats.reading import ReadOptions, Unit, notice_once
from keras_transformer.formats.text import Source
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
_OPEN_STATES = ("new", "needs-translation", "initial")
_APPROVED_STATES = ("reviewed", "signed-off", "final")
# How tools mark what a machine or an inexact match proposes, as in `mt-suggestion` and `MachineTranslated`.
_SUGGESTED = re.compile(r"\bmt\b|machine|suggestion|fuzzy", re.IGNORECASE)


def _segments(unit: Element) -> list[Element]:
    """The elements that hold a `<source>` and its `<target>`. In version 1.2 that is the unit itself."""
    return [each for each in (unit, *unit.iterfind("{*}segment")) if each.find("{*}source") is not None]


def _units(element: Element) -> list[Element]:
    return list(element.iter(*(f"{{*}}{name}" for name in _UNIT_ELEMENTS)))


def _state(segment: Element) -> str:
    """Version 1.2 has it on the target, and version 2 on the segment."""
    target = segment.find("{*}target")
    return segment.get("state") or ("" if target is None else target.get("state", ""))


def _context(unit: Element) -> str | None:
    """The name of a unit's resource. An id that is a number gives only the unit's place in the file."""
    name = unit.get("resname") or unit.get("name") or unit.get("id", "")
    return None if name.isdecimal() else name or None


def _inherited(element: Element, *attributes: str) -> str | None:
    """The value of one of these attributes on the element, or else on its nearest ancestor that has one."""
    values = (each.get(name) for each in (element, *element.iterancestors()) for name in attributes)
    return next(filter(None, values), None)


# Reading a corpus, and a memory.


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
                notice_once(
                    f"{path}: targets that are marked as new, as suggested or as needing review are left out."
                )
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
    """Whether the target is a draft, or a machine's suggestion, that no person has approved since."""
    state, substate = _state(segment), segment.get("subState", "")
    if state.startswith(_UNCHECKED_STATES):
        return True
    if state in _APPROVED_STATES or segment.get("approved") == "yes":
        return False
    marks = [state, substate, segment.find("{*}target").get("state-qualifier", "")]
    marks += [value for name, value in segment.items() if name.endswith("}status")]  # From memoQ.
    marks += [  # From Trados.
        each.get("origin", "")
        for each in segment.iterfind("{*}seg-defs/{*}seg")
        if not each.get("conf", "").startswith("Approved")
    ]
    return substate == REVIEW_SUBSTATE or any(map(_SUGGESTED.search, marks))


def read_memory_records(path: Path, options: ReadOptions) -> Iterator[MemoryRecord]:
    """The checked segments, for a memory that is asked in the file's own direction."""
    for unit in stream_elements(path, options.encoding, *_UNIT_ELEMENTS):
        language, asked = _inherited(unit, "target-language", "trgLang"), options.target_language
        if _is_template(unit) or (language and asked and not is_same_language(language, asked)):
            continue
        for segment in _segments(unit):
            if not _is_empty(target := segment.find("{*}target")) and not _is_unchecked(segment):
                state = _state(segment) or ("final" if segment.get("approved") == "yes" else None)
                source = _signature(_source(segment), path)
                yield MemoryRecord(_context(unit), source, _signature(target, path), state)


# Rewriting a document.


def rewrite(text: str, job: Job) -> str:
    root = _parse(text, job.name)
    wanted = _segments_to_translate(root, job, replaces_drafts=True)
    _state_language(root, job.name, job)
    return _filled(root, {unit: unit.sourceline for unit in _units(root)}, wanted, job)


def update(text: str, job: Job, existing: Source) -> str:
    """Add the new units of `text` to an existing translation, and fill what is empty."""
    template, root = _parse(text, job.name), _parse(existing.text, existing.name)
    if etree.QName(template).namespace != etree.QName(root).namespace:
        raise InputError(
            f"{existing.name} has another version of XLIFF than {job.name}. Give another output."
        )
    wanted = _segments_to_translate(template, job, replaces_drafts=True)
    wanted |= _segments_to_translate(root, job, replaces_drafts=False)
    _state_language(template, job.name, job)
    _state_language(root, existing.name, job)
    for new, old in zip(_units(template)[:1], _units(root)[:1], strict=False):
        sources, targets = (
            [_stated(unit, *names) for unit in (old, new)]
            for names in (("source-language", "srcLang"), ("target-language", "trgLang"))
        )
        require_language(existing.name, *targets)
        if sources[0] and sources[1] and not is_same_language(sources[0], sources[1]):
            raise InputError(f"{existing.name} is translated from {sources[0]!r}, not from {sources[1]!r}.")
    return _filled(root, _merge(template, root, job.name), wanted, job)


def _parse(text: str, name: str) -> Element:
    root = parse_xml(text, name)
    if local_name(root) != "xliff":
        raise InputError(f"{name}, line {root.sourceline}: this is not XLIFF, whose root is <xliff>.")
    return root


def _stated(element: Element, *attributes: str) -> str | None:
    """A language, unless it is `und`, which stands for an unknown one."""
    language = _inherited(element, *attributes)
    return None if language == "und" else language


def _is_template(element: Element) -> bool:
    """Whether the target language is the source language, as in what Xcode and Symfony export."""
    source = _stated(element, "source-language", "srcLang")
    target = _stated(element, "target-language", "trgLang")
    return bool(source and target and tag_or_name(source) == tag_or_name(target))


def _source(segment: Element) -> Element:
    """Version 1.2 may repeat the source, divided into sentences, and the target then follows that."""
    return [*segment.iterchildren("{*}source", "{*}seg-source")][-1]


def _segments_to_translate(root: Element, job: Job, *, replaces_drafts: bool) -> set[Element]:
    """Those whose target is empty, or is marked as needing translation, or is a template's copy.

    A marked target that differs from its source may be what a person typed without changing the mark. In a
    file that is being updated it therefore stays.
    """
    wanted = set()
    for segment in (segment for unit in _units(root) for segment in _segments(unit)):
        target = segment.find("{*}target")
        if not _is_empty(target):
            is_marked = _state(segment) in _OPEN_STATES
            is_open = is_marked or _is_template(segment)
            if not (is_open and (_is_copy(segment, job.name) or (is_marked and replaces_drafts))):
                continue
        wanted.add(segment)
    return wanted


def _is_copy(segment: Element, name: str) -> bool:
    return _signature(segment.find("{*}target"), name).split() == _signature(_source(segment), name).split()


def _state_language(root: Element, name: str, job: Job) -> None:
    """Write the target language where it is missing, or where a template has the source language."""
    is_version_2 = root.get("srcLang") is not None
    attribute = "trgLang" if is_version_2 else "target-language"
    for element in [root] if is_version_2 else root.iterfind("{*}file"):
        if (stated := _stated(element, attribute)) and not _is_template(element):
            if name == job.name:
                job.require_target_language(stated)
            require_language(name, stated, job.target_language)
            continue
        language = job.target_language or "und"
        if job.target_language or stated or is_version_2:  # Version 2 allows no target without a language.
            element.set(attribute, language)
            if not job.target_language:
                job.warn(
                    1, f"the target language is unknown, so {attribute} is 'und'. Give --target-language."
                )
        for target in element.iter("{*}target") if stated else ():
            if target.get(f"{XML_NAMESPACE}lang") == stated:
                target.set(f"{XML_NAMESPACE}lang", language)


def _filled(root: Element, lines: dict[Element, int], wanted: set[Element], job: Job) -> str:
    """Translate the `wanted` segments of the units in `lines`, which gives each unit's line in the input."""
    for unit, line in lines.items():
        markers: dict[str, Element] = {}
        for segment in _segments(unit):
            source = _source(segment)
            pieces = list(_pieces(source, markers, job.name))
            source_line = line + source.sourceline - unit.sourceline
            if not any(map(_is_text, pieces)):
                continue
            if segment in wanted:
                _fill(unit, segment, pieces, source_line, job)
            elif _state(segment) in _OPEN_STATES:
                job.leave(
                    source_line, "its target, though marked as new, has text that a person may have typed"
                )
            else:
                job.counts["kept"] += 1
    document = etree.tostring(root.getroottree(), encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _pieces(element: Element, markers: dict[str, Element], name: str) -> Iterator[Piece]:
    """The text and the codes within an element.

    `markers` holds, by id, the open `<sm>` elements that have a `translate` attribute. The segments of a
    unit share these, because a marker may start in one of them and end in another.
    """
    for part in contents(element, name):
        if isinstance(part, str):
            is_kept = _inherited(next(reversed(markers.values()), element), "translate") == "no"
            is_kept = is_kept or _inherited(element, "mtype") == "protected"
            yield Code(part, "word") if is_kept and part.strip() else part
        elif local_name(part) in XLIFF_CODES:
            if local_name(part) == "sm" and part.get("translate"):
                markers[part.get("id", "")] = part
            markers.pop(part.get("startRef"), None)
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


def _signature(side: Element, name: object) -> str:
    """A source or a target as one string, in which NUL sets each inline code off."""
    return "".join(map(_piece_signature, _pieces(side, {}, str(name))))


def _piece_signature(piece: Piece) -> str:
    if isinstance(piece, str) or piece.element is None:
        return piece if isinstance(piece, str) else piece.spelling
    return f"\0{piece.role} {local_name(piece.element)} {sorted(piece.element.items())} {piece.spelling}\0"


def _recalled(record: MemoryRecord, pieces: list[Piece]) -> list[Piece] | None:
    """The target of a record as pieces, if it has the codes of its source and nothing that XML forbids."""
    codes = [piece for piece in pieces if isinstance(piece, Code) and piece.element is not None]
    by_signature = {_piece_signature(code)[1:-1]: code for code in codes}
    parts = record.target.split("\0")
    if sorted(parts[1::2]) != sorted(_piece_signature(code)[1:-1] for code in codes):
        return None
    if re.search("[\x01-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", record.target):
        return None
    return [by_signature[part] if index % 2 else part for index, part in enumerate(parts)]


def _fill(unit: Element, segment: Element, pieces: list[Piece], line: int, job: Job) -> None:
    source, target = _source(segment), segment.find("{*}target")
    record = job.memory.record("".join(map(_piece_signature, pieces)), _context(unit))
    if record and (translation := _recalled(record, pieces)):
        job.counts["reused"] += 1
        state = record.state
    else:
        # A line break that is followed by indentation was made by a program that laid the XML out.
        is_wrapped = _inherited(source, f"{XML_NAMESPACE}space") != "preserve" and any(
            isinstance(piece, str) and ("\n  " in piece or "\n\t" in piece) for piece in pieces
        )
        translation, state = job.translate(pieces, line, is_wrapped=is_wrapped), None
    if translation is None:
        return
    if target is None:
        target = etree.SubElement(segment, _sibling_tag(source, "target"))
        source.addnext(target)
        target.tail, source.tail = source.tail, segment.text
        if space := source.get(f"{XML_NAMESPACE}space"):
            target.set(f"{XML_NAMESPACE}space", space)
    elif not _is_empty(target) and not _is_copy(segment, job.name):
        _keep_earlier_version(unit, segment)
    _write(target, translation)
    _set_state(segment, target, state)


def _set_state(segment: Element, target: Element, approval: str | None) -> None:
    """Mark a target for review, or as approved. The two versions have different words for both."""
    if local_name(segment) == "segment":
        segment.attrib.pop("subState", None)
        states = {"signed-off": "reviewed", "reviewed": "reviewed", "final": "final"}
        segment.set("state", states.get(approval or "", "translated"))
        if not approval:
            segment.set("subState", REVIEW_SUBSTATE)
        return
    target.attrib.pop("state-qualifier", None)
    target.set("state", "signed-off" if approval == "reviewed" else approval or "needs-review-translation")
    if approval in _APPROVED_STATES:
        segment.set("approved", "yes")
    else:
        segment.attrib.pop("approved", None)


def _sibling_tag(element: Element, name: str) -> etree.QName:
    return etree.QName(etree.QName(element).namespace, name)


def _write(target: Element, pieces: list[Piece]) -> None:
    target.text, target[:] = None, []
    parent = target
    previous: Element = None  # The last child of `parent`, whose tail takes the next text.
    plain = (each.spelling if isinstance(each, Code) and each.element is None else each for each in pieces)
    for piece in joined(plain):
        if isinstance(piece, str) and previous is None:
            parent.text = piece
        elif isinstance(piece, str):
            previous.tail = piece
        elif local_name(piece.element) in XLIFF_CODES:
            parent.append(previous := copy.deepcopy(piece.element))
            previous.tail = None
        elif piece.role == "start":
            parent, previous = etree.SubElement(parent, piece.element.tag, piece.element.attrib), None
        else:
            parent, previous = parent.getparent(), parent


# Updating a translation. XLIFF has no obsolete units, so one that has left the source stays where it is.


def _merge(template: Element, root: Element, name: str) -> dict[Element, int]:
    """Move into `root` what it lacks of `template`. Gives the units that are in use, and their lines."""
    lines: dict[Element, int] = {}
    files = [each.findall("{*}file") for each in (template, root)]
    by_name = {_container_key(file): file for file in files[1]}
    for file in files[0]:
        # A lone file is the same file, even if it was renamed.
        old_file = files[1][0] if len(files[0]) == len(files[1]) == 1 else by_name.get(_container_key(file))
        if old_file is None:
            lines |= {unit: unit.sourceline for unit in _units(file)}
            root.append(file)
        else:
            lines |= _merge_file(file, old_file, name)
    return lines


def _merge_file(file: Element, old_file: Element, name: str) -> dict[Element, int]:
    units, old_units = _units(file), _units(old_file)
    matches = _match_units(units, old_units, name)
    lines: dict[Element, int] = {matches.get(unit, unit): unit.sourceline for unit in units}
    for unit, old in matches.items():
        _add_notes(old, _notes(unit))
        old.attrib.update({key: unit.get(key) for key in ("id", "translate") if key in unit.attrib})
    _add_units(file, old_file, matches)
    # An id must be unique. So a unit whose source has changed, or whose id has gone to another, becomes
    # that one's earlier version.
    by_id = {unit.get("id"): unit for unit in lines}
    for old in old_units:
        if old not in lines and (heir := by_id.get(old.get("id"))) is not None:
            _add_notes(heir, _notes(old))
            heir.extend(old.findall("{*}alt-trans"))
            for segment in _segments(old):
                if not _is_empty(segment.find("{*}target")):
                    _keep_earlier_version(heir, segment)
            old.getparent().remove(old)
    return lines


def _match_units(units: list[Element], old_units: list[Element], name: str) -> dict[Element, Element]:
    """Pair units that have the same source: by their ids, and then by their contexts, as ids may shift."""
    sources = {
        unit: "".join(
            _signature(source, name) for source in (unit.findall("{*}source") or unit.findall("*/{*}source"))
        ).split()
        for unit in (*units, *old_units)
    }
    matches: dict[Element, Element] = {}
    for identity in (lambda unit: unit.get("id"), _context):
        taken = set(matches.values())
        candidates = collections.defaultdict(list)
        for old in reversed(old_units):
            if old not in taken:
                candidates[identity(old), *sources[old]].append(old)
        for unit in units:
            if unit not in matches and (found := candidates[identity(unit), *sources[unit]]):
                matches[unit] = found.pop()
    # A translation that only the input has is not given up for an empty target.
    return {unit: old for unit, old in matches.items() if _has_target(old) or not _has_target(unit)}


def _has_target(unit: Element) -> bool:
    return any(not _is_empty(segment.find("{*}target")) for segment in _segments(unit))


def _add_units(container: Element, old_container: Element, matches: dict[Element, Element]) -> None:
    """Move each unit that has no match into the old file: into the same group, and after its neighbour."""
    groups: dict[object, collections.deque[Element]] = collections.defaultdict(collections.deque)
    for group in old_container.iterchildren("{*}body", "{*}group"):
        groups[_container_key(group)].append(group)
    tags = [f"{{*}}{name}" for name in ("body", "group", *_UNIT_ELEMENTS)]
    first, previous = next(old_container.iterchildren(*tags), None), None
    for child in list(container.iterchildren(*tags)):
        if child in matches:
            previous = matches[child] if matches[child].getparent() is old_container else previous
        elif local_name(child) not in _UNIT_ELEMENTS and (found := groups[_container_key(child)]):
            _add_units(child, previous := found.popleft(), matches)
        else:
            for unit in filter(matches.__contains__, _units(child)):  # They have moved into this new group.
                unit.getparent().replace(unit, matches[unit])
                first, previous = (None if each is matches[unit] else each for each in (first, previous))
            if previous is not None:
                previous.addnext(child)
            elif first is not None:
                first.addprevious(child)
            else:
                old_container.append(child)
            previous = child


def _container_key(element: Element) -> tuple[str, str | None]:
    return local_name(element), element.get("original") or element.get("id") or element.get("resname")


def _notes(unit: Element) -> list[Element]:
    return [*unit.iterfind("{*}note"), *unit.iterfind("{*}notes/{*}note")]


def _add_notes(unit: Element, notes: Iterable[Element]) -> None:
    """Add those that the unit lacks. Version 2 holds them in `<notes>`, before all of a unit's text."""
    present = {note.text for note in _notes(unit)}
    for note in (note for note in notes if note.text not in present):
        parent = unit if local_name(unit) == "trans-unit" else unit.find("{*}notes")
        if parent is None:
            parent = etree.SubElement(unit, _sibling_tag(unit, "notes"))
            next(unit.iterchildren("{*}originalData", "{*}segment", "{*}ignorable"), parent).addprevious(
                parent
            )
        parent.append(note)


def _keep_earlier_version(unit: Element, segment: Element) -> None:
    """Keep a segment's source and target in `unit`: as `<alt-trans>`, or in version 2 as a note."""
    sides = [segment.find("{*}source"), segment.find("{*}target")]
    if local_name(unit) == "trans-unit":
        version = etree.SubElement(unit, _sibling_tag(unit, "alt-trans"), alttranstype="previous-version")
        version.extend(map(copy.deepcopy, sides))
    else:
        note = etree.Element(_sibling_tag(unit, "note"), category="previous-version")
        note.text = "\n".join("".join(side.itertext()) for side in sides)
        _add_notes(unit, [note])
