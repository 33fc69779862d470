"""`translate_document`: collect a document's texts, translate each once, and write the result.

`formats/passages.py` describes the two passes that a document's format makes for this. A folder is translated
file by file.
"""

import collections
import contextlib
import filecmp
import itertools
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Protocol, Unpack, cast

from tqdm import tqdm

from keras_transformer.convert.tasks import closest_language, usual_code
from keras_transformer.data.corpus import corpus_from
from keras_transformer.errors import InputError
from keras_transformer.files import PARTIAL_PREFIX, StrPath, atomic_file
from keras_transformer.formats.languages import language_code
from keras_transformer.formats.outputs import RECORD_NAME, Edited, OutputRecord, keeping_edits
from keras_transformer.formats.passages import Job, Memory
from keras_transformer.formats.reading import Pair, ReadOptions
from keras_transformer.formats.recognition import (
    DOCUMENT_FORMATS,
    format_named_by,
    format_of,
    read_memory_records,
)
from keras_transformer.formats.text import DAMAGE_ERRORS, Source, open_file, opener_for
from keras_transformer.options.corpora import CorpusOptions, DocumentOptions
from keras_transformer.options.keywords import SearchKeywords
from keras_transformer.translator import Translator

_TEXTS_PER_BATCH = 256
_CUT = "a sentence or its translation was cut at a limit."
_FILES_IN_SUMMARY = 5
_VERSION_CONTROL = (".git", ".hg", ".svn")
# These are named like plain text, but programs read them.
_NOT_PROSE = ("cmakelists*.txt", "constraints*.txt", "requirements*.txt", "robots.txt")

logger = logging.getLogger(__name__)


class AnyTranslator(Protocol):
    """A `Translator`, or another object that translates a list of texts."""

    def translate(self, texts: list[str], /, *args: Any, **options: Any) -> list[str]: ...


def translate_document(
    translator: AnyTranslator,
    path: StrPath,
    output: StrPath,
    *,
    format: str | None = None,
    memory: StrPath | Iterable[Pair] | None = None,
    target_language: str | None = None,
    encoding: str | None = None,
    **options: Unpack[SearchKeywords],
) -> list[str]:
    """Translate the text of a gettext, XLIFF, SRT, WebVTT, HTML or Markdown file, and keep everything else.

    Args:
        translator: A `Translator`. Any object with its `translate` method serves too, but gives no warnings
            about its own translations.
        path: A file, or a folder. A folder's documents are translated and its other files copied.
        output: The file to write, in UTF-8. It is replaced only on success, so it may be `path`. A gettext
            or XLIFF file that exists is updated, and keeps its translations. For a folder, another folder,
            in which a file that a person has edited or added stays as it is.
        format: `po`, `xliff`, `srt`, `vtt`, `html`, `markdown` or `text`. By default the suffix chooses.
        memory: A corpus, as a path or as pairs. Its translation is used wherever its source is a passage.
            Given as the path of a gettext or XLIFF file, it also has contexts, and approved entries.
        target_language: The language that the document will state. By default it is that of the
            translator's task, if the model lists its tasks.
        encoding: The encoding of the input, if it is not UTF-8 or UTF-16 and does not declare one.
        **options: Passed on to `translator.translate`.

    Returns:
        Warnings that each name their line, or a file that was left alone. They are also logged.

    Raises:
        InputError: If a file cannot be translated. In a folder, all the other files are translated first.

    Example:
        ```python
        import pathlib, tempfile

        with tempfile.TemporaryDirectory() as folder:
            page = pathlib.Path(folder, "page.md")
            page.write_text("# A dog runs.")
            translate_document(Translator.load("savedmodels/multi30k-en-de"), page, page)
        ```
    """
    DocumentOptions(format=format)
    document = None if Path(path).is_dir() else Document(path, output, format, encoding)
    language = choose_target_language(translator, target_language)
    if isinstance(memory, str | os.PathLike):
        recalled = read_memory([os.fspath(memory)], None, language)
    else:
        recalled = Memory(memory.items() if isinstance(memory, Mapping) else memory or ())
    progress = partial(tqdm, desc="Translating", delay=5, mininterval=2)
    documents = DocumentTranslator(translator, recalled, language, progress, **options)
    if document:
        with keeping_edits(output) as temporary:
            _write(documents.translate(document).encode(), temporary, Path(output))
    else:
        documents.write_folder(Folder(path, output), format, encoding)
    documents.finish(output)
    return documents.warnings


