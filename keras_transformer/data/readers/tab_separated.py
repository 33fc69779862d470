"""Tab-separated pairs, as Tatoeba has them. Nothing is quoted: a quotation mark is text."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keras_transformer.data.readers.comma_separated import read_comma_separated
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.data.readers.table import SAMPLE_ROWS, Row, find_header, make_row, table_pairs
from keras_transformer.data.readers.text import read_lines


def read_tab_separated(path: Path, options: ReadOptions) -> Iterator[Pair]:
    """Iterate over the pairs of a file with a tab between its columns."""
    lines = read_lines(path, options.encoding)
    sample = list(itertools.islice(lines, SAMPLE_ROWS))
    if _has_csv_header(sample, options):
        return read_comma_separated(path, options)
    return table_pairs(_rows(itertools.chain(sample, lines), "\t"), path, options, "\t")


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    return (make_row(number, line.split(separator)) for number, line in enumerate(lines, 1))


def _has_csv_header(lines: Sequence[str], options: ReadOptions) -> bool:
    """Whatever its name, a file is CSV if its header is quoted, or has commas or semicolons and no tabs."""

    def header(separator: str) -> Row | None:
        return find_header([row for row in _rows(lines, separator) if row.cells], options)

    if any("\t" in line for line in lines):
        row = header("\t")
        return row is not None and all(cell.startswith('"') for cell in row.cells)
    return bool(header(",") or header(";"))
