"""`evaluate`, `score`, `export` and `attention`, and the mistakes that all commands on a model refuse."""

import json
import sys
from pathlib import Path
from unittest import mock

import pytest

from keras_transformer import InputError, Translator
from keras_transformer.evaluation import score_translations
from keras_transformer_cli import common, engines, main

SOURCES = ["Red dog runs here.", "Big cat sings today.", "Green bird sings."]
TARGETS = ["Rot hund rennt hier.", "Groß katze singt heute.", "Ein\u2028Vogel."]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(common, "PAIRS_PER_PART", 2)
    Path("en").write_text("\n".join(["No target.", *SOURCES]), encoding="utf-8")
    Path("de").write_text("\n".join(["", *TARGETS]), encoding="utf-8")
    Path("short").write_text("Hund.\n")
    Path("binary").write_bytes(b"Dog.\n\x01\x02\0\x03")
    Path("latin").write_bytes(b"Dog.\n" * 3000 + b"Gr\xfcn.\n")


def test_evaluate(model_folder, translator, capsys):
    expected = score_translations(translator.translate(SOURCES), TARGETS)
    assert 0 < expected.bleu < 100
    assert main(["evaluate", str(model_folder), "en", "de", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == {"bleu": expected.bleu, "chrf": expected.chrf, "signature": expected.signature}
    assert "left out: 1." in err
    assert main(["evaluate", str(model_folder), "en", "de"]) == 0
    assert capsys.readouterr().out.startswith(f"BLEU {expected.bleu:.2f}\nchrF {expected.chrf:.2f}\n")


def test_score_writes_each_pair_on_a_line_of_its_own(model_folder, translator):
    assert main(["score", str(model_folder), "en", "de", "--output", "scores"]) == 0
    rows = [json.loads(line) for line in Path("scores").read_text(encoding="utf-8").splitlines()]
    assert [(row["source"], row["target"]) for row in rows] == list(zip(SOURCES, TARGETS, strict=True))
    expected = [score.log_probability for score in translator.score(SOURCES, TARGETS)]
    assert [row["log_probability"] for row in rows] == pytest.approx(expected, abs=1e-4)


def test_export_prints_the_version_and_stores_its_options(model_folder, capsys):
    flags = ["--beam-size", "1", "--length-penalty", "0", "--max-row-tokens", "99", "--no-split-sentences"]
    flags.append("--no-protect")
    served = Path("a [1] *? %s \\ é犬")  # TensorFlow would take it for a pattern.
    assert main(["export", str(model_folder), str(served), *flags]) == 0
    assert capsys.readouterr().out == f"{served / '1'}\n"
    stored = vars(Translator.load(served).options)
    expected = {"beam_size": 1, "length_penalty": 0, "max_row_tokens": 99, "split_sentences": False}
    assert stored.items() >= {**expected, "protect": False}.items()


def test_engines_compares_those_that_are_installed(model_folder, monkeypatch, capsys):
    monkeypatch.setattr(engines, "_in_new_process", engines._trial)
    monkeypatch.setattr(engines, "logger", mock.Mock())
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    Path("sentences").write_text("\n\n".join(SOURCES))
    flags = ["--input", "sentences", "--rounds", "1", "--engine", "eager", "--beam-size", "1", "--no-protect"]
    assert main(["engines", str(model_folder), *flags, "--quantization", "float32", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["lines"] == 3
    assert [(row["engine"], row["share_equal"]) for row in report["engines"]] == [
        ("Keras", 1),
        ("CTranslate2", 1),
    ]
    assert "pip install 'ai-edge-litert" in report["left_out"]["LiteRT"]


@pytest.mark.end_to_end
def test_engines_names_the_fastest(model_folder, capsys):
    assert main(["engines", str(model_folder), "--input", "en", "--rounds", "1", "--no-protect"]) == 0
    _, *rows, _, for_many, _ = capsys.readouterr().out.splitlines()
    rates = {row.split()[0]: float(row[20:29].replace(",", "")) for row in rows}
    assert list(rates) == ["Keras", "LiteRT", "CTranslate2"]
    assert max(rates, key=rates.get).lower() in for_many.lower()


@pytest.mark.parametrize(
    "command",
    [
        "translate M --input en",
        "evaluate M en de",
        "score M en de",
        "export M out",
        "attention M Dog. --output a.html",
    ],
)
def test_the_checkpoint_is_passed_on(monkeypatch, command):
    monkeypatch.setattr(Translator, "load", load := mock.Mock(side_effect=InputError("stop")))
    assert main([*command.split(), "--checkpoint", "last"]) == 2
    load.assert_called_once_with("M", "last")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("translate M --input absent", "absent does not exist"),
        ("translate M --input .", "is a folder, so --output must"),
        ("translate M --input binary", "binary, line 2: this is binary data"),
        ("translate M --input latin", "latin, line 3001: this is not UTF-8"),
        ("translate M --input en --encoding nonsense", "a text encoding"),
        ("translate M --input en --output .", "is a folder"),
        ("translate M --input en --output de/out", "Cannot write de/out: part of its path is a file"),
        ("translate M --input en --beam-size 0", "beam_size=0"),
        ("translate M --input en --n-best 0", "n_best=0"),
        ("evaluate M en absent", "absent does not exist"),
        ("evaluate M en de --length-penalty nan", "length_penalty=nan"),
        ("score M en short", "short"),
        ("export M en", "en is a file"),
        ("export M out --quantization int8", "needs the format litert or ctranslate2"),
        ("engines M --input absent", "absent does not exist"),
        ("engines M --input en --rounds 0", "rounds=0"),
        ("attention M Dog. --output a.gif", "must end in"),
    ],
)
def test_a_mistake_gets_one_message_before_the_model_is_loaded(monkeypatch, capsys, command, message):
    monkeypatch.setattr(Translator, "load", mock.Mock(side_effect=AssertionError("loaded")))
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("keras-transformer: error: ")
    assert message in err