class Document:
    """A source in a known format. Making one parses it, so that its faults show before a model is loaded.

    Args:
        path: The file, or None for standard input.
        output: Where the translation will go, or None for standard output. A catalog that is there is read.
    """

    def __init__(
        self, path: StrPath | None, output: StrPath | None, format: str | None, encoding: str | None
    ) -> None:
        if path is None:
            self.format = format or "text"
            self._source = self._read(cast(BufferedIOBase, sys.stdin.buffer), "Standard input", encoding)
        else:
            with open_file(Path(path)) as file:
                self.format = format or format_of(path)
                self._source = self._read(file, str(path), encoding)
        self.name = self._source.name
        require_no_catalog(output, self.format)
        named = format_named_by(output) if output else None
        if named not in (None, "text", self.format, format_named_by(self.name)):
            raise InputError(f"{output} is named as {named}, but a document keeps its format, {self.format}.")
        self._output = Path(output) if output and DOCUMENT_FORMATS[self.format].update else None
        is_in_place = path and self._output and self._output.resolve() == Path(path).resolve()
        self._existing_encoding = encoding if is_in_place else None
        self._existing = self._read_existing()
        self.rewrite(Job(self.name))

    def rewrite(self, job: Job) -> str:
        format = DOCUMENT_FORMATS[self.format]
        try:
            if self._existing and format.update:
                return format.update(self._source.text, job, self._existing)
            return format.rewrite(self._source.text, job)
        except RecursionError:
            raise InputError(f"{job.name} nests its inline elements too deeply.") from None

    def finished(self, translation: str) -> str:
        """The text of the output file."""
        if self._read_existing() != self._existing:
            raise InputError(
                f"{self._output} was changed during the translation, so it stays. Run this again."
            )
        text = (self._existing or self._source).with_same_line_ends_and_mark(translation)
        # gettext's tools reject a byte-order mark.
        return text.removeprefix("\ufeff") if self.format == "po" else text

    def _read(self, file: BufferedIOBase, name: str, encoding: str | None) -> Source:
        return Source.read(file, name, encoding, DOCUMENT_FORMATS[self.format].encoding)

    def _read_existing(self) -> Source | None:
        if not self._output or not self._output.is_file():
            return None
        with open_file(self._output) as file:
            existing = self._read(file, str(self._output), self._existing_encoding)
        return existing if existing.text.strip() else None


def require_no_catalog(output: StrPath | None, format: str) -> None:
    """Refuse to put anything but its own update in the place of a gettext or XLIFF file."""
    named = format_named_by(output) if output and Path(output).is_file() else None
    if named and named != format and DOCUMENT_FORMATS[named].update:
        raise InputError(
            f"{output} would lose its translations, since the input is read as {format}. "
            f"Give --format {named} if that is its format, or another output."
        )


class Folder:
    """A folder of documents, and the folder for their translations. The second may lie within the first."""

    def __init__(self, path: StrPath, output: StrPath | None) -> None:
        if output is None or Path(output).is_file():
            raise InputError(f"{path} is a folder, so --output must name a folder too.")
        self.path, self.output = Path(path), Path(output)
        if self.path.resolve().is_relative_to(self.output.resolve()):
            raise InputError(
                f"{output} is or holds the input, which would be overwritten. Give another folder."
            )
        self.record = OutputRecord.around(self.output) or OutputRecord(self.output)

    def files(self, folder: Path | None = None) -> Iterator[Path]:
        """All that is not a readable folder, relative to the top. A link to a folder is not followed."""
        for path in sorted((folder or self.path).iterdir()):
            if path.name in (*_VERSION_CONTROL, RECORD_NAME) or path.name.startswith(PARTIAL_PREFIX):
                continue
            if not path.is_dir() or path.is_symlink() or not os.access(path, os.R_OK | os.X_OK):
                yield path.relative_to(self.path)
            elif path.resolve() != self.output.resolve() and not (path / RECORD_NAME).exists():
                yield from self.files(path)


