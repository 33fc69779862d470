"""Writing files and folders so that a reader sees all of one or none of it."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from keras_transformer.errors import InputError

StrPath = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"


@contextlib.contextmanager
def atomic_file(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file.")
    if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        if path.exists():
            shutil.copymode(path, temporary)
        _flush(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def staging_folder(parent: StrPath) -> Iterator[Path]:
    """Yield a hidden folder in `parent` to fill and `publish`. It is removed unless published."""
    staging = Path(parent) / f"{PARTIAL_PREFIX}{uuid.uuid4().hex}"
    staging.mkdir(parents=True)
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def publish(staging: Path, destination: Path) -> None:
    """Put a staged folder on disk and rename it. Raises `OSError` if `destination` has content."""
    for path in staging.rglob("*"):
        if path.is_file():
            _flush(path)
    staging.rename(destination)


@contextlib.contextmanager
def atomic_folder(path: StrPath) -> Iterator[Path]:
    """Yield a temporary folder that becomes `path`, which must be new or empty, if the block succeeds."""
    path = Path(path).resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists; give a new or empty folder.")
    with staging_folder(path.parent) as staging:
        yield staging
        publish(staging, path)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
