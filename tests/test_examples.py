"""`examples/multi30k.py`, on a generated corpus under Multi30k's file names."""

import gzip
import runpy
import sys
from pathlib import Path

import pytest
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
