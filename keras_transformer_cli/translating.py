"""The commands `translate` and `attention`."""

import argparse
import collections
import itertools
import logging
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_transformer.documents import (
    Document,
    DocumentTranslator,
    Folder,
    choose_target_language,
    read_memory,
    require_no_catalog,
)
from keras_transformer.errors import InputError, require
from keras_transformer.formats.outputs import keeping_edits
from keras_transformer.formats.passages import Memory
from keras_transformer.formats.recognition import format_of
from keras_transformer.formats.text import LineStyle, open_file, read_line_batches
from keras_transformer.options.corpora import DocumentOptions
from keras_transformer.options.search import SearchOptions, seed_of_row
from keras_transformer.plots.attention import picture_format
from keras_transformer.protection.checks import LEFT_UNTRANSLATED
from keras_transformer.translator import Hypothesis
from keras_transformer_cli.common import json_line, load_translator, open_output, progress_bar
from keras_transformer_cli.parser import given_flags

logger = logging.getLogger("keras_transformer")


def translate(arguments: argparse.Namespace) -> None:
    """Translate lines as they arrive, a document that keeps its format, or a folder of documents."""
    given_flags(arguments, DocumentOptions)
    path, output = (None if name == "-" else name for name in (arguments.input, arguments.output))
    is_folder = path is not None and Path(path).is_dir()
    if is_folder or arguments.memory or (arguments.format or format_of(path or "-")) != "text":
        _translate_documents(path, output, arguments)
    else:
        require_no_catalog(output, "text")
        _translate_lines(arguments)


def attention(arguments: argparse.Namespace) -> None:
    """Translate one sentence, and draw what the heads attend to."""
    picture_format(arguments.output)  # A wrong suffix is refused before the model takes time to load.

    weights = load_translator(arguments).attention(arguments.sentence)
    weights.save(arguments.output, kind=arguments.kind, layer=arguments.layer, word=arguments.word)
    print(weights.translation)


def _translate_lines(arguments: argparse.Namespace) -> None:
    """Write each batch of translations as soon as it is done, so that a pipe gets its answers at once."""
    options = given_flags(arguments, SearchOptions)
    n = 1 if arguments.n_best is None else arguments.n_best
    require(n >= 1, "n_best", "at least 1", n)
    path = None if arguments.input == "-" else arguments.input
    total = _count_lines(path, arguments.encoding)
    style, is_json = LineStyle(), arguments.json or arguments.n_best is not None
    batches = read_line_batches(path, encoding=arguments.encoding, style=None if is_json else style)
    prefixes = _PrefixFile(arguments.prefixes, arguments.encoding, total)

    with open_output(arguments.output, keeping_edits) as output:
        translator = load_translator(arguments, **options)
        beam_size = max(n, translator.options.beam_size)
        if beam_size > translator.options.beam_size:
            logger.info(f"The beam is widened from {translator.options.beam_size} to {n} for --n-best.")
        with progress_bar(total, "lines", output) as progress:
            line, row, warned, seed = 1, 0, _WarningCounts(), translator.options.seed
            for texts in _paragraphs(batches) if translator.options.join_lines else batches:
                results = translator.translate_nbest(
                    texts,
                    n,
                    prefixes=prefixes.of(texts, line),
                    warn=False,
                    beam_size=beam_size,
                    seed=seed_of_row(seed, row),
                )
                row += len(texts)
                checks = translator.check(texts, [best.translation for best, *_ in results])
                for text, hypotheses, warnings in zip(texts, results, checks, strict=True):
                    output.write(style.line(_output_line(hypotheses, warnings, arguments)))
                    if hypotheses[0].truncated:
                        progress.clear()
                        logger.warning(f"Line {line}: a sentence or its translation was cut at a limit.")
                    warned.add(line, warnings)
                    line += text.count("\n") + 1
                output.flush()
                progress.update(line - 1 - progress.n)
        prefixes.require_count(line - 1)
    if arguments.output not in (None, "-"):
        logger.info(f"Lines: {line - 1:,} translated. The result is in {arguments.output}.")
    warned.log()


