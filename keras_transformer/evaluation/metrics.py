"""sacreBLEU's metrics, set up for the script that the references are written in."""

import logging
import re
from collections.abc import Sequence

from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from keras_transformer.errors import InputError

_HAN = re.compile("[\u3400-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")
_HANGUL = re.compile("[\u1100-\u11ff\uac00-\ud7af]")
_THAI_LAO_TIBETAN_BURMESE_KHMER = re.compile("[\u0e00-\u109f\u1780-\u17ff]")
_LONGEST_NGRAM = 4

logger = logging.getLogger(__name__)


def metrics_for(references: Sequence[str], ter: bool = False) -> dict[str, Metric]:
    """BLEU, chrF and perhaps TER, by their names in lower case. All are cased, and none needs a download."""
    script = _script_of(references)
    # Korean has spaces, but its particles join the word before them, so whole words rarely match.
    tokenizer = {"spaced": "13a", "chinese": "zh"}.get(script, "char")
    metrics: dict[str, Metric] = {"bleu": BLEU(tokenize=tokenizer, force=True), "chrf": CHRF()}
    if ter:
        if script == "unspaced":
            raise InputError(
                "TER counts edits of words, but the references are in a script that puts no spaces between "
                "them. Leave TER out, and go by chrF."
            )
        is_split = script in ("chinese", "japanese")
        metrics["ter"] = TER(case_sensitive=True, normalized=is_split, asian_support=is_split)
    return metrics


def too_short_for_bleu(references: Sequence[str]) -> bool:
    """Whether a third of the references or more lack the four tokens in a row that BLEU looks for."""
    tokenize = metrics_for(references)["bleu"].tokenizer  # type: ignore[attr-defined]
    lengths = [len(tokenize(reference).split()) for reference in _sample(references)]
    return 3 * sum(length < _LONGEST_NGRAM for length in lengths) >= max(1, len(lengths))


def warn_if_too_short(references: Sequence[str]) -> None:
    if too_short_for_bleu(references):
        logger.warning(
            f"These segments are too short for BLEU: many references have fewer than {_LONGEST_NGRAM} "
            "tokens, and even a perfect translation of those alone scores 0. Go by chrF."
        )


def _script_of(references: Sequence[str]) -> str:
    """A fifth of the letters decide, since names and terms in Latin letters take many for few words."""
    letters = "".join(filter(str.isalpha, "".join(_sample(references))))
    han, kana, hangul, unspaced = (
        len(pattern.findall(letters)) for pattern in (_HAN, _KANA, _HANGUL, _THAI_LAO_TIBETAN_BURMESE_KHMER)
    )
    if han + kana + hangul + unspaced < 0.2 * max(1, len(letters)):
        return "spaced"
    if max(hangul, unspaced) > han + kana:
        return "korean" if hangul > unspaced else "unspaced"
    return "japanese" if kana > 0.2 * han else "chinese"


def _sample(references: Sequence[str]) -> Sequence[str]:
    return references[:: len(references) // 1000 + 1]
