"""Writing the work to a folder. Each public function fills `output`, and has nothing to time."""

import random
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sacrebleu
import sentencepiece

from benchmarks.speed import workloads
from benchmarks.speed.workloads import save
from keras_transformer import Tokenizer, Translator, load_multi30k, make_dataset, read_corpus
from keras_transformer.text.shortlists import vocabulary_map


def run(job: str, **settings: Any) -> Callable[[], int]:
    globals()[job](**settings)
    return lambda: 0


def training_corpus(output: str, folder: str, multi30k: str | None) -> None:
    train = list(load_multi30k(multi30k).train)
    save(folder, "train", train)
    tokenizer = Tokenizer.train(train, workloads.VOCABULARY_SIZE)
    tokenizer.save(Path(folder, "tokenizer"))
    batches = make_dataset(train, tokenizer, batch_tokens=workloads.BATCH_TOKENS).batches
    sources, targets = (tokenizer.encode(side) for side in zip(*train, strict=True))
    save(folder, "ids", [sources, targets, batches.target_tokens / batches.steps_per_epoch()])


def plain_multi30k(output: str, folder: str, multi30k: str | None) -> None:
    """Text files, and for JoeyNMT a vocabulary, which it does not learn by itself."""
    corpus = load_multi30k(multi30k)
    for part, pairs in (("train", corpus.train), ("val", corpus.valid)):
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            Path(output, f"{part}.{language}").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    prefix = Path(output, "pieces")
    sentencepiece.SentencePieceTrainer.train(
        input=[Path(output, f"train.{language}") for language in ("en", "de")],
        model_prefix=prefix,
        model_type="bpe",
        vocab_size=workloads.PEER_VOCABULARY_SIZE,
        character_coverage=1.0,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(f"{prefix}.model")
    lines = [f"{pieces.id_to_piece(token)}\n" for token in range(len(pieces))]
    prefix.with_suffix(".txt").write_text("".join(lines), "utf-8")


def sentences(output: str, folder: str, model: str, multi30k: str | None, news: list[str] | None) -> None:
    """The validation and test pairs, shuffled, so that the first few are a fair sample."""
    if model == "tiny":
        corpus = load_multi30k(multi30k)
        parts = corpus.valid, corpus.test
    else:
        files = news or [*_download("wmt13"), *_download("wmt14/full")]
        parts = read_corpus(*files[:2]), read_corpus(*files[2:])
    for name, pairs in zip(("validation", "test"), map(list, parts), strict=True):
        save(folder, f"{model}-{name}", random.Random(0).sample(pairs, len(pairs)))


def interface_strings(output: str, folder: str, godot: str) -> None:
    pairs = list(read_corpus(godot))
    save(folder, "godot-test", random.Random(0).sample(pairs, len(pairs)))


def shortlist(output: str, folder: str, model: str, skipped: int) -> None:
    translator = _load(model)
    pieces = translator.learn_shortlist(workloads.load(folder, f"{model}-validation")[skipped:])
    save(output, "pieces", pieces)
    Path(output, "vmap.txt").write_text(vocabulary_map(pieces, translator.tokenizer.pieces), "utf-8")


def export(output: str, folder: str, model: str, format: str, precision: str = "int8", **search: Any) -> None:
    """`format` is an export's, or "folder" for the Keras model itself."""
    if "shortlist" in search:
        search["shortlist"] = workloads.load(str(Path(folder, search["shortlist"])), "pieces")
    translator = _load(model, **search)
    if format == "folder":
        translator.save(output)
    else:
        translator.export(output, format, None if format == "savedmodel" else precision)


def their_t5(output: str, folder: str, precision: str, shortlist: str | None = None) -> None:
    """T5 as CTranslate2's own converter makes it."""
    import ctranslate2
    import huggingface_hub

    name, vmap = workloads.MODELS["t5"], shortlist and str(Path(folder, shortlist, "vmap.txt"))
    ctranslate2.converters.TransformersConverter(name).convert(output, vmap, precision, force=True)
    shutil.copy(huggingface_hub.hf_hub_download(name, "spiece.model"), Path(output, "sentencepiece.model"))


def _load(model: str, **search: Any) -> Translator:
    options = {"source_language": "en", "target_language": "de"} if model == "t5" else {"length_penalty": 0.6}
    return Translator.load(workloads.MODELS[model], **workloads.PLAIN_TEXT, **options, **search)


def _download(test_set: str) -> list[str]:
    return [sacrebleu.get_source_file(test_set, "en-de"), sacrebleu.get_reference_files(test_set, "en-de")[0]]