def _count_lines(path: str | None, encoding: str | None) -> int | None:
    """How many lines a file has; None for a pipe or a terminal.

    This reads the file through, so whatever is wrong with it shows before any work is done.
    """
    if path is not None:
        return sum(map(len, read_line_batches(path, encoding=encoding))) if Path(path).is_file() else None
    if sys.stdin.isatty() or not sys.stdin.buffer.seekable():
        return None
    start = sys.stdin.buffer.tell()
    count = sum(map(len, read_line_batches(None, encoding=encoding)))
    sys.stdin.buffer.seek(start)
    return count


def _paragraphs(batches: Iterable[list[str]]) -> Iterator[list[str]]:
    """The same text, with the lines of each paragraph as one string. A blank line stays one of its own."""
    unfinished: list[str] = []
    for lines in batches:
        texts = []
        for line in lines:
            if line.strip():
                unfinished.append(line)
            else:
                texts += ["\n".join(unfinished), line] if unfinished else [line]
                unfinished = []
        yield texts
    if unfinished:
        yield ["\n".join(unfinished)]


def _output_line(hypotheses: list[Hypothesis], warnings: list[str], arguments: argparse.Namespace) -> str:
    """The JSON has the names of an export's outputs. With `--json` it also has the best one's warnings."""
    extra = {
        "untranslated": LEFT_UNTRANSLATED in warnings,
        **({"warnings": warnings} if arguments.json else {}),
    }
    if arguments.n_best is None:
        return json_line(**hypotheses[0]._asdict(), **extra) if arguments.json else hypotheses[0].translation
    translations, scores, truncated = zip(*hypotheses, strict=True)
    return json_line(translations=translations, scores=scores, truncated=truncated[0], **extra)


class _PrefixFile:
    """A file's lines, one for each line of the input. A joined paragraph takes that of its first line."""

    def __init__(self, path: str | None, encoding: str | None, total: int | None) -> None:
        self._path = path
        self._lines = (
            [line for lines in read_line_batches(path, encoding=encoding) for line in lines] if path else []
        )
        if total is not None:
            self.require_count(total)

    def of(self, texts: list[str], first_line: int) -> list[str] | None:
        if not self._path:
            return None
        *starts, end = itertools.accumulate((text.count("\n") + 1 for text in texts), initial=first_line - 1)
        if end > len(self._lines):
            raise InputError(f"{self._path} has {len(self._lines):,} lines, but the input has more.")
        return [self._lines[start] for start in starts]

    def require_count(self, count: int) -> None:
        if self._path and count != len(self._lines):
            raise InputError(f"{self._path} has {len(self._lines):,} lines, but the input has {count:,}.")


class _WarningCounts:
    """How many texts got each kind of warning, and the first line that did."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()
        self._first_lines: dict[str, int] = {}

    def add(self, line: int, warnings: list[str]) -> None:
        for kind in dict.fromkeys(warning.partition(":")[0] for warning in warnings):
            self._counts[kind] += 1
            self._first_lines.setdefault(kind, line)

    def log(self) -> None:
        kinds = [
            f"{kind} {count:,} (first in line {self._first_lines[kind]})"
            for kind, count in self._counts.items()
        ]
        if kinds:
            logger.warning(f"Translations to check: {', '.join(kinds)}. --json gives each warning.")


def _translate_documents(path: str | None, output: str | None, arguments: argparse.Namespace) -> None:
    """Whatever is wrong with the names or with a single document shows before the model is loaded."""
    options = given_flags(arguments, SearchOptions)
    if arguments.json or arguments.n_best is not None or arguments.prefixes:
        raise InputError("--json, --n-best and --prefixes are for lines of text, without --memory.")
    for name in arguments.memory or ():
        open_file(Path(name)).close()

    def load() -> DocumentTranslator:
        translator = load_translator(arguments, **options)
        language = choose_target_language(translator, arguments.target_language)
        memory = (
            read_memory(arguments.memory, arguments.source_language, language)
            if arguments.memory
            else Memory()
        )
        return DocumentTranslator(translator, memory, language, progress_bar)

    if path is not None and Path(path).is_dir():
        folder = Folder(path, output)
        (documents := load()).write_folder(folder, arguments.format, arguments.encoding)
    else:
        document = Document(path, output, arguments.format, arguments.encoding)
        with open_output(output, keeping_edits) as file:
            file.write((documents := load()).translate(document))
    documents.finish(output)
