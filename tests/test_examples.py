"""The examples that train, on generated corpora."""

import gzip
import re
import runpy
import sys
from pathlib import Path

import pytest
from serving_session import open_session
from toys import toy_corpus

from keras_transformer import Translator
from keras_transformer.options.model import PRESETS

EXAMPLE = Path(__file__).parent.parent / "examples" / "multi30k.py"


@pytest.mark.end_to_end
def test_the_multi30k_example_trains_exports_and_evaluates(tmp_path, monkeypatch, capsys):
    for name, size in (("train", 300), ("val", 5), ("test_2016_flickr", 3)):
        for language, lines in zip(("en", "de"), zip(*toy_corpus(size), strict=True), strict=True):
            (tmp_path / f"{name}.{language}.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    monkeypatch.setitem(PRESETS, "mini", {**PRESETS["mini"], "num_layers": 1})
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(tmp_path), "--epochs", "1"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLE))
    assert "savedmodels/en-de/1: BLEU" in capsys.readouterr().out
    assert Translator.load("savedmodels/en-de").model.hidden_dim == 128
    assert list(tmp_path.glob("logs/multi30k/train/events.*"))


@pytest.mark.end_to_end
def test_a_users_own_pipeline_ends_in_a_model_that_the_servers_loader_runs(tmp_path, capsys):
    lines = [f"{source}\t{target}\tgenerated\r\n" for source, target in toy_corpus(1500)]
    (tmp_path / "pairs.tsv").write_bytes("".join(lines).encode("utf-8-sig"))
    example = runpy.run_path(str(EXAMPLE.with_name("own_pipeline.py")))
    example["SIZES"].update(num_layers=1, hidden_dim=48, intermediate_dim=48, dropout=0.0)
    translator = example["main"]([str(tmp_path / "pairs.tsv"), str(tmp_path / "served"), "--epochs", "16"])
    printed = capsys.readouterr().out
    assert "masked_accuracy" in printed
    assert float(re.search(r"BLEU on 150 held-out pairs: ([\d.]+)", printed)[1]) > 90

    texts = ["Green dog runs here.", "- Big <b>cat</b> sings.\n- Red bird."]
    with open_session(tmp_path / "served" / "1") as session:
        served = session.run("translate", text=texts)["translation"]
    assert served == translator.translate(texts)
    assert served == ["grün hund rennt hier .", "- groß <b>katze</b> singt .\n- rot vogel ."]