def _is_document(path: Path) -> bool:
    """Within a folder only the suffix of a format counts, since a `Makefile` or a `CNAME` is no prose."""
    is_hidden = any(part.startswith(".") for part in path.parts)
    is_for_programs = any(map(Path(path.name.lower()).match, _NOT_PROSE))
    return bool(format_named_by(path)) and not is_hidden and not is_for_programs


def _copy(path: Path, output: Path, record: OutputRecord) -> None:
    if output.is_file() and filecmp.cmp(path, output, shallow=False):
        record.add(output, output)
        return
    record.require_unedited(output)
    is_new = not output.exists()
    with record.replacing(output) as temporary:
        shutil.copyfile(path, temporary)
    if is_new:  # As with `cp`, a script stays executable and a secret private.
        shutil.copymode(path, output)


def _write(content: bytes, temporary: Path, output: Path) -> None:
    with opener_for(output)(temporary, "wb") as file:
        file.write(content)


def _holds(output: Path, content: bytes) -> bool:
    with contextlib.suppress(*DAMAGE_ERRORS), opener_for(output)(output, "rb") as file:
        return bool(file.read(len(content) + 1) == content)
    return False


class DocumentTranslator:
    """Translates any number of documents with one model and one memory, and sums up what it has done.

    Args:
        progress: `progress(total=, unit=)` makes a progress bar.
    """

    def __init__(
        self,
        translator: AnyTranslator,
        memory: Memory,
        language: str | None,
        progress: Callable[..., tqdm],
        **options: Unpack[SearchKeywords],
    ) -> None:
        self._translator, self._memory, self._progress, self._options = translator, memory, progress, options
        self._language = language and language_code(language)
        self.warnings: list[str] = []
        self._passages: collections.Counter[str] = collections.Counter()
        self._formats: collections.Counter[str] = collections.Counter()
        self._first_warnings: list[str] = []  # The place of each document's first.
        self._failed: list[Path] = []
        self._edited: list[str] = []  # Their warnings come last, after the summary.
        self._copied = 0

    def translate(self, document: Document) -> str:
        first_pass, job = (Job(document.name, self._language, self._memory) for _ in range(2))
        document.rewrite(first_pass)
        texts = list(first_pass.requests)
        with self._progress(total=len(texts), unit="segments") as bar:
            for start in range(0, len(texts), _TEXTS_PER_BATCH):
                batch = texts[start : start + _TEXTS_PER_BATCH]
                results = _translate(self._translator, batch, self._options)
                for text, (translation, messages) in zip(batch, results, strict=True):
                    job.translations[text] = translation
                    job.warnings += itertools.product(first_pass.requests[text], messages)
                bar.update(len(batch))
        result = document.finished(document.rewrite(job))
        for line, message in sorted(set(job.warnings)):
            self._warn(f"{job.name}, line {line}: {message}")
        self._first_warnings += [f"{job.name}, line {min(job.warnings)[0]}"] if job.warnings else []
        self._passages += job.counts
        self._formats[document.format] += 1
        return result

    def write_folder(self, folder: Folder, format: str | None, encoding: str | None) -> None:
        """Translate each document, or with a `format` each file, and copy the rest. Go on past a failure."""
        for name in list(folder.files()):
            path, output = folder.path / name, folder.output / name
            try:
                if not path.is_file():
                    self._warn(
                        f"{path} is left out, since it is neither a file nor a readable folder of its own."
                    )
                elif format or _is_document(name):
                    self._update(Document(path, output, format, encoding), output, folder.record)
                else:
                    _copy(path, output, folder.record)
                    self._copied += 1
            except Edited as error:
                self._edited.append(str(error))
            except (InputError, OSError) as error:
                self._warn(str(error))
                self._failed.append(path)
        folder.record.tidy()

    def _update(self, document: Document, output: Path, record: OutputRecord) -> None:
        """A catalog is merged with its output, so it needs no record."""
        is_merged = DOCUMENT_FORMATS[document.format].update
        if not is_merged:
            record.require_unedited(output)
        content = self.translate(document).encode()
        if not (output.is_file() and _holds(output, content)):
            with (atomic_file if is_merged else record.replacing)(output) as temporary:
                _write(content, temporary, output)

    def finish(self, output: StrPath | None) -> None:
        """Log the summary, and then raise if any file has failed."""
        for line in self._summary(output or "standard output"):
            logger.info("%s", line)
        for warning in self._edited:
            self._warn(warning)
        if self._failed:
            raise InputError(f"These files could not be translated or copied: {_some(self._failed)}.")

    def _summary(self, output: StrPath) -> Iterator[str]:
        translated, reused, kept, left = (
            self._passages[kind] for kind in ("translated", "reused", "kept", "left")
        )
        yield (
            f"Passages: {translated:,} translated, {reused:,} reused from the memory, "
            + (f"{kept:,} kept as they were, " if kept else "")
            + f"{left:,} left untranslated."
        )
        if self._formats.total() != 1 or self._copied or self._failed or self._edited:
            documents, failed = self._formats.total(), len(self._failed)
            edited = f"{len(self._edited):,} left alone, " if self._edited else ""
            yield f"Files: {documents:,} translated, {self._copied:,} copied, {edited}{failed:,} failed."
        marks = [
            mark for format, mark in (("po", "fuzzy"), ("xliff", "needs-review")) if self._formats[format]
        ]
        yield f"The result is in {output}." + (
            f" Review what is marked {' or '.join(marks)}." if marks else ""
        )
        if self._first_warnings:
            yield f"The warnings above begin at {_some(self._first_warnings)}."

    def _warn(self, warning: str) -> None:
        self.warnings.append(warning)
        logger.warning("%s", warning)


