"""`translate_document`: collect a document's texts, translate each once, and write the result.

`formats/passages.py` describes the two passes that a document's format makes for this.
"""

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Unpack

from tqdm import tqdm

from keras_transformer.data.corpus import read_corpus
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_file
from keras_transformer.formats.languages import is_same_language, language_code
from keras_transformer.formats.memory import Memory
from keras_transformer.formats.passages import Job
from keras_transformer.formats.reading import Pair
from keras_transformer.formats.recognition import DOCUMENT_FORMATS, format_named_by, format_of
from keras_transformer.formats.text import Source, open_file, opener_for
from keras_transformer.options.corpora import DocumentOptions
from keras_transformer.options.keywords import SearchKeywords
from keras_transformer.translator import Translator

_TEXTS_PER_BATCH = 256
_CUT = "a sentence or its translation was cut at a limit."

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
        output: The file to write, in UTF-8. It is replaced only on success, so it may be `path`.
        format: `po`, `xliff`, `srt`, `vtt`, `html`, `markdown` or `text`. By default the suffix chooses.
        memory: A corpus, as a path or as pairs. Its translation is used wherever its source is a passage.
        target_language: The language that the document will state. By default it is that of the
            translator's task, if the model lists its tasks.
        encoding: The encoding of the input, if it is not UTF-8 or UTF-16.
        **options: Passed on to `translator.translate`.

    Returns:
        Warnings that each name their line. They are also logged.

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
    with open_file(Path(path)) as file:
        format = format or format_of(path)
        document = Document(Source.read(file, str(path), encoding, DOCUMENT_FORMATS[format].encoding), format)
    document.require_fitting_name(output)
    language = choose_target_language(translator, target_language)
    if isinstance(memory, str | os.PathLike):
        memory = read_corpus(memory, target_language=language)
    pairs = memory.items() if isinstance(memory, Mapping) else memory or ()
    progress = partial(tqdm, desc="Translating", delay=5, mininterval=2)
    with atomic_file(output) as temporary:
        text, warnings = document.translate(translator, Memory(pairs), language, progress, **options)
        with opener_for(Path(output))(temporary, "wb") as file:
            file.write(text.encode())
    return warnings


class Document:
    """A source in a known format. Making one parses it, so that its faults show before a model is loaded."""

    def __init__(self, source: Source, format: str) -> None:
        self._source, self._format = source, format
        self._rewrite(Job(source.name))

    def require_fitting_name(self, output: StrPath) -> None:
        """Refuse an output whose suffix is that of another format."""
        named = format_named_by(output)
        if named not in (None, self._format, format_named_by(self._source.name)):
            raise InputError(
                f"{output} is named as {named}, but a document keeps its format, {self._format}."
            )

    def translate(
        self,
        translator: AnyTranslator,
        memory: Memory,
        language: str | None,
        progress: Callable[..., tqdm],
        **options: Unpack[SearchKeywords],
    ) -> tuple[str, list[str]]:
        """The translated document and its warnings. `progress(total=, unit=)` makes the progress bar."""
        new_job = partial(Job, self._source.name, language and language_code(language), memory)
        self._rewrite(first_pass := new_job())
        job, texts = new_job(), list(first_pass.requests)
        with progress(total=len(texts), unit="segments") as bar:
            for start in range(0, len(texts), _TEXTS_PER_BATCH):
                batch = texts[start : start + _TEXTS_PER_BATCH]
                for text, (translation, messages) in zip(
                    batch, _translate(translator, batch, options), strict=True
                ):
                    job.translations[text] = translation
                    job.warnings += itertools.product(first_pass.requests[text], messages)
                bar.update(len(batch))
        result = self._rewrite(job)
        warnings = [f"{job.name}, line {line}: {message}" for line, message in sorted(set(job.warnings))]
        for warning in warnings:
            logger.warning("%s", warning)
        result = self._source.with_same_line_ends_and_mark(result)
        # gettext's tools reject a byte-order mark.
        return result.removeprefix("\ufeff") if self._format == "po" else result, warnings

    def _rewrite(self, job: Job) -> str:
        try:
            return DOCUMENT_FORMATS[self._format].rewrite(self._source.text, job)
        except RecursionError:
            raise InputError(f"{job.name} nests its inline elements too deeply.") from None


def _translate(
    translator: AnyTranslator, texts: list[str], options: SearchKeywords
) -> list[tuple[str, list[str]]]:
    """Each text's translation and warnings."""
    if not isinstance(translator, Translator):
        return [(translation, []) for translation in translator.translate(texts, **options)]
    results = [best for (best,) in translator.translate_nbest(texts, 1, **options)]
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
    if asked and targets and not any(is_same_language(asked, target) for target in targets):
        raise InputError(f"The target language is {asked!r}, but the model's prefix asks for {targets[0]!r}.")
    return asked or next(iter(targets), None)
