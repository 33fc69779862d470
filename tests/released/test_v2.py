"""What the second release stored must open with equal outputs, and its runs must resume."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

from keras_transformer import InputError, Tokenizer, Translator, clean_corpus
from keras_transformer_cli import main

FIXTURES = Path(__file__).parent / "v2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
TEXTS = ["Red dog runs.", "Big cat sings here. Bird runs today.", "Green bird sings."]
IDS = (np.array([[5, 6, 7, 3], [9, 4, 0, 0]], "int32"), np.array([[2, 7, 5], [2, 8, 4]], "int32"))


@pytest.mark.parametrize("name", ["model", "ensemble", "lora", "litert", "litert-int8"])
def test_a_folder_translates_and_scores_as_it_did(name):
    translator = Translator.load(FIXTURES / name, "last" if name == "lora" else None)
    assert translator.translate(TEXTS) == EXPECTED[name]["translations"]
    scores = [score.log_probability for score in translator.score(TEXTS, TEXTS[::-1])]
    # LiteRT's int8 kernels round differently from one processor to another.
    assert_allclose(scores, EXPECTED[name]["scores"], rtol=1e-2 if name == "litert-int8" else 1e-4)


@pytest.mark.parametrize("name", ["model", "litert"])
def test_a_folder_keeps_its_prefix_and_its_options(name):
    translator = Translator.load(FIXTURES / name)
    assert translator.tokenizer.prefix == "today here: "
    assert translator.options.beam_size == 3
    assert dict(translator.options.glossary) == {"cat": "Kater"}
    pieces = json.loads((FIXTURES / "shortlist.json").read_text())["shortlist"]
    assert list(translator.options.shortlist) == pieces


def test_a_shortlist_file_opens():
    translator = Translator.load(FIXTURES / "ensemble", shortlist=FIXTURES / "shortlist.json")
    assert translator.options.shortlist == Translator.load(FIXTURES / "model").options.shortlist


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".keras")])
def test_a_keras_file_computes_what_it_did(name):
    assert_allclose(keras.saving.load_model(FIXTURES / name)(IDS), EXPECTED[name], atol=1e-4)


def test_a_lora_run_stopped_in_mid_epoch_ends_as_an_unbroken_one_did(tmp_path, monkeypatch, capsys):
    shutil.copytree(FIXTURES / "lora", tmp_path / "run")
    shutil.copy(FIXTURES / "pairs.tsv", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--output", "run"]) == 0
    messages = capsys.readouterr().err
    assert "Resumed from step 5" in messages and "WARNING" not in messages

    weights = Translator.load("run", "last").model.named_weights()
    final = safetensors.numpy.load_file(FIXTURES / "lora.final")
    stopped = safetensors.numpy.load_file(FIXTURES / "lora/checkpoints/step-00000005/weights.safetensors")
    assert weights.keys() == final.keys()
    assert max(np.abs(final[name] - stopped[name]).max() for name in final) > 1e-2
    for name, expected in final.items():
        assert_allclose(weights[name].numpy(), expected, atol=1e-4, err_msg=name)


def test_a_ctranslate2_export_and_its_tokenizer_open():
    import ctranslate2

    tokenizer = Tokenizer.load(FIXTURES / "ctranslate2")
    sources = [[tokenizer.pieces[i] for i in tokenizer.prefix_ids + ids] for ids in tokenizer.encode(TEXTS)]
    found = ctranslate2.Translator(str(FIXTURES / "ctranslate2")).translate_batch(sources, beam_size=1)
    assert [result.hypotheses[0] for result in found] == EXPECTED["ctranslate2"]


def test_a_ctranslate2_export_opens_as_a_translator(tmp_path):
    """It was exported from "model", and kept that model's prefix and shortlist, but no other option."""
    exported, model = Translator.load(FIXTURES / "ctranslate2"), Translator.load(FIXTURES / "model")
    assert set(exported.options.shortlist) == set(model.options.shortlist)
    assert (
        exported.translate(TEXTS, beam_size=3, glossary={"cat": "Kater"}) == EXPECTED["model"]["translations"]
    )
    scores = [score.log_probability for score in exported.score(TEXTS, TEXTS[::-1])]
    assert_allclose(scores, EXPECTED["model"]["scores"], rtol=1e-4)

    today = Translator.load(model.export(tmp_path / "today", "ctranslate2")).model
    assert (exported.model.max_length, exported.model.cache_bytes_per_token) == (
        today.max_length,
        today.cache_bytes_per_token,
    )
    assert exported.model.files["model.bin"] == today.files["model.bin"]

    copy = shutil.copytree(FIXTURES / "ctranslate2", tmp_path / "cut")
    (copy / "model.bin").write_bytes((copy / "model.bin").read_bytes()[:-5])
    with pytest.raises(InputError, match="is damaged"):
        Translator.load(copy)


def test_cleaning_finds_its_cached_scores(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "scores", tmp_path / "scores")
    translator = Translator.load(FIXTURES / "model")
    monkeypatch.setattr(Translator, "score", lambda *_, **__: pytest.fail("The pairs were scored again."))
    pairs = [(source, target) for source, target, _ in EXPECTED["cleaning"]]
    kept = clean_corpus(pairs, translator=translator, min_score=-2.0, cache=tmp_path / "scores")
    assert [[*pair, reason] for pair, reason in kept.verdicts()] == EXPECTED["cleaning"]
    assert kept.kept and kept.dropped["score"]
