"""What the first release stored must open with equal outputs, and its runs must resume."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

from keras_transformer import Tokenizer, Translator
from keras_transformer_cli import main

FIXTURES = Path(__file__).parent / "v1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
TEXTS = ["Red dog runs.", "Big cat sings here. Bird runs today.", "Grün 两"]
IDS = (np.array([[5, 6, 7, 3], [9, 4, 0, 0]], "int32"), np.array([[2, 7, 5], [2, 8, 4]], "int32"))


def test_tokenizer():
    assert Tokenizer.load(FIXTURES / "tokenizer").encode(TEXTS) == EXPECTED["tokenizer"]


@pytest.mark.parametrize("name", ["model", "marian", "adam", "muon"])
def test_a_folder_translates_and_scores_as_it_did(name):
    translator = Translator.load(FIXTURES / name, stop_loops=False)  # The barely trained ones loop.
    assert translator.translate(TEXTS, protect=False) == EXPECTED[name]["translations"]
    # The last text has a character that the models lost, and that protection now keeps.
    assert translator.translate(TEXTS[:-1]) == EXPECTED[name]["translations"][:-1]
    scores = [score.log_probability for score in translator.score(TEXTS, TEXTS[::-1])]
    assert_allclose(scores, EXPECTED[name]["scores"], rtol=1e-4)


@pytest.mark.parametrize("name", ["transformer.keras", "untied.keras", "functional.keras"])
def test_a_keras_file_computes_what_it_did(name):
    assert_allclose(keras.saving.load_model(FIXTURES / name)(IDS)[..., :8], EXPECTED[name], atol=1e-4)


def test_a_keras_file_keeps_its_optimizer_and_its_step():
    model = keras.saving.load_model(FIXTURES / "transformer.keras")
    assert model.step == int(model.optimizer.iterations) == EXPECTED["step"]


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_run_stopped_in_mid_epoch_ends_as_an_unbroken_one_did(optimizer, tmp_path, monkeypatch, capsys):
    shutil.copytree(FIXTURES / optimizer, tmp_path / "run")
    shutil.copy(FIXTURES / "pairs.tsv", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--train", "pairs.tsv", "--output", "run", "--optimizer", optimizer]) == 0
    assert "Resumed from step 5" in capsys.readouterr().err

    weights = Translator.load("run", "last").model.named_weights()
    for name, expected in safetensors.numpy.load_file(FIXTURES / f"{optimizer}.final").items():
        # The bias of a key has no effect, so its gradient is rounding noise, which Adam scales up.
        if not name.endswith("key/bias"):
            assert_allclose(weights[name].numpy(), expected, atol=1e-4, err_msg=name)


def test_a_run_whose_corpus_reads_differently_goes_on_with_its_tokens(tmp_path, monkeypatch, capsys):
    shutil.copytree(FIXTURES / "adam", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    pairs = (FIXTURES / "pairs.tsv").read_text()
    Path("pairs.tsv").write_text(pairs.replace("dog", "{animal}"))
    assert main(["train", "--output", "run"]) == 0
    messages = capsys.readouterr().err
    assert "Resumed from step 5" in messages and "tokens that it has cached" in messages
    assert "not comparable" in messages
    name, expected = max(
        safetensors.numpy.load_file(FIXTURES / "adam.final").items(), key=lambda item: item[1].size
    )
    assert_allclose(Translator.load("run", "last").model.named_weights()[name].numpy(), expected, atol=1e-4)

    Path("pairs.tsv").write_text("a.com\tb.com\n" * 9)
    assert main(["train", "--output", "run"]) == 0
    messages = capsys.readouterr().err
    assert "a new run would be refused" in messages and "Resumed from step 12" in messages
    Path("other.tsv").write_text(pairs.replace("dog", "wolf"))
    assert main(["train", "--output", "run", "--train", "other.tsv"]) == 2
    assert "the corpus has changed" in capsys.readouterr().err


def test_a_fine_tuning_run_of_an_imported_model_goes_on(tmp_path, monkeypatch, capsys):
    shutil.copytree(FIXTURES / "tuned", tmp_path / "run")
    shutil.copy(FIXTURES / "pairs.tsv", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--output", "run", "--position-layout", "halves"]) == 0
    assert "Resumed from step 1: the run is already complete" in capsys.readouterr().err
