"""Tab-separated pairs. Quotation marks are text, as in Tatoeba, unless a CSV writer evidently added them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keras_transformer.data.readers.comma_separated import looks_like_rows, read_comma_separated
from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.data.readers.passes import Passes
from keras_transformer.data.readers.table import (
    SAMPLE_ROWS,
    Row,
    find_header,
    make_row,
    table_pairs,
    usual_width,
)
from keras_transformer.data.readers.text import read_lines

_QUOTED_TEXT = r'"(?:[^"]|"")*+'
_CELL = re.compile(rf'(?:\A|(?<=\t))(?:{_QUOTED_TEXT}"|[^"\t\n]*+)(?=\t|\Z)')
_UNFINISHED_ROW = re.compile(rf"(?:{_CELL.pattern}\t)*+{_QUOTED_TEXT}")
_MAX_LINES_PER_ROW = 200
_ROWS_OF_EVIDENCE = 1000
_MIN_ENCLOSED_ROWS = 3


def open_tab_separated(path: Path, options: ReadOptions) -> Passes:
    sample = list(itertools.islice(read_lines(path, options.encoding), SAMPLE_ROWS))
    if _has_csv_header(sample, options):
        return Passes(read_comma_separated, path, options)
    rows = [row for row in _rows(sample, "\t") if row.cells]
    if any("\t" in line for line in sample) and _is_quoted(path, options, rows):
        return Passes(read_comma_separated, path, options._replace(format="csv"), "\t")
    return Passes(_read_plain, path, options)


def _read_plain(path: Path, options: ReadOptions) -> Iterator[Pair]:
    return table_pairs(_rows(read_lines(path, options.encoding), "\t"), path, options, "\t")


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    return (make_row(number, line.split(separator)) for number, line in enumerate(lines, 1))


def _has_csv_header(lines: Sequence[str], options: ReadOptions) -> bool:
    """Whatever its name, a file is CSV if its header is quoted, or has commas or semicolons and no tabs."""

    def header(separator: str) -> Row | None:
        return find_header([row for row in _rows(lines, separator) if row.cells], options)

    if any("\t" in line for line in lines):
        row = header("\t")
        return row is not None and all(cell.startswith('"') for cell in row.cells if cell)
    return bool(header(",") or header(";"))


def _is_quoted(path: Path, options: ReadOptions, sample: Sequence[Row]) -> bool:
    """Whether pandas, Excel or another CSV writer quoted the cells. Any doubt gets a notice."""
    width = max(2, usual_width([row for row in sample if '"' not in "".join(row.cells)] or sample))
    evidence = list(itertools.islice(_quoting_evidence(path, options, width), _ROWS_OF_EVIDENCE))
    counts = Counter(kind for kind, _ in evidence)
    is_quoted = options.format != "tsv" and (
        counts["escaped"] > counts["bare"]
        or (not counts["bare"] and counts["enclosed"] >= _MIN_ENCLOSED_ROWS and _follows_a_rule(sample))
    )
    proof, contradiction = ("escaped", "bare") if is_quoted else ("bare", "escaped")
    line = next((line for kind, line in evidence if kind != "bare"), None)
    if line and (counts[contradiction] or not counts[proof]):
        reading, other = ("CSV's quoting", "tsv") if is_quoted else ("text", "csv")
        notice_once(
            f"{path}, line {line}: quotation marks around a cell are read as {reading}. "
            f"If that is wrong, pass --corpus-format {other}."
        )
    return is_quoted


def _quoting_evidence(path: Path, options: ReadOptions, width: int) -> Iterator[tuple[str, int]]:
    """Classify each row that has a quotation mark, and give its line."""
    lines = enumerate(read_lines(path, options.encoding), 1)
    for number, row in lines:
        if '"' not in row:
            continue
        for _ in range(_MAX_LINES_PER_ROW):
            if not _UNFINISHED_ROW.fullmatch(row) or not (following := next(lines, None)):
                break
            row += "\n" + following[1]
        yield _kind_of_quoting(row, width), number


def _kind_of_quoting(row: str, width: int) -> str:
    """No CSV writer gives "bare" marks, only a writer gives "escaped" cells, and anyone "enclosed" ones."""
    cells = _CELL.findall(row)
    fills_the_row = row.count("\t") == width - 1 > len(cells) - 1  # The tab between two marks parts cells.
    if "\t".join(cells) != row or fills_the_row or looks_like_rows(row, "\t", width):
        return "bare"
    quoted = "".join(cell[1:-1] for cell in cells if cell.startswith('"'))
    return "escaped" if re.search('["\t\n]', quoted) else "enclosed"


def _follows_a_rule(sample: Sequence[Row]) -> bool:
    """Whether all text is quoted or, as Excel does it, just the cells that have its list separator."""
    cells = [cell for row in sample for cell in row.cells if any(map(str.isalpha, cell))]
    return any(all(cell.startswith('"') == (mark in cell) for cell in cells) for mark in ("", ",", ";"))
