"""CTranslate2, from text to text."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

import sentencepiece

from benchmarks.speed import workloads

sys.modules["torch"] = None  # type: ignore[assignment]  # Its converters would load it, at a cost in memory.
import ctranslate2  # noqa: E402


@functools.lru_cache(1)
def _load(path: str, workers: int, threads: int) -> ctranslate2.Translator:
    return ctranslate2.Translator(path, inter_threads=workers, intra_threads=threads)


def translate(
    path: str, workers: int, threads: int, batch: int, beam_size: int, model: str, **work: object
) -> Callable[[], list[str]]:
    translator = _load(path, workers, threads)
    pieces = sentencepiece.SentencePieceProcessor(str(Path(path, "sentencepiece.model")))
    # Our export adds the end token by itself. T5 keeps CTranslate2's default length penalty.
    prefix, end, penalty = (workloads.T5_PREFIX, ["</s>"], 1) if model == "t5" else ("", [], 0.6)
    has_map = Path(path, "vmap.txt").exists()

    def run(sentences: list[str]) -> list[str]:
        tokens = [each + end for each in pieces.encode([prefix + text for text in sentences], out_type=str)]
        results = translator.translate_batch(
            tokens, beam_size=beam_size, length_penalty=penalty, max_batch_size=batch, use_vmap=has_map
        )
        return pieces.decode([result.hypotheses[0] for result in results])

    return workloads.translating(run, model=model, **work)
