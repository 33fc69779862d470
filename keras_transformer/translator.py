"""`Translator`: a model and its tokenizer, from strings to strings."""

import collections
import itertools
import logging
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import keras
import tensorflow as tf

from keras_transformer.convert import exporting
from keras_transformer.convert.ctranslate2 import require_obeyable
from keras_transformer.convert.importing import open_ensemble
from keras_transformer.convert.tasks import (
    opus_model_for,
    require_target_language,
    task_of,
    usual_code,
    with_task,
)
from keras_transformer.engines.engine import Engine
from keras_transformer.engines.keras_engine import KerasEngine
from keras_transformer.errors import InputError, require, require_positive
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.layers.base import require_tensorflow_backend
from keras_transformer.machine import Machine, refuse_forked_child, this_machine
from keras_transformer.model import Transformer
from keras_transformer.options.corpora import TaskOptions
from keras_transformer.options.keywords import LoadKeywords, SearchKeywords
from keras_transformer.options.search import SearchOptions
from keras_transformer.plots.attention import Attention
from keras_transformer.plots.recording import record
from keras_transformer.protection.checks import LEFT_UNTRANSLATED, PUT_BACK, warnings_for
from keras_transformer.protection.glossary import Glossary
from keras_transformer.protection.spans import check_patterns
from keras_transformer.search import Rule, Strategy
from keras_transformer.storage.exports import LIMITS, ConvertedModel, engine_of, load_converted
from keras_transformer.storage.model_folder import Stored, save_model_folder, with_files_read
from keras_transformer.text.shortlists import most_needed_pieces, shortlist_ids
from keras_transformer.text.tokenizer import Tokenizer, as_strings
from keras_transformer.text.vocabulary import checked_pair
from keras_transformer.translation.explaining import Explanation
from keras_transformer.translation.pipeline import Pipeline
from keras_transformer.translation.row_options import RowOptions
from keras_transformer.translation.running import Traces
from keras_transformer.translation.scoring import expected_counts, score_pairs
from keras_transformer.translation.searching import TextModel
from keras_transformer.translation.verifying import invented_sentences

_ROWS_PER_CALL = 2000
_REMEMBERED_PAIRS = 100_000
_ROUNDING = 1e-4  # Logits that differ by no more than this count as equal.
_CACHES = ("_traced", "_latest_glossary", "_origins")

logger = logging.getLogger(__name__)


class Hypothesis(NamedTuple):
    translation: str
    score: float  # The log-probability over the length penalty, summed over the sentences.
    truncated: bool  # The source, or the best translation, hit a limit.


class PairScore(NamedTuple):
    log_probability: float
    token_count: int  # The target's tokens and the end token.
    truncated: bool


class _Origin(NamedTuple):
    """How a translation came about, which its text does not show."""

    is_verified: bool = False
    put_back: bool = False
    untranslated: bool = False


class _TraceKey(NamedTuple):
    """All that a translator's traces have built in."""

    models: list[Any]
    revisions: list[int]  # Quantising or LoRA replaces a model's weights, and gives it a new revision.
    tokenizer: Tokenizer
    shortlist: tuple[str, ...] | None


