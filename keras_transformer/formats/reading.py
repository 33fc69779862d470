"""What every corpus reader shares: its options, and how it finds the source and the target.

A reader takes a path and `ReadOptions`, and gives pairs of strings. A file with named fields leaves the
choice of two to `choose_columns`. One that states the language of each text leaves it to `UnitPairs`.
"""

import collections
import functools
import importlib
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import (
    choose_languages,
    fold,
    is_same_language,
    language_tag,
    tag_or_name,
)

Pair = tuple[str, str]


class ReadOptions(NamedTuple):
    """The options that every reader takes. A column is a name, or a number from 1."""

    source_language: str | None = None
    target_language: str | None = None
    columns: tuple[int | str, int | str] | None = None
    encoding: str | None = None
    format: str | None = None


@functools.lru_cache(maxsize=256)
def notice_once(message: str) -> None:
    """Log a warning the first time only, since a corpus is read many times."""
    logging.getLogger(__name__).warning("%s", message)


class Passes:
    """An iterable that calls `read(*arguments)` each time that it is iterated."""

    def __init__(self, read: Callable[..., Iterator[Pair]], *arguments: object) -> None:
        self._read = functools.partial(read, *arguments)

    def __iter__(self) -> Iterator[Pair]:
        return self._read()


def import_extra(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'Reading {path} needs {module.partition(".")[0]}: pip install "keras-transformer-mt[{extra}]"'
        ) from None


# Files that state the language of each text.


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
        stated_sources: collections.Counter[str] = collections.Counter()
        for unit in read_units(path, options):
            tags |= unit.texts
            if stated := _stated_source(tuple(unit.texts), unit.source_language, options.target_language):
                stated_sources[stated] += 1
        usual_source = max(stated_sources, key=stated_sources.__getitem__, default=None)
        if usual_source and sum(is_same_language(tag, usual_source) for tag in stated_sources) > 1:
            usual_source = usual_source.partition("-")[0]  # Each unit then chooses its region.
        if not tags:
            raise InputError(f"{path} has no translation units. Name another format with --corpus-format.")
        asked = options.source_language, options.target_language
        self._sources, self._targets = choose_languages(list(tags), *asked, str(path), usual_source)
        self._asked = [tag_or_name(name) for name in asked if name]

    def __iter__(self) -> Iterator[Pair]:
        for unit in self._read_units(self._path, self._options):
            yield self._text(unit, self._sources, "source"), self._text(unit, self._targets, "target")

    def _text(self, unit: Unit, tags: list[str], side: str) -> str:
        present = [tag for tag in tags if tag in unit.texts]
        if len(present) > 1:
            preferred = [tag for tag in (*self._asked, unit.source_language) if tag in present]
            if not preferred:
                raise InputError(
                    f"{self._path}, line {unit.line}: the unit has {' and '.join(present)}. "
                    f"Choose one with --{side}-language."
                )
            present = preferred
        return unit.texts[present[0]] if present else ""


@functools.lru_cache(maxsize=1024)
def _stated_source(tags: tuple[str, ...], stated: str | None, target: str | None) -> str | None:
    """The source that a unit speaks for, if it has a text in the target language."""
    if not stated or not target:
        return stated
    others = [tag for tag in tags if not is_same_language(tag, target)]
    if len(others) == len(tags):
        return None
    return others[0] if len(others) == 1 else stated


# Files with named fields.


