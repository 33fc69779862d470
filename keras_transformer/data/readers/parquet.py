"""Parquet, in which Hugging Face stores its data sets."""

import math
from pathlib import Path
from typing import Any

from keras_transformer.data.readers.compression import limit_expansion
from keras_transformer.data.readers.extras import import_extra
from keras_transformer.data.readers.options import ReadOptions
from keras_transformer.data.readers.records import Records
from keras_transformer.errors import InputError

_ROWS_PER_BATCH = 2000


def read_parquet(path: Path, options: ReadOptions) -> Records:
    arrow, parquet = (import_extra(name, "parquet", path) for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            limit_expansion(path, path.stat().st_size, sum(group.total_byte_size for group in groups))
            batches = file.iter_batches(_ROWS_PER_BATCH, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
            for number, row in enumerate(rows, 1):
                yield f"row {number}", {key: _as_in_json(value) for key, value in row.items()}
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a Parquet file, or it is damaged: {error}") from None


def _as_in_json(value: Any) -> Any:
    """A number becomes text, and NaN a missing value."""
    if type(value) in (int, float):
        return None if math.isnan(value) else str(value)
    return value
