"""From rows of cells to pairs: finding a table's header, and its source and target columns."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import (
    choose_languages,
    fold,
    is_same_language,
    language_tag,
    tag_or_name,
)
from keras_transformer.formats.reading import Pair, ReadOptions, notice_once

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


def meaning(name: str) -> str:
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


SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 10
_MAX_NAME_LENGTH = 24


class Row(NamedTuple):
    """The cells of a row, without the empty ones at its end, and the line on which it starts."""

    line: int
    cells: list[str]


def make_row(line: int, cells: list[str]) -> Row:
    """Build a row. An empty one has no cells."""
    while cells and not cells[-1].strip():
        cells.pop()
    return Row(line, cells)


def table_pairs(
    rows: Iterator[Row], path: Path, options: ReadOptions, separator: str | None
) -> Iterator[Pair]:
    """Yield a pair for each row that is not a title, a header or empty."""
    rows = (row for row in rows if row.cells)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    if header := find_header(sample, options):
        sample = sample[sample.index(header) + 1 :]
        width = len(header.cells)
        values = [row.cells for row in sample if not _repeats(header, row)]
        source, target = choose_columns(header.cells, values, options, f"{path}, line {header.line}")
    else:
        width = usual_width(sample)
        source, target = _columns_without_header(sample, path, options, separator)
    _note_doubtful_header(header, sample, path, options)

    by_number = all(isinstance(column, int) for column in options.columns or [None])
    sides = [meaning(header.cells[index]) for index in (source, target)] if header else []
    for row in itertools.chain(sample, rows):
        if len(row.cells) > width and not by_number:
            raise _too_wide(row, width, path, separator, f"{source + 1},{target + 1}")
        cells = row.cells + [""] * (max(source, target) + 1 - len(row.cells))
        if header and _repeats(header, row):  # Files joined with `cat` repeat their header.
            if (names := list(map(meaning, row.cells))) != list(map(meaning, header.cells)):
                notice_once(
                    f"{path}, line {row.line} is a second header, and the rows below it follow its order."
                )
                header, (source, target) = row, map(names.index, sides)
            continue
        if header and _names_other_languages(cells[source], cells[target], sides):
            notice_once(
                f"{path}, line {row.line} is read as a pair. "
                "If it is the header of another table, split the file there."
            )
        yield cells[source], cells[target]


def find_header(sample: Sequence[Row], options: ReadOptions) -> Row | None:
    """Find the header among the first rows that are not empty. Whatever is above it is a title."""
    for index, row in enumerate(sample[:_MAX_TITLE_ROWS]):
        if not is_header(row.cells, options):
            continue
        if any(isinstance(column, str) for column in options.columns or ()):
            return row
        if may_be_words(row.cells, options) and row.cells[0].istitle():
            return None
        languages = language_columns(row.cells, options)
        below = sample[index + 1].cells if index + 1 < len(sample) else []
        if (
            2 <= len(languages) < len(row.cells)
            and languages.keys() <= language_columns(below, options).keys()
        ):
            return None  # Every row states its languages.
        return None if _follows_pairs(sample, index) else row
    return None


def usual_width(sample: Sequence[Row]) -> int:
    """The most common number of columns among the rows that have several, or 1 if few rows do."""
    widths = Counter(len(row.cells) for row in sample if len(row.cells) > 1)
    if 4 * widths.total() < len(sample) or not widths:
        return 1
    return max(widths, key=lambda width: (widths[width], -width))


def _follows_pairs(sample: Sequence[Row], index: int) -> bool:
    """Whether rows of data come before this one. A lone row that an empty row sets apart is a title."""
    row = sample[index]
    width = max(2, min(len(row.cells), usual_width(sample)))
    full = [above for above in sample[:index] if len(above.cells) >= width]
    is_set_apart = sample[index - 1].line < row.line - 1 and all(
        below.line == row.line + 1 for below in sample[index + 1 : index + 2]
    )
    return len(full) > (1 if is_set_apart else 0)


def _repeats(header: Row, row: Row) -> bool:
    """Whether a row names the header's columns again, in any order or spelling."""
    if len(row.cells) != len(header.cells) or max(map(len, row.cells)) > _MAX_NAME_LENGTH:
        return row.cells == header.cells
    names = sorted(map(meaning, header.cells))
    return meaning(row.cells[-1]) in names and sorted(map(meaning, row.cells)) == names


def _names_other_languages(source: str, target: str, sides: list[str]) -> bool:
    """Whether two cells are the names of one of the table's languages and of another."""
    if max(len(source), len(target)) > _MAX_NAME_LENGTH or not language_tag(source):
        return False
    tags = {language_tag(source), language_tag(target)}
    return None not in tags and len(tags) == 2 and not tags.isdisjoint(sides)


def _too_wide(row: Row, width: int, path: Path, separator: str | None, columns: str) -> InputError:
    remedy = "replace it with a space" if separator == "\t" else "put the sentence in double quotes"
    return InputError(
        f"{path}, line {row.line}: the row has {len(row.cells)} columns where the table has {width}. "
        + (f"If a sentence there contains {separator!r}, {remedy}. " if separator else "")
        + f"If these are extra columns, pass --columns {columns}."
    )


def _note_doubtful_header(
    header: Row | None, sample: Sequence[Row], path: Path, options: ReadOptions
) -> None:
    if header:
        if may_be_words(header.cells, options):
            notice_once(
                f"{path}, line {header.line} is read as a header of language codes. If it is a pair, put a "
                "row with `source` and `target` above it. --source-language confirms that it is a header."
            )
        return
    row = next((row for row in sample[:_MAX_TITLE_ROWS] if is_header(row.cells, options)), None)
    if row and (row is not sample[0] or may_be_words(row.cells, options)):
        notice_once(
            f"{path}, line {row.line} is read as a pair. "
            "If it is the header, name its columns with --columns A,B."
        )


def _columns_without_header(
    sample: Sequence[Row], path: Path, options: ReadOptions, separator: str | None
) -> tuple[int, int]:
    width = usual_width(sample)
    if width == 1:
        raise InputError(
            f"{path}, line {sample[0].line}: expected a source and a target "
            f"{f'separated by {separator!r}' if separator else 'in two columns'}. "
            "If this file holds one language, give the other language's file after it; "
            "if it has another format, name that with --corpus-format."
        )
    full = [row for row in sample if len(row.cells) >= width]
    if options.columns:
        widest = max(full, key=lambda row: len(row.cells))
        return choose_columns(widest.cells, [], options, f"{path}, line {widest.line}")
    for column in (0, 1):
        cells = [row.cells[column].strip() for row in full[1:] or full]
        if are_numbers_or_ids(cells) or (width > 2 and all(language_tag(cell) or not cell for cell in cells)):
            raise InputError(
                f"{path}, line {full[-1].line}: column {column + 1} holds values like {cells[-1]!r}, "
                f"not sentences. Choose two of the {width} columns with --columns A,B."
            )
    return 0, 1
