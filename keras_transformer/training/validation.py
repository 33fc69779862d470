"""BLEU, chrF and loss on held-out pairs during training, and early stopping on them."""

import hashlib
import itertools
import json
import logging
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.convert.tasks import task_of
from keras_transformer.data.task import choose_task
from keras_transformer.errors import require, require_positive
from keras_transformer.evaluation import score_translations, too_short_for_bleu
from keras_transformer.files import StrPath
from keras_transformer.formats.reading import Pair
from keras_transformer.machine import release_freed_memory
from keras_transformer.model.copies import is_customized
from keras_transformer.options.search import SamplingOptions, SearchOptions
from keras_transformer.options.training import StoppingOptions
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.text.vocabulary import checked_pair
from keras_transformer.training.distribution import from_every_worker
from keras_transformer.training.monitoring import HYPERPARAMETERS, EventFile, ModelCopy, Periodic, perplexity

_SAMPLES = 8

logger = logging.getLogger(__name__)


class ValidationScores(NamedTuple):
    step: int
    bleu: float
    chrf: float
    loss: float  # The mean negative log-probability of a target token, without smoothing.

    def __str__(self) -> str:
        return f"BLEU {self.bleu:.2f}, chrF {self.chrf:.2f}, loss {self.loss:.3f}"


class Validation(Periodic):
    """Translates and scores a corpus, and adds `val_bleu` and `val_chrf` to each epoch's logs.

    It translates as the served model will, but for its `beam_size`. With `Checkpoints` in the same `fit`, it
    takes the search options from there, decides which checkpoint is the best, and is resumed too.

    Args:
        corpus: (source, target) strings, or several such sets by name, whose mean scores then count.
        every: the interval in steps. The default is after each epoch.
        monitor: "bleu", "chrf" or "loss", which decides whether one model is better than another.
        patience: stop after this many validations in a row without a better model. 0 never stops.
        beam_size: greedy decoding, the default, is quickest.
        log_dir: TensorBoard's folder. Scores and sample translations go to `validation` in it.
        at_start: also validate before the first step. Fine-tuning then shows its gain, and keeps the model
            that it started from as the best until another is better.
        task: "translation" or "text". By default the pairs decide.

    Attributes:
        history: the `step`, `bleu`, `chrf` and `loss` of each validation.
        by_name: the latest scores of each set, if the sets have names.
        options: the search options, with the task.

    Example:
        ```python
        model.fit(dataset, epochs=20, callbacks=[callbacks.Validation(valid_pairs, tokenizer, patience=5)])
        ```
    """

    def __init__(
        self,
        corpus: Iterable[Pair] | Mapping[str, Iterable[Pair]],
        tokenizer: Tokenizer,
        *,
        every: int | None = None,
        monitor: str = StoppingOptions.monitor,
        patience: int = StoppingOptions.patience,
        beam_size: int = 1,
        log_dir: StrPath | None = None,
        at_start: bool = False,
        task: str | None = None,
    ) -> None:
        super().__init__(every)
        StoppingOptions(monitor=monitor, patience=patience)
        require_positive(beam_size=beam_size)
        named = corpus if isinstance(corpus, Mapping) else {"": corpus}
        sets = {name: list(map(checked_pair, pairs, itertools.count())) for name, pairs in named.items()}
        require(sets and all(sets.values()), "corpus", "at least one pair in each set", [])
        self._sources, self._references = map(list, zip(*itertools.chain(*sets.values()), strict=True))
        ends = itertools.accumulate(map(len, sets.values()))
        self._sets = {name: slice(end - len(sets[name]), end) for name, end in zip(sets, ends, strict=True)}
        self.pairs_digest = hashlib.sha256(json.dumps([self._sources, self._references]).encode()).hexdigest()
        self._monitor, self._patience, self._beam_size = monitor, patience, beam_size
        self._log_dir, self._at_start = log_dir, at_start
        if task is None:
            names_languages = all(getattr(pairs, "names_languages", False) for pairs in named.values())
            task = choose_task(
                itertools.chain(*sets.values()), names_languages, task_of(tokenizer), 'task="{}"'
            )
        self.options = SearchOptions(task=task)
        if monitor == "bleu" and any(
            too_short_for_bleu(self._references[part]) for part in self._sets.values()
        ):
            logger.warning(
                "Many validation targets are too short for BLEU to tell which model is the best. "
                "A new run can go by chrF, with --monitor chrf."
            )
        self._copy = ModelCopy(tokenizer)
        self._events: EventFile | None = None
        self.history: list[ValidationScores] = []
        self.by_name: dict[str, ValidationScores] = {}

    def identity(self) -> list[Any]:
        """Plain values that are equal only if two validations can be compared."""
        ends = [part.stop for part in self._sets.values()]
        return [self.pairs_digest, self._monitor, self._beam_size, *ends[:-1]]

    def rank(self, scores: ValidationScores) -> list[float]:
        """Higher is better. The loss settles a tie in BLEU, which is 0 for a while at the start."""
        return [-scores.loss] if self._monitor == "loss" else [getattr(scores, self._monitor), -scores.loss]

    def best(self) -> ValidationScores:
        return max(self.history, key=self.rank)

    def is_out_of_patience(self) -> bool:
        return bool(self._patience and self.history) and self.best() not in self.history[-self._patience :]

    def measure(self, weights: Mapping[str, np.ndarray] | None = None) -> tuple[ValidationScores, list[str]]:
        """The scores and the translations of the model, or of `weights` in its place."""
        release_freed_memory()
        translator = self._copy.translator(self.model, weights)
        # Samples would make the scores of two checkpoints differ by chance.
        search = self.options.values(beam_size=self._beam_size, engine="graph", **SamplingOptions.defaults())
        # A young model often runs into the length limit, which is not worth a warning.
        results = translator.translate_nbest(self._sources, 1, warn=False, **search)
        translations = [best.translation for (best,) in results]
        likelihoods = translator.score(self._sources, self._references)
        release_freed_memory()
        by_name = {}
        for name, part in self._sets.items():
            evaluation = score_translations(translations[part], self._references[part])
            tokens = sum(pair.token_count for pair in likelihoods[part])
            loss = -sum(pair.log_probability for pair in likelihoods[part]) / max(1, tokens)
            by_name[name] = ValidationScores(self.model.step, evaluation.bleu, evaluation.chrf, loss)
        self.by_name = {name: scores for name, scores in by_name.items() if name}
        _, *columns = zip(*by_name.values(), strict=True)
        return ValidationScores(self.model.step, *map(statistics.fmean, columns)), translations

    def on_train_begin(self, logs: Any = None) -> None:
        if is_customized(self.model):  # A model that cannot be copied is refused before it trains.
            self._copy.translator(self.model)
        if self._log_dir is not None and self.is_chief:
            self._events = EventFile(Path(self._log_dir, "validation"), self.model.step)
            if HYPERPARAMETERS in self.params:
                self._events.add(0, self.params[HYPERPARAMETERS])
        if self._at_start and not self.history:
            self.on_interval()

    def on_interval(self) -> None:
        scores, translations = self.measure()
        self.history.append(scores)
        logger.info(
            f"Validation at step {scores.step:,}: {scores}{' (best)' if self.best() is scores else ''}"
        )
        for name, each in self.by_name.items():
            logger.info(f"  {name}: {each}")
        if self._events is not None:
            self._write(self._events, scores, translations)
        # Workers on different hardware may round differently, so the chief decides for all of them.
        if from_every_worker(self.model.distribute_strategy, self.is_out_of_patience())[0]:
            logger.info(f"Stopping early: no better {self._monitor} since step {self.best().step:,}.")
            self.model.stop_training = True

    def _write(self, events: EventFile, scores: ValidationScores, translations: list[str]) -> None:
        for name, each in {"": scores, **self.by_name}.items():
            values = {
                "bleu": each.bleu,
                "chrf": each.chrf,
                "loss": each.loss,
                "perplexity": perplexity(each.loss),
            }
            events.add_scalars(scores.step, f"validation/{name}".rstrip("/"), values)
        rows = list(zip(self._sources, translations, self._references, strict=True))
        samples = rows[:: max(1, len(rows) // _SAMPLES)][:_SAMPLES]
        events.add_table(scores.step, "validation/samples", ("Source", "Translation", "Reference"), samples)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self.history and logs is not None:
            logs.update(val_bleu=self.history[-1].bleu, val_chrf=self.history[-1].chrf)
