"""Writes what the first release stored, and what it computed from that, for `test_v1.py`.

The files in `v1/` are its output under commit fb0feea, and are never written again. All text is generated.

    PYTHONPATH=CHECKOUT:CHECKOUT/tests python write_v1.py v1
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import keras
import marian_models
import numpy as np
import reference
from toys import toy_corpus

from keras_transformer import Transformer, Translator, import_marian, layers, make_dataset
from keras_transformer.callbacks import TrainingCurves
from keras_transformer_cli import main

TEXTS = ["Red dog runs.", "Big cat sings here. Bird runs today.", "Grün 两"]
IDS = (np.array([[5, 6, 7, 3], [9, 4, 0, 0]], "int32"), np.array([[2, 7, 5], [2, 8, 4]], "int32"))
RUN = (
    "train --train pairs.tsv --vocabulary-size 300 --num-layers 1 --hidden-dim 16 --num-heads 2 "
    "--intermediate-dim 16 --batch-tokens 200 --steps 12 --checkpoint-every 100 --average-checkpoints 1 "
    "--dropout 0.1 --token-dropout 0.1 --learning-rate 0.01"
)


def results(translator):
    return {
        "translations": translator.translate(TEXTS),
        "scores": [score.log_probability for score in translator.score(TEXTS, TEXTS[::-1])],
    }


def write_run(optimizer, scratch):
    """A run that SIGTERM stopped at step 5, and the weights at the end of an unbroken one."""
    arguments = [*RUN.split(), "--optimizer", optimizer, "--output"]
    main([*arguments, f"{scratch}/{optimizer}"])
    shutil.copy(f"{scratch}/{optimizer}/checkpoints/step-00000012/weights.safetensors", f"{optimizer}.final")

    def stop_at_step_5(self, batch, logs=None):
        if self.model.step == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    with mock.patch.object(TrainingCurves, "on_train_batch_begin", stop_at_step_5):
        try:
            main([*arguments, optimizer])
        except SystemExit:
            tidy(optimizer)
    return results(Translator.load(optimizer))


def write_fine_tuning():
    """A finished run whose model has options that `resolved.toml` did not list."""
    main(["train", "--train", "pairs.tsv", "--init-from", "marian", "--steps", "1", "--output", "tuned"])
    tidy("tuned")


def tidy(run):
    shutil.rmtree(f"{run}/logs")
    Path(run, ".lock").unlink()
    resolved = Path(run, "resolved.toml")
    resolved.write_text(resolved.read_text().replace(f"{Path.cwd()}/", ""))


def write_model_folder():
    tokenizer = Translator.load("adam").tokenizer
    tokenizer.save("tokenizer")
    model = Transformer(tokenizer.vocabulary_size, 1, 16, 2, 16, 0.0, True, recipe="small_corpus")
    model.fit(make_dataset(toy_corpus(2000), tokenizer, batch_tokens=300), epochs=3, verbose=0)
    Translator(model, tokenizer, beam_size=3, length_penalty=1.0).save("model")
    model.save("transformer.keras")
    return {
        "tokenizer": tokenizer.encode(TEXTS),
        "model": results(Translator.load("model")),
        "transformer.keras": model(IDS).numpy()[..., :8].tolist(),
        "step": model.step,
    }


def write_functional():
    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    embed = layers.SinusoidalPositionalEmbedding(10, 8, position_layout="halves")
    memory = layers.EncoderBlock(2, 6)(layers.Encoder(1, 2, 6, 0.1, "gelu", True)(embed(source)))
    hidden = layers.DecoderBlock(2, 6)(layers.Decoder(2, 2, 6)(embed(target), memory), memory)
    hidden = layers.Residual(layers.MultiHeadAttention(2, 3, 5, 0.1, False))(hidden, memory)
    model = reference.randomize(keras.Model((source, target), layers.FeedForward(4, "tanh")(hidden)))
    model.save("functional.keras")
    return model(IDS).numpy().tolist()


def write_untied():
    options = {"tie_embeddings": False, "output_bias": True, "num_decoder_layers": 2, "activation": "silu"}
    model = reference.randomize(Transformer(10, 1, 8, 2, 6, **options))
    model.save("untied.keras")
    return model(IDS).numpy()[..., :8].tolist()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    keras.utils.set_random_seed(0)
    Path("pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in toy_corpus(160)))
    with tempfile.TemporaryDirectory() as scratch:
        expected = {optimizer: write_run(optimizer, scratch) for optimizer in ("adam", "muon")}
        marian_models.write_trained(Path(scratch, "marian"))
        expected["marian"] = results(import_marian(Path(scratch, "marian"), "marian"))
    expected |= {
        **write_model_folder(),
        "functional.keras": write_functional(),
        "untied.keras": write_untied(),
    }
    write_fine_tuning()
    Path("expected.json").write_text(json.dumps(expected))
