"""Compressed files: the library for each kind, and how far one may expand."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from keras_transformer.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Real text expands less than 50 times. A file is refused only if it passes both limits.
MAX_EXPANSION = 200
MAX_EXPANDED_BYTES = 100_000_000
DAMAGE_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


class Compression(NamedTuple):
    name: str
    suffix: str
    signature: bytes  # A pattern for the first bytes.
    open: Callable[..., Any]


_COMPRESSIONS = (
    Compression("gzip", ".gz", rb"\x1f\x8b", gzip.open),
    Compression("bzip2", ".bz2", rb"BZh\d(?:1AY&SY|\x17rE8P)", bz2.open),
    Compression("xz", ".xz", rb"\xfd7zXZ", lzma.open),
    Compression("Zstandard", ".zst", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
)


def compression_of(head: bytes) -> Compression | None:
    """The compression that the first bytes of a file show."""
    return next((each for each in _COMPRESSIONS if re.match(each.signature, head)), None)


def opener_for(path: Path) -> Callable[..., Any]:
    """The `open` function that compresses a new file as its suffix asks."""
    return next((each.open for each in _COMPRESSIONS if path.suffix.lower() == each.suffix), open)


def content_suffix(path: Path) -> str:
    """The suffix that names a file's content, in lower case: `.tsv` for `PAIRS.TSV.GZ`."""
    return (path if opener_for(path) is open else path.with_suffix("")).suffix.lower()


def limit_expansion(name: object, packed_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > max(MAX_EXPANDED_BYTES, MAX_EXPANSION * packed_bytes):
        raise InputError(
            f"{name} expands to over {MAX_EXPANDED_BYTES // 10**6} MB and over {MAX_EXPANSION} times its "
            "size, which real text does not. If you trust it, unpack it first."
        )


def open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip archive. Python reads no more of a member than its declared size, which is checked here."""
    try:
        archive = zipfile.ZipFile(path)
    except DAMAGE_ERRORS:
        raise InputError(f"{path} is not a zip archive or an Excel workbook, or it is incomplete.") from None
    limit_expansion(path, path.stat().st_size, sum(member.file_size for member in archive.infolist()))
    return archive
