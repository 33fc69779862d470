"""Writes what the second release stored, and what it computed from that, for `test_v2.py`.

The files in `v2/` are its output under commit d94e1a4, and are never written again. All text is generated.

    PYTHONPATH=CHECKOUT:CHECKOUT/tests python write_v2.py v2
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import ctranslate2
import keras
import numpy as np
import reference
from toys import VARIANTS, toy_corpus, toy_model

import keras_transformer
from keras_transformer import Tokenizer, Transformer, Translator, clean_corpus, layers, make_dataset
from keras_transformer.callbacks import TrainingCurves
from keras_transformer_cli import main

TEXTS = ["Red dog runs.", "Big cat sings here. Bird runs today.", "Green bird sings."]
IDS = (np.array([[5, 6, 7, 3], [9, 4, 0, 0]], "int32"), np.array([[2, 7, 5], [2, 8, 4]], "int32"))
PAIRS = toy_corpus(160, seed=1)
RUN = (
    "train --train pairs.tsv --init-from model --lora-rank 2 --batch-tokens 200 --steps 12 --warmup-steps 2 "
    "--checkpoint-every 100 --average-checkpoints 1 --dropout 0.1 --learning-rate 0.01 --output"
)


def results(folder):
    translator = Translator.load(folder)
    return {
        "translations": translator.translate(TEXTS),
        "scores": [score.log_probability for score in translator.score(TEXTS, TEXTS[::-1])],
    }


def write_model_folders():
    """A model with a task prefix, a shortlist and a glossary; and an ensemble of it with its int8 copy."""
    tokenizer = Tokenizer.train(toy_corpus(2000), 360).with_prefix("today here: ")
    model = toy_model(tokenizer.vocabulary_size, recipe="small_corpus", normalize_first=True)
    model.fit(make_dataset(toy_corpus(4000), tokenizer, batch_tokens=300), epochs=6, verbose=0)
    Translator(model, tokenizer).save("plain")
    main(["shortlist", "plain", "pairs.tsv", "--size", "40", "--output", "shortlist.json"])
    options = {"shortlist": "shortlist.json", "glossary": {"cat": "Kater"}, "beam_size": 3}
    Translator(model, tokenizer, **options).save("model")
    quantized = Translator.load("plain").model
    quantized.quantize("int8")
    Translator([model, quantized], tokenizer).save("ensemble")
    shutil.rmtree("plain")
    return {name: results(name) for name in ("model", "ensemble")}


def write_lora_run(scratch):
    """A run that SIGTERM stopped at step 5, and the weights at the end of an unbroken one."""
    main([*RUN.split(), f"{scratch}/lora"])
    shutil.copy(f"{scratch}/lora/checkpoints/step-00000012/weights.safetensors", "lora.final")

    def stop_at_step_5(self, batch, logs=None):
        if self.model.step == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    with mock.patch.object(TrainingCurves, "on_train_batch_begin", stop_at_step_5):
        try:
            main([*RUN.split(), "lora"])
        except SystemExit:
            shutil.rmtree("lora/logs")
    Path("lora/.lock").unlink()
    resolved = Path("lora/resolved.toml")
    resolved.write_text(resolved.read_text().replace(f"{Path.cwd()}/", ""))
    return {"lora": results("lora/checkpoints/step-00000005")}


def write_exports():
    translator = Translator.load("model")
    translator.export("litert", format="litert")
    translator.export("litert-int8", format="litert", quantization="int8")
    translator.export("ctranslate2", format="ctranslate2")
    tokenizer = translator.tokenizer
    sources = [[tokenizer.pieces[i] for i in tokenizer.prefix_ids + ids] for ids in tokenizer.encode(TEXTS)]
    found = ctranslate2.Translator("ctranslate2").translate_batch(sources, beam_size=1)
    return {
        **{name: results(name) for name in ("litert", "litert-int8")},
        "ctranslate2": [result.hypotheses[0] for result in found],
    }


def write_scores():
    """Every fifth pair has the target of its neighbour, so that the model's score drops some."""
    pairs = [(source, PAIRS[i - (i % 5 == 0)][1]) for i, (source, _) in enumerate(PAIRS[:40])]
    kept = clean_corpus(pairs, translator=Translator.load("model"), min_score=-2.0, cache="scores")
    return {"cleaning": [[*pair, reason] for pair, reason in kept.verdicts()]}


def write_keras_files():
    def transformer(**options):
        sizes = {"num_layers": 1, "hidden_dim": 8, "num_heads": 2, "intermediate_dim": 6}
        return reference.randomize(Transformer(10, **{**sizes, **options}))

    models = {name: transformer(**options) for name, options in VARIANTS.items()}
    models["lora"] = transformer(lora_rank=2, tie_output=False)
    models["int8"] = transformer()
    models["int8"].quantize("int8")

    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    embed = layers.TokenEmbedding(10, 8)
    memory = layers.Encoder(1, 2, 6, **VARIANTS["relative"])(embed(source))
    hidden = layers.Decoder(1, 2, 6, **VARIANTS["rotary"])(layers.LearnedPositions(9)(embed(target)), memory)
    models["functional_int8"] = reference.randomize(keras.Model((source, target), hidden))
    models["functional_int8"].quantize("int8")

    for name, model in models.items():
        model.save(f"{name}.keras")
    return {f"{name}.keras": model(IDS).numpy().tolist() for name, model in models.items()}


if __name__ == "__main__":
    print("Writing with", keras_transformer.__file__)
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    keras.utils.set_random_seed(0)
    Path("pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS))
    with tempfile.TemporaryDirectory() as scratch:
        expected = write_keras_files() | write_model_folders() | write_scores() | write_lora_run(scratch)
    Path("expected.json").write_text(json.dumps(expected | write_exports()))
