"""From rows of cells to pairs: what tab-separated and CSV files have in common."""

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
)
from keras_transformer.data.readers.languages import language_tag
from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.errors import InputError

SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 10


class Row(NamedTuple):
    """The cells of a row, without the empty ones at its end, and the line on which it starts."""

    line: int
    cells: list[str]


def make_row(line: int, cells: list[str]) -> Row:
    """Build a row. An empty one has no cells."""
    while cells and not cells[-1].strip():
        cells.pop()
    return Row(line, cells)


def table_pairs(rows: Iterator[Row], path: Path, options: ReadOptions, separator: str) -> Iterator[Pair]:
    """Yield a pair for each row that is not a title, a header or empty."""
    rows = (row for row in rows if row.cells)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    if header := find_header(sample, options):
        sample = sample[sample.index(header) + 1 :]
        width = len(header.cells)
        values = [row.cells for row in sample if row.cells != header.cells]
        source, target = choose_columns(header.cells, values, options, f"{path}, line {header.line}")
    else:
        width = usual_width(sample)
        source, target = _columns_without_header(sample, path, options, separator)
        _note_row_like_header(sample, path, options)

    by_number = all(isinstance(column, int) for column in options.columns or [None])
    needed = max(source, target) + 1
    for line, cells in itertools.chain(sample, rows):
        if len(cells) > width and not by_number:
            raise InputError(
                f"{path}, line {line}: the row has {len(cells)} columns where the table has {width}. "
                f"If a sentence there contains {separator!r}, "
                + ("replace it with a space" if separator == "\t" else "put the sentence in double quotes")
                + f"; if these are extra columns, pass --columns {source + 1},{target + 1}."
            )
        if not header or cells != header.cells:  # Files joined with `cat` repeat their header.
            cells = cells + [""] * (needed - len(cells))
            yield cells[source], cells[target]


def find_header(sample: Sequence[Row], options: ReadOptions) -> Row | None:
    """Find the header among the first rows that are not empty. Whatever is above it is a title."""
    for index, row in enumerate(sample[:_MAX_TITLE_ROWS]):
        if not is_header(row.cells, options):
            continue
        if any(isinstance(column, str) for column in options.columns or ()):
            return row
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


def _note_row_like_header(sample: Sequence[Row], path: Path, options: ReadOptions) -> None:
    row = next((row for row in sample[:_MAX_TITLE_ROWS] if is_header(row.cells, options)), None)
    if row and row is not sample[0]:
        notice_once(
            f"{path}, line {row.line} is read as a pair, like the rows above it. "
            "If it is the header, name its columns with --columns A,B."
        )


def _columns_without_header(
    sample: Sequence[Row], path: Path, options: ReadOptions, separator: str
) -> tuple[int, int]:
    width = usual_width(sample)
    if width == 1:
        raise InputError(
            f"{path}, line {sample[0].line}: expected a source and a target separated by {separator!r}. "
            "If this file holds one language, give the other language's file after it; "
            "if it has another format, name that with --corpus-format (tsv, csv, jsonl or tmx)."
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
