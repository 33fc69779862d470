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
from keras_transformer.formats.passages import Job
from keras_transformer.formats.plain import Aligned, Side, open_archive
from keras_transformer.formats.reading import Pair, Passes, ReadOptions, UnitPairs
from keras_transformer.formats.records import RecordPairs, read_json_lines, read_parquet
from keras_transformer.formats.subtitles import TIMING, pair_cues
from keras_transformer.formats.tables import open_tab_separated, read_comma_separated, read_workbook
from keras_transformer.formats.text import (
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
    "xliff": CorpusFormat(".xlf .xliff .sdlxliff .mxliff .mqxliff", partial(UnitPairs, read_xliff)),
    "wmt": CorpusFormat(pairs=partial(UnitPairs, read_wmt)),
    "po": CorpusFormat(".po .pot", GettextCatalog),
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


# `DocumentOptions` offers these names.
DOCUMENT_FORMATS = {
    "text": DocumentFormat(plain.rewrite),
    "po": DocumentFormat(gettext.rewrite, FORMATS["po"].suffixes),
    "xliff": DocumentFormat(xliff.rewrite, FORMATS["xliff"].suffixes),
    "srt": DocumentFormat(subtitles.rewrite, ".srt"),
    "vtt": DocumentFormat(subtitles.rewrite, ".vtt"),
    "html": DocumentFormat(html.rewrite, ".html .htm .xhtml"),
    "markdown": DocumentFormat(markdown.rewrite, ".md .markdown"),
}
_REFUSED = {
    "an office document": ".doc .docx .odt .rtf .pages .ppt .pptx .odp .xls .xlsx .ods",
    "a PDF file": ".pdf",
    "an e-book": ".epub .mobi",
    "JSON": ".json .jsonl .ndjson .arb .ipynb .xcstrings",
    "YAML": ".yaml .yml",
    "XML": ".xml .resx .tmx .tbx .svg .sgm .sgml .dita .ttml",
    "a table": ".csv .tsv .parquet",
    "a file of keys and values": ".properties .strings .ini .toml .ftl .mo",
    "a kind of subtitles": ".ass .ssa .sub .sbv",
    "a markup language": ".tex .rst .adoc .mdx",
    "an archive": ".zip .tar .tgz .7z .rar",
}


def format_of(path: StrPath) -> str:
    """The format that a file's suffix shows. One that is known but not handled is refused."""
    suffix = content_suffix(Path(path))
    for description, suffixes in _REFUSED.items():
        if suffix in suffixes.split():
            raise InputError(
                f"{path} is {description} ({suffix}), which cannot be translated as a document. Convert it "
                f"to one of these formats, or name its format with --format: {', '.join(DOCUMENT_FORMATS)}."
            )
    return format_named_by(path) or "text"


def format_named_by(path: StrPath) -> str | None:
    """The document format that has this file's suffix, if any has."""
    return _with_suffix(Path(path), DOCUMENT_FORMATS)


def _with_suffix(path: Path, formats: Mapping[str, CorpusFormat | DocumentFormat]) -> str | None:
    suffix = content_suffix(path)
    return next((name for name, format in formats.items() if suffix in format.suffixes.split()), None)
