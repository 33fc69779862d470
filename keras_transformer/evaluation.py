"""BLEU and chrF, by sacreBLEU."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sacrebleu.metrics import BLEU, CHRF

from keras_transformer.errors import InputError
from keras_transformer.text.vocabulary import checked_pair
from keras_transformer.translator import Translator

_HAN, _KANA = re.compile("[\u3400-\u9fff]"), re.compile("[\u3040-\u30ff]")

logger = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    bleu: float
    chrf: float
    signature: str  # BLEU's, with the tokenizer that was chosen.
    translations: list[str]


def evaluate(translator: Translator, corpus: Iterable[tuple[str, str]], **options: Any) -> Evaluation:
    """Translate the sources, each as one sentence, and compare with the targets.

    Example:
        ```python
        translator = Translator.load("savedmodels/multi30k-en-de")
        evaluate(translator, [("A dog runs through the snow.", "Ein Hund rennt durch den Schnee.")]).bleu
        ```
    """
    pairs = [checked_pair(pair, index) for index, pair in enumerate(corpus)]
    translations = translate_segments(translator, [source for source, _ in pairs], **options)
    return compare(translations, [target for _, target in pairs])


def translate_segments(translator: Translator, sources: Sequence[str], **options: Any) -> list[str]:
    """The segments of a test set are aligned as they are, so they are not split into sentences."""
    results = translator.translate_nbest(sources, 1, **{"split_sentences": False, **options})
    if cut := sum(best.truncated for (best,) in results):
        logger.warning(f"{cut:,} of {len(results):,} sentences or their translations were cut at a limit.")
    return [best.translation for (best,) in results]


def compare(translations: list[str], references: Sequence[str]) -> Evaluation:
    """Cased, corpus-level scores against one reference each."""
    if not references:
        raise InputError("There are no pairs to evaluate.")
    bleu = BLEU(tokenize=_tokenizer_for(references), force=True)
    score = bleu.corpus_score(translations, [references]).score
    chrf = CHRF().corpus_score(translations, [references]).score
    return Evaluation(score, chrf, str(bleu.get_signature()), translations)


def _tokenizer_for(references: Sequence[str]) -> str:
    """Where words are not spaced, Chinese has its own tokenizer and Japanese gets characters."""
    text = "".join(references[:: len(references) // 1000 + 1])
    han, kana = len(_HAN.findall(text)), len(_KANA.findall(text))
    if han + kana < 0.2 * max(1, sum(map(str.isalpha, text))):
        return "13a"
    return "char" if kana > 0.2 * han else "zh"
