"""A parallel corpus: sentence pairs that stream from one file, or from two aligned files."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath
from keras_transformer.formats.gettext import GettextCatalog
from keras_transformer.formats.languages import language_tag
from keras_transformer.formats.reading import Pair, ReadOptions, UnitPairs
from keras_transformer.formats.recognition import FORMATS, open_one_file, open_two_files
from keras_transformer.options.corpora import CorpusOptions
from keras_transformer.options.search import SearchOptions

_USUAL_SUFFIXES = re.compile(r"(?:\.(?:txt|sgm|xml|srt|vtt|gz|bz2|xz|zst))+$", re.IGNORECASE)


class Corpus:
    """`(source, target)` strings, stripped and in NFC. Each iteration reads the files again.

    Attributes:
        paths: The file or files.
        empty_pairs: How many pairs the last full pass dropped because a side was empty.
        names_languages: Whether the format or the files' names show that the sides are in two languages.
    """

    def __init__(self, pairs: Iterable[Pair], paths: Sequence[Path], *, reverse: bool = False) -> None:
        self.paths = tuple(paths)
        self.empty_pairs = 0
        self.names_languages = isinstance(pairs, UnitPairs | GettextCatalog) or _are_two_languages(paths)
        self._pairs, self._reverse = pairs, reverse

    def __iter__(self) -> Iterator[Pair]:
        empty_pairs = 0
        for pair in self.with_empty_pairs():
            if all(pair):
                yield pair
            else:
                empty_pairs += 1
        self.empty_pairs = empty_pairs

    def with_empty_pairs(self) -> Iterator[Pair]:
        for source, target in self._pairs:
            source = unicodedata.normalize("NFC", source.strip())
            target = unicodedata.normalize("NFC", target.strip())
            yield (target, source) if self._reverse else (source, target)

    def __repr__(self) -> str:
        return f"Corpus({', '.join(repr(str(path)) for path in self.paths)})"


def _are_two_languages(paths: Sequence[Path]) -> bool:
    """As in `train.es` and `train.pt.gz`, `en-GB.txt` and `en-US.txt`, or `news_es.txt` and `news_pt.txt`."""
    if len(paths) < 2:
        return False
    tags = set()
    for path in paths:
        # A part that is no code is looked up among the names of languages, and loading those takes 100 MB.
        name = _USUAL_SUFFIXES.sub("", path.name)
        parts = [piece for part in name.split(".") for piece in (*re.split("[_-]", part), part)]
        # The last part that is a language counts, and a code with its region comes after the code alone.
        tags.add(next(filter(None, map(language_tag, reversed(parts))), None))
    return len(tags - {None}) == 2


def read_corpus(
    path: StrPath,
    target_path: StrPath | None = None,
    *,
    source_language: str | None = None,
    target_language: str | None = None,
    columns: Sequence[int | str] | None = None,
    reverse: bool = False,
    format: str | None = None,
    encoding: str | None = None,
) -> Corpus:
    """Open a parallel corpus. A text file may be compressed with gzip, bzip2, xz or Zstandard.

    Args:
        path: A file with both languages: TSV, CSV, Excel, JSON Lines, Parquet, TMX, XLIFF, gettext, WMT's XML
            or a zip from OPUS. Or the source side: plain text, subtitles, WMT's SGML or IWSLT's files.
        target_path: The target side, if `path` is the source side.
        source_language: A code or name, such as `"en"`, `"en-US"` or `"English"`. It chooses the source
            in a file that names its languages, and has no effect on other files.
        target_language: The same for the target.
        columns: The source's and the target's column or JSON key, as names or as numbers from 1.
        reverse: Swap the direction that the files and `columns` give. The two language arguments
            always describe the pairs that come out.
        format: A name from the manual's table of formats, such as `text` or `csv`. By default it is told
            from each file's name and beginning.
        encoding: The encoding of files that have no byte-order mark. The default is UTF-8.

    Raises:
        InputError: If a file is missing, ambiguous or has no pairs, or the sides differ in length.

    Example:
        ```python
        corpus = read_corpus("train.en", "train.de")
        memory = read_corpus("memory.tmx", source_language="en", target_language="de")
        ```
    """
    require(format is None or format in FORMATS, "format", f"one of {', '.join(FORMATS)}", format)
    if reverse:
        source_language, target_language = target_language, source_language
    options = ReadOptions(source_language, target_language, _parse_columns(columns), encoding, format)
    if target_path is None:
        paths = [Path(path)]
        pairs = open_one_file(paths[0], options)
    else:
        paths = [Path(path), Path(target_path)]
        pairs = open_two_files(paths[0], paths[1], options)
    corpus = Corpus(pairs, paths, reverse=reverse)
    if next(iter(corpus), None) is None:
        reason = f": all {corpus.empty_pairs} have an empty side" if corpus.empty_pairs else ""
        raise InputError(f"There are no sentence pairs in {' and '.join(map(str, paths))}{reason}.")
    return corpus


def _parse_columns(columns: Sequence[int | str] | None) -> tuple[int | str, int | str] | None:
    if columns is None:
        return None
    rule = "two names, or two numbers from 1"
    require(isinstance(columns, tuple | list) and len(columns) == 2, "columns", rule, columns)
    names = [str(column).strip() for column in columns]
    source, target = (int(name) if name.isdecimal() else name for name in names)
    require(source and target, "columns", rule, columns)
    return source, target


def corpus_from(paths: Sequence[str], options: CorpusOptions) -> Corpus:
    """Open one file or two aligned files, as the commands do."""
    if len(paths) not in (1, 2):
        raise InputError(
            f"A corpus is one file with both languages, or two aligned files. Received {len(paths)}: "
            f"{', '.join(map(str, paths)) or 'none'}"
        )
    return read_corpus(
        paths[0],
        paths[1] if len(paths) == 2 else None,
        source_language=options.source_language,
        target_language=options.target_language,
        columns=None if options.columns is None else options.columns.split(","),
        reverse=bool(options.reverse),
        format=options.corpus_format,
        encoding=options.encoding,
    )


def with_terms_read(
    options: SearchOptions, source_language: str | None = None, target_language: str | None = None
) -> SearchOptions:
    """The options with the terms in place of the path of a glossary, so that they can be stored."""
    if not isinstance(options.glossary, str | os.PathLike):
        return options
    terms: dict[str, str] = {}
    path = options.glossary
    for source, target in read_corpus(path, source_language=source_language, target_language=target_language):
        if terms.setdefault(source, target) != target:
            raise InputError(
                f"{path} translates {source!r} both as {terms[source]!r} and as {target!r}. Keep one."
            )
    return options.replace(glossary=terms)
