"""The training and validation pairs that a run's options name: read, cleaned, tagged and mixed."""

import itertools
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.cleaning import clean_corpus
from keras_transformer.data.corpus import corpus_from
from keras_transformer.data.holdout import MAX_DEFAULT_SIZE
from keras_transformer.data.mixture import Mixture, mix
from keras_transformer.data.tokens import TokenStore, fingerprint_of
from keras_transformer.errors import InputError
from keras_transformer.formats.reading import Pair
from keras_transformer.options.corpora import (
    CLEANING_RULES,
    CleaningChoice,
    CleaningOptions,
    CorpusFiles,
    CorpusOptions,
    LanguageOptions,
    MixedCorpus,
    RunCleaningOptions,
    ValidationSet,
    full_tag,
)
from keras_transformer.options.training import Configuration
from keras_transformer.storage.training_folder import TrainingFolder
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.text.vocabulary import split_tag, with_tag
from keras_transformer.training.resuming import VALIDATION_KEY, saved_options
from keras_transformer.training.validation import Validation
from keras_transformer.translator import Translator

logger = logging.getLogger(__name__)


class Corpora:
    """The corpora of a run. The constructor opens every file, so that a mistake shows before any long work.

    Each corpus has a table of its own options, and takes those that the table leaves out from the run.

    Attributes:
        valid: the validation sets by name. A single set may have the name "".
        names_languages: whether every training corpus is known to be in two languages.
    """

    def __init__(self, options: Configuration) -> None:
        reading = options.given(CorpusOptions)

        def pairs_of(entry: CorpusFiles) -> Iterable[Pair]:
            return self._read(entry.files or [], CorpusOptions(**entry.values(CorpusOptions)))

        tables = options.corpus or [{"files": options.train}]
        self._is_mixture = bool(options.corpus)
        self._entries = [MixedCorpus(**reading | options.given(CleaningChoice) | table) for table in tables]
        _require_cleaning(options.given(RunCleaningOptions), any(entry.clean for entry in self._entries))
        for table, entry in zip(tables, self._entries, strict=True):
            _require_cleaning(CleaningChoice.among(table), bool(entry.clean))
        self._corpora = [pairs_of(entry) for entry in self._entries]
        self.names_languages = all(getattr(pairs, "names_languages", False) for pairs in self._corpora)

        self.valid: dict[str, list[Pair]] = {}
        for table in options.valid_set or ([{"files": options.valid}] if options.valid else []):
            each = ValidationSet(**reading | table)
            tag = each.tag and full_tag(each.tag)
            pairs = [(with_tag(tag, source), target) for source, target in pairs_of(each)]
            self._require_trained_tag(each, pairs)
            self.valid[each.name or ""] = pairs
        tests = [pairs_of(CorpusFiles(**reading | table)) for table in options.exclude or ()]
        self._has_tests = bool(tests)
        self._excluded = list(itertools.chain(*self.valid.values(), *tests))

    def for_training(self, cache: Path | None) -> Iterable[Pair] | Mixture:
        """The cleaned training pairs. `cache` is a folder that keeps the scores from cleaning."""
        corpora = [self._cleaned(*each, cache) for each in zip(self._corpora, self._entries, strict=True)]
        if not self._is_mixture:
            return corpora[0]
        weights = [entry.weight for entry in self._entries if entry.weight]
        return mix(corpora, weights=weights or None, tags=[entry.tag for entry in self._entries])

    def for_batches(self, corpus: Iterable[Pair], tokenizer: Tokenizer) -> Iterable[Pair] | TokenStore:
        """What `make_dataset` gets for the training pairs, once the validation pairs are held out of them."""
        return corpus

    def continue_validation(self, validation: Validation) -> None:
        """Let `validation` continue the run's history. It can do so as it is, if it has the same pairs."""

    def _read(self, paths: list[str], options: CorpusOptions) -> Iterable[Pair]:
        return corpus_from(paths, options)

    def _cleaned(self, pairs: Iterable[Pair], entry: MixedCorpus, cache: Path | None) -> Iterable[Pair]:
        if not entry.clean:
            if not self._has_tests:
                return pairs
            # Test data is kept out of every corpus, also of one that is otherwise left as it is.
            entry = entry.replace(skip_rules=list(CLEANING_RULES), score_model=None, min_score=None)
        scorer = None if entry.score_model is None else _scorer(entry.score_model, entry)
        cleaned = clean_corpus(
            pairs, exclude=self._excluded, translator=scorer, cache=cache, **entry.values(CleaningOptions)
        )
        if not cleaned.kept and entry.max_dropped >= 1:
            raise InputError(f"{cleaned.summary()} That leaves nothing to train on.")
        if cleaned.dropped_share > entry.max_dropped:
            raise InputError(
                f"{cleaned.summary()} That is more than {entry.max_dropped:.0%}, so the corpus may be "
                "misread. `keras-transformer clean` shows the dropped pairs. To train all the same, raise "
                "--max-dropped."
            )
        logger.info(cleaned.summary())
        return cleaned

    def _require_trained_tag(self, validation: ValidationSet, pairs: list[Pair]) -> None:
        """Without a tag from its training, the model could only guess which language to write."""
        trained = {entry.tag and full_tag(entry.tag) for entry in self._entries}
        found = {split_tag(source)[0] for source, _ in pairs}
        is_in_use = None not in trained or (validation.tag and trained != {None})
        if is_in_use and not found <= trained:
            tags = ", ".join(sorted(filter(None, trained)))
            raise InputError(
                f"The validation set {' and '.join(validation.files or ())} needs a tag that the training "
                f"corpora have: {tags}. Give it as in --valid-set FILE tag=de."
            )


