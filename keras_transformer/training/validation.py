"""BLEU, chrF and loss on held-out pairs during training, and early stopping on them."""

import hashlib
import itertools
import json
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.errors import require, require_positive
from keras_transformer.evaluation import compare
from keras_transformer.files import StrPath
from keras_transformer.model.copies import is_customized
from keras_transformer.options.training import StoppingOptions
from keras_transformer.process import release_freed_memory
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.text.vocabulary import checked_pair
from keras_transformer.training.curves import perplexity
from keras_transformer.training.distribution import from_every_worker
from keras_transformer.training.events import EventFile
from keras_transformer.training.periodic import ModelCopy, Periodic

_SAMPLES = 8

logger = logging.getLogger(__name__)


class Scores(NamedTuple):
    step: int
    bleu: float
    chrf: float
    loss: float  # The mean negative log-probability of a target token, without smoothing.

    def __str__(self) -> str:
        return f"BLEU {self.bleu:.2f}, chrF {self.chrf:.2f}, loss {self.loss:.3f}"


class Validation(Periodic):
    """Translates and scores a corpus, and adds `val_bleu` and `val_chrf` to each epoch's logs.

    With `Checkpoints` in the same `fit`, it decides which checkpoint is the best, and is resumed too.

    Args:
        corpus: (source, target) strings.
        every: the interval in steps. The default is after each epoch.
        monitor: "bleu", "chrf" or "loss", which decides whether one model is better than another.
        patience: stop after this many validations in a row without a better model. 0 never stops.
        beam_size: greedy decoding, the default, is quickest.
        log_dir: TensorBoard's folder. Scores and sample translations go to `validation` in it.
        at_start: also validate before the first step. Fine-tuning then shows its gain, and keeps the model
            that it started from as the best until another is better.

    Attributes:
        history: the `step`, `bleu`, `chrf` and `loss` of each validation.

    Example:
        ```python
        model.fit(dataset, epochs=20, callbacks=[callbacks.Validation(valid_pairs, tokenizer, patience=5)])
        ```
    """

    def __init__(
        self,
        corpus: Iterable[tuple[str, str]],
        tokenizer: Tokenizer,
        *,
        every: int | None = None,
        monitor: str = StoppingOptions.monitor,
        patience: int = StoppingOptions.patience,
        beam_size: int = 1,
        log_dir: StrPath | None = None,
        at_start: bool = False,
    ) -> None:
        super().__init__(every)
        StoppingOptions(monitor=monitor, patience=patience)
        require_positive(beam_size=beam_size)
        pairs = list(map(checked_pair, corpus, itertools.count()))
        require(pairs, "corpus", "at least one pair", pairs)
        self._sources, self._references = map(list, zip(*pairs, strict=True))
        self._monitor, self._patience, self._beam_size = monitor, patience, beam_size
        self._log_dir, self._at_start = log_dir, at_start
        self._copy = ModelCopy(tokenizer)
        self._events: EventFile | None = None
        self.history: list[Scores] = []

    def identity(self) -> list[Any]:
        """Plain values that are equal only if two validations can be compared."""
        digest = hashlib.sha256(json.dumps([self._sources, self._references]).encode()).hexdigest()
        return [digest, self._monitor, self._beam_size]

    def rank(self, scores: Scores) -> list[float]:
        """Higher is better. The loss settles a tie in BLEU, which is 0 for a while at the start."""
        return [-scores.loss] if self._monitor == "loss" else [getattr(scores, self._monitor), -scores.loss]

    def best(self) -> Scores:
        return max(self.history, key=self.rank)

    def is_out_of_patience(self) -> bool:
        return bool(self._patience and self.history) and self.best() not in self.history[-self._patience :]

    def measure(self, weights: Mapping[str, np.ndarray] | None = None) -> tuple[Scores, list[str]]:
        """The scores and the translations of the model, or of `weights` in its place."""
        release_freed_memory()
        translator = self._copy.translator(self.model, weights)
        # A young model often runs into the length limit, which is not worth the warning of `translate`.
        results = translator.translate_nbest(
            self._sources, 1, beam_size=self._beam_size, split_sentences=False, protect=False
        )
        translations = [best.translation for (best,) in results]
        evaluation = compare(translations, self._references)
        pairs = translator.score(self._sources, self._references)
        loss = -sum(pair.log_probability for pair in pairs) / max(1, sum(pair.token_count for pair in pairs))
        release_freed_memory()
        return Scores(self.model.step, evaluation.bleu, evaluation.chrf, loss), translations

    def on_train_begin(self, logs: Any = None) -> None:
        if is_customized(self.model):  # If it cannot be copied, say so before any time is spent.
            self._copy.translator(self.model)
        if self._log_dir is not None and self.is_chief:
            self._events = EventFile(Path(self._log_dir, "validation"), self.model.step)
        if self._at_start and not self.history:
            self.on_interval()

    def on_interval(self) -> None:
        scores, translations = self.measure()
        self.history.append(scores)
        logger.info(
            f"Validation at step {scores.step:,}: {scores}{' (best)' if self.best() is scores else ''}"
        )
        if self._events is not None:
            scalars = {"bleu": scores.bleu, "chrf": scores.chrf, "loss": scores.loss}
            self._events.add_scalars(scores.step, {**scalars, "perplexity": perplexity(scores.loss)})
            rows = list(zip(self._sources, translations, self._references, strict=True))
            samples = rows[:: max(1, len(rows) // _SAMPLES)][:_SAMPLES]
            self._events.add_table(scores.step, "samples", ("Source", "Translation", "Reference"), samples)
        # Workers on different hardware may round differently, so the chief decides for all of them.
        if from_every_worker(self.model.distribute_strategy, self.is_out_of_patience())[0]:
            logger.info(f"Stopping early: no better {self._monitor} since step {self.best().step:,}.")
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self.history and logs is not None:
            logs.update(val_bleu=self.history[-1].bleu, val_chrf=self.history[-1].chrf)
