"""XLIFF 1.2 and 2: finding the segments of a file, and reading those that are translated as a corpus."""

from collections.abc import Iterator
from pathlib import Path

from keras_transformer.data.readers.inline_codes import segment_text
from keras_transformer.data.readers.languages import is_same_language, tag_or_name
from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import ReadOptions
from keras_transformer.data.readers.units import Unit
from keras_transformer.data.readers.xml_parsing import Element, stream_elements

UNITS = ("trans-unit", "unit")  # In version 1.2, and in version 2.
# Version 2 has no state for this, and leaves it to each tool to name one.
REVIEW_SUBSTATE = "keras-transformer:needs-review"
_UNCHECKED_STATES = ("new", "initial", "needs-", REVIEW_SUBSTATE)


def read_xliff(path: Path, options: ReadOptions) -> Iterator[Unit]:
    for unit in stream_elements(path, options.encoding, *UNITS):
        source_language, target_language = _languages(unit, options)
        for segment in segments_of(unit) if inherited(unit, "translate") != "no" else ():
            source, target = (_text(segment.find(side), path) for side in ("{*}source", "{*}target"))
            if target and _is_unchecked(segment):
                notice_once(f"{path}: targets that are marked as new or as needing review are left out.")
            else:
                texts = {source_language: source, target_language: target}
                yield Unit(segment.sourceline, texts, source_language)


def segments_of(unit: Element) -> list[Element]:
    """The elements that hold a `<source>` and its `<target>`. In version 1.2 that is the unit itself."""
    return [each for each in (unit, *unit.iterfind("{*}segment")) if each.find("{*}source") is not None]


def inherited(element: Element, *attributes: str) -> str | None:
    """The value of one of these attributes on the element, or else on its nearest ancestor that has one."""
    values = (each.get(name) for each in (element, *element.iterancestors()) for name in attributes)
    return next(filter(None, values), None)


def _languages(unit: Element, options: ReadOptions) -> tuple[str, str]:
    """Two different tags. Where the file names no target language, that is whichever the user asks for."""
    source = tag_or_name(inherited(unit, "source-language", "srcLang") or options.source_language or "source")
    target = tag_or_name(inherited(unit, "target-language", "trgLang") or source)
    if target != source:
        return source, target
    asked = filter(None, (options.target_language, options.source_language))
    return source, next((tag_or_name(name) for name in asked if not is_same_language(name, source)), "target")


def _text(side: Element | None, path: Path) -> str:
    return "" if side is None else segment_text(side, path)


def _is_unchecked(segment: Element) -> bool:
    states = segment.find("{*}target").get("state"), segment.get("state"), segment.get("subState")
    return any(state.startswith(_UNCHECKED_STATES) for state in states if state)
