"""From bytes to text: opening a file, unpacking it, decoding it and splitting it into lines.

Every format reads through this module. It streams, so a corpus may be larger than the memory.
"""

import bz2
import codecs
import contextlib
import gzip
import itertools
import lzma
import re
import select
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple, cast

from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

File = Path | zipfile.Path

CHUNK_BYTES = 1 << 18
MAX_LINE_BYTES = 10_000_000
MAX_DOCUMENT_BYTES = 50_000_000


# Files and their lines.


def read_lines(path: File, encoding: str | None) -> Iterator[str]:
    """Iterate over the lines of a file, without their line ends."""
    return itertools.chain.from_iterable(split_lines(read_text(path, encoding), str(path)))


def read_text(path: File, encoding: str | None) -> Iterator[str]:
    """Iterate over the text of a file, in pieces of bounded size."""
    with open_file(path) as file:
        yield from decode(read_chunks(file, str(path)), str(path), encoding)


def read_head(path: File, encoding: str | None) -> str:
    """The first few hundred kilobytes of a file's text."""
    return "".join(itertools.islice(read_text(path, encoding), 2))


def open_file(path: File) -> BufferedIOBase:
    """Open a file for reading, or say plainly why that fails."""
    try:
        return cast(BufferedIOBase, path.open("rb"))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except OSError as error:
        reason = "it is a folder; give the name of a file" if path.is_dir() else error.strerror
        raise InputError(f"Cannot read {path}: {reason}.") from None


def require_line_feeds(head: str, path: File) -> None:
    if "\n" not in head and head.count("\r") > 1:
        raise InputError(f"{path}, line 1: its lines end in a lone CR. Save it with LF or CRLF line ends.")


def split_lines(texts: Iterable[str], name: str) -> Iterator[list[str]]:
    """Yield the lines that each piece of text completes. Only LF and CRLF end a line."""
    unfinished: list[str] = []
    unfinished_bytes = line_count = 0
    for text in texts:
        lines = text.split("\n")
        unfinished.append(lines[0])
        unfinished_bytes += len(lines[0].encode())
        if unfinished_bytes > MAX_LINE_BYTES:
            raise InputError(
                f"{name}, line {line_count + 1}: the line is over {MAX_LINE_BYTES // 10**6} MB long. "
                "Give text with a line break after each sentence or paragraph."
            )
        rest = lines.pop()
        if lines:
            lines[0] = "".join(unfinished)
            unfinished, unfinished_bytes = [rest], len(rest.encode())
            line_count += len(lines)
        # Files joined with `cat` keep their byte-order marks, each at the start of a line.
        yield [line.removesuffix("\r").removeprefix("\ufeff") for line in lines]
    if last := "".join(unfinished).removeprefix("\ufeff"):
        yield [last.removesuffix("\r")]


class Source(NamedTuple):
    """The text of a whole document, and the habits of its file that a translation keeps."""

    name: str
    text: str  # Its lines end in LF.
    line_end: str
    has_byte_order_mark: bool

    @classmethod
    def read(
        cls,
        file: BufferedIOBase,
        name: str,
        encoding: str | None,
        declared_encoding: Callable[[bytes], str | None] | None = None,
        max_bytes: int | None = MAX_DOCUMENT_BYTES,
    ) -> "Source":
        """Read a file whole. `declared_encoding` finds the encoding that a file of this format names."""
        content = bytearray()
        for chunk in read_chunks(file, name):
            content += chunk
            if max_bytes and len(content) > max_bytes:
                raise InputError(f"{name} is over {max_bytes // 10**6} MB. Split the document.")
        if encoding is None and declared_encoding:
            encoding = declared_encoding(bytes(content))
        text = "".join(decode(iter([bytes(content)]), name, encoding))
        return cls(name, _with_line_feeds(text), _line_end(text), bool(_marked_encoding(content)))

    def with_same_line_ends_and_mark(self, text: str) -> str:
        return ("\ufeff" if self.has_byte_order_mark else "") + text.replace("\n", self.line_end)


def _line_end(text: str) -> str:
    """How the first line ends. A lone CR counts only where there is no LF."""
    first = re.search(r"\r?\n", text) or re.search(r"\r", text)
    return first[0] if first else "\n"


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r\r?\n|\r", "\n", text)  # A file that was converted to CRLF twice has two CRs.


# Lines in batches, as they arrive.


MAX_BATCH_CHARACTERS = 1_000_000
# How long a batch waits for more lines: enough for a fast writer, too short for a person to notice.
PATIENCE_SECONDS = 0.05


