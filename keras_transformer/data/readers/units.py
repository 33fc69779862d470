"""From units with a text in each of several languages to pairs: what TMX, XLIFF and WMT's XML share."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.readers.languages import choose_languages, tag_or_name
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.errors import InputError


class Unit(NamedTuple):
    line: int
    texts: dict[str, str]  # By language tag.
    source_language: str | None  # As the file states it.


class UnitPairs:
    """The pairs of the units that `read_units` gives. A unit that lacks a language has an empty side."""

    def __init__(
        self, read_units: Callable[[Path, ReadOptions], Iterator[Unit]], path: Path, options: ReadOptions
    ) -> None:
        self._read_units, self._path, self._options = read_units, path, options
        tags: dict[str, str] = {}
        usual_source = None
        for unit in read_units(path, options):
            tags |= unit.texts
            usual_source = usual_source or unit.source_language
        if not tags:
            raise InputError(f"{path} has no translation units. Name another format with --corpus-format.")
        asked = options.source_language, options.target_language
        self._sources, self._targets = choose_languages(list(tags), *asked, str(path), usual_source)
        self._preferred = [tag_or_name(name) for name in (*asked, usual_source) if name]

    def __iter__(self) -> Iterator[Pair]:
        for unit in self._read_units(self._path, self._options):
            yield self._text(unit, self._sources, "source"), self._text(unit, self._targets, "target")

    def _text(self, unit: Unit, tags: list[str], side: str) -> str:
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
