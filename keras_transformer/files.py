"""Paths: writing files and folders atomically, and telling a path from a model's name on the Hub."""

import contextlib
import difflib
import errno
import fcntl
import functools
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_transformer.errors import InputError

StrPath = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"
_PLAIN = re.compile(r"[\w./-]+", re.ASCII)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PARTIAL_NAME = re.compile(rf"{re.escape(PARTIAL_PREFIX)}[0-9a-f]{{32}}(?:@(?P<host>.*)|\..*)?")
_ABANDONED_AFTER_SECONDS = 24 * 3600


@contextlib.contextmanager
def atomic_file(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the same name, which replaces `path` if the block succeeds."""
    with atomic_files([path]) as (temporary,):
        yield temporary


@contextlib.contextmanager
def atomic_files(paths: Sequence[StrPath]) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`. If the block succeeds they replace all, and otherwise none.

    A replaced file keeps its owner and mode. A new one follows the umask, whichever library writes it.
    """
    temporaries: list[Path] = []
    staged: list[tuple[Path, Path, os.stat_result]] = []
    with _naming_a_full_disk(*map(Path, paths)), contextlib.ExitStack() as stack:
        for name in paths:
            if (path := Path(name)).is_dir():
                raise InputError(f"{path} is a folder; give the name of a file.")
            if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
                temporaries.append(path)
                continue
            path = path.resolve()
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                staging = stack.enter_context(_locked_folder(path.parent, mode=0o700))
            except (FileExistsError, NotADirectoryError):
                raise InputError(f"Cannot write {name}: part of its path is a file.") from None
            except PermissionError as error:
                raise PermissionError(error.errno, error.strerror, str(path)) from None
            (temporary := staging / path.name).touch()
            temporaries.append(temporary)
            staged.append((temporary, path, (path if path.exists() else temporary).stat()))
        yield temporaries
        for temporary, _, status in staged:
            _flush(temporary)
            _set_owner_and_mode(temporary, status)
        with contextlib.ExitStack() as undo:
            for temporary, path, _ in staged:
                _replace(temporary, path, undo)
            undo.pop_all()


def _set_owner_and_mode(path: Path, status: os.stat_result) -> None:
    """Only root may give a file away, and others may choose only among their own groups."""
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(path, owner, group)
    if path.stat().st_mode != status.st_mode:
        path.chmod(status.st_mode)


def _replace(temporary: Path, path: Path, undo: contextlib.ExitStack) -> None:
    """Rename a file, and tell `undo` how to bring back what was there."""
    previous, existed = temporary.with_name(uuid.uuid4().hex), path.exists()
    with contextlib.suppress(OSError):  # There may be no such file, and some file systems have no links.
        previous.hardlink_to(path)
    temporary.replace(path)
    if previous.exists():
        undo.callback(previous.replace, path)
    elif not existed:
        undo.callback(path.unlink)


@contextlib.contextmanager
def staging_folder(parent: StrPath) -> Iterator[Path]:
    """Yield a hidden folder in `parent` to fill and `publish`. It is removed unless published."""
    with _naming_a_full_disk(Path(parent)):
        Path(parent).mkdir(parents=True, exist_ok=True)
        with _locked_folder(Path(parent)) as staging:
            yield staging


@contextlib.contextmanager
def _locked_folder(parent: Path, mode: int = 0o777) -> Iterator[Path]:
    """Yield a new hidden folder, and remove it afterwards.

    It is locked while it is in use. The lock ends with the process, which is how a later run knows the
    folders that a killed one left.
    """
    _remove_abandoned(parent)
    with contextlib.ExitStack() as stack:
        while True:  # Another process may take the folder for abandoned in the instant before it is locked.
            folder = parent / f"{PARTIAL_PREFIX}{uuid.uuid4().hex}@{socket.gethostname()}"
            folder.mkdir(mode)
            with contextlib.suppress(OSError):
                stack.enter_context(_locked(folder, fcntl.LOCK_EX))
            if folder.exists():
                break
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@functools.lru_cache  # A folder is listed once, and not again for each of its thousands of files.
def _remove_abandoned(parent: Path) -> None:
    """A lock may not reach another computer that shares the disk, so its files must lie idle for a day."""
    for path in parent.glob(f"{PARTIAL_PREFIX}*"):
        if name := _PARTIAL_NAME.fullmatch(path.name):
            with contextlib.suppress(OSError), _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
                if name["host"] == socket.gethostname() or _idle_seconds(path) > _ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()


def _idle_seconds(path: Path) -> float:
    return time.time() - max(each.lstat().st_mtime for each in (path, *path.rglob("*")))


@contextlib.contextmanager
def _locked(path: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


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
def _naming_a_full_disk(*paths: Path) -> Iterator[None]:
    """Put `paths` into the error for a full disk, which otherwise names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(error.errno, os.strerror(error.errno), ", ".join(map(str, paths))) from error


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def cache_folder() -> Path:
    """Where imported models and downloaded corpora are kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras_transformer")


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
