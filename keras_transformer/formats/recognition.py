"""The tables of corpus and document formats, and how a file's format is recognised."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath
from keras_transformer.formats import gettext, html, markdown, plain, subtitles, xliff
from keras_transformer.formats.gettext import GettextCatalog
from keras_transformer.formats.languages import language_tag
from keras_transformer.formats.passages import Job, MemoryRecord
from keras_transformer.formats.plain import Aligned, Side, open_archive
from keras_transformer.formats.reading import Pair, Passes, ReadOptions, UnitPairs
from keras_transformer.formats.records import RecordPairs, read_json_lines, read_parquet
from keras_transformer.formats.subtitles import TIMING, pair_cues
from keras_transformer.formats.tables import open_tab_separated, read_comma_separated, read_workbook
from keras_transformer.formats.text import (
    Source,
    check_expansion,
    content_suffix,
    open_file,
    read_head,
    read_lines,
    require_line_feeds,
)
from keras_transformer.formats.wmt import has_one_side, read_segments, read_tagged, read_wmt
from keras_transformer.formats.xliff import read_tmx, read_xliff

# Corpora.


class CorpusFormat(NamedTuple):
    """A format has `pairs` if one file holds both languages, and `side` if a file holds one."""

    suffixes: str = ""
    pairs: Callable[[Path, ReadOptions], Iterable[Pair]] | None = None
    side: Callable[[Path, str | None], Iterator[str]] | None = None
    has_columns: bool = False
    # A catalog has this too, since its entries have contexts and states.
    records: Callable[[Path, ReadOptions], Iterable[MemoryRecord]] | None = None


FORMATS = {
    "text": CorpusFormat(side=read_lines),
    "sgml": CorpusFormat(".sgm .sgml", side=read_segments),
    "xml": CorpusFormat(side=read_segments),
    "tags": CorpusFormat(side=read_tagged),
    "subtitles": CorpusFormat(".srt .vtt"),  # Two files, which are paired by their times.
    "tsv": CorpusFormat(".tsv", open_tab_separated, has_columns=True),
    "csv": CorpusFormat(".csv", partial(Passes, read_comma_separated), has_columns=True),
    "xlsx": CorpusFormat(".xlsx .xlsm", partial(Passes, read_workbook), has_columns=True),
    "jsonl": CorpusFormat(".jsonl .ndjson .json", partial(RecordPairs, read_json_lines), has_columns=True),
    "parquet": CorpusFormat(".parquet", partial(RecordPairs, read_parquet), has_columns=True),
    "tmx": CorpusFormat(".tmx", partial(UnitPairs, read_tmx)),
    "xliff": CorpusFormat(
        ".xlf .xliff .sdlxliff .mxliff .mqxliff",
        partial(UnitPairs, read_xliff),
        records=xliff.read_memory_records,
    ),
    "wmt": CorpusFormat(pairs=partial(UnitPairs, read_wmt)),
    "po": CorpusFormat(".po .pot", GettextCatalog, records=gettext.read_memory_records),
    "zip": CorpusFormat(".zip", open_archive, has_columns=True),
}

# What the start of a file shows, where its name shows nothing.
_SIGNATURES = {
    "parquet": rb"PAR1\x15",
    "xlsx": rb"PK\x03\x04(?s:.*)xl/(?:workbook|worksheets)",
    "zip": rb"PK\x03\x04(?!(?s:.*)(?:\[Content_Types\]|mimetype))",  # But not an office document.
}
_PROLOGUE = r"\s*(?:(?:<!--(?s:.*?)-->|<!DOCTYPE[^>\[]*\[[^\]]*\]\s*>|<[?!][^>]*>)\s*)*+"
_BEGINNINGS = {
    "tmx": _PROLOGUE + r"<tmx[\s>]|\s*(?:<\?[^>]*>\s*)?<!DOCTYPE tmx",
    "xliff": _PROLOGUE + r"<(?:\w+:)?xliff[\s>]",
    "wmt": _PROLOGUE + r"<dataset[\s>]",
    "sgml": _PROLOGUE + r"(?i:<(?:mteval|srcset|refset|tstset|seg)[\s>])",
    "tags": r"\s*(?:<doc\b[^>]*>\s*)?<(?:url|talkid|keywords)>(?!(?s:.*)<seg\s)",
    "jsonl": r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:',
    "po": r'\s*(?:#.*\s+)*+msg(?:id|ctxt) "',
    "subtitles": rf"WEBVTT\s|\s*\d+[ \r]*\n{TIMING}",
}
_XML_FORMATS = ("tmx", "xliff", "wmt", "sgml", "xml")


def open_one_file(path: Path, options: ReadOptions) -> Iterable[Pair]:
    """The pairs of a file with both languages."""
    name = _corpus_format(path, options) or "tsv"
    format = FORMATS[name]
    if format.pairs is None:
        raise InputError(
            f"{path} is read as {name}, which holds one language. Give the other language's file "
            "after it, or name another format with --corpus-format."
        )
    if not format.has_columns:
        _note_unused_columns(path, options)
    return format.pairs(path, options)


def read_memory_records(path: Path, options: ReadOptions) -> Iterable[MemoryRecord]:
    """What a catalog can tell a translation memory beyond its pairs. Other files give nothing."""
    read = FORMATS[_corpus_format(path, options) or "tsv"].records
    return read(path, options) if read else ()


def open_two_files(source: Path, target: Path, options: ReadOptions) -> Iterable[Pair]:
    """The pairs of two files with one language each."""
    names = [_corpus_format(path, options) or "text" for path in (source, target)]
    if source.samefile(target):
        raise InputError(
            f"{source} is given for both sides, which would pair each sentence with itself. "
            "Give its translation as the second file, or give it once if it holds both languages."
        )
    _note_unused_columns(source, options)
    if names == ["subtitles", "subtitles"]:
        return list(pair_cues(source, target, options.encoding))
    return Aligned(_side(source, names[0], options), _side(target, names[1], options), options.encoding)


def _side(path: Path, name: str, options: ReadOptions) -> Side:
    if name == "wmt" and has_one_side(path, options.encoding):
        name = "xml"
    if read := FORMATS[name].side:
        return Side(path, read)
    problem = "holds both languages, so give it alone" if FORMATS[name].pairs else "both sides must be"
    raise InputError(
        f"{path} is read as {name}, which {problem}. "
        "If it has one sentence a line, pass --corpus-format text."
    )


def _corpus_format(path: Path, options: ReadOptions) -> str | None:
    """The format that the user, the file's name or its beginning gives. Refuses a file that none fits."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is a pipe or a device. A corpus is read many times, so save it to a file.")
    name = options.format or _by_name(path) or _by_signature(path)
    if name in _SIGNATURES:
        open_file(path).close()
        return name
    head = read_head(path, options.encoding)
    check_expansion(path)
    by_content = next((format for format, pattern in _BEGINNINGS.items() if re.match(pattern, head)), None)
    name = name or by_content or ("xml" if content_suffix(path) == ".xml" else None)
    if name in ("xml", "sgml") and by_content == "wmt":
        return "wmt"
    if name not in _XML_FORMATS:
        require_line_feeds(head, path)
    return name


