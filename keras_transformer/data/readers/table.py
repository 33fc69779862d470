"""From rows of cells to pairs: what tab-separated files, CSV and workbooks share."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.readers.columns import (
    are_numbers_or_ids,
    choose_columns,
    is_header,
    language_columns,
    may_be_words,
    meaning,
)
from keras_transformer.data.readers.languages import language_tag
from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.errors import InputError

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
