"""Lines to translate, in batches: full ones from a file, and what has arrived from a slow source."""

import contextlib
import select
import sys
import time
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from keras_transformer.data.readers.text import decode, open_file, read_chunks, split_lines
from keras_transformer.errors import require
from keras_transformer.files import StrPath

MAX_BATCH_CHARACTERS = 1_000_000
# How long a batch waits for more lines: enough for a fast writer, too short for a person to notice.
PATIENCE_SECONDS = 0.05


def read_line_batches(
    path: StrPath | None, *, encoding: str | None = None, max_lines: int = 2000
) -> Iterator[list[str]]:
    """Iterate over all lines of a file, or of standard input if `path` is None, blank ones included.

    A batch ends at `max_lines` lines, at the line that takes it to a million characters, or when
    the input pauses. A file that cannot be opened is reported at once, before the first batch.
    """
    require(max_lines > 0, "max_lines", "positive", max_lines)
    if path is None:
        standard_input = contextlib.nullcontext(cast(BufferedIOBase, sys.stdin.buffer))
        return _batches(standard_input, "Standard input", encoding, max_lines)
    return _batches(open_file(Path(path)), str(path), encoding, max_lines)


def _batches(
    opened: contextlib.AbstractContextManager[BufferedIOBase], name: str, encoding: str | None, max_lines: int
) -> Iterator[list[str]]:
    batch: list[str] = []
    characters, deadline = 0, 0.0
    with opened as file:
        for lines in split_lines(decode(read_chunks(file, name), name, encoding), name):
            for line in lines:
                if not batch:
                    characters, deadline = 0, time.monotonic() + PATIENCE_SECONDS
                batch.append(line)
                characters += len(line)
                if len(batch) == max_lines or characters >= MAX_BATCH_CHARACTERS:
                    yield batch
                    batch = []
            if batch and not _has_input_by(file, deadline):
                yield batch
                batch = []
    if batch:
        yield batch


def _has_input_by(file: BufferedIOBase, deadline: float) -> bool:
    try:
        return bool(select.select([file], [], [], max(0.0, deadline - time.monotonic()))[0])
    except (OSError, ValueError):  # Streams in memory cannot be polled, nor can files on Windows.
        return file.seekable()
