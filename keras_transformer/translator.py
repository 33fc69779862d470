"""`Translator`: a model and its tokenizer, from strings to strings."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from keras_transformer.convert import saved_model
from keras_transformer.convert.importing import open_model
from keras_transformer.convert.prefixes import with_task
from keras_transformer.data.terms import with_terms_read
from keras_transformer.engines.execution import Executor
from keras_transformer.engines.protector import Protector
from keras_transformer.engines.text_graph import TextGraph
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.model import Transformer
from keras_transformer.options.languages import TaskOptions
from keras_transformer.options.search import ProtectionOptions, SearchOptions
from keras_transformer.plots.attention import Attention
from keras_transformer.plots.recording import record
from keras_transformer.process import refuse_forked_child
from keras_transformer.storage.model_folder import Stored, save_model_folder
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.text.vocabulary import checked_pair

EXPORT_FORMATS = ("savedmodel", "ctranslate2")
_ROWS_PER_CALL = 2000

logger = logging.getLogger(__name__)


class Hypothesis(NamedTuple):
    translation: str
    score: float  # The log-probability over the length penalty, summed over the sentences.
    truncated: bool  # The source, or the best translation, hit a limit.


class PairScore(NamedTuple):
    log_probability: float
    token_count: int  # The target's tokens and the end token.
    truncated: bool


class Translator:
    """A model and its tokenizer, from strings to strings. It follows the model's weights as they train.

    Args:
        **options: `beam_size`, `length_penalty` and the other fields of `SearchOptions`. They are stored
            with the model. Each method also takes them, for that call alone.

    Example:
        ```python
        translator = Translator.load("savedmodels/multi30k-en-de")
        translator.translate(["A dog runs.", "Two men talk."], beam_size=2)
        ```
    """

    _starts_warm = False

    def __init__(self, model: Transformer, tokenizer: Tokenizer, **options: Any) -> None:
        require(isinstance(model, Transformer), "model", "a Transformer", model)
        require(isinstance(tokenizer, Tokenizer), "tokenizer", "a Tokenizer", tokenizer)
        model.require_vocabulary(tokenizer.vocabulary_size, tokenizer.padding_id)
        model.build_added_layers()
        self.model = model
        self.tokenizer = tokenizer
        self.options = SearchOptions()
        self._protector = Protector(tokenizer)
        self.options = self._options(options)
        self._executors: dict[SearchOptions, Executor] = {}
        self._revision = model.revision

    @classmethod
    def load(cls, path: StrPath, checkpoint: str | None = None, **options: Any) -> "Translator":
        """Open a training folder, an export, what `save` wrote, or a model on the Hugging Face Hub.

        Args:
            path: a folder, or a Hub name such as "google-t5/t5-small", which is imported once and cached.
            checkpoint: for a training folder, "best" (the default), "last" or "average".
            **options: search options, and `source_language`, `target_language` or `prefix` to choose a task.
        """
        refuse_forked_child()
        task = TaskOptions(**{name: options.pop(name) for name in TaskOptions.among(options)})
        model, tokenizer, stored_options = with_task(open_model(path, checkpoint), task)
        chosen = with_terms_read(
            stored_options.replace(**options), task.source_language, task.target_language
        )
        return cls(model, tokenizer, **chosen.values())

    def translate(self, texts: Iterable[str], **options: Any) -> list[str]:
        """One translation for each text. One that hits a length limit is cut, with a warning."""
        results = [best for (best,) in self.translate_nbest(texts, 1, **options)]
        if cut := [index for index, result in enumerate(results) if result.truncated]:
            logger.warning(
                f"{len(cut):,} of {len(results):,} texts hit a length limit, first at index {cut[0]}."
            )
        return [result.translation for result in results]

    def translate_nbest(
        self, texts: Iterable[str], n: int | None = None, **options: Any
    ) -> list[list[Hypothesis]]:
        """The `n` best translations of each text, best first. `n` is at most the beam size, its default."""
        require(not isinstance(texts, str | bytes), "texts", "a list of strings, not one string", texts)
        chosen = self._options(options)
        beam_size = chosen.beam_size
        n = beam_size if n is None else n
        require(isinstance(n, int) and 1 <= n <= beam_size, "n", f"from 1 to beam_size={beam_size}", n)
        executor = self._executor(chosen)
        results = []
        for chunk in _chunks(texts):
            for text in chunk:
                require(isinstance(text, str), "texts", "strings", text)
            found = self._protector.translate(executor, chunk, n, chosen)
            columns = (column.numpy().tolist() for column in found)
            for translations, scores, truncated in zip(*columns, strict=True):
                pairs = zip(translations, scores, strict=True)
                results.append([Hypothesis(text.decode(), score, truncated) for text, score in pairs])
        return results

    def score(self, sources: Iterable[str], targets: Iterable[str], **options: Any) -> list[PairScore]:
        """How likely the model finds each target as the translation of its source."""
        pairs = _pairs(sources, targets, "targets")
        executor = self._executor(self._options(options))
        results: list[PairScore] = []
        for chunk in _chunks(pairs):
            columns = executor.score(*zip(*chunk, strict=True))
            results += map(PairScore, *(column.numpy().tolist() for column in columns))
        return results

    def check(self, sources: Iterable[str], translations: Iterable[str], **options: Any) -> list[list[str]]:
        """For each pair, the reasons to distrust the translation. Each begins with its kind and a colon.

        The manual's page on real text lists the kinds, such as "changed number" and "missed term". Only the
        translator that made a translation knows whether a lost span was "put back".
        """
        pairs, chosen = _pairs(sources, translations, "translations"), self._options(options)
        return [found for chunk in _chunks(pairs) for found in self._protector.check(chunk, chosen)]

    def attention(self, sentence: str, **options: Any) -> Attention:
        """Translate one sentence, and give the weights of every head in every layer as it does so."""
        require(isinstance(sentence, str) and sentence.strip(), "sentence", "a string with text", sentence)
        return record(self._executor(self._options(options)).graph, sentence)

    def export(
        self, folder: StrPath, format: str = "savedmodel", quantization: str | None = None, **options: Any
    ) -> Path:
        """Write the model for serving, and return where it is.

        Args:
            format: "savedmodel" writes the next numbered version in `folder`, for TF Serving.
                "ctranslate2" writes `folder` itself, which must be new.
            quantization: "int8", for CTranslate2.
        """
        require(format in EXPORT_FORMATS, "format", f"in {EXPORT_FORMATS}", format)
        stored = Stored(self.model, self.tokenizer, self._options(options))
        if format == "ctranslate2":
            from keras_transformer.convert.ctranslate2_model import export_ctranslate2

            return export_ctranslate2(stored, folder, quantization)
        require(quantization is None, "quantization", "None for a SavedModel", quantization)
        return saved_model.export(stored, folder)

    def save(self, folder: StrPath) -> None:
        """Write the model and the tokenizer to a new folder, for `load`. It is quicker than an export."""
        refuse_forked_child()
        with atomic_folder(folder) as staging:
            save_model_folder(staging, Stored(self.model, self.tokenizer, self.options))

    def _options(self, overrides: dict[str, Any]) -> SearchOptions:
        refuse_forked_child()  # Every method that runs the model begins here.
        options = with_terms_read(self.options.replace(**overrides))
        self._protector.require_valid(options)
        return options

    def _executor(self, options: SearchOptions) -> Executor:
        options = options.replace(**ProtectionOptions.defaults())  # No trace depends on these.
        if self._revision != self.model.revision:  # Quantising or LoRA has replaced weights in the traces.
            self._executors, self._revision = {}, self.model.revision
        if options not in self._executors:
            graph = TextGraph(self.model, self.tokenizer, options)
            self._executors[options] = Executor(graph, self._starts_warm)
        return self._executors[options]


def _pairs(sources: Iterable[str], others: Iterable[str], name: str) -> Iterator[tuple[str, str]]:
    for argument, texts in (("sources", sources), (name, others)):
        require(not isinstance(texts, str | bytes), argument, "a list of strings, not one string", texts)
    sources, others = list(sources), list(others)
    if len(sources) != len(others):
        raise InputError(f"There are {len(sources):,} sources but {len(others):,} {name}.")
    return map(checked_pair, zip(sources, others, strict=True), itertools.count())


def _chunks(items: Iterable[Any]) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, _ROWS_PER_CALL)):
        yield chunk
