"""Corpora of records with named fields: JSON Lines and Parquet."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import is_same_language
from keras_transformer.formats.reading import (
    Pair,
    ReadOptions,
    choose_columns,
    import_extra,
    language_columns,
    note_direction,
    notice_once,
    role,
)
from keras_transformer.formats.text import limit_expansion, read_head, read_lines, read_text

Record = dict[str, Any]
Records = Iterator[tuple[str, Record]]  # Each with its place in the file, such as "line 7".

_SAMPLE_RECORDS = 200
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class RecordPairs:
    """The pairs of flat records, or of Hugging Face's `{"translation": {"en": ..., "de": ...}}`."""

    def __init__(
        self, read_records: Callable[[Path, ReadOptions], Records], path: Path, options: ReadOptions
    ) -> None:
        self._read_records, self._path, self._options = read_records, path, options
        sample = list(itertools.islice(self._records(), _SAMPLE_RECORDS))
        if not sample:
            raise InputError(f"There are no sentence pairs in {path}.")
        fullest_first = sorted((record for _, record in sample), key=len, reverse=True)
        keys = list(dict.fromkeys(key for record in fullest_first for key in record))
        values = [[record.get(key) for key in keys] for _, record in sample]
        rows = [[value if isinstance(value, str) else "" for value in row] for row in values]
        source, target = choose_columns(keys, rows, options, f"{path}, {sample[0][0]}")
        self._keys = keys[source], keys[target]
        complete = [record for _, record in sample if record.keys() >= set(self._keys)]
        self._usual_keys = set(self._keys).union(*complete)
        note_direction(self._keys, options, path)

    def __iter__(self) -> Iterator[Pair]:
        source, target = self._keys
        for place, record in self._records():
            if source not in record or target not in record:
                self._require_same_keys(record, place)
            yield self._text(record, source, place), self._text(record, target, place)

    def _records(self) -> Records:
        for place, record in self._read_records(self._path, self._options):
            yield place, record["translation"] if isinstance(record.get("translation"), dict) else record

    def _require_same_keys(self, record: Record, place: str) -> None:
        """A side that is missing is empty, unless it seems to have moved to another key."""
        missing = [key for key in self._keys if key not in record]
        new = [key for key, value in record.items() if value and key not in self._usual_keys]
        if not new:
            return
        if self._are_other_languages(new, missing):
            is_doubtful = not (self._options.source_language and self._options.target_language)
        elif len(missing) == 1 and not any(map(role, new)) and not language_columns(new, self._options):
            is_doubtful = True
        else:
            raise InputError(
                f"{self._path}, {place}: the keys change here: the record lacks {missing[0]!r} and has "
                f"{', '.join(map(repr, new))}. Give every record the same keys, or split the file here "
                "and choose each part's keys with --columns A,B."
            )
        if is_doubtful:
            notice_once(
                f"{self._path}: records that lack {missing[0]!r} and have {new[0]!r} are left out as empty. "
                "If the keys change there, split the file, and choose each part's keys with --columns A,B."
            )

    def _are_other_languages(self, new: list[str], missing: list[str]) -> bool:
        found, wanted = (language_columns(keys, self._options).values() for keys in (new, missing))
        are_languages = len(found) == len(new) and len(wanted) == len(missing)
        return are_languages and not any(
            itertools.starmap(is_same_language, itertools.product(found, wanted))
        )

    def _text(self, record: Record, key: str, place: str) -> str:
        value = record.get(key)
        if value is None:
            return ""
        if not isinstance(value, str):
            raise InputError(f"{self._path}, {place}: {key!r} is not text. Choose keys with --columns A,B.")
        if character := _NOT_TEXT.search(value):
            raise InputError(f"{self._path}, {place}: {key!r} has {character[0]!r}, which is not text.")
        return value


# JSON Lines.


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
    if _ARRAY_OF_OBJECTS.match(read_head(path, encoding)):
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


# Parquet.


_ROWS_PER_BATCH = 200


def read_parquet(path: Path, options: ReadOptions) -> Records:
    arrow, parquet = (import_extra(name, "parquet", path) for name in ("pyarrow", "pyarrow.parquet"))
    try:
        # Given a path, Arrow would look for a URL in it.
        with path.open("rb") as opened, parquet.ParquetFile(opened) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            packed_bytes, characters = path.stat().st_size, 0
            limit_expansion(path, packed_bytes, sum(group.total_byte_size for group in groups))
            # A time is never text, and Python cannot hold every time that Parquet can.
            times = [field.name for field in file.schema_arrow if arrow.types.is_temporal(field.type)]
            for number, row in enumerate(_rows(file, times), 1):
                characters += _length(row)  # The declared size counts a repeated value only once.
                limit_expansion(path, packed_bytes, characters)
                yield f"row {number}", {key: _as_in_json(value) for key, value in row.items()}
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{path} is not a Parquet file, or it is damaged: {error}") from None


def _rows(file: Any, skipped: list[str]) -> Iterator[Record]:
    """The skipped columns have no values, but keep their places for `--columns`."""
    empty = dict.fromkeys(file.schema_arrow.names)
    for batch in file.iter_batches(_ROWS_PER_BATCH, use_threads=False):
        yield from (empty | row for row in batch.drop_columns(skipped).to_pylist(maps_as_pydicts="lossy"))


def _length(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_length, value.values()))
    return len(value) if isinstance(value, str) else 0


def _as_in_json(value: Any) -> Any:
    """A number becomes text, and NaN a missing value."""
    if type(value) in (int, float):
        return None if math.isnan(value) else str(value)
    return value