class LineStyle:
    """What a stream of lines has shown of its habits so far, so that its translation can keep them."""

    def __init__(self) -> None:
        self.line_end, self.mark = "\n", ""

    def watch(self, texts: Iterable[str]) -> Iterator[str]:
        last, has_line_end = "", False
        for text in filter(None, texts):
            if not last and text.startswith("\ufeff"):
                self.mark = "\ufeff"
            # A CR at the end of a piece may be the first half of a CRLF.
            if not has_line_end and re.search(r"\n|\r.", text):
                self.line_end, has_line_end = _line_end(last + text), True
            last = text[-1]
            yield _with_line_feeds(text) if self.line_end == "\r" else text

    def line(self, text: str) -> str:
        """`text` with its line end. The first line also gets the byte-order mark."""
        mark, self.mark = self.mark, ""
        return mark + f"{text}\n".replace("\n", self.line_end)


def read_line_batches(
    path: StrPath | None,
    *,
    encoding: str | None = None,
    max_lines: int = 2000,
    style: LineStyle | None = None,
) -> Iterator[list[str]]:
    """Iterate over all lines of a file, or of standard input if `path` is None, blank ones included.

    A batch ends at `max_lines` lines, at the line that takes it to a million characters, or when
    the input pauses. A file that cannot be opened is reported at once, before the first batch.
    """
    require(max_lines > 0, "max_lines", "positive", max_lines)
    style = style or LineStyle()
    if path is None:
        standard_input = contextlib.nullcontext(cast(BufferedIOBase, sys.stdin.buffer))
        return _line_batches(standard_input, "Standard input", encoding, max_lines, style)
    return _line_batches(open_file(Path(path)), str(path), encoding, max_lines, style)


def _line_batches(
    opened: contextlib.AbstractContextManager[BufferedIOBase],
    name: str,
    encoding: str | None,
    max_lines: int,
    style: LineStyle,
) -> Iterator[list[str]]:
    batch: list[str] = []
    characters, deadline = 0, 0.0
    with opened as file:
        texts = decode(read_chunks(file, name), name, encoding, keeps_mark=True)
        for lines in split_lines(style.watch(texts), name):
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
    """Wait for more input until `deadline` at the latest, and return whether there is any."""
    try:
        return bool(select.select([file], [], [], max(0.0, deadline - time.monotonic()))[0])
    except (OSError, ValueError):  # Streams in memory cannot be polled, nor can files on Windows.
        return file.seekable()


# Decoding.


# Patterns for the first bytes of files that are often mistaken for text.
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or an Office file; unpack it, or save it as CSV or plain text",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office file; save it as .xlsx, CSV or plain text",
    rb"(?s).{257}ustar[\0 ]": "a tar archive; unpack it, and give the files in it",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive; unpack it first",
    rb"PAR1\x15": "a Parquet file, which is read only as a corpus, uncompressed and alone",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file; save it as Parquet",
    rb"\xde\x12\x04\x95|\x95\x04\x12\xde": "a compiled gettext catalog; give its .po file",
    rb"%PDF-": "a PDF file; save its text as plain text",
}
# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_ONE_BYTE_ENCODINGS = re.compile(r"cp(?:125\d|437|8\d\d)|(?:iso8859|koi8|mac)-.*")  # As Python names them.
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["'](?!utf)([\w.-]+)""", re.IGNORECASE)


def decode(
    chunks: Iterator[bytes], name: str, encoding: str | None, *, keeps_mark: bool = False
) -> Iterator[str]:
    """Yield the text of each chunk. Bytes that do not fit the encoding are refused.

    The encoding is that of the byte-order mark, or else `encoding`, or else the one that an XML declaration
    names, or else UTF-8.
    """
    require(encoding is None or is_encoding(encoding), "encoding", "a text encoding like cp1252", encoding)
    head = next(chunks, b"")
    while _is_part_of_mark(head) and (more := next(chunks, b"")):
        head += more
    _require_text(head, name)
    encoding = _marked_encoding(head) or encoding or _declared_encoding(head) or "utf-8"
    line, chunks = 1, itertools.chain([head], chunks)
    try:
        for index, text in enumerate(_decoded(chunks, encoding)):
            if "\0" in text:
                raise _binary(name, line + text.count("\n", 0, text.index("\0")))
            yield text if index or keeps_mark else text.removeprefix("\ufeff")
            line += text.count("\n")
    except UnicodeError as error:
        raise _undecodable(error, name, line, encoding) from None


