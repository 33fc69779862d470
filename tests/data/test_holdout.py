import pytest
from corpus_files import as_tsv, write

from keras_transformer.data.corpus import read_corpus
from keras_transformer.data.holdout import hold_out
from keras_transformer.errors import InputError


def numbered(count, sources=None):
    return [(f"source {number % (sources or count)}", f"target {number}") for number in range(count)]


@pytest.mark.parametrize(("count", "held"), [(2, 1), (9, 1), (200, 10), (21_000, 1000)])
def test_default_size(count, held):
    assert len(hold_out(numbered(count))[1]) == held


def test_the_sides_share_no_source_and_lose_no_pair():
    pairs = numbered(600, sources=250) + [("Yes.", "Ja.")] * 100
    train, valid = hold_out(iter(pairs), size=50)
    assert 48 <= len(valid) <= 50
    assert sorted([*train, *valid]) == sorted(pairs)
    assert not {source for source, _ in train} & {source for source, _ in valid}


def test_the_split_depends_on_the_seed_alone():
    pairs = numbered(400)
    assert hold_out(pairs, seed=1)[1] == hold_out(pairs[::-1], seed=1)[1] != hold_out(pairs, seed=2)[1]


def test_two_much_repeated_sources_are_split():
    train, valid = hold_out(numbered(100, sources=2))
    assert (len(list(train)), len(valid)) == (50, 5)


def test_empty_pairs_are_forwarded(tmp_path):
    train, _ = hold_out(read_corpus(write(tmp_path, "a.tsv", as_tsv([*numbered(5), ("alone", "")]))))
    assert (len(list(train)), train.empty_pairs) == (4, 1)


def test_impossible_splits_are_reported():
    with pytest.raises(InputError, match=r"at least 2 different source.*--valid"):
        hold_out(numbered(10, sources=1))
    for size in (0, 10):
        with pytest.raises(InputError, match="`size` must be"):
            hold_out(numbered(10), size=size)