_SIDES = ("source", "target")
_ROLES = {
    **dict.fromkeys(["source", "src", "original", "input"], "source"),
    **dict.fromkeys(["target", "tgt", "trg", "translation", "translated", "output", "reference"], "target"),
}
_ROLE_AND_LANGUAGE = re.compile(rf"({'|'.join(_ROLES)})(?:[ _-]*\(?([^()]+)\)?)?")
_FILLER = re.compile(r"^(?:text|sentence|segment)s?[ _-]+|[ _-]*(?:text|sentence|segment)s?$")
# One ASCII word with a digit in it: `7`, `-1.24`, `s1`, `doc_3:12`, a date or a UUID.
_NUMBER_OR_ID = re.compile(r"(?=\D*\d)[\w.,:/#%+|@=()\[\]-]+", re.ASCII)
# A URL, a domain name or an e-mail address.
_ADDRESS = re.compile(r"\w+://\S+|(?:[\w.+-]+@)?[a-z\d-]+(?:\.[a-z\d-]+)*\.[a-z]{2,}(?:/\S*)?", re.ASCII)
_MISSING_NUMBERS = {"-", "na", "n/a", "nan", "none", "null"}


def choose_columns(
    names: Sequence[str], rows: Sequence[Sequence[str]], options: ReadOptions, place: str
) -> tuple[int, int]:
    """Give the indices of the source and the target: by `columns`, else by name among the fields of text.

    `rows` is a sample of the values. It tells row numbers under `id` or `No` from Indonesian and Norwegian.
    """
    if options.columns:
        source, target = (_find(column, names, place) for column in options.columns)
        if source == target:
            raise InputError(f"{place}: --columns names column {source + 1} twice.")
        return source, target

    numeric = [
        index
        for index in range(len(names))
        if are_numbers_or_ids(row[index] for row in rows if index < len(row))
    ]
    usable = ["" if index in numeric else fold(name) for index, name in enumerate(names)]
    # Beside two other fields, `id` is a key far more often than it is Indonesian.
    if sum(map(bool, usable)) > 2 and "id" not in _asked_languages(options):
        usable = ["" if name == "id" else name for name in usable]
    sources, targets = _candidates(usable, options, place)
    if len(sources) != 1 or len(targets) != 1:
        reason = f" ({names[numeric[0]][:30]!r} holds only numbers or ids)" if numeric else ""
        raise InputError(
            f"{place}: cannot tell the source and the target among {_listed(names)}{reason}. "
            "Choose them with --columns A,B."
        )
    return sources[0], targets[0]


def is_header(names: Sequence[str], options: ReadOptions) -> bool:
    """Whether `names` has both roles, two languages, one of each, or the columns that the user named."""
    named = {fold(column) for column in options.columns or () if isinstance(column, str)}
    if named:
        return named <= {fold(name) for name in names}
    languages = language_columns(names, options)
    meanings = {languages.get(index) or role(name) for index, name in enumerate(names)} - {None}
    return len(meanings) >= 2 or set(_SIDES) <= set(map(role, names))


def may_be_words(names: Sequence[str], options: ReadOptions) -> bool:
    """Whether a row is a header only if its short words, such as `it` and `es`, are language codes."""
    tags = set(language_columns(names, options).values())
    is_expected = "en" in tags or tags & _asked_languages(options)
    are_short = all(
        name.strip().isalpha() and len(name.strip()) <= 3 and name.isascii() for name in names[:2]
    )
    is_named = any(isinstance(column, str) for column in options.columns or ())
    return len(tags) == 2 and are_short and not (is_expected or is_named or any(map(role, names)))


def canonical_name(name: str) -> str:
    """A form in which two names for one column, such as `de` and `German`, are equal."""
    side, language = _role_and_language(name)
    return language or side or fold(name)


def role(name: str) -> str | None:
    """Give `source` or `target` for a name that says which side it is."""
    return _role_and_language(name)[0]


def language_columns(names: Sequence[str], options: ReadOptions) -> dict[int, str]:
    """Map the index of each field that is named after a language to its tag."""
    asked = _asked_languages(options)
    tags = (
        tag_or_name(name) if tag_or_name(name) in asked else _role_and_language(name)[1] for name in names
    )
    return {index: tag for index, tag in enumerate(tags) if tag}


