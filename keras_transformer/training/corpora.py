"""The training and validation pairs that a run's options name: read, cleaned, tagged and mixed."""

import itertools
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from keras_transformer.cleaning import clean_corpus
from keras_transformer.data.mixture import Mixture, mix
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
from keras_transformer.text.vocabulary import split_tag, with_tag
from keras_transformer.translator import Translator

logger = logging.getLogger(__name__)


class Corpora:
    """Making one opens every file, so that a mistake shows before any long work.

    What a corpus's own table leaves out, it takes from the run's options.

    Attributes:
        valid: the validation sets by name. A single set may have the name "".
    """

    def __init__(
        self, options: Configuration, read: Callable[[list[str], CorpusOptions], Iterable[Pair]]
    ) -> None:
        reading = options.given(CorpusOptions)

        def pairs_of(entry: CorpusFiles) -> Iterable[Pair]:
            return read(entry.files or [], CorpusOptions(**entry.values(CorpusOptions)))

        tables = options.corpus or [{"files": options.train}]
        self._is_mixture = bool(options.corpus)
        self._entries = [MixedCorpus(**reading | options.given(CleaningChoice) | table) for table in tables]
        _require_cleaning(options.given(RunCleaningOptions), any(entry.clean for entry in self._entries))
        for table, entry in zip(tables, self._entries, strict=True):
            _require_cleaning(CleaningChoice.among(table), bool(entry.clean))
        self._corpora = [pairs_of(entry) for entry in self._entries]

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
        corpora = [self._cleaned(*each, cache) for each in zip(self._corpora, self._entries, strict=True)]
        if not self._is_mixture:
            return corpora[0]
        weights = [entry.weight for entry in self._entries if entry.weight]
        return mix(corpora, weights=weights or None, tags=[entry.tag for entry in self._entries])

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
        """A model that is not told what to do, or is told something new, would be validated on a guess."""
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
    """A model that knows the corpus's tag gets it before each source."""
    scorer = Translator.load(path, **entry.values(LanguageOptions))
    tag = entry.tag and full_tag(entry.tag)
    if tag and any(piece.endswith(tag) for piece in scorer.tokenizer.pieces):
        return Translator(scorer.model, scorer.tokenizer.with_prefix(tag), **scorer.options.values())
    return scorer


def _require_cleaning(given: dict[str, object], is_cleaned: bool) -> None:
    if not is_cleaned and "clean" not in given and given:
        raise InputError(f"`{min(given)}` has an effect only with cleaning. Add --clean, or `clean = true`.")
