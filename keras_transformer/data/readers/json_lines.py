"""JSON Lines. One JSON array of objects is also read, but not as a stream."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformer.data.readers.options import ReadOptions
from keras_transformer.data.readers.records import Records
from keras_transformer.data.readers.text import read_lines, read_text
from keras_transformer.errors import InputError

_ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
# A number stays as it was written. NaN, which pandas writes for a missing value, counts as null.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def read_json_lines(path: Path, options: ReadOptions) -> Records:
    for place, record in _values(path, options.encoding):
        if isinstance(record, list):
            record = dict(zip(("source", "target"), record, strict=True)) if len(record) == 2 else None
        if not isinstance(record, dict):
            raise InputError(f'{path}, {place}: expected an object such as {{"source": "…", "target": "…"}}.')
        yield place, record


def _values(path: Path, encoding: str | None) -> Iterator[tuple[str, Any]]:
    if _ARRAY_OF_OBJECTS.match(next(read_text(path, encoding))):
        array = _parse("".join(read_text(path, encoding)), path, first_line=1)
        yield from ((f"item {number}", value) for number, value in enumerate(array, 1))
        return
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            yield f"line {number}", _parse(line, path, number)


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}: this is not valid JSON "
            f"({error.msg}: column {error.colno}). JSON Lines has one whole object on each line; "
            "name another format with --corpus-format."
        ) from None
    except RecursionError:
        raise InputError(f"{path}, line {first_line}: the JSON is nested too deeply.") from None
