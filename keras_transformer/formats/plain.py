"""Plain text: two aligned files or an OPUS archive of them as a corpus, and lines as a document."""

import itertools
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import language_tag
from keras_transformer.formats.passages import Job, spelled
from keras_transformer.formats.reading import Pair, ReadOptions, choose_columns, note_direction, notice_once
from keras_transformer.formats.text import (
    DAMAGE_ERRORS,
    File,
    open_zip,
    read_head,
    read_lines,
    require_line_feeds,
)
from keras_transformer.formats.wmt import read_segments, require_same_documents

# Reading a corpus.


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


def open_archive(path: Path, options: ReadOptions) -> Aligned:
    archive = open_zip(path)
    names = sorted(filter(_is_side, archive.namelist()))
    if len(names) != 2 or len({PurePosixPath(name).with_suffix("") for name in names}) != 1:
        raise InputError(
            f"{path} holds {', '.join(archive.namelist()[:8]) or 'nothing'}. A zip archive must hold two "
            "aligned files such as Books.de-en.de and Books.de-en.en. Unpack it, and give the files in it."
        )
    languages = [name.rpartition(".")[2] for name in names]
    order = choose_columns(languages, [], options, str(path))
    note_direction([languages[index] for index in order], options, path)
    source, target = (Side(zipfile.Path(archive, names[index]), _read_member) for index in order)
    return Aligned(source, target, options.encoding)


def _is_side(name: str) -> bool:
    """Whether the suffix is a language, or one half of a pair such as `de-en` earlier in the name."""
    stem, _, suffix = PurePosixPath(name).name.rpartition(".")
    is_hidden = not stem or stem.startswith(".")
    return not is_hidden and (suffix in stem.rpartition(".")[2].split("-") or bool(language_tag(suffix)))


def _read_member(member: zipfile.Path, encoding: str | None) -> Iterator[str]:
    try:
        require_line_feeds(read_head(member, encoding), member)
        yield from read_lines(member, encoding)
    except (*DAMAGE_ERRORS, RuntimeError) as error:  # zipfile raises the last for an encrypted member.
        raise InputError(f"Cannot unpack {member}: {error}.") from None


# Rewriting a document.


def rewrite(text: str, job: Job) -> str:
    lines = enumerate(text.split("\n"), 1)
    return "\n".join(spelled(job.translate([line], number) or [line]) for number, line in lines)
