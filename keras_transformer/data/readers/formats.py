"""Telling the formats apart, and choosing the reader for each."""

import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from keras_transformer.data.readers.aligned import Aligned, Side
from keras_transformer.data.readers.comma_separated import read_comma_separated
from keras_transformer.data.readers.gettext_catalog import GettextCatalog
from keras_transformer.data.readers.json_lines import JsonLines
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.data.readers.segments import read_segments
from keras_transformer.data.readers.tab_separated import read_tab_separated
from keras_transformer.data.readers.tagged import read_tagged
from keras_transformer.data.readers.text import read_lines, read_text
from keras_transformer.data.readers.tmx import Tmx
from keras_transformer.errors import InputError

OpenPairs = Callable[[], Iterable[Pair]]

_SIDE_READERS = {"text": read_lines, "sgml": read_segments, "xml": read_segments, "tags": read_tagged}
_TABLE_READERS = {"tsv": read_tab_separated, "csv": read_comma_separated}
FORMATS = (*_SIDE_READERS, *_TABLE_READERS, "jsonl", "tmx", "po")

_SUFFIXES = {
    ".tsv": "tsv",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".tmx": "tmx",
    ".po": "po",
    ".pot": "po",
    ".sgm": "sgml",
    ".sgml": "sgml",
}
_PROLOGUE = r"\s*(?:<[?!][^>]*>\s*)*"
_BEGINNINGS = {
    "tmx": re.compile(_PROLOGUE + r"<tmx[\s>]|\s*(?:<\?[^>]*>\s*)?<!DOCTYPE tmx"),
    "sgml": re.compile(_PROLOGUE + r"<(?:mteval|srcset|refset|tstset|seg)[\s>]", re.IGNORECASE),
    "tags": re.compile(r"\s*(?:<doc\b[^>]*>\s*)?<(?:url|talkid|keywords)>(?!.*<seg\s)", re.DOTALL),
    "jsonl": re.compile(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:'),
}


def open_one_file(path: Path, format: str | None, options: ReadOptions) -> OpenPairs:
    """Give a function that starts a pass over a file with both languages."""
    detected = _detect(path, options.encoding)
    format = format or detected or "tsv"
    if format in _SIDE_READERS:
        raise InputError(
            f"{path} is read as {format}, which holds one language. Give the other language's file "
            "after it, or name another format with --corpus-format."
        )
    if format in _TABLE_READERS:
        return functools.partial(_TABLE_READERS[format], path, options)
    if format == "jsonl":
        return JsonLines(path, options).__iter__
    _note_unused_columns(path, options)
    return (GettextCatalog if format == "po" else Tmx)(path, options).__iter__


def open_two_files(source: Path, target: Path, format: str | None, options: ReadOptions) -> OpenPairs:
    """Give a function that starts a pass over two files with one language each."""
    sides = []
    for path in (source, target):
        detected = _detect(path, options.encoding)
        side_format = format or detected or "text"
        if side_format not in _SIDE_READERS:
            raise InputError(
                f"{path} is read as {side_format}, which holds both languages, so give it alone. "
                "If it has one sentence a line, pass --corpus-format text."
            )
        sides.append(Side(path, _SIDE_READERS[side_format]))
    _note_unused_columns(source, options)
    return Aligned(sides[0], sides[1], options.encoding).__iter__


def _detect(path: Path, encoding: str | None) -> str | None:
    """The format that a file's name or else its beginning shows. Refuses a file that no format fits."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is a pipe or a device. A corpus is read many times, so save it to a file.")
    head = "".join(itertools.islice(read_text(path, encoding), 2))
    name = path.name.lower().removesuffix(".gz")
    by_name = "tags" if name.startswith("train.tags.") else _SUFFIXES.get(Path(name).suffix)
    by_content = next((format for format, pattern in _BEGINNINGS.items() if pattern.match(head)), None)
    format = by_name or by_content or ("xml" if name.endswith(".xml") else None)
    if "\n" not in head and head.count("\r") > 1 and format not in ("tmx", "sgml", "xml"):
        raise InputError(f"{path}, line 1: its lines end in a lone CR. Save it with LF or CRLF line ends.")
    return format


def _note_unused_columns(path: Path, options: ReadOptions) -> None:
    """Only a warning, because the training and the validation corpus share their options."""
    if options.columns:
        logging.getLogger(__name__).warning("%s has no columns, so --columns does not apply to it.", path)
