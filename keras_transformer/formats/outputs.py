"""The record that a translated folder keeps of what was written into it, so that a person's edits stay.

It is a hidden file of JSON lines: its version, and then a file's name and digest on each line.

    {"format": "keras-transformer outputs", "version": 1}
    ["guide/index.md", "5891b5b522d5df08..."]

A line is appended before its file is replaced, so after a killed run the record knows both the old content
and the new. A line that cannot be read is skipped, which at worst leaves a file alone.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_file

RECORD_NAME = ".keras-transformer-outputs"
_FORMAT, _VERSION = "keras-transformer outputs", 1
_HEADER = json.dumps({"format": _FORMAT, "version": _VERSION})
_CHUNK_BYTES = 1 << 20


class Edited(InputError):
    """An output is not as it was written, so it may hold a person's work."""

    def __init__(self, output: StrPath) -> None:
        super().__init__(
            f"{output} stays, since it was edited or added by a person. Delete it to have it written anew."
        )


class OutputRecord:
    """Tells the files of a folder that are still as they were written from all others."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder.resolve(), folder / RECORD_NAME
        self._digests: dict[str, set[str]] = {}
        for line in self._stored().splitlines():
            with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError):
                match json.loads(line):
                    case [str(name), str(digest)]:
                        self._digests.setdefault(name, set()).add(digest)
                    case {"version": version} if version != _VERSION:
                        raise InputError(f"{self._path} has version {version}. Upgrade keras-transformer.")

    @classmethod
    def around(cls, output: Path) -> "OutputRecord | None":
        """The record of the nearest folder that lists this file, or something within this folder."""
        for folder in (path := output.resolve(), *path.parents):
            if (folder / RECORD_NAME).is_file():
                record = cls(folder)
                if any((folder / name).is_relative_to(path) for name in record._digests):
                    return record
        return None

    def require_unedited(self, output: Path) -> None:
        known = self._digests.get(self._name(output), ())
        if output.exists() and not (output.is_file() and _digest(output) in known):
            raise Edited(output)

    @contextlib.contextmanager
    def replacing(self, output: Path) -> Iterator[Path]:
        """Like `atomic_file`, but raises `Edited` if the output is a person's when the block ends."""
        with atomic_file(output) as temporary:
            yield temporary
            self.require_unedited(output)
            self.add(output, temporary)

    def add(self, output: Path, content: Path) -> None:
        """Note that `output` is about to have the bytes of `content`, or has them."""
        name, digest = self._name(output), _digest(content)
        if digest not in self._digests.setdefault(name, set()):
            with self._path.open("ab") as file:
                # The line end comes first, since a killed run may have left half a line.
                file.write(f"{'' if file.tell() else _HEADER}\n{json.dumps([name, digest])}".encode())
                file.flush()
                os.fsync(file.fileno())
            self._digests[name].add(digest)

    def tidy(self) -> None:
        """Sort the lines, and drop those of files that are gone and of contents that were replaced."""
        lines = [_HEADER]
        for name, digests in sorted(self._digests.items()):
            if (path := self._folder / name).is_file():
                current = digests & {_digest(path)} if len(digests) > 1 else digests
                lines += [json.dumps([name, digest]) for digest in sorted(current or digests)]
        if self._digests and self._stored().splitlines() != [line.encode() for line in lines]:
            with atomic_file(self._path) as temporary:
                temporary.write_text("\n".join(lines) + "\n")

    def _name(self, output: Path) -> str:
        return os.path.relpath(output.parent.resolve() / output.name, self._folder)

    def _stored(self) -> bytes:
        return self._path.read_bytes() if self._path.exists() else b""


def _digest(path: Path) -> str:
    """Git may convert the line ends of a text, which is no edit. It takes a file with NUL for binary."""
    digest, is_text = hashlib.sha256(), True
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            chunk += file.read(1) if chunk.endswith(b"\r") else b""
            is_text = is_text and b"\0" not in chunk
            digest.update(chunk.replace(b"\r\n", b"\n") if is_text else chunk)
    return digest.hexdigest()


@contextlib.contextmanager
def keeping_edits(output: StrPath) -> Iterator[Path]:
    """Like `atomic_file`. If the file is of a translated folder, that folder's record applies."""
    path = Path(output).resolve()
    if path.is_dir() or not (record := OutputRecord.around(path)):
        with atomic_file(output) as temporary:
            yield temporary
        return
    record.require_unedited(path)
    with record.replacing(path) as temporary:
        yield temporary
    record.tidy()
