"""Parquet, in which Hugging Face stores its data sets."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_transformer.data.readers.compression import limit_expansion
from keras_transformer.data.readers.extras import import_extra
from keras_transformer.data.readers.options import ReadOptions
from keras_transformer.data.readers.records import Record, Records
from keras_transformer.errors import InputError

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
