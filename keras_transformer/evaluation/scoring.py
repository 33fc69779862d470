"""BLEU and chrF for one system."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.evaluation.metrics import metrics_for, warn_if_too_short
from keras_transformer.evaluation.segments import Column, Segments
from keras_transformer.translator import Translator

logger = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    bleu: float
    chrf: float
    signature: str  # BLEU's, with the tokenizer that was chosen.
    translations: list[str]


def evaluate(
    translator: Translator,
    corpus: Iterable[tuple[str, str]],
    *,
    references: Sequence[Column] = (),
    **options: Any,
) -> Evaluation:
    """Translate the sources, each as one sentence, and compare with the targets.

    Args:
        references: further sets of references. Each is a list with a string for each pair, or a file with a
            line for each. A blank one is not used.
        **options: search options.

    Example:
        ```python
        translator = Translator.load("savedmodels/multi30k-en-de")
        evaluate(translator, [("A dog runs through the snow.", "Ein Hund rennt durch den Schnee.")]).bleu
        ```
    """
    segments = Segments(corpus, references)
    warn_if_too_short(segments.targets)
    translations = translate_segments(translator, segments.sources, **options)
    return compare(translations, segments.targets, *segments.references[1:])


def translate_segments(translator: Translator, sources: Sequence[str], **options: Any) -> list[str]:
    """The segments of a test set are aligned as they are, so they are not split into sentences."""
    results = translator.translate_nbest(sources, 1, **{"split_sentences": False, **options})
    if cut := sum(best.truncated for (best,) in results):
        logger.warning(f"{cut:,} of {len(results):,} sentences or their translations were cut at a limit.")
    return [best.translation for (best,) in results]


def compare(translations: list[str], references: Sequence[str], *further: Sequence[str | None]) -> Evaluation:
    """Cased, corpus-level scores against one set of references or more."""
    if not references:
        raise InputError("There are no pairs to evaluate.")
    if len(translations) != len(references):  # sacreBLEU would score as many as the shorter list has.
        raise InputError(f"There are {len(translations):,} translations but {len(references):,} references.")
    metrics = metrics_for(references)
    bleu, chrf = (
        metric.corpus_score(translations, [references, *further]).score  # type: ignore[list-item]
        for metric in metrics.values()
    )
    return Evaluation(bleu, chrf, str(metrics["bleu"].get_signature()), translations)