def _by_name(path: Path) -> str | None:
    return "tags" if path.name.lower().startswith("train.tags.") else _with_suffix(path, FORMATS)


def _by_signature(path: Path) -> str | None:
    with open_file(path) as file:
        head = file.read(1 << 16)
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head)), None)


def _note_unused_columns(path: Path, options: ReadOptions) -> None:
    """This is no error, because the training and the validation corpus share their options."""
    if options.columns:
        logging.getLogger(__name__).warning("%s has no columns, so --columns does not apply to it.", path)


# Documents.


class DocumentFormat(NamedTuple):
    """`passages.py` describes what `rewrite` must do."""

    rewrite: Callable[[str, Job], str]
    suffixes: str = ""
    encoding: Callable[[bytes], str | None] | None = None  # Finds the encoding that a file declares.
    # A catalog has this in place of `rewrite` when its output exists, which it gets as the third argument.
    update: Callable[[str, Job, Source], str] | None = None


# `DocumentOptions` offers these names.
DOCUMENT_FORMATS = {
    "text": DocumentFormat(plain.rewrite, ".txt .text"),
    "po": DocumentFormat(gettext.rewrite, FORMATS["po"].suffixes, gettext.declared_encoding, gettext.update),
    "xliff": DocumentFormat(xliff.rewrite, FORMATS["xliff"].suffixes, update=xliff.update),
    "srt": DocumentFormat(subtitles.rewrite, ".srt"),
    "vtt": DocumentFormat(subtitles.rewrite, ".vtt"),
    "html": DocumentFormat(html.rewrite, ".html .htm .xhtml", html.declared_encoding),
    "markdown": DocumentFormat(markdown.rewrite, ".md .markdown"),
}
# The sides of a corpus are plain text too. Most are named after their language, as `book.en` is.
_SIDE_SUFFIXES = ".src .source .tgt .trg .target .ref .hyp .tok .detok"
# These are a language's code, but more often a program's suffix: Perl, C#, OCaml, make and so on.
_PROGRAM_SUFFIXES = ".am .as .asm .cs .el .gd .gn .mk .ml .pl .ps .st .sv .tk"
# The programs that convert other files to gettext or XLIFF and back.
_CONVERTERS = {
    ".ts": "ts2po and po2ts of the Translate Toolkit, if it is Qt's",
    ".rc": "rc2po and po2rc of the Translate Toolkit",
    ".dtd": "dtd2po and po2dtd of the Translate Toolkit",
    ".json .arb": "json2po and po2json of the Translate Toolkit",
    ".xml": "android2po of the Translate Toolkit for Android's strings, or else with itstool",
    ".yaml .yml": "yaml2po and po2yaml of the Translate Toolkit",
    ".properties .strings": "prop2po and po2prop of the Translate Toolkit",
    ".resx": "resx2po and po2resx of the Translate Toolkit",
    ".ini": "ini2po and po2ini of the Translate Toolkit",
    ".ass .ssa .sub": "sub2po and po2sub of the Translate Toolkit",
    ".odt .odp .ods": "odf2xliff and xliff2odf of the Translate Toolkit",
    ".docx .pptx .xlsx .epub .csv .tsv .dita": "Tikal of the Okapi Framework",
    ".tex .adoc .pod .texi": "po4a",
    ".xcstrings": "xcodebuild -exportLocalizations",
    ".c .cpp .cs .java .js .php .pl .py .sh": "xgettext",
}


