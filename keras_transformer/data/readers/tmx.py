"""TMX translation memories. No DTD is fetched and no entity is ever declared."""

import re
from collections.abc import Iterator
from html.entities import html5
from pathlib import Path
from typing import NamedTuple, NoReturn
from xml.parsers import expat

from keras_transformer.data.readers.languages import choose_languages, tag_or_name
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.data.readers.text import read_text
from keras_transformer.errors import InputError

# These hold the formatting codes of the original document. `<hi>` holds text, and so is not among them.
_INLINE_CODES = {"bpt", "ept", "it", "ph", "ut"}
# Codes that separate words, and so become a space: breaks, blocks and tabs in HTML, office XML and RTF.
_BREAK_CODE = re.compile(
    r"</?(?:\w+:)?(?:br|cr|hr|p|div|li|t[dhr]|h[1-6]|tab|lb|line-break)(?![\w-])"
    r"|\\(?:par|line|tab|cell|[nrt])(?![a-z])|&nbsp;|\A\s+\Z",
    re.IGNORECASE,
)
_BREAK_TYPES = {"lb", "pb", "cb"}  # TMX's own names for line, page and column breaks.
# While a segment is collected, NUL stands for such a code, since XML text never has one.
_BREAKS = re.compile(" ?\0[\0 ]*")


class Tmx:
    """The pairs of a TMX file. A unit that lacks one of the two languages has an empty side."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._encoding = path, options.encoding
        parser = _UnitParser(path)
        tags = list({tag: None for unit in parser.units(options.encoding) for tag in unit.texts})
        if not tags:
            raise InputError(f"{path} has no TMX units (<tu>). Name another format with --corpus-format.")
        asked = options.source_language, options.target_language
        self._sources, self._targets = choose_languages(tags, *asked, str(path), parser.source_language)
        self._preferred = [tag_or_name(name) for name in (*asked, parser.source_language) if name]

    def __iter__(self) -> Iterator[Pair]:
        for unit in _UnitParser(self._path).units(self._encoding):
            yield self._text(unit, self._sources, "source"), self._text(unit, self._targets, "target")

    def _text(self, unit: "_Unit", tags: list[str], side: str) -> str:
        present = [tag for tag in tags if tag in unit.texts]
        if len(present) > 1:
            preferred = [tag for tag in self._preferred if tag in present]
            if not preferred:
                raise InputError(
                    f"{self._path}, line {unit.line}: the unit has {' and '.join(present)}. "
                    f"Choose one with --{side}-language."
                )
            present = preferred
        return unit.texts[present[0]] if present else ""


class _Unit(NamedTuple):
    line: int
    texts: dict[str, str]


class _UnitParser:
    """One pass over a file, which turns expat's events into translation units."""

    def __init__(self, path: Path) -> None:
        self.source_language: str | None = None
        self._path = path
        self._finished: list[_Unit] = []
        self._unit = _Unit(0, {})
        self._language = ""
        self._segment: list[str] | None = None
        self._code_depth = 0
        self._code: list[str] = []
        self._tags: dict[str, str] = {}

        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._characters
        self._expat.EntityDeclHandler = self._refuse_declaration
        self._expat.SkippedEntityHandler = self._undeclared_entity

    def units(self, encoding: str | None) -> Iterator[_Unit]:
        try:
            for text in read_text(self._path, encoding):
                self._expat.Parse(text)
                yield from self._finished
                self._finished.clear()
            self._expat.Parse("", True)
            yield from self._finished
        except expat.ExpatError as error:
            self._fail(f"this is not well-formed XML ({expat.ErrorString(error.code)})")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if name == "header" and "srclang" in attributes:
            self.source_language = tag_or_name(attributes["srclang"])
        elif name == "tu":
            self._unit = _Unit(self._expat.CurrentLineNumber, {})
        elif name == "tuv":
            code = attributes.get("xml:lang") or attributes.get("lang", "")
            if code not in self._tags:
                self._tags[code] = tag_or_name(code)
            self._language = self._tags[code]
        elif name == "seg":
            self._segment = []
        elif name in _INLINE_CODES:
            if attributes.get("type") in _BREAK_TYPES:
                self._characters("\0")
            self._code_depth += 1

    def _end(self, name: str) -> None:
        if name == "tu":
            self._finished.append(self._unit)
        elif name == "seg":
            if self._language:
                self._unit.texts.setdefault(self._language, _BREAKS.sub(" ", "".join(self._segment or ())))
            self._segment = None
        elif name in _INLINE_CODES:
            self._code_depth -= 1
            if not self._code_depth:
                if _BREAK_CODE.search("".join(self._code)):
                    self._characters("\0")
                self._code.clear()

    def _characters(self, text: str) -> None:
        if self._code_depth:
            self._code.append(text)
        elif self._segment is not None:
            self._segment.append(text)

    def _undeclared_entity(self, name: str, is_parameter: bool) -> None:
        """Expat would drop `&nbsp;` silently from a file that names a DTD."""
        if f"{name};" not in html5:
            self._fail(f"the entity &{name}; is unknown; replace it with its text")
        self._characters(html5[f"{name};"])

    def _refuse_declaration(self, name: str, *details: object) -> None:
        self._fail(f"the file declares the entity {name!r}, which could expand without bound; remove it")

    def _fail(self, reason: str) -> NoReturn:
        raise InputError(f"{self._path}, line {self._expat.CurrentLineNumber}: {reason}.") from None
