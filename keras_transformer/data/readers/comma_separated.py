"""CSV as spreadsheets save it: quoted where needed, with commas, semicolons, tabs or bars."""

import contextlib
import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.data.readers.table import (
    SAMPLE_ROWS,
    Row,
    find_header,
    make_row,
    table_pairs,
    usual_width,
)
from keras_transformer.data.readers.text import read_lines
from keras_transformer.errors import InputError

_SEPARATORS = ",;\t|"


def read_comma_separated(path: Path, options: ReadOptions) -> Iterator[Pair]:
    """Iterate over the pairs of a CSV file."""
    lines = read_lines(path, options.encoding)
    sample = list(itertools.islice(lines, SAMPLE_ROWS))
    separator = _choose_separator(sample, path, options)
    return table_pairs(_rows(itertools.chain(sample, lines), separator, path), path, options, separator)


class _Fitness(NamedTuple):
    """The evidence for a separator. The fields are compared in order, the most important first."""

    reveals_header: bool
    splits_rows: bool
    # How many rows have the usual number of columns. It drops if spaces follow the separator, as in prose.
    evenness: float
    consumed_quotes: int


def _choose_separator(lines: Sequence[str], path: Path, options: ReadOptions) -> str:
    fitness = {separator: _fitness(lines, separator, path, options) for separator in _SEPARATORS}
    best, second, *_ = sorted(fitness, key=fitness.__getitem__, reverse=True)
    if fitness[best].splits_rows and fitness[best] == fitness[second]:
        line = next(number for number, text in enumerate(lines, 1) if best in text)
        raise InputError(
            f"{path}, line {line}: cannot tell whether {best!r} or {second!r} separates the columns. "
            f"Add a header row that shows it: {f'source{best}target'!r} or {f'source{second}target'!r}."
        )
    return best


def _fitness(lines: Sequence[str], separator: str, path: Path, options: ReadOptions) -> _Fitness:
    rows: list[Row] = []
    with contextlib.suppress(InputError):  # The sample may end inside a quoted cell.
        rows.extend(row for row in _rows(lines, separator, path) if row.cells)
    width = usual_width(rows)
    text = "\n".join(lines)
    spaced = text.count(separator + " ") / max(text.count(separator), 1)
    even_rows = sum(len(row.cells) == width > 1 for row in rows)
    consumed_quotes = text.count('"') - sum(cell.count('"') for row in rows for cell in row.cells)
    return _Fitness(
        find_header(rows, options) is not None, width > 1, even_rows * (2 - spaced), consumed_quotes
    )


def _rows(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    # The csv module ends a row at a lone CR, so it passes through as NUL, which decoded text never has.
    hidden = (_without_padding(line).replace("\r", "\0") + "\n" for line in lines)
    reader = csv.reader(hidden, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield make_row(line, [cell.replace("\0", "\r") for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quoted cell is not closed properly, or a cell is too long ({error}). "
            "In CSV, a cell with quotation marks is itself quoted and its marks are doubled. "
            "For tab-separated text in which they are plain text, pass --corpus-format tsv."
        ) from None


def _without_padding(line: str) -> str:
    """Drop spaces after a closing quote, which the csv module takes for a broken cell."""
    trimmed = line.rstrip(" ")
    return trimmed if trimmed.endswith('"') else line
