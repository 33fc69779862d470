"""What the commands have in common: opening a model and a corpus, and writing results and progress."""

import argparse
import contextlib
import itertools
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from keras_transformer.data.corpus import Corpus, corpus_from
from keras_transformer.errors import InputError
from keras_transformer.files import atomic_file, atomic_files
from keras_transformer.formats.text import opener_for
from keras_transformer.options.corpora import CorpusOptions, LanguageOptions, TaskOptions
from keras_transformer.translator import Translator
from keras_transformer_cli.parser import given_flags

PAIRS_PER_PART = 1000
QUIET_SECONDS = 3.0  # Shorter work shows no progress.
LOG_INTERVAL_SECONDS = 30.0
# JSON may hold these as they are, but many readers of lines would take them for line ends.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}

logger = logging.getLogger("keras_transformer")


def load_translator(arguments: argparse.Namespace, **options: Any) -> Translator:
    task = given_flags(arguments, TaskOptions)
    if arguments.ensemble and arguments.model is None:
        raise InputError("Give the first MODEL before --ensemble.")
    paths = [arguments.model, *arguments.ensemble] if arguments.ensemble else arguments.model
    translator = Translator.load(paths, arguments.checkpoint, **task, **options)
    if LanguageOptions.among(task) and "corpus" not in arguments and not translator.tokenizer.task_prefixes:
        logger.warning("This model lists no task prefixes, so the languages do not change how it translates.")
    return translator


def open_corpus(paths: list[str], arguments: argparse.Namespace) -> Corpus:
    return corpus_from(paths, CorpusOptions(**given_flags(arguments, CorpusOptions)))


def count_pairs(corpus: Corpus) -> int:
    """Read the corpus through, so that whatever is wrong with it shows before any work is done."""
    count = sum(1 for _ in corpus)
    if corpus.empty_pairs:
        logger.warning(f"Pairs with an empty side are left out: {corpus.empty_pairs:,}.")
    return count


def in_parts(corpus: Iterable[tuple[str, str]]) -> Iterator[tuple[list[str], list[str]]]:
    """The sources and the targets, `PAIRS_PER_PART` at a time, so that progress can be shown."""
    pairs = iter(corpus)
    while part := list(itertools.islice(pairs, PAIRS_PER_PART)):
        yield [source for source, _ in part], [target for _, target in part]


def require_separate_files(outputs: Iterable[str], inputs: Iterable[str]) -> None:
    """Refuse an output that would replace an input or another output."""
    taken = {Path(path).resolve() for path in inputs}
    for path in outputs:
        if Path(path).resolve() in taken:
            raise InputError(f"This would replace {path}, but each output needs a file of its own.")
        taken.add(Path(path).resolve())


@contextlib.contextmanager
def open_output(path: str | None, stage: Callable[[str], Any] = atomic_file) -> Iterator[TextIO]:
    """Standard output, or a UTF-8 file that appears only if the block succeeds. It may be compressed."""
    if path is None or path == "-":
        yield sys.stdout
        return
    with contextlib.ExitStack() as stack:
        with _naming_the_outputs(path):
            file = stack.enter_context(_open_text(path, stack.enter_context(stage(path))))
        yield file


@contextlib.contextmanager
def open_outputs(paths: list[str]) -> Iterator[list[TextIO]]:
    """Several such files. All are complete and closed before the first appears."""
    with contextlib.ExitStack() as stack:
        with _naming_the_outputs(*paths):
            temporaries = stack.enter_context(atomic_files(paths))
            files = [stack.enter_context(file) for file in map(_open_text, paths, temporaries)]
        yield files


def _open_text(path: str, temporary: Path) -> Any:
    return opener_for(Path(path))(temporary, "wt", encoding="utf-8", errors="backslashreplace", newline="\n")


@contextlib.contextmanager
def _naming_the_outputs(*paths: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {' and '.join(paths)}: {error.strerror}.") from error


def json_line(**fields: Any) -> str:
    return json.dumps(fields, ensure_ascii=False).translate(_LINE_ENDS)


def progress_bar(total: int | None, unit: str, results: TextIO | None = None) -> tqdm:
    """Progress and time left on stderr: a bar at a terminal, and an occasional line in a log.

    There is none while `results` scroll by on a terminal.
    """
    live = sys.stderr.isatty()
    return tqdm(
        total=total,
        unit=unit,
        bar_format="{n:,} {unit}" + (" of {total:,}, {remaining} left" if total else " in {elapsed}"),
        file=sys.stderr if live else _LinePerUpdate(),
        disable=results is not None and results.isatty(),
        delay=QUIET_SECONDS,
        mininterval=0.2 if live else LOG_INTERVAL_SECONDS,
        miniters=1,
        leave=False,
    )


class _LinePerUpdate:
    """Turns each redrawing of a bar into a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)
