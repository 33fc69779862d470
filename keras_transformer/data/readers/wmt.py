"""WMT's test sets since 2021: one XML file whose documents each have a source and its references."""

import re
from collections.abc import Iterator
from pathlib import Path

from keras_transformer.data.readers.inline_codes import segment_text
from keras_transformer.data.readers.languages import tag_or_name
from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import ReadOptions
from keras_transformer.data.readers.text import read_text
from keras_transformer.data.readers.units import Unit
from keras_transformer.data.readers.xml_parsing import Element, stream_elements
from keras_transformer.errors import InputError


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
