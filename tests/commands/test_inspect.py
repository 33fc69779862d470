import argparse

import pytest
from corpus_files import PAIRS, as_csv, write

from keras_transformer.errors import InputError
from keras_transformer_cli.corpora import inspect


def arguments(*corpus, **changes):
    unset = ["valid", "source_language", "target_language", "columns", "corpus_format", "encoding"]
    defaults = dict.fromkeys(unset) | {"reverse": False, "max_length": 256}
    return argparse.Namespace(corpus=list(corpus), **defaults | changes)


def test_the_options_reach_both_corpora(tmp_path, capsys):
    path = str(write(tmp_path, "a.dat", as_csv(("7", *pair) for pair in PAIRS).encode("cp1252")))
    options = {"columns": "2, 3", "reverse": True, "corpus_format": "csv", "encoding": "cp1252"}
    inspect(arguments(path, valid=[path], **options))
    output = capsys.readouterr().out
    assert "1 source: Ein Hund läuft.\n    target: A dog runs." in output
    assert "3 of 3 validation pairs share both sides" in output


def test_three_files_are_not_a_corpus():
    with pytest.raises(InputError, match="Received 3: a, b, c"):
        inspect(arguments("a", "b", "c"))
