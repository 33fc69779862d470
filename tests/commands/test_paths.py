"""Every command with paths that a library could take for a pattern, a format string or a URL."""

import shutil
import sys
import tempfile
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
import tensorflow as tf
from corpus_files import PAIRS, WRITERS, as_tsv, write
from toys import toy_corpus

from keras_transformer import Translator, read_corpus
from keras_transformer_cli import main

# Only Linux takes a name that is not UTF-8.
AWKWARD = "a [1] *? %s %20 {b} #'\"\\ é犬😀" + ("\udce9" if sys.platform == "linux" else "")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / AWKWARD).mkdir()
    return tmp_path / AWKWARD


@pytest.fixture
def command(capsys):
    def run(*arguments):
        status, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert status == 0, printed.err
        return printed

    return run


def test_every_format_of_corpus(folder, command):
    for writer in WRITERS.values():
        paths = [write(folder, name, text) for name, text in writer(PAIRS).items()]
        assert list(read_corpus(*paths, source_language="en" if len(paths) == 1 else None)) == PAIRS
    with (folder / "[a].parquet").open("wb") as file:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"source": "a", "target": "b"}]), file)
    book = openpyxl.Workbook()
    for row in (("source", "target"), ("a", "b")):
        book.active.append(row)
    book.save(folder / "[a].xlsx")
    for name in ("[a].parquet", "[a].xlsx"):
        assert "1 pair" in command("inspect", folder / name).out


def test_the_commands_that_read_an_export(folder, export_folder, command):
    model = shutil.copytree(export_folder, folder / "[model]")
    source, target = write(folder, "[en]", "Red dog runs here.\n"), folder / "[de]"
    command("translate", model, "--input", source, "--output", target)
    assert target.read_text() == "Rot hund rennt hier.\n"
    assert command("evaluate", model, source, target).out.startswith("BLEU 100.00")
    command("score", model, source, target, "--output", folder / "[scores].gz")
    command("attention", model, "Red dog.", "--output", folder / "[a].html")
    command(
        "translate", model, "--input", write(folder, "[en].md", "# Dog\n"), "--output", folder / "[de].md"
    )
    assert all((folder / name).stat().st_size for name in ("[scores].gz", "[a].html", "[de].md"))


def test_an_export_opens_although_the_temporary_folder_is_awkward_too(folder, export_folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    Translator.load(shutil.copytree(export_folder, folder / "model"))


@pytest.mark.filterwarnings("ignore:Even though the `tf.config.experimental_run_functions")
@pytest.mark.usefixtures("stand_in_translator")
def test_training_and_resuming(folder, model_folder, command, request):
    tf.config.run_functions_eagerly(True)
    request.addfinalizer(lambda: tf.config.run_functions_eagerly(False))
    # A run remembers its inputs in TOML, which is UTF-8.
    start = shutil.copytree(model_folder, folder.with_name(f"{AWKWARD[:-1]} start"))
    corpus, run = write(start, "[toy].tsv", as_tsv(toy_corpus(12))), folder / "[run]"
    command("train", "--train", corpus, "--init-from", start, "--output", run, "--steps", 1)
    assert "Resumed from step 1" in command("train", "--output", run, "--steps", 2).err
    command("export", run, folder / "[fast]", "--format", "ctranslate2")
    assert (folder / "[fast]/model.bin").is_file()


def test_cleaning(folder, command):
    command("clean", write(folder, "[toy].tsv", as_tsv(toy_corpus(12))), "--output", folder / "[kept].jsonl")
    assert list(read_corpus(folder / "[kept].jsonl"))


def test_importing(folder, built_once, command):
    from marian_models import write_trained

    theirs = shutil.copytree(built_once("marian", write_trained), folder / "[theirs]")
    command("import", theirs, folder / "[ours]")
    assert Path(folder, "[ours]/weights.safetensors").is_file()
