import argparse
from unittest import mock

import pytest

from keras_transformer import InputError, Translator
from keras_transformer_cli import translating


@pytest.fixture
def load(monkeypatch, attention):
    """Stands in for `Translator.load`."""
    load = mock.Mock()
    load.return_value.attention.return_value = attention
    monkeypatch.setattr(Translator, "load", load)
    return load


def arguments(output, kind=None, layer=None, word=None):
    options = {"output": output, "kind": kind, "layer": layer, "word": word}
    return argparse.Namespace(model="model", checkpoint=None, ensemble=[], sentence="Hi.", **options)


def test_saves_the_picture_and_prints_the_translation(load, attention, tmp_path, capsys):
    options = {"kind": "decoder", "layer": 1, "word": "Skater"}
    translating.attention(arguments(tmp_path / "page.html", **options))
    load.return_value.attention.assert_called_once_with("Hi.")
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == attention.html(**options)
    assert capsys.readouterr().out == "Ein Skater springt.\n"


def test_refuses_a_wrong_suffix_before_loading(load):
    with pytest.raises(InputError, match="must end in"):
        translating.attention(arguments("picture.gif"))
    load.assert_not_called()
