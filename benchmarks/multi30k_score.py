"""Score a model on Multi30k by the metric of published results, and by sacreBLEU with intervals.

The published metric lower-cases the output, applies Moses' punctuation normaliser and tokenizer, and
compares it with a reference that went through the same steps.
"""

import argparse
import json
from pathlib import Path

from sacrebleu.metrics import BLEU, CHRF
from sacremoses import MosesPunctNormalizer, MosesTokenizer

from keras_transformer import Translator, evaluate, read_corpus


def as_published(lines: list[str]) -> list[str]:
    normalizer, tokenizer = MosesPunctNormalizer("de"), MosesTokenizer("de")
    return [tokenizer.tokenize(normalizer.normalize(line.lower()), return_str=True) for line in lines]


def scores(translations: list[str], references: list[str]) -> dict[str, str]:
    """Each with the half-width of its 95% interval, from 1,000 bootstrap samples."""
    metrics = {
        "lower_cased_tokenised_bleu": (BLEU(tokenize="none", force=True), as_published),
        "cased_sacrebleu": (BLEU(), list),
        "chrf": (CHRF(), list),
    }
    return {
        name: metric.corpus_score(prepare(translations), [prepare(references)], n_bootstrap=1000).format(
            2, True
        )
        for name, (metric, prepare) in metrics.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus", nargs=2, help="the raw English and German files")
    parser.add_argument(
        "--check", type=Path, help="the published lc.norm.tok reference, to compare with ours"
    )
    arguments = parser.parse_args()

    pairs = list(read_corpus(*arguments.corpus))
    references = [target for _, target in pairs]
    if arguments.check and as_published(references) != arguments.check.read_text("utf-8").splitlines():
        raise SystemExit(f"The raw references do not give {arguments.check}.")
    translations = evaluate(
        Translator.load(arguments.model), pairs, protect=False, stop_loops=False
    ).translations
    print(json.dumps(scores(translations, references), ensure_ascii=False))