def _some(items: Sequence[object]) -> str:
    more = len(items) - _FILES_IN_SUMMARY
    return "; ".join(map(str, items[:_FILES_IN_SUMMARY])) + (f"; and {more:,} more" if more > 0 else "")


def read_memory(paths: Sequence[str], source_language: str | None, target_language: str | None) -> Memory:
    """A corpus of one file or two as a memory, in the direction that the languages give."""
    pairs = corpus_from(
        paths, CorpusOptions(source_language=source_language, target_language=target_language)
    )
    options = ReadOptions(source_language, target_language)
    return Memory(pairs, read_memory_records(Path(paths[0]), options) if len(paths) == 1 else ())


def _translate(
    translator: AnyTranslator, texts: list[str], options: SearchKeywords
) -> list[tuple[str, list[str]]]:
    """Each text's translation and warnings."""
    if not isinstance(translator, Translator):
        return [(translation, []) for translation in translator.translate(texts, **options)]
    results = [best for (best,) in translator.translate_nbest(texts, 1, warn=False, **options)]
    checks = translator.check(texts, [best.translation for best in results], **options)
    return [
        (best.translation, [_CUT, *warnings] if best.truncated else warnings)
        for best, warnings in zip(results, checks, strict=True)
    ]


def choose_target_language(translator: AnyTranslator, asked: str | None) -> str | None:
    """The language that was asked for, or else that of the task prefix in use, if there is one."""
    if not isinstance(translator, Translator):
        return asked
    tokenizer = translator.tokenizer
    targets = [target for _, target, prefix in tokenizer.task_prefixes if prefix == tokenizer.prefix]
    if asked and targets and closest_language(asked, targets) is None:
        raise InputError(f"The target language is {asked!r}, but the model's prefix asks for {targets[0]!r}.")
    return asked or next(map(usual_code, filter(None, targets)), None)