class Translator:
    """A model and its tokenizer, from strings to strings. It follows the model's weights as they train.

    Args:
        model: a `Transformer`, or any Keras model from `(source_ids, target_ids)` to logits. A list of
            several with one vocabulary translates as an ensemble.
        rules: your own rules on the next token, which hold in every search and in an export.
        strategy: your own way to choose the next hypotheses. Neither it nor `rules` is stored by `save`.
        **options: `beam_size`, `length_penalty` and the other fields of `SearchOptions`. They are stored
            with the model. Each method also takes them, for that call alone. Give `task="text"` for a model
            that does not translate, such as one that answers questions.

    Example:
        ```python
        translator = Translator.load("savedmodels/multi30k-en-de")
        translator.translate(["A dog runs.", "Two men talk."], beam_size=2)
        ```
    """

    def __init__(
        self,
        model: keras.Model | Sequence[keras.Model],
        tokenizer: Tokenizer,
        *,
        rules: Sequence[Rule] = (),
        strategy: Strategy | None = None,
        **options: Unpack[SearchKeywords],
    ) -> None:
        require_tensorflow_backend()
        models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
        is_converted = isinstance(model, ConvertedModel)  # It comes from `load`.
        is_valid = is_converted or (_are(models, keras.Model) and models)
        require(is_valid, "model", "a Keras model, or a list of them", model)
        require(isinstance(tokenizer, Tokenizer), "tokenizer", "a Tokenizer", tokenizer)
        require(_are(rules, Rule), "rules", "a list of search.Rule objects", rules)
        require(isinstance(strategy, Strategy | None), "strategy", "a search.Strategy", strategy)
        if (name := _engine_with_own_search(model)) and (rules or strategy):
            raise InputError(f"{name} has its own search, so it cannot take `rules` or a `strategy`.")
        defaults = {"task": task_of(tokenizer), "verify": not tokenizer.is_from_keras}
        for member in () if is_converted else models:
            tokenizer, needed = _fitted(tokenizer, member)
            defaults |= needed
        self.model: Transformer = models[0]  # Or a user's own model, or an export, which has no layers.
        self._others: list[Transformer] = models[1:]
        self.tokenizer = tokenizer
        self._languages = _task_languages(tokenizer, TaskOptions())  # They choose a glossary file's columns.
        self.options = SearchOptions().replace(**defaults)
        self._rules, self._strategy = tuple(rules), strategy
        self._clear_caches()
        self.options = self._options(options)

    @classmethod
    def load(
        cls,
        path: StrPath | Sequence[StrPath] | None = None,
        checkpoint: str | None = None,
        *,
        rules: Sequence[Rule] = (),
        strategy: Strategy | None = None,
        **options: Unpack[LoadKeywords],
    ) -> "Translator":
        """Open a training folder, an export, what `save` wrote, or a model on the Hugging Face Hub.

        Args:
            path: a folder, or a Hub name such as "google-t5/t5-small", which is imported once and cached.
                A list of them gives an ensemble, with the options of the first. Without a path, the two
                languages choose the OPUS-MT model of that pair.
            checkpoint: for a training folder, "best" (the default), "last" or "average".
            **options: the constructor's, and `source_language`, `target_language` or `prefix` for a task.
        """
        refuse_forked_child()
        asked, overrides = TaskOptions.split(options)
        path = opus_model_for(asked) if path is None else path
        paths: Any = path if isinstance(path, list | tuple) else [path]
        model, tokenizer, stored_options = _open(paths, checkpoint)
        tasked, stored_options = with_task(tokenizer, stored_options, asked, overrides.pop("task", None))
        languages = _task_languages(tasked, asked)
        chosen = with_files_read(stored_options.replace(**overrides), *languages)
        is_other_task = (tasked.prefix_ids, tasked.start_ids) != (tokenizer.prefix_ids, tokenizer.start_ids)
        if stored_options.shortlist and "shortlist" not in options and is_other_task:
            logger.warning("The model's shortlist was stored for another task, so it is not used.")
            chosen = chosen.replace(shortlist=None)
        translator = cls(model, tasked, rules=rules, strategy=strategy, **chosen.values())
        translator._languages = languages
        return translator

    def translate(
        self,
        texts: Iterable[str],
        *,
        prefixes: Iterable[str] | None = None,
        **options: Unpack[SearchKeywords],
    ) -> list[str]:
        """One translation for each text. A warning tells of any that is cut at a limit, or left untranslated.

        Args:
            prefixes: for each text, how its translation must begin. A prefix may end inside a word.
        """
        results = self._translate(texts, 1, prefixes, self._options(options))
        _warn_of_faults(results)
        return [best.translation for (best,), _ in results]

    def translate_nbest(
        self,
        texts: Iterable[str],
        n: int | None = None,
        *,
        prefixes: Iterable[str] | None = None,
        warn: bool = True,
        **options: Unpack[SearchKeywords],
    ) -> list[list[Hypothesis]]:
        """The `n` best translations of each text, best first. `n` is at most the beam size, its default.

        With a `temperature` they are `n` samples, which may repeat each other.

        Args:
            warn: log the warnings of `translate`. Turn it off if you report `truncated` and `check` yourself.
        """
        chosen = self._options(options)
        beam_size = chosen.beam_size
        n = beam_size if n is None else n
        require(isinstance(n, int) and 1 <= n <= beam_size, "n", f"from 1 to beam_size={beam_size}", n)
        results = self._translate(texts, n, prefixes, chosen)
        if warn:
            _warn_of_faults(results)
        return [hypotheses for hypotheses, _ in results]

    def score(
        self, sources: Iterable[str], targets: Iterable[str], **options: Unpack[SearchKeywords]
    ) -> list[PairScore]:
        """How likely the model finds each target as the translation of its source."""
        pairs, chosen = _pairs(sources, targets, "targets"), self._options(options)
        results: list[PairScore] = []
        for chunk in _chunks(pairs):
            columns = self._run_on_pairs(score_pairs, chunk, chosen)
            results += map(PairScore, *(column.numpy().tolist() for column in columns))
        return results

    def check(
        self, sources: Iterable[str], translations: Iterable[str], **options: Unpack[SearchKeywords]
    ) -> list[list[str]]:
        """For each pair, the reasons to distrust the translation. Each begins with its kind and a colon.

        The manual's page on real text lists the kinds, such as "invented" and "changed number". Only the
        translator that made a translation knows whether a lost span was "put back", or one of its sentences
        was left "untranslated". With the task "text" there are none.
        """
        pairs, chosen = _pairs(sources, translations, "translations"), self._options(options)
        if chosen.task == "text":
            return [[] for _ in pairs]
        results: list[list[str]] = []
        for chunk in _chunks(pairs):
            sources, translations = zip(*chunk, strict=True)
            found = warnings_for(sources, translations, chosen, self._glossary(chosen))
            origins = [self._origins.get(hash(pair), _Origin()) for pair in chunk]
            unverified = [pair for pair, origin in zip(chunk, origins, strict=True) if not origin.is_verified]
            invented = self._invented(unverified, chosen) if unverified and chosen.verify else {}
            for pair, warnings, origin in zip(chunk, found, origins, strict=True):
                if origin.untranslated:
                    warnings = [each for each in warnings if not each.startswith("untranslated:")]
                warnings += [LEFT_UNTRANSLATED] * origin.untranslated + [PUT_BACK] * origin.put_back
                for sentence in invented.get(pair, ()):
                    warnings.append(f"invented: the source does not account for {sentence!r}")
                results.append(warnings)
        return results

    def attention(self, sentence: str, **options: Unpack[SearchKeywords]) -> Attention:
        """Translate one sentence, and give the weights of every head in every layer as it does so."""
        require(isinstance(sentence, str) and sentence.strip(), "sentence", "a string with text", sentence)
        chosen = self._options(options)
        require_target_language(self.tokenizer, [sentence])
        model = self._stored(chosen).only_model("Drawing attention")
        return record(self._text_model(chosen)[0], model, sentence, chosen.in_effect())

    def learn_shortlist(self, examples: Iterable[str | Sequence[str]], size: int | None = None) -> list[str]:
        """The pieces that this model's translations are likeliest to need, for the option `shortlist`.

        Args:
            examples: pairs of sentences, or source sentences alone, which the model then translates.
            size: the number of pieces. The default is a quarter of the vocabulary.
        """
        require(not isinstance(examples, str | bytes), "examples", "a list, not one string", examples)
        size = self.tokenizer.target_vocabulary_size // 4 if size is None else size
        require_positive(size=size)
        if name := _engine_with_own_search(self.model):  # It does not show its logits.
            raise InputError(f"{name} cannot learn a `shortlist`. Use the model that was exported.")
        options = self._options({"engine": "graph"})
        chunks = (self._completed_pairs(chunk) for chunk in _chunks(enumerate(examples)))
        counts = (self._run_on_pairs(expected_counts, pairs, options).numpy() for pairs in chunks)
        return most_needed_pieces(counts, self.tokenizer, size)

    def export(
        self,
        folder: StrPath,
        format: str = "savedmodel",
        quantization: str | None = None,
        **options: Unpack[SearchKeywords],
    ) -> Path:
        """Write the model for serving, and return where it is.

        Args:
            format: "savedmodel" writes the next numbered version in `folder`, for TF Serving.
                "litert", "ctranslate2" and "huggingface" write `folder` itself, which must be new.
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
        copied._clear_caches()
        return copied

    def __getstate__(self) -> bytes:
        """All but the traces, as bytes that `__setstate__` can leave unopened."""
        return pickle.dumps({name: value for name, value in vars(self).items() if name not in _CACHES})

    def __setstate__(self, state: bytes) -> None:
        try:
            refuse_forked_child()
        except InputError:
            return  # A pool hangs if a task cannot be unpickled. Each method raises this error in its turn.
        vars(self).update(pickle.loads(state))
        self._clear_caches()

    def _clear_caches(self) -> None:
        self._traced: tuple[_TraceKey, TextModel, Traces] | None = None
        self._latest_glossary: tuple[dict[str, str], Glossary] | None = None
        # For `check`: the latest translations, by the hash of their source and their text.
        self._origins: collections.OrderedDict[int, _Origin] = collections.OrderedDict()

    def _translate(
        self, texts: Iterable[str], n: int, prefixes: Iterable[str] | None, options: SearchOptions
    ) -> list[tuple[list[Hypothesis], _Origin]]:
        """The `n` best translations of each text, and how the best one came about."""
        require(not isinstance(texts, str | bytes), "texts", "a list of strings, not one string", texts)
        options = options.in_effect()
        rows = zip(texts, itertools.repeat("")) if prefixes is None else _pairs(texts, prefixes, "prefixes")
        results: list[tuple[list[Hypothesis], _Origin]] = []
        for chunk in _chunks(rows):
            sources, beginnings = zip(*chunk, strict=True)
            for text in sources:
                require(isinstance(text, str), "texts", "strings", text)
            require_target_language(self.tokenizer, sources)
            model, traces = self._text_model(options)
            runner, explanation = (
                traces.runner_for(sources, options.engine),
                Explanation() if options.explain else None,
            )
            pipeline = Pipeline(model, runner, options, self._glossary(options), tf.constant(n), explanation)
            found = pipeline(as_strings(sources), RowOptions.of_input(options, beginnings, len(results)))
            columns = (column.numpy().tolist() for column in found)
            for (source, prefix), translations, scores, truncated, put_back, untranslated in zip(
                chunk, *columns, strict=True
            ):
                pairs = zip(translations, scores, strict=True)
                hypotheses = [Hypothesis(text.decode(), score, truncated) for text, score in pairs]
                is_exempt = truncated or prefix or options.temperature or model.is_steered_by_user
                is_verified = (options.verifies and not is_exempt) or untranslated
                origin = _Origin(is_verified, put_back, untranslated)
                results.append((hypotheses, origin))
                self._origins[hash((source, hypotheses[0].translation))] = origin
                if len(self._origins) > _REMEMBERED_PAIRS:
                    self._origins.popitem(last=False)
            if explanation:
                print(*explanation.lines(sources, found), sep="\n", file=sys.stderr)
        return results

    def _invented(
        self, pairs: list[tuple[str, str]], options: SearchOptions
    ) -> dict[tuple[str, str], list[str]]:
        """The sentences of each pair's translation that seem to be invented."""
        (model, traces), (sources, translations) = self._text_model(), zip(*pairs, strict=True)
        runner = traces.runner_for(sources, options.engine)
        return dict(
            zip(pairs, invented_sentences(sources, translations, model, options, runner), strict=True)
        )

    def _stored(self, options: SearchOptions) -> Stored:
        if isinstance(self.model, ConvertedModel):
            raise InputError(f"This translator runs a {self.model.engine_name} export. {LIMITS}")
        return Stored(self.model, self.tokenizer, options.replace(explain=False), tuple(self._others))

    def _options(self, overrides: Mapping[str, Any]) -> SearchOptions:
        """The options for one call, checked, and with the content of their files."""
        refuse_forked_child()  # Every method that runs the model begins here.
        if not overrides:
            return self.options
        overrides = {**overrides, "task": overrides.get("task") or self.options.task}
        if self.tokenizer.is_from_keras:  # It cannot spell the lead-ins with which a sentence is tried again.
            overrides = {**overrides, "verify": False}
        options = with_files_read(self.options.replace(**overrides), *self._languages)
        for name in ("glossary", "protected_patterns", "join_lines") if options.task == "text" else ():
            if getattr(options, name):
                raise InputError(f'`{name}` needs task="translation". The task "text" protects nothing.')
        if "shortlist" in overrides:
            shortlist_ids(options.shortlist, self.tokenizer)  # It refuses that of another vocabulary.
        if not options.protect and options.join_lines:
            raise InputError("`join_lines` needs `protect`, without which every line break is a space.")
        if not options.protect and (options.glossary or options.protected_patterns):
            raise InputError(
                "A `glossary` and `protected_patterns` need `protect`. Turn it on, or leave them out."
            )
        if _engine_with_own_search(self.model):
            require_obeyable(self.model, options)
        check_patterns(options.protected_patterns)
        self._glossary(options)  # It refuses a blank term.
        return options

    def _glossary(self, options: SearchOptions) -> Glossary:
        """The latest glossary is kept, since a large one takes time to build."""
        if not options.glossary:
            return Glossary.empty()
        if (latest := self._latest_glossary) is None or latest[0] != options.glossary:
            latest = self._latest_glossary = dict(options.glossary), Glossary.of(options.glossary)
        return latest[1]

    def _text_model(self, options: SearchOptions | None = None) -> tuple[TextModel, Traces]:
        """The model behind its engine, and its traces. Without `options`, it may have any shortlist.

        Only the latest is kept, since traces take seconds to make and tens of megabytes to hold.
        """
        models, traced = [self.model, *self._others], self._traced
        shortlist = traced[0].shortlist if traced and not options else (options or self.options).shortlist
        revisions = [model.revision for model in models if isinstance(model, Transformer)]
        key = _TraceKey(models, revisions, self.tokenizer, shortlist)
        if traced is None or traced[0] != key:
            engine, machine = _engine_for(models)
            model = TextModel(engine, self.tokenizer, machine, self._rules, self._strategy, shortlist)
            traced = self._traced = key, model, Traces(engine, machine)
        return traced[1:]

    def _run_on_pairs(self, function: Any, pairs: list[tuple[str, str]], options: SearchOptions) -> Any:
        """Call `score_pairs` or `expected_counts`."""
        (model, traces), (sources, targets) = self._text_model(), zip(*pairs, strict=True)
        require_target_language(self.tokenizer, sources)
        runner, rows = traces.runner_for(sources, options.engine), RowOptions.shared(options, len(pairs))
        return function(model, as_strings(sources), as_strings(targets), rows, runner)

    def _completed_pairs(self, numbered: list[tuple[int, str | Sequence[str]]]) -> list[tuple[str, str]]:
        """The examples as pairs. A sentence that is given alone is paired with its translation."""
        pairs = [checked_pair(each, index) for index, each in numbered if not isinstance(each, str)]
        alone = [each for _, each in numbered if isinstance(each, str)]
        return [*pairs, *zip(alone, self.translate(alone, beam_size=1, shortlist=None), strict=True)]