def are_numbers_or_ids(values: Iterable[str]) -> bool:
    """Whether a column holds numbers, ids or addresses alone, but for a minority of marks such as `NA`."""
    present = [value.strip() for value in values if value.strip()]
    others = [
        fold(value)
        for value in present
        if not (_NUMBER_OR_ID.fullmatch(fold(value)) or _ADDRESS.fullmatch(value))
    ]
    return 2 * len(others) < len(present) and _MISSING_NUMBERS.issuperset(others)


def note_direction(chosen: Sequence[str], options: ReadOptions, path: Path) -> None:
    """Say so if only the order of two languages, which is often alphabetical, has set the direction."""
    is_asked = options.source_language or options.target_language or options.columns
    if not is_asked and len(language_columns(chosen, options)) == 2 and not all(map(role, chosen)):
        notice_once(
            f"{path} has {chosen[0]!r} before {chosen[1]!r}, and that order sets the direction. "
            "Choose it with --source-language."
        )


def _candidates(names: Sequence[str], options: ReadOptions, place: str) -> list[list[int]]:
    """The fields that may be the source, and those that may be the target."""
    languages = language_columns(names, options)
    has_two_languages = len(set(languages.values())) >= 2
    by_role = [[index for index, name in enumerate(names) if role(name) == side] for side in _SIDES]
    if has_two_languages and (_asked_languages(options) or not all(by_role)):
        return _by_language(languages, options, place)
    if all(by_role):
        # Beside a column that is named after a language, `Source` and `Reference` may be citations.
        with_role = {*by_role[0], *by_role[1]}
        return by_role if languages.keys() <= with_role or with_role <= languages.keys() else [[], []]
    with_role = {*by_role[0], *by_role[1]} - languages.keys()
    if len(languages) == len(with_role) == 1 and sum(map(bool, names)) == 2:
        [(index, tag)], [other] = languages.items(), with_role
        side = _side_of_language(tag, 1 if by_role[0] else 0, options)
        if side is not None:
            return [[index], [other]] if side == 0 else [[other], [index]]
    return [[], []]


def _by_language(languages: dict[int, str], options: ReadOptions, place: str) -> list[list[int]]:
    tags = list(dict.fromkeys(languages.values()))
    asked = options.source_language, options.target_language
    sides = []
    for wanted, matches in zip(asked, choose_languages(tags, *asked, place), strict=True):
        best = matches[:1] if wanted and tag_or_name(wanted) in matches else matches
        sides.append([index for index, tag in languages.items() if tag in best])
    return sides


def _side_of_language(tag: str, free_side: int, options: ReadOptions) -> int | None:
    """The side that was requested for this language, or else `free_side` if no language was named for it."""
    asked = options.source_language, options.target_language
    for side in (free_side, 1 - free_side):
        if (wanted := asked[side]) and is_same_language(wanted, tag):
            return side
    return None if asked[free_side] else free_side


def _asked_languages(options: ReadOptions) -> set[str]:
    return {tag_or_name(name) for name in (options.source_language, options.target_language) if name}


@functools.lru_cache(maxsize=1024)
def _role_and_language(name: str) -> tuple[str | None, str | None]:
    """The role and the language in a name such as `source_text`, `German` or `Target (de)`."""
    name = _FILLER.sub("", fold(name).strip('"'))
    if match := _ROLE_AND_LANGUAGE.fullmatch(name):
        language = match[2] and language_tag(match[2])
        if not match[2] or (language and language != "id"):
            return _ROLES[match[1]], language
    return None, language_tag(name)


def _find(column: int | str, names: Sequence[str], place: str) -> int:
    folded = [fold(name) for name in names]
    if isinstance(column, int) and column <= len(names):
        return column - 1
    if isinstance(column, str) and fold(column) in folded:
        return folded.index(fold(column))
    raise InputError(f"{place}: --columns asks for {column!r}, but the fields are {_listed(names)}.")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"{number} {name[:30]!r}" for number, name in enumerate(names[:20], 1))
