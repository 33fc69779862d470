import gzip
import io
import json
import sys

import pytest

from keras_transformer import Translator
from keras_transformer_cli import common, main


@pytest.fixture
def translate(translator, monkeypatch, capsys):
    """Runs the command on the shared translator, and gives its status, stdout and stderr."""

    def load(path, checkpoint, **options):
        return Translator(translator.model, translator.tokenizer, **options) if options else translator

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return main(["translate", "MODEL", *map(str, arguments)]), *capsys.readouterr()

    monkeypatch.setattr(Translator, "load", load)
    return run


def test_one_line_out_for_each_line_in(translate):
    text = "\ufeffRed dog runs.\r\n\n  \nBig\u2028cat\rsings.\nRed dog. Big cat."
    expected = "\ufeffRot hund rennt.\r\n\r\n\r\nGroß katze singt.\r\nRot hund. Groß katze.\r\n"
    assert translate("--no-protect", stdin=text.encode())[:2] == (0, expected)
    laid_out = translate(stdin=b"  - Red dog runs.\n \nBig cat.\tRed dog.\n")[1]
    assert laid_out == "  - Rot hund rennt.\n \nGroß katze.\tRot hund.\n"
    assert translate(stdin=b"") == (0, "", "")


def test_paragraphs_can_be_joined(translate):
    status, out, _ = translate("--join-lines", stdin=b"Red dog\nruns.\n\n- Big cat\n  sings.\n- Red dog.\n")
    assert (status, out) == (0, "Rot hund rennt.\n\n- Groß katze singt.\n- Rot hund.\n")


def test_warnings_are_given_for_each_line_and_summed_up(translate, tmp_path):
    (tmp_path / "terms.tsv").write_text("cat\tMieze\n")
    flags = ("--json", "--glossary", tmp_path / "terms.tsv", "--protected-patterns", "SKU-[0-9]+")
    _, out, err = translate(*flags, stdin=b"Red dog runs.\nBig cat sings.\nSKU-7 runs.\n")
    plain, term, code = map(json.loads, out.splitlines())
    assert plain["warnings"] == []
    assert "Mieze" in term["translation"] and "SKU-7" in code["translation"]
    assert [warning.split(":")[0] for warning in term["warnings"]] == ["put back"]
    assert "put back 2 (first in line 2)" in err


def test_splitting_can_be_turned_off(translate, translator):
    (whole,) = translator.translate(["Red dog. Big cat."], split_sentences=False)
    assert whole != "Rot hund. Groß katze."
    assert translate("--no-split-sentences", stdin=b"Red dog. Big cat.")[1] == whole + "\n"


@pytest.mark.parametrize(("name", "pack"), [("text", bytes), ("text.gz", gzip.compress)])
def test_a_file_can_be_translated_in_place(translate, tmp_path, name, pack):
    path = tmp_path / name
    path.write_bytes(pack("Big cat sings.\n".encode("utf-16-be")))
    assert translate("--input", path, "--output", path, "--encoding", "utf-16-be")[:2] == (0, "")
    written = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
    assert written == "Groß katze singt.\n".encode()
    assert list(tmp_path.iterdir()) == [path]


def test_an_interruption_leaves_the_old_output(translate, tmp_path, monkeypatch):
    translate_nbest = Translator.translate_nbest

    def fail_on_the_second_batch(self, lines, *arguments, **options):
        if lines == ["last"]:
            raise KeyboardInterrupt
        return translate_nbest(self, lines, *arguments, **options)

    monkeypatch.setattr(Translator, "translate_nbest", fail_on_the_second_batch)
    (tmp_path / "out").write_text("old")
    assert translate("--output", tmp_path / "out", stdin=b"\n" * 2000 + b"last")[0] == 130
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_long_work_shows_time_left_and_the_numbers_of_cut_lines(translate, monkeypatch):
    monkeypatch.setattr(common, "QUIET_SECONDS", 0)
    monkeypatch.setattr(common, "LOG_INTERVAL_SECONDS", 0)
    long = b"dog " * 1100 + b"\n"
    status, out, err = translate(stdin=b"Red dog.\n" + long + b"\n" * 2000 + long)
    assert (status, out.count("\n")) == (0, 2003)
    assert [line.split(":")[0] for line in err.splitlines() if "cut" in line] == ["Line 2", "Line 2003"]
    assert "2,003 lines of 2,003, 00:00 left\n" in err
    assert "\r" not in err


def test_the_beam_is_widened_for_a_longer_list(translate, translator):
    _, out, err = translate("--n-best", 6, stdin=b"Red dog.\n\n")
    first, blank = map(json.loads, out.splitlines())
    (expected,) = translator.translate_nbest(["Red dog."], beam_size=6)
    assert first["translations"] == [found.translation for found in expected]
    assert blank == {"translations": [""] * 6, "scores": [0] * 6, "truncated": False, "untranslated": False}
    assert "widened from 4 to 6" in err
