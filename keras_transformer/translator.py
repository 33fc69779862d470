"""`Translator`: a model and its tokenizer, from strings to strings."""

import itertools
import logging
import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.convert import exporting
from keras_transformer.convert.importing import for_task, open_ensemble
from keras_transformer.engines.execution import Executor
from keras_transformer.engines.keeping import Basis, KeptExecutor
from keras_transformer.engines.litert import LiteModel
from keras_transformer.engines.protector import Protector
from keras_transformer.engines.row_options import RowOptions
from keras_transformer.engines.runner import Form
from keras_transformer.errors import InputError, require, require_positive
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.machine import refuse_forked_child
from keras_transformer.model import Transformer
from keras_transformer.options.corpora import TaskOptions
from keras_transformer.options.search import SearchOptions
from keras_transformer.plots.attention import Attention
from keras_transformer.plots.recording import record
from keras_transformer.search import Rule, Strategy
from keras_transformer.storage.exports import LIMITS, is_litert_folder, load_litert_folder
from keras_transformer.storage.model_folder import Stored, save_model_folder, with_files_read
from keras_transformer.text.shortlists import shortlist_ids
from keras_transformer.text.tokenizer import Tokenizer, as_strings
from keras_transformer.text.vocabulary import checked_pair

_ROWS_PER_CALL = 2000
_TRACED = ("_protector", "_executors")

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
        model: a `Transformer`, or a list of several with one vocabulary, which translate as an ensemble.
        rules: your own rules on the next token, which hold in every search and in an export.
        strategy: your own way to choose the next hypotheses. Neither it nor `rules` is stored by `save`.
        **options: `beam_size`, `length_penalty` and the other fields of `SearchOptions`. They are stored
            with the model. Each method also takes them, for that call alone.

    Example:
        ```python
        translator = Translator.load("savedmodels/multi30k-en-de")
        translator.translate(["A dog runs.", "Two men talk."], beam_size=2)
        ```
    """

    def __init__(
        self,
        model: Transformer | Sequence[Transformer],
        tokenizer: Tokenizer,
        *,
        rules: Sequence[Rule] = (),
        strategy: Strategy | None = None,
        **options: Any,
    ) -> None:
        models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
        is_converted = isinstance(model, LiteModel)  # It comes from `load`.
        is_valid = is_converted or (_are(models, Transformer) and models)
        require(is_valid, "model", "a Transformer, or a list of them", model)
        require(isinstance(tokenizer, Tokenizer), "tokenizer", "a Tokenizer", tokenizer)
        require(_are(rules, Rule), "rules", "a list of search.Rule objects", rules)
        require(isinstance(strategy, Strategy | None), "strategy", "a search.Strategy", strategy)
        for member in () if is_converted else models:
            member.require_vocabulary(tokenizer.vocabulary_size, tokenizer.padding_id)
            member.build_added_layers()
        self.model: Transformer = models[0]  # Or a `LiteModel`, which has no layers.
        self._others: list[Transformer] = models[1:]
        self.tokenizer = tokenizer
        self.options = SearchOptions()
        self._rules, self._strategy = tuple(rules), strategy
        self._forget_traces()
        self.options = self._options(options)

    @classmethod
    def load(
        cls, path: StrPath | Sequence[StrPath], checkpoint: str | None = None, **options: Any
    ) -> "Translator":
        """Open a training folder, an export, what `save` wrote, or a model on the Hugging Face Hub.

        Args:
            path: a folder, or a Hub name such as "google-t5/t5-small", which is imported once and cached.
                A list of them gives an ensemble, with the options of the first.
            checkpoint: for a training folder, "best" (the default), "last" or "average".
            **options: the constructor's, and `source_language`, `target_language` or `prefix` for a task.
        """
        refuse_forked_child()
        task = TaskOptions(**{name: options.pop(name) for name in TaskOptions.among(options)})
        steering = {name: options.pop(name) for name in ("rules", "strategy") if name in options}
        paths: Any = path if isinstance(path, list | tuple) else [path]
        model, tokenizer, stored_options = _open(paths, checkpoint)
        chosen = with_files_read(
            stored_options.replace(**options), task.source_language, task.target_language
        )
        tasked = for_task(tokenizer, task)
        if stored_options.shortlist and "shortlist" not in options and tasked.prefix != tokenizer.prefix:
            logger.warning("The model's shortlist was stored for another task, so it is not used.")
            chosen = chosen.replace(shortlist=None)
        return cls(model, tasked, **steering, **chosen.values())

    def translate(
        self, texts: Iterable[str], *, prefixes: Iterable[str] | None = None, **options: Any
    ) -> list[str]:
        """One translation for each text. One that hits a length limit is cut, with a warning.

        Args:
            prefixes: for each text, how its translation must begin. A prefix may end inside a word.
        """
        results = [best for (best,) in self.translate_nbest(texts, 1, prefixes=prefixes, **options)]
        if cut := [index for index, result in enumerate(results) if result.truncated]:
            logger.warning(
                f"{len(cut):,} of {len(results):,} texts hit a length limit, first at index {cut[0]}."
            )
        return [result.translation for result in results]

    def translate_nbest(
        self,
        texts: Iterable[str],
        n: int | None = None,
        *,
        prefixes: Iterable[str] | None = None,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """The `n` best translations of each text, best first. `n` is at most the beam size, its default.

        With a `temperature` they are `n` samples, which may repeat each other.
        """
        require(not isinstance(texts, str | bytes), "texts", "a list of strings, not one string", texts)
        chosen = self._options(options)
        beam_size = chosen.beam_size
        n = beam_size if n is None else n
        require(isinstance(n, int) and 1 <= n <= beam_size, "n", f"from 1 to beam_size={beam_size}", n)
        form = Form(beam_size, n, chosen.split_sentences)
        rows = zip(texts, itertools.repeat("")) if prefixes is None else _pairs(texts, prefixes, "prefixes")
        results: list[list[Hypothesis]] = []
        for chunk in _chunks(rows):
            sources, beginnings = zip(*chunk, strict=True)
            for text in sources:
                require(isinstance(text, str), "texts", "strings", text)
            row_options = RowOptions.of_input(chosen, beginnings, len(results))
            executor = self._executors.get(self._basis(chosen))
            found = self._protector.translate(executor, sources, row_options, form, chosen)
            columns = (column.numpy().tolist() for column in found)
            for translations, scores, truncated in zip(*columns, strict=True):
                pairs = zip(translations, scores, strict=True)
                results.append([Hypothesis(text.decode(), score, truncated) for text, score in pairs])
        return results

    def score(self, sources: Iterable[str], targets: Iterable[str], **options: Any) -> list[PairScore]:
        """How likely the model finds each target as the translation of its source."""
        pairs, chosen = _pairs(sources, targets, "targets"), self._options(options)
        results: list[PairScore] = []
        for chunk in _chunks(pairs):
            sides = [as_strings(side) for side in zip(*chunk, strict=True)]
            runner = self._executor().runner_for([source for source, _ in chunk], chosen.engine)
            columns = runner.score(sides[0], sides[1], RowOptions.shared(chosen, len(chunk)))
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
        chosen = self._options(options)
        model = self._stored(chosen).only_model("Drawing attention")
        return record(self._executors.get(self._basis(chosen)).graph, model, sentence, chosen)

    def learn_shortlist(self, examples: Iterable[str | Sequence[str]], size: int | None = None) -> list[str]:
        """The pieces that this model's translations are likeliest to need, for the option `shortlist`.

        Args:
            examples: pairs of sentences, or source sentences alone, which the model then translates.
            size: the number of pieces. The default is a quarter of the vocabulary.
        """
        require(not isinstance(examples, str | bytes), "examples", "a list, not one string", examples)
        size = self.tokenizer.vocabulary_size // 4 if size is None else size
        require_positive(size=size)
        counts = np.zeros(self.tokenizer.vocabulary_size)
        for chunk in _chunks(enumerate(examples)):
            pairs = [checked_pair(each, index) for index, each in chunk if not isinstance(each, str)]
            alone = [each for _, each in chunk if isinstance(each, str)]
            pairs += zip(alone, self.translate(alone, beam_size=1, shortlist=None), strict=True)
            sides = [as_strings(side) for side in zip(*pairs, strict=True)]
            options = RowOptions.shared(self._options({}), len(pairs))
            counts += self._executor().expected_counts(sides[0], sides[1], options).numpy()
        if not counts.any():
            raise InputError("There are no sentences to learn a shortlist from.")
        return [self.tokenizer.pieces[token] for token in np.argsort(-counts, kind="stable")[:size]]

    def export(
        self, folder: StrPath, format: str = "savedmodel", quantization: str | None = None, **options: Any
    ) -> Path:
        """Write the model for serving, and return where it is.

        Args:
            format: "savedmodel" writes the next numbered version in `folder`, for TF Serving.
                "litert" and "ctranslate2" write `folder` itself, which must be new. `load` opens the first.
            quantization: "int8", for LiteRT and CTranslate2.
        """
        stored = self._stored(self._options(options))
        return exporting.export(stored, folder, format, quantization, self._rules, self._strategy)

    def save(self, folder: StrPath) -> None:
        """Write the model and the tokenizer to a new folder, for `load`. It is quicker than an export."""
        refuse_forked_child()
        with atomic_folder(folder) as staging:
            save_model_folder(staging, self._stored(self.options))

    def __copy__(self) -> "Translator":
        """It shares the model, and makes its own traces."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        copied._forget_traces()
        return copied

    def __getstate__(self) -> bytes:
        """All but the traces, as bytes that `__setstate__` can leave unopened."""
        return pickle.dumps({name: value for name, value in vars(self).items() if name not in _TRACED})

    def __setstate__(self, state: bytes) -> None:
        try:
            refuse_forked_child()
        except InputError:
            return  # A pool hangs if a task cannot be unpickled. Each method raises this error in its turn.
        vars(self).update(pickle.loads(state))
        self._forget_traces()

    def _forget_traces(self) -> None:
        self._protector = Protector(self.tokenizer)
        self._executors = KeptExecutor()

    def _stored(self, options: SearchOptions) -> Stored:
        if isinstance(self.model, LiteModel):
            raise InputError(f"This translator runs a LiteRT export. {LIMITS}")
        return Stored(self.model, self.tokenizer, options, tuple(self._others))

    def _options(self, overrides: dict[str, Any]) -> SearchOptions:
        refuse_forked_child()  # Every method that runs the model begins here.
        options = with_files_read(self.options.replace(**overrides))
        if "shortlist" in overrides:
            shortlist_ids(options.shortlist, self.tokenizer)  # It refuses that of another vocabulary.
        self._protector.require_valid(options)
        return options

    def _executor(self) -> Executor:
        return self._executors.with_any_shortlist(self._basis(self.options))

    def _basis(self, options: SearchOptions) -> Basis:
        models = [self.model, *self._others]
        return Basis(models, self.tokenizer, self._rules, self._strategy, options.shortlist)


def _open(paths: Sequence[StrPath], checkpoint: str | None) -> tuple[Any, Tokenizer, SearchOptions]:
    if len(paths) == 1 and checkpoint is None and is_litert_folder(paths[0]):
        return load_litert_folder(Path(paths[0]))
    stored = open_ensemble(paths, checkpoint)
    return stored.models if stored.others else stored.model, stored.tokenizer, stored.options


def _are(items: Any, kind: type) -> bool:
    return isinstance(items, list | tuple) and all(isinstance(item, kind) for item in items)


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
