"""From records with named fields to pairs: what JSON Lines and Parquet share."""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from keras_transformer.data.readers.columns import choose_columns, language_columns, note_direction, role
from keras_transformer.data.readers.languages import is_same_language
from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.errors import InputError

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