def was_left_untranslated(translator: Translator, source: str, translation: str) -> bool:
    """What `check` would say of one of the translator's latest translations, without its other work."""
    return translator._origins.get(hash((source, translation)), _Origin()).untranslated


def _engine_for(models: list[Any]) -> tuple[Engine, Machine]:
    """The engine, and the part of the machine that it uses."""
    model, machine = models[0], this_machine()
    if isinstance(model, ConvertedModel):
        engine = model.engine_on(machine)
        return engine, engine.machine
    return KerasEngine(models), machine


def _engine_with_own_search(model: Any) -> str | None:
    """The name of an export's engine, if that does not run our search."""
    return model.engine_name if isinstance(model, ConvertedModel) and model.has_own_search else None


def _fitted(tokenizer: Tokenizer, model: keras.Model) -> tuple[Tokenizer, dict[str, Any]]:
    """The tokenizer with the model's numbers of tokens, and any options that the model needs by default.

    A tokenizer that cannot be the model's is refused.
    """
    if isinstance(model, Transformer):
        tokenizer = tokenizer.with_sizes(model.vocabulary_size, model.target_vocabulary_size)
        model.require_vocabulary(
            tokenizer.vocabulary_size, tokenizer.padding_id, tokenizer.target_vocabulary_size
        )
        model.build_added_layers()
        return tokenizer, {}

    def mismatch(detail: str) -> InputError:
        return InputError(
            f"The tokenizer does not match the model: {detail}. Give the vocabularies with which the model "
            "was trained, and let it take the source's ids before the target's."
        )

    engine, size = KerasEngine([model]), tokenizer.vocabulary_size
    tokenizer = tokenizer.with_sizes(size, engine.vocabulary_size)
    if engine.vocabulary_size != (target_size := tokenizer.target_vocabulary_size):
        raise mismatch(
            f"it has {target_size} tokens for the target, but the model {engine.vocabulary_size} logits"
        )
    try:
        with tf.device("CPU:0"):  # A GPU reads beyond the end of a table without an error.
            bare, padded = (
                engine.logits(tf.constant([source_ids]), tf.constant([[tokenizer.start_id]]))
                for source_ids in ([size - 1], [size - 1, tokenizer.padding_id])
            )
    except tf.errors.InvalidArgumentError:
        raise mismatch(
            f"it has {size} tokens for the source, which is more than the model can read"
        ) from None
    if tf.reduce_max(abs(bare - padded)) <= _ROUNDING:
        return tokenizer, {}
    # The model reads padding, so a translation must not depend on the other sentences of its batch.
    if length := tokenizer.source_length:
        around = len(tokenizer.prefix_ids) + (tokenizer.source_end_id is not None)
        return tokenizer, {"max_source_tokens": length - around}
    logger.warning(
        "This model does not mask the padding of its sources, so it translates one sentence at a time, which "
        "is slower. Mask it, or give the source's layer the `output_sequence_length` of the training data."
    )
    return tokenizer, {"batch_size": 1}


def _task_languages(tokenizer: Tokenizer, task: TaskOptions) -> tuple[str | None, str | None]:
    """The source and the target language that were asked for. The task prefix can tell the target too."""
    targets = (target for _, target, prefix in tokenizer.task_prefixes if prefix == tokenizer.prefix)
    return task.source_language, task.target_language or next(map(usual_code, filter(None, targets)), None)


def _open(paths: Sequence[StrPath], checkpoint: str | None) -> tuple[Any, Tokenizer, SearchOptions]:
    if len(paths) == 1 and checkpoint is None and engine_of(paths[0]):
        return load_converted(Path(paths[0]))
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


def _warn_of_faults(results: list[tuple[list[Hypothesis], _Origin]]) -> None:
    faults = {
        "hit a length limit": [hypotheses[0].truncated for hypotheses, _ in results],
        "have a sentence that is left untranslated": [origin.untranslated for _, origin in results],
    }
    for fault, flags in faults.items():
        if any(flags):
            first = flags.index(True)
            logger.warning(f"{sum(flags):,} of {len(flags):,} texts {fault}, first at index {first}.")


def _chunks(items: Iterable[Any]) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, _ROWS_PER_CALL)):
        yield chunk
