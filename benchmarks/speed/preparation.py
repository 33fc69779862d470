"""Writing the work to a folder. Each public function is a `Contender`'s, with nothing to time."""

import random
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import sacrebleu

from benchmarks.speed import workloads
from benchmarks.speed.workloads import load, save
from keras_transformer import Tokenizer, Transformer, Translator, load_multi30k, make_dataset, read_corpus


def text(folder: str, multi30k: str | None, news: list[str] | None) -> Callable[[], int]:
    """The corpora, and the sentences to translate."""
    corpus, pairs = load_multi30k(multi30k), list(read_corpus(*(news or _download_news())))
    save(folder, "train", list(corpus.train))
    save(folder, "news", pairs)
    save(folder, "tiny", [source for source, _ in corpus.test])
    save(folder, "base", [source for source, _ in random.Random(0).sample(pairs, workloads.BASE_SENTENCES)])
    return lambda: 0


def tiny(folder: str, model: str) -> Callable[[], int]:
    """The tokenised training corpus, and the trained model in every format."""
    train = load(folder, "train")
    tokenizer = Tokenizer.train(train, workloads.VOCABULARY_SIZE)
    tokenizer.save(Path(folder, "tokenizer"))
    batches = make_dataset(train, tokenizer, batch_tokens=workloads.BATCH_TOKENS).batches
    sources, targets = (tokenizer.encode(side) for side in zip(*train, strict=True))
    save(folder, "ids", [sources, targets, batches.target_tokens / batches.steps_per_epoch()])

    translator = Translator.load(model, beam_size=4, length_penalty=0.6, split_sentences=False, protect=False)
    outputs = translator.tokenizer.encode(translator.translate(load(folder, "tiny")))
    _export(folder, "tiny", translator, np.mean([len(ids) + 1 for ids in outputs]))
    save(folder, "greedy", translator.translate(load(folder, "tiny"), beam_size=1))
    return lambda: 0


def base(folder: str) -> Callable[[], int]:
    """A model with random weights, in every format."""
    keras.utils.set_random_seed(0)
    tokenizer = Tokenizer.train(load(folder, "news") + load(folder, "train"), workloads.BASE_VOCABULARY_SIZE)
    model, length = Transformer.from_preset("base", tokenizer.vocabulary_size), workloads.BASE_OUTPUT_TOKENS
    translator = Translator(model, tokenizer, max_output_tokens=length, split_sentences=False, protect=False)
    if not all(best.truncated for (best,) in translator.translate_nbest(load(folder, "base"), 1)):
        raise RuntimeError("A random model ended a sentence early, so the lengths would differ.")
    _export(folder, "base", translator, length)
    return lambda: 0


def _export(folder: str, size: str, translator: Translator, target_tokens: float) -> None:
    translator.export(Path(folder, f"{size}-savedmodel"))
    for quantization in ("float32", "int8"):
        translator.export(Path(folder, f"{size}-{quantization}"), "ctranslate2", quantization)
    facts = {
        "length_penalty": translator.options.length_penalty,
        "vocabulary_size": translator.tokenizer.vocabulary_size,
        "source_tokens": np.mean([len(ids) + 1 for ids in translator.tokenizer.encode(load(folder, size))]),
        "target_tokens": target_tokens,
    }
    save(folder, f"{size}-facts", facts)


def _download_news() -> list[str]:
    return [
        sacrebleu.get_source_file("wmt14/full", "en-de"),
        sacrebleu.get_reference_files("wmt14/full", "en-de")[0],
    ]
