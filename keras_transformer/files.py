"""Paths: writing files and folders atomically, and telling a path from a model's name on the Hub."""

import contextlib
import difflib
import errno
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from keras_transformer.errors import InputError

StrPath = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"
_PLAIN = re.compile(r"[\w./-]+", re.ASCII)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
        with _naming_a_full_disk(path):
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
    try:
        with _naming_a_full_disk(Path(parent)):
            staging.mkdir(parents=True)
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


@contextlib.contextmanager
def plain_name(folder: Path) -> Iterator[str]:
    """Yield a path to `folder` that no library can misread. If need be, that is a temporary link.

    TensorFlow takes the path of a checkpoint for a pattern, in which brackets and backslashes have a meaning.
    """
    if _PLAIN.fullmatch(str(folder)):
        yield str(folder)
        return
    place = None if _PLAIN.fullmatch(tempfile.gettempdir()) else "/tmp"
    with tempfile.TemporaryDirectory(dir=place) as links:
        (link := Path(links, "folder")).symlink_to(folder.absolute())
        yield str(link)


@contextlib.contextmanager
def _naming_a_full_disk(path: Path) -> Iterator[None]:
    """Put `path` into the error for a full disk, which otherwise names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


# Someone who types one of these means a folder, even if they are in the wrong directory.
_USUAL_FOLDERS = ("checkpoints", "data", "exports", "models", "out", "outputs", "runs", "savedmodels", "tmp")


def has_form_of_hub_name(name: StrPath) -> bool:
    return isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) is not None


def is_hub_name(model: StrPath) -> bool:
    """Whether a MODEL means the Hub. It does not if it could be a path, even a mistyped one."""
    if not has_form_of_hub_name(model):
        return False
    owner, name = Path(model).parts
    folders = [*_USUAL_FOLDERS, *(path.name for path in Path().iterdir() if path.is_dir())]
    return not (
        Path(owner).exists() or name.isdigit() or difflib.get_close_matches(owner, folders, cutoff=0.8)
    )