def _scorer(path: str, entry: MixedCorpus) -> Translator:
    """The model that scores pairs for cleaning. If it knows the corpus's tag, that becomes its prefix."""
    scorer = Translator.load(path, **entry.values(LanguageOptions))
    tag = entry.tag and full_tag(entry.tag)
    if tag and any(piece.endswith(tag) for piece in scorer.tokenizer.pieces):
        return Translator(scorer.model, scorer.tokenizer.with_prefix(tag), **scorer.options.values())
    return scorer


def _require_cleaning(given: dict[str, object], is_cleaned: bool) -> None:
    if not is_cleaned and "clean" not in given and given:
        raise InputError(f"`{min(given)}` has an effect only with cleaning. Add --clean, or `clean = true`.")


class CachedCorpora(Corpora):
    """The corpora of a run whose files were tokenised by earlier readers, and may give other pairs today.

    Where they do, the run goes on with the tokens in its cache, so that it ends as an unbroken run would.

    Args:
        identity: the run's identity, from its last checkpoint.
    """

    def __init__(
        self, options: Configuration, folder: TrainingFolder, tokens: TokenStore, identity: dict[str, Any]
    ) -> None:
        self._folder, self._tokens, self._identity = folder, tokens, identity
        super().__init__(options)

    def for_batches(self, corpus: Iterable[Pair], tokenizer: Tokenizer) -> Iterable[Pair] | TokenStore:
        # The cache does not say where one corpus of a mixture ends, so it cannot be drawn from by weights.
        is_weighted = isinstance(corpus, Mixture) and corpus.shares
        if is_weighted or fingerprint_of(corpus, tokenizer) == self._tokens.fingerprint:
            return corpus
        logger.warning(
            "WARNING: the corpus gives other pairs than when this run began, because it was edited or "
            "is read differently now. The run goes on with the tokens that it has cached. "
            "To train on the corpus as it is now, use a new folder and --init-from."
        )
        return self._tokens

    def continue_validation(self, validation: Validation) -> None:
        if validation.pairs_digest != (digest := self._identity[VALIDATION_KEY][0]):
            logger.warning(
                "WARNING: the validation pairs differ from those with which this run began, and may overlap "
                "with its training pairs, so the scores to come are not comparable with the earlier ones."
            )
            validation.pairs_digest = digest

    def _read(self, paths: list[str], options: CorpusOptions) -> Iterable[Pair]:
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
            first = np.arange(min(MAX_DEFAULT_SIZE, len(self._tokens.lengths)))
            return self._tokens.select(first).decode(self._folder.load("last").tokenizer)
        return corpus


def open_corpora(options: Configuration, folder: TrainingFolder) -> Corpora:
    """The corpora of the run in `folder`. Its cache stands in for them only if they are named as before."""
    saved, record = saved_options(folder), next(iter(folder.records().values()), None)
    if (
        saved
        and record
        and record.identity[VALIDATION_KEY]
        and _choice_of_pairs(options) == _choice_of_pairs(saved)
    ):
        tokens = TokenStore.cached(folder.path / "tokens" / record.identity["corpus"])
        if tokens and tokens.has_older_reading:
            return CachedCorpora(options, folder, tokens, record.identity)
    return Corpora(options)


def _choice_of_pairs(options: Configuration) -> list[object]:
    """The options that choose the pairs. Files count by their names, since they may have moved."""
    names = [[Path(path).name for path in paths or ()] for paths in (options.train, options.valid)]
    reading = options.given(CorpusOptions)
    return [*names, options.corpus, options.valid_set, bool(options.clean), options.seed, reading]
