"""CSV as spreadsheets save it: quoted where needed, with commas, semicolons, tabs or bars."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.readers.notices import notice_once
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


def read_comma_separated(path: Path, options: ReadOptions, separator: str | None = None) -> Iterator[Pair]:
    """Iterate over the pairs of a CSV file."""
    lines = read_lines(path, options.encoding)
    sample = list(itertools.islice(lines, SAMPLE_ROWS))
    separator = separator or _choose_separator(sample, path, options)
    rows = _rows(itertools.chain(sample, lines), separator, path)
    return table_pairs(_unmerged(rows, sample, separator, path, options), path, options, separator)


def looks_like_rows(text: str, separator: str, width: int, is_spaced: bool = False) -> bool:
    """Whether most lines of what seems to be one row would be whole rows by themselves."""
    lines = [line for line in text.split("\n") if line.strip()]
    # In prose, a space or the end of the line follows a comma. Some tables have such spaces too.
    following = r"(?!\s*$)" if is_spaced or separator == "\t" else r"\S"
    separators = re.compile(re.escape(separator) + following)
    whole_rows = sum(len(separators.findall(line)) == width - 1 for line in lines)
    return whole_rows > max(1, len(lines) / 2)


def _unmerged(
    rows: Iterator[Row], sample: Sequence[str], separator: str, path: Path, options: ReadOptions
) -> Iterator[Row]:
    """Pass rows on, but not one that two stray quotation marks have made out of several."""
    first_rows = _sample_rows(sample, separator, path)
    width = max(2, usual_width(first_rows))
    unquoted = [sample[row.line - 1] for row in first_rows if '"' not in sample[row.line - 1]]
    is_spaced = 2 * sum(f"{separator} " in line for line in unquoted) > len(unquoted)
    for row in rows:
        text = separator.join(row.cells)
        if (
            "\n" in text
            and sum("\n" in cell for cell in row.cells) == 1
            and looks_like_rows(text, separator, width, is_spaced)
        ):
            last = row.line + text.count("\n")
            problem = (
                f"{path}, line {row.line}: a quotation mark opens a cell "
                f"that takes in the rows up to line {last}"
            )
            if options.format != "csv":
                raise InputError(
                    f"{problem}. If the mark is text, quote its cell and double it. "
                    "If this is really one cell, pass --corpus-format csv."
                )
            notice_once(f"{problem}.")
        yield row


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
    rows = _sample_rows(lines, separator, path)
    width = usual_width(rows)
    text = "\n".join(lines)
    spaced = text.count(separator + " ") / max(text.count(separator), 1)
    even_rows = sum(len(row.cells) == width > 1 for row in rows)
    consumed_quotes = text.count('"') - sum(cell.count('"') for row in rows for cell in row.cells)
    return _Fitness(
        find_header(rows, options) is not None, width > 1, even_rows * (2 - spaced), consumed_quotes
    )


def _sample_rows(lines: Sequence[str], separator: str, path: Path) -> list[Row]:
    rows: list[Row] = []
    with contextlib.suppress(InputError):  # The sample may end inside a quoted cell.
        rows.extend(row for row in _rows(lines, separator, path) if row.cells)
    return rows


def _rows(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    marks = 0  # The quotation marks of the present row. Within a quoted cell, their number is odd.

    def prepared(text: str) -> str:
        nonlocal marks
        marks += text.count('"')
        if marks % 2 == 0 and text.rstrip(" ").endswith('"'):
            text = text.rstrip(" ")  # The csv module takes spaces after a closing quote for a broken cell.
        # It ends a row at a lone CR, so that passes through as NUL, which decoded text never has.
        return text.replace("\r", "\0") + "\n"

    reader = csv.reader(map(prepared, lines), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield make_row(line, [cell.replace("\0", "\r") for cell in cells])
            line, marks = reader.line_num + 1, 0
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quoted cell is not closed properly, or a cell is too long ({error}). "
            "In CSV, a cell with quotation marks is itself quoted and its marks are doubled. "
            "For tab-separated text in which they are plain text, pass --corpus-format tsv."
        ) from None
