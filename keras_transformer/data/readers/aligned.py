"""Two files that hold one language each, in the same order."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import Pair
from keras_transformer.data.readers.segments import read_segments, require_same_documents
from keras_transformer.data.readers.text import File
from keras_transformer.errors import InputError


class Side(NamedTuple):
    """A file, and the reader that gives its sentences."""

    path: File
    read: Callable[..., Iterator[str]]


class Aligned:
    """The pairs of two files. Their lengths are compared at once, and again if either file changes."""

    def __init__(self, source: Side, target: Side, encoding: str | None) -> None:
        self._sides, self._encoding = (source, target), encoding
        self._stamp = self._current_stamp()
        self._length = self._common_length()
        if self._length and all(first == second for first, second in self):
            notice_once(f"{source.path} and {target.path} hold the same text, so no pair is a translation.")

    def __iter__(self) -> Iterator[Pair]:
        if self._stamp != (stamp := self._current_stamp()):
            self._length, self._stamp = self._common_length(), stamp
        sources, targets = (side.read(side.path, self._encoding) for side in self._sides)
        return itertools.islice(zip(sources, targets, strict=False), self._length)

    def _current_stamp(self) -> list[tuple[int, int]]:
        statuses = [side.path.stat() for side in self._sides if isinstance(side.path, Path)]
        return [(status.st_size, status.st_mtime_ns) for status in statuses]

    def _common_length(self) -> int:
        """The sides agree if they are equally long either with their trailing blank lines or without."""
        source, target = self._sides
        (source_total, source_used), (target_total, target_used) = map(self._count, self._sides)
        if source_total != target_total and source_used != target_used:
            unit = "segments" if source.read is read_segments else "lines"
            raise InputError(
                f"The two sides differ in length: {source.path} has {source_used} {unit} and "
                f"{target.path} has {target_used}. Each sentence needs its translation in the same place."
            )
        if source.read is target.read is read_segments:
            require_same_documents(source.path, target.path, self._encoding)
        return max(source_used, target_used)

    def _count(self, side: Side) -> tuple[int, int]:
        """Count all sentences, and those up to the last that is not blank."""
        total = used = 0
        for total, sentence in enumerate(side.read(side.path, self._encoding), 1):
            if sentence.strip():
                used = total
        return total, used