def format_of(path: StrPath) -> str:
    """The format that a file's suffix shows. Any other file may be code, so it is refused."""
    if named := format_named_by(path):
        return named
    name = Path(path).name.lower()
    suffix = content_suffix(Path(path)) or (name if name.startswith(".") else "")
    has_language_pair = re.search(rf"\b{re.escape(suffix[1:])}-\w\w\b|\b\w\w-{re.escape(suffix[1:])}\b", name)
    is_language = language_tag(suffix[1:]) and (suffix not in _PROGRAM_SUFFIXES.split() or has_language_pair)
    if not suffix or is_language or suffix in _SIDE_SUFFIXES.split():
        return "text"
    converter = next(
        (converter for suffixes, converter in _CONVERTERS.items() if suffix in suffixes.split()),
        "a tool such as the Translate Toolkit",
    )
    raise InputError(
        f"{path} is not translated, since {suffix} is no document's suffix and the file could be damaged. "
        f"Convert it to gettext or XLIFF with {converter}. If it is plain text, give --format text."
    )


def format_named_by(path: StrPath) -> str | None:
    """The document format that has this file's suffix, if any has."""
    return _with_suffix(Path(path), DOCUMENT_FORMATS)


def _with_suffix(path: Path, formats: Mapping[str, CorpusFormat | DocumentFormat]) -> str | None:
    suffix = content_suffix(path)
    return next((name for name, format in formats.items() if suffix in format.suffixes.split()), None)
