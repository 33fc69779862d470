"""Excel workbooks: the first visible sheet that has a table."""

import contextlib
import datetime
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformer.data.readers.compression import DAMAGE_ERRORS, open_zip
from keras_transformer.data.readers.extras import import_extra
from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.data.readers.table import Row, make_row, table_pairs
from keras_transformer.errors import InputError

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
            filled = [sheet for sheet in visible if any(row.cells for row in _rows(sheet))]
            filled.sort(key=lambda sheet: all(len(row.cells) < 2 for row in _rows(sheet)))  # Covers go last.
            if len(filled) > 1:
                notice_once(f"{path}: of its {len(filled)} sheets, only {filled[0].title!r} is read.")
            yield from _rows(filled[0]) if filled else ()
    except (*DAMAGE_ERRORS, KeyError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{path} is not an Excel workbook, or it is damaged: {error.__cause__ or error}"
        ) from None


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare too small a size, which would cut the table short.
    return (make_row(number, list(map(_text, cells))) for number, cells in enumerate(sheet.rows, 1))


def _text(cell: Any) -> str:
    """A formula gives its stored result, and an error such as `#N/A` is empty."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16) or 32), str(value))
