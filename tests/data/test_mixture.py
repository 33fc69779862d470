from collections import Counter

import numpy as np
import pytest
from batch_reading import read_pairs
from toys import toy_corpus

from keras_transformer import InputError, Tokenizer, hold_out, make_dataset, mix
from keras_transformer.data import dataset as dataset_module

PAIRS = sorted(set(toy_corpus(800)))
LARGE, SMALL = PAIRS[:-50], PAIRS[-50:]
BACKWARD = [(target, source) for source, target in PAIRS]


def test_without_weights_a_mixture_is_its_corpora_in_a_row(tokenizer):
    mixed, joined = (make_dataset(each, tokenizer) for each in (mix([iter(LARGE), SMALL]), PAIRS))
    assert read_pairs(mixed, tokenizer) == read_pairs(joined, tokenizer)


def test_weights_are_shares_and_no_pair_repeats_before_its_corpus_is_used_up(tokenizer):
    dataset = make_dataset(mix([LARGE, SMALL], weights=[1, 3]), tokenizer, batch_tokens=400)
    seen = Counter()
    for _ in range(5):
        epoch = read_pairs(dataset, tokenizer)
        assert len(epoch) == len(PAIRS)
        assert sum(pair in SMALL for pair in epoch) / len(epoch) == pytest.approx(0.75, abs=0.002)
        assert sum(pair in SMALL for pair in epoch[:150]) / 150 == pytest.approx(0.75, abs=0.15)
        seen.update(epoch)
        assert all(np.ptp([seen[pair] for pair in corpus]) <= 1 for corpus in (LARGE, SMALL))
    assert set(seen) == set(PAIRS)


def test_any_replica_can_seek_to_any_step_of_an_augmented_mixture(tokenizer, monkeypatch):
    monkeypatch.setattr(dataset_module, "_PAIRS_PER_PART", 200)
    monkeypatch.setattr(dataset_module, "_BATCHES_PER_PART", 1)
    changes = {"subword_dropout": 0.1, "upper_case": 0.1, "copy_strings": 0.1}
    first, again, other = (
        make_dataset(
            mix([LARGE, SMALL], weights=[2, 1]), tokenizer, batch_tokens=600, seed=seed, **changes
        ).batches
        for seed in (1, 1, 2)
    )
    steps = first.steps_per_epoch(3)

    def read(batches, step, replicas, count):
        dataset = batches.stream(step, replicas, 3).take(count)
        return [(inputs[0].tolist(), labels.tolist()) for inputs, labels, _ in dataset.as_numpy_iterator()]

    whole = read(first, 0, range(3), 6 * steps)
    assert not [batch for batch in whole[: 3 * steps] if batch in whole[3 * steps :]]
    for step in (steps // 2, steps, 2 * steps - 1):
        assert read(again, step, range(2, 3), 2 * steps - step) == whole[3 * step + 2 :: 3]
    assert read(other, 0, range(1), 1) != whole[:1]


def test_tags_are_single_tokens_that_augmentation_leaves_alone():
    corpus = mix([PAIRS, BACKWARD], tags=["de", ">>en<<"])
    tokenizer = Tokenizer.train(corpus, 330)
    dataset = make_dataset(corpus, tokenizer, subword_dropout=0.5, upper_case=0.5, copy_strings=0.5)
    first_ids = Counter()
    for (sources, _, segments, _), _, _ in dataset.as_numpy_iterator():
        first_ids.update(sources[np.diff(segments, prepend=0) > 0].tolist())
    assert first_ids == dict.fromkeys(tokenizer.encode(">>de<<") + tokenizer.encode(">>en<<"), len(PAIRS))


def test_the_vocabulary_follows_the_weights():
    corpora = [toy_corpus(3000), [("собака бежит", "пёс бежит")]]
    sizes = [len(Tokenizer.train(mix(corpora, weights=w), 330).encode("собака")) for w in (None, [1, 1])]
    assert sizes[0] >= 6 and sizes[1] == 1


def test_a_held_out_pair_is_not_trained_on_the_other_way_round():
    rest, valid = hold_out(mix([PAIRS, BACKWARD], weights=[3, 1], tags=["de", "en"]), size=20)
    held_out = {frozenset((source[7:], target)) for source, target in valid}
    assert {frozenset((source[7:], target)) for source, target in rest} == set(
        map(frozenset, PAIRS)
    ) - held_out
    assert rest.shares == [0.75, 0.25]


def test_other_weights_are_another_run(tokenizer):
    identities = [
        make_dataset(mix([LARGE, SMALL], weights=w), tokenizer).batches.identity
        for w in ([1, 1], [2, 2], [2, 1])
    ]
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.parametrize(
    ("corpora", "options", "message"),
    [
        ([], {}, "a list of corpora"),
        (["a.tsv"], {}, "read_corpus"),
        (SMALL, {}, "item 1"),
        ([SMALL, SMALL], {"weights": [1]}, "one for each of the 2"),
        *[
            ([SMALL, SMALL], {"weights": [1, w]}, "positive")
            for w in (0, -1, np.nan, np.inf, "1", None, True)
        ],
        ([SMALL], {"tags": ["two words"]}, "`tag` must be"),
        ([SMALL, []], {}, "corpus 2 has no pairs"),
        ([[("dog " * 300, "hund")], SMALL], {}, "corpus 1 has no pairs to train on: each is too long"),
    ],
)
def test_mistakes(tokenizer, corpora, options, message):
    with pytest.raises(InputError, match=message):
        make_dataset(mix(corpora, **options), tokenizer)
