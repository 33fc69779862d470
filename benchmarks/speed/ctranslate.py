"""CTranslate2 on our weights, from text to text."""

import sys
from collections.abc import Callable
from pathlib import Path

import sentencepiece

from benchmarks.speed import workloads

sys.modules["torch"] = None  # type: ignore[assignment]  # Its converters would load it, at a cost in memory.
import ctranslate2  # noqa: E402


def engine(folder: str, size: str, precision: str, workers: int, threads: int) -> Callable[..., list[str]]:
    path = Path(folder, f"{size}-{precision}")
    translator = ctranslate2.Translator(str(path), inter_threads=workers, intra_threads=threads)
    pieces = sentencepiece.SentencePieceProcessor(str(path / "sentencepiece.model"))
    length = workloads.BASE_OUTPUT_TOKENS
    limits = {"min_decoding_length": length, "max_decoding_length": length} if size == "base" else {}

    def run(sentences: list[str], **options: float) -> list[str]:
        results = translator.translate_batch(pieces.encode(sentences, out_type=str), **limits, **options)
        return pieces.decode([result.hypotheses[0] for result in results])

    return run


def translate(
    folder: str, size: str, precision: str, workers: int, threads: int, batch: int, one_by_one: int = 0
) -> Callable[[], int]:
    run = engine(folder, size, precision, workers, threads)
    sentences = workloads.load(folder, size)
    calls = [[sentence] for sentence in sentences[:one_by_one]] or [sentences]
    penalty = workloads.load(folder, f"{size}-facts")["length_penalty"]
    return lambda: sum(
        len(run(call, beam_size=4, length_penalty=penalty, max_batch_size=batch)) for call in calls
    )


def greedy_agreement(folder: str) -> float:
    """The share of test sentences on which its greedy output is ours."""
    theirs = engine(folder, "tiny", "float32", 1, 0)(
        workloads.load(folder, "tiny"), beam_size=1, max_batch_size=64
    )
    return sum(a == b for a, b in zip(theirs, workloads.load(folder, "greedy"), strict=True)) / len(theirs)
