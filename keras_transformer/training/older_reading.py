"""Resuming a run whose corpus was read by an earlier version, which may have found other pairs in it."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.data.corpus import corpus_from
from keras_transformer.data.holdout import MAX_DEFAULT_SIZE
from keras_transformer.data.tokens import TokenStore, fingerprint_of
from keras_transformer.errors import InputError
from keras_transformer.formats.reading import Pair
from keras_transformer.options.corpora import CorpusOptions
from keras_transformer.options.training import Configuration
from keras_transformer.storage.training_folder import TrainingFolder
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training.assembly import RESOLVED
from keras_transformer.training.identity import VALIDATION
from keras_transformer.training.validation import Validation

logger = logging.getLogger(__name__)


class OlderReading(NamedTuple):
    """The tokens that such a run has cached, on which it goes on, and the identity of its last checkpoint."""

    tokens: TokenStore
    identity: dict[str, Any]

    @classmethod
    def find(cls, folder: TrainingFolder, options: Configuration) -> "OlderReading | None":
        """There is none if the corpus is named or chosen differently now, since that is a change."""
        record = next(iter(folder.records().values()), None)
        if record is None or not record.identity[VALIDATION] or not (folder.path / RESOLVED).exists():
            return None
        if _choice(options) != _choice(Configuration.read(folder.path / RESOLVED)):
            return None
        tokens = TokenStore.cached(folder.path / "tokens" / record.identity["corpus"])
        return cls(tokens, record.identity) if tokens and tokens.has_older_reading else None

    def corpus(self, paths: list[str], options: CorpusOptions, folder: TrainingFolder) -> Iterable[Pair]:
        """The pairs of the files or, if those are refused now, some of the cached pairs to validate on."""
        try:
            corpus = corpus_from(paths, options)
            for _ in corpus:
                pass
        except InputError as error:
            if not all(Path(path).is_file() for path in paths):
                raise
            logger.warning(f"WARNING: a new run would be refused: {error}")
            logger.warning("Pairs that this run trains on stand in for those files.")
            first = np.arange(min(MAX_DEFAULT_SIZE, len(self.tokens.lengths)))
            return self.tokens.select(first).decode(folder.load("last").tokenizer)
        return corpus

    def note_changes(self, corpus: Iterable[Pair], tokenizer: Tokenizer) -> None:
        if fingerprint_of(corpus, tokenizer) != self.tokens.fingerprint:
            logger.warning(
                "WARNING: the corpus gives other pairs than when this run began, because it was edited or "
                "is read differently now. The run goes on with the tokens that it has cached. "
                "To train on the corpus as it is now, use a new folder and --init-from."
            )

    def validation(self, *arguments: Any, **options: Any) -> Validation:
        """A `Validation` that passes for the run's own, with a warning if its pairs are others."""
        digest = self.identity[VALIDATION][0]

        class Continued(Validation):
            def identity(self) -> list[Any]:
                return [digest, *super().identity()[1:]]

        if Validation(*arguments, **options).identity()[0] != digest:
            logger.warning(
                "WARNING: the validation pairs differ from those with which this run began, and may overlap "
                "with its training pairs, so the scores to come are not comparable with the earlier ones."
            )
        return Continued(*arguments, **options)


def _choice(options: Configuration) -> list[object]:
    """What chooses the pairs. The files may have moved to another folder."""
    names = [[Path(path).name for path in paths or ()] for paths in (options.train, options.valid)]
    return [
        *names,
        options.corpus,
        options.valid_set,
        bool(options.clean),
        options.seed,
        options.given(CorpusOptions),
    ]
