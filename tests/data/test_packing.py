import numpy as np
import pytest

from keras_transformer.data.layout import one_pair_a_row, pack, widths_for


def packed(lengths, seed=0):
    return pack(lengths, np.random.default_rng(seed), widths_for(lengths, lengths.max(axis=0)))


def sentence_like(count):
    generator = np.random.default_rng(0)
    source = generator.lognormal(2.6, 0.35, count)
    return np.stack([source, source * generator.lognormal(0.1, 0.15, count)], axis=1).astype(np.int32) + 2


@pytest.mark.parametrize(
    "lengths",
    [
        sentence_like(2000),
        np.array([[2, 2]]),
        np.full((100, 2), 7),
        np.array([[257, 2], [2, 257], *[[3, 3]] * 50]),
        np.random.default_rng(0).integers(2, 60, (300, 2)),
    ],
)
def test_every_pair_is_in_exactly_one_row_where_it_fits(lengths):
    for rows in (packed(lengths), one_pair_a_row(len(lengths), lengths.max(axis=0))):
        assert sorted(rows.pairs) == list(range(len(lengths)))
        assert rows.splits[0] == 0 and rows.splits[-1] == len(lengths) and np.diff(rows.splits).min() > 0
        assert (np.add.reduceat(lengths[rows.pairs], rows.splits[:-1]) <= rows.widths).all()


def test_rows_hold_little_padding():
    lengths = sentence_like(20_000)
    rows = packed(lengths)
    assert lengths.sum() / (rows.size * sum(rows.widths)) > 0.9


def test_the_seed_chooses_the_neighbours():
    first, again, other = (packed(sentence_like(500), seed).pairs for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