def _decoded(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    """An encoding such as cp1252 takes any bytes, and would turn the `ä` of a UTF-8 file into `Ã¤`.

    Real text in such an encoding is not valid UTF-8, so the first chunk that is not ASCII tells them apart.
    """
    if _ONE_BYTE_ENCODINGS.fullmatch(codecs.lookup(encoding).name):
        for chunk in chunks:
            if not chunk.isascii():
                with contextlib.suppress(UnicodeDecodeError):
                    if not codecs.getincrementaldecoder("utf-8")().decode(chunk).isascii():
                        encoding = "utf-8"
                chunks = itertools.chain([chunk], chunks)
                break
            yield chunk.decode(encoding)
    yield from codecs.iterdecode(chunks, encoding)


def _require_text(head: bytes, name: str) -> None:
    if compression := compression_of(head):
        raise InputError(f"{name}, line 1: this is not text but {compression.name} data; unpack it first.")
    for signature, description in _NOT_TEXT.items():
        if re.match(signature, head):
            raise InputError(f"{name}, line 1: this is not text but {description}.")


def _is_part_of_mark(head: bytes) -> bool:
    return any(mark.startswith(head) and mark != head for mark in _BYTE_ORDER_MARKS)


def is_encoding(name: str) -> bool:
    try:
        "text".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def _marked_encoding(head: bytes | bytearray) -> str | None:
    return next((encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def _declared_encoding(head: bytes) -> str | None:
    declared = _XML_ENCODING.match(head)
    return declared[1].decode() if declared and is_encoding(declared[1].decode()) else None


def _undecodable(error: UnicodeError, name: str, line: int, encoding: str) -> InputError:
    if isinstance(error, UnicodeDecodeError):
        encoding = "utf-8" if error.encoding == "utf-8" else encoding  # `_decoded` may have chosen it.
        sound = error.object[: error.start].decode(encoding, "replace")
        line += sound.partition("\0")[0].count("\n")  # A NUL before the bad byte is the first fault.
        if "\0" in error.object.decode(encoding, "replace"):
            return _binary(name, line)
    return InputError(
        f"{name}, line {line}: this is not {encoding.upper()} text. Save it as UTF-8. Or, if all the input "
        "has one encoding, name that with --encoding, such as cp1252, gb18030, shift_jis or utf-16-le."
    )


def _binary(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line}: this is binary data, not text: it has NUL bytes. If it is text, "
        "remove them or name its encoding with --encoding, such as utf-16-le."
    )


# Compression.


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


def read_chunks(file: BufferedIOBase, name: str) -> Iterator[bytes]:
    """Yield bytes as they arrive, unpacked if they are compressed, whatever the file is called."""
    start = file.peek() if hasattr(file, "peek") else None
    if start == b"":  # A terminal gives its end of input only once.
        return
    compression = compression_of(start or b"")
    if compression is None:
        yield from iter(lambda: file.read1(CHUNK_BYTES), b"")
        return
    size = 0
    try:
        with compression.open(file) as unpacked:
            while chunk := unpacked.read1(CHUNK_BYTES):
                size += len(chunk)
                if file.seekable():
                    limit_expansion(name, file.tell(), size)
                yield chunk
    except DAMAGE_ERRORS as error:
        raise InputError(f"{name} is a damaged or incomplete {compression.name} file: {error}.") from None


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
    """Refuse a compressed file that would unpack to an implausible size."""
    if expanded_bytes > max(MAX_EXPANDED_BYTES, MAX_EXPANSION * packed_bytes):
        raise InputError(
            f"{name} expands to over {MAX_EXPANDED_BYTES // 10**6} MB and over {MAX_EXPANSION} times its "
            "size, which real text does not. If you trust it, unpack it first."
        )


def check_expansion(path: Path) -> None:
    """Unpack just enough of a file to refuse one that expands too far, before any time goes into its text."""
    with open_file(path) as file:
        for _ in read_chunks(file, str(path)):
            if file.tell() > MAX_EXPANDED_BYTES / MAX_EXPANSION:
                return


def open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip archive. Python reads no more of a member than its declared size, which is checked here."""
    try:
        archive = zipfile.ZipFile(path)
    except DAMAGE_ERRORS:
        raise InputError(f"{path} is not a zip archive or an Excel workbook, or it is incomplete.") from None
    limit_expansion(path, path.stat().st_size, sum(member.file_size for member in archive.infolist()))
    return archive
