"""Tables as spreadsheets save them: CSV, tab-separated text and Excel workbooks.

Each format gives rows of cells, and `table_pairs` finds the header and the pairs among those.
"""

import contextlib
import csv
import datetime
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import language_tag
from keras_transformer.formats.reading import (
    Pair,
    Passes,
    ReadOptions,
    are_numbers_or_ids,
    canonical_name,
    choose_columns,
    import_extra,
    is_header,
    language_columns,
    may_be_words,
    notice_once,
)
from keras_transformer.formats.text import DAMAGE_ERRORS, open_zip, read_lines

# From rows to pairs.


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
    sides = [canonical_name(header.cells[index]) for index in (source, target)] if header else []
    for row in itertools.chain(sample, rows):
        if len(row.cells) > width and not by_number:
            raise _too_wide(row, width, path, separator, f"{source + 1},{target + 1}")
        cells = row.cells + [""] * (max(source, target) + 1 - len(row.cells))
        if header and _repeats(header, row):  # Files joined with `cat` repeat their header.
            if (names := list(map(canonical_name, row.cells))) != list(map(canonical_name, header.cells)):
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
    names = sorted(map(canonical_name, header.cells))
    return canonical_name(row.cells[-1]) in names and sorted(map(canonical_name, row.cells)) == names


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


# CSV. The separator is chosen by evidence, and a tie is refused, where `csv.Sniffer` would guess.


_SEPARATORS = ",;\t|"


def read_comma_separated(path: Path, options: ReadOptions, separator: str | None = None) -> Iterator[Pair]:
    """Iterate over the pairs of a CSV file."""
    lines = read_lines(path, options.encoding)
    sample = list(itertools.islice(lines, SAMPLE_ROWS))
    separator = separator or _choose_separator(sample, path, options)
    rows = _csv_rows(itertools.chain(sample, lines), separator, path)
    return table_pairs(
        _refusing_merged_rows(rows, sample, separator, path, options), path, options, separator
    )


def _looks_like_rows(text: str, separator: str, width: int, is_spaced: bool = False) -> bool:
    """Whether most lines of what seems to be one row would be whole rows by themselves."""
    lines = [line for line in text.split("\n") if line.strip()]
    # In prose, a space or the end of the line follows a comma. Some tables have such spaces too.
    following = r"(?!\s*$)" if is_spaced or separator == "\t" else r"\S"
    separators = re.compile(re.escape(separator) + following)
    whole_rows = sum(len(separators.findall(line)) == width - 1 for line in lines)
    return whole_rows > max(1, len(lines) / 2)


def _refusing_merged_rows(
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
            and _looks_like_rows(text, separator, width, is_spaced)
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
        rows.extend(row for row in _csv_rows(lines, separator, path) if row.cells)
    return rows


def _csv_rows(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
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


# Tab-separated text, whose quotation marks may be text or CSV's quoting.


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
    rows = [row for row in _tsv_rows(sample, "\t") if row.cells]
    if any("\t" in line for line in sample) and _is_quoted(path, options, rows):
        return Passes(read_comma_separated, path, options._replace(format="csv"), "\t")
    return Passes(_read_unquoted, path, options)


def _read_unquoted(path: Path, options: ReadOptions) -> Iterator[Pair]:
    return table_pairs(_tsv_rows(read_lines(path, options.encoding), "\t"), path, options, "\t")


def _tsv_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    return (make_row(number, line.split(separator)) for number, line in enumerate(lines, 1))


def _has_csv_header(lines: Sequence[str], options: ReadOptions) -> bool:
    """Whatever its name, a file is CSV if its header is quoted, or has commas or semicolons and no tabs."""

    def header(separator: str) -> Row | None:
        return find_header([row for row in _tsv_rows(lines, separator) if row.cells], options)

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
        or (
            not counts["bare"]
            and counts["enclosed"] >= _MIN_ENCLOSED_ROWS
            and _is_quoted_consistently(sample)
        )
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
    """What the quotation marks of a row say about the program that wrote it.

    "bare" marks break CSV's rules, so they are text. An "escaped" cell holds a doubled mark, a tab or a line
    break, so a CSV writer made it. An "enclosed" cell merely has marks around it, which could be either.
    """
    cells = _CELL.findall(row)
    fills_the_row = row.count("\t") == width - 1 > len(cells) - 1  # The tab between two marks parts cells.
    if "\t".join(cells) != row or fills_the_row or _looks_like_rows(row, "\t", width):
        return "bare"
    quoted = "".join(cell[1:-1] for cell in cells if cell.startswith('"'))
    return "escaped" if re.search('["\t\n]', quoted) else "enclosed"


def _is_quoted_consistently(sample: Sequence[Row]) -> bool:
    """Whether all text is quoted or, as Excel does it, just the cells that have its list separator."""
    cells = [cell for row in sample for cell in row.cells if any(map(str.isalpha, cell))]
    return any(all(cell.startswith('"') == (mark in cell) for cell in cells) for mark in ("", ",", ";"))


# Excel.


_ESCAPED_CONTROL = re.compile(r"_x(00[01][\dA-F])_")  # Excel stores a carriage return as `_x000D_`.


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Pair]:
    return table_pairs(_first_table(path), path, options, separator=None)


def _first_table(path: Path) -> Iterator[Row]:
    import_extra("defusedxml", "excel", path)  # With this installed, openpyxl refuses declared entities.
    openpyxl = import_extra("openpyxl", "excel", path)
    open_zip(path).close()
    try:
        # Given a path, openpyxl would insist on the suffix.
        with (
            path.open("rb") as file,
            contextlib.closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook,
        ):
            visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            filled = [sheet for sheet in visible if any(row.cells for row in _sheet_rows(sheet))]
            # A sheet with only one column is a cover, and goes last.
            filled.sort(key=lambda sheet: all(len(row.cells) < 2 for row in _sheet_rows(sheet)))
            if len(filled) > 1:
                notice_once(f"{path}: of its {len(filled)} sheets, only {filled[0].title!r} is read.")
            yield from _sheet_rows(filled[0]) if filled else ()
    except (*DAMAGE_ERRORS, KeyError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{path} is not an Excel workbook, or it is damaged: {error.__cause__ or error}"
        ) from None


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare too small a size, which would cut the table short.
    return (make_row(number, list(map(_cell_text, cells))) for number, cells in enumerate(sheet.rows, 1))


def _cell_text(cell: Any) -> str:
    """A formula gives its stored result, and an error such as `#N/A` is empty."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16) or 32), str(value))
