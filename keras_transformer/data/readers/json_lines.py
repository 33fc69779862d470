"""JSON Lines: flat objects, or Hugging Face's `{"translation": {"en": ..., "de": ...}}`."""

import itertools
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformer.data.readers.columns import choose_columns, language_columns, role
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.data.readers.text import read_lines, read_text
from keras_transformer.errors import InputError

_SAMPLE_RECORDS = 200
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
# A number stays as it was written. NaN, which pandas writes for a missing value, counts as null.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


class JsonLines:
    """The pairs of a JSON Lines file. One JSON array of objects is also read, but not as a stream."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._encoding = path, options.encoding
        sample = list(itertools.islice(self._records(), _SAMPLE_RECORDS))
        if not sample:
            raise InputError(f"There are no sentence pairs in {path}.")
        keys = list(dict.fromkeys(key for _, record in sample for key in record))
        values = [[record.get(key) for key in keys] for _, record in sample]
        rows = [[value if isinstance(value, str) else "" for value in row] for row in values]
        source, target = choose_columns(keys, rows, options, f"{path}, {sample[0][0]}")
        self._keys = keys[source], keys[target]
        is_chosen = options.source_language or options.target_language or options.columns
        if (
            not is_chosen
            and len(language_columns(self._keys, options)) == 2
            and not all(map(role, self._keys))
        ):
            logging.getLogger(__name__).warning(
                "%s has %r before %r, and that order sets the direction. Choose it with --source-language.",
                path,
                *self._keys,
            )

    def __iter__(self) -> Iterator[Pair]:
        source, target = self._keys
        for place, record in self._records():
            yield self._text(record, source, place), self._text(record, target, place)

    def _records(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for place, record in self._values():
            if isinstance(record, list):
                record = dict(zip(("source", "target"), record, strict=True)) if len(record) == 2 else None
            if not isinstance(record, dict):
                raise InputError(
                    f'{self._path}, {place}: expected an object such as {{"source": "…", "target": "…"}}.'
                )
            yield place, record["translation"] if isinstance(record.get("translation"), dict) else record

    def _values(self) -> Iterator[tuple[str, Any]]:
        if _ARRAY_OF_OBJECTS.match(next(read_text(self._path, self._encoding))):
            array = self._parse("".join(read_text(self._path, self._encoding)), first_line=1)
            yield from ((f"item {number}", value) for number, value in enumerate(array, 1))
            return
        for number, line in enumerate(read_lines(self._path, self._encoding), 1):
            if line.strip():
                yield f"line {number}", self._parse(line, number)

    def _parse(self, text: str, first_line: int) -> Any:
        try:
            return _DECODER.decode(text)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{self._path}, line {first_line + error.lineno - 1}: this is not valid JSON "
                f"({error.msg}: column {error.colno}). JSON Lines has one whole object on each line; "
                "name another format with --corpus-format."
            ) from None
        except RecursionError:
            raise InputError(f"{self._path}, line {first_line}: the JSON is nested too deeply.") from None

    def _text(self, record: dict[str, Any], key: str, place: str) -> str:
        value = record.get(key)
        if value is None:
            return ""
        if not isinstance(value, str):
            raise InputError(f"{self._path}, {place}: {key!r} is not text. Choose keys with --columns A,B.")
        if character := _NOT_TEXT.search(value):
            raise InputError(f"{self._path}, {place}: {key!r} has {character[0]!r}, which is not text.")
        return value
