import pytest

from keras_transformer import InputError, Tokenizer
from keras_transformer.options.training import Configuration
from keras_transformer.training.corpora import Corpora


def pairs_for(**options):
    return list(Corpora(Configuration(**options)).for_training(None))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.tsv").write_text("Red dog.\tRot hund.\nOK\tOK\nBig cat.\tGroß katze.\n", "utf-8")
    (tmp_path / "b.tsv").write_text("Green bird.\tGrün vogel.\n", "utf-8")
    (tmp_path / "test.tsv").write_text("Red dog.\tRot hund.\n", "utf-8")


def test_test_data_is_kept_out_of_a_corpus_that_is_not_cleaned():
    pairs = pairs_for(corpus=[{"files": "a.tsv"}, {"files": "b.tsv", "clean": True}], exclude="test.tsv")
    assert [source for source, _ in pairs] == ["OK", "Big cat.", "Green bird."]


def test_a_corpus_that_cleaning_empties_is_refused_with_the_cause():
    with pytest.raises(InputError, match=r"1 for overlap.*nothing to train on"):
        pairs_for(train="b.tsv", clean=True, exclude="b.tsv", max_dropped=1.0)


def test_a_tag_that_is_written_in_the_corpus_is_one_token():
    tokenizer = Tokenizer.train([(">>fr<< Red dog.", "Chien rouge.")] * 20, 300)
    assert tokenizer.encode(">>fr<< Red dog.")[1:] == tokenizer.encode("Red dog.")
