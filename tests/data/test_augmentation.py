import random
import re
from pathlib import Path

import numpy as np
import pytest
from batch_reading import read_pairs
from toys import toy_corpus

from keras_transformer import Tokenizer, make_dataset
from keras_transformer.data.augmentation import Augmenter, in_capitals, in_title_case, with_copied_string
from keras_transformer.data.tokens import encode_pairs
from keras_transformer.options.training import AugmentationOptions

PAIRS = [pair for pair in sorted(set(toy_corpus(1500))) if " " in pair[0] and "ß" not in pair[1]]


def augmented(tokens, tokenizer, **options):
    augmenter = Augmenter(AugmentationOptions(**options), tokenizer)
    return augmenter.augment(tokens, np.array([256, 256]), np.random.default_rng(0))


def test_subword_dropout_spells_the_same_text_in_new_ways(tokenizer):
    pairs = [*PAIRS, ("Dog 狗 <0x41>.", "Hund 🐕 <s>.")]
    dataset = make_dataset(pairs, tokenizer, subword_dropout=0.3)
    first, second = list(dataset), list(dataset)
    assert sorted(read_pairs(first, tokenizer)) == sorted(read_pairs(second, tokenizer)) == sorted(pairs)
    counts = [sum(np.sum(weights) for _, _, weights in epoch) for epoch in (first, second)]
    assert counts[0] != counts[1]
    assert min(counts) > 1.2 * make_dataset(pairs, tokenizer).batches.target_tokens


def test_a_token_splits_at_the_given_rate_and_the_prefix_never(tokenizer):
    prefixed = tokenizer.with_prefix("cat")
    changed = augmented(encode_pairs([("dog", "hund")] * 4000, prefixed), prefixed, subword_dropout=0.2)
    assert (changed.lengths > [2, 1]).mean(axis=0) == pytest.approx([0.2, 0.2], abs=0.02)
    assert set(changed.ids(0, np.arange(4000), 0)) == set(prefixed.prefix_ids)


def test_an_imported_vocabulary_gets_no_unknown_tokens():
    tokenizer = Tokenizer.load(Path(__file__).parents[1] / "released/v1/marian")
    tokens = encode_pairs([*PAIRS, ("Dog 狗.", "Hund.")], tokenizer)
    changed = augmented(tokens, tokenizer, subword_dropout=0.2, upper_case=0.4, copy_strings=0.4)
    assert np.array_equal(changed.holds(tokenizer.unknown_id), tokens.holds(tokenizer.unknown_id))
    assert augmented(tokens, tokenizer, subword_dropout=0.5).decode(tokenizer) == tokens.decode(tokenizer)


def test_the_shares_of_capitals_and_title_case(tokenizer):
    tokenizer = tokenizer.with_prefix("cat")
    changed = augmented(encode_pairs(PAIRS, tokenizer), tokenizer, upper_case=0.1, title_case=0.3)
    cases = [
        next(case for case in (str, str.upper, str.title) if new == tuple(map(case, old)))
        for old, new in zip(PAIRS, changed.decode(tokenizer), strict=True)
    ]
    assert [cases.count(case) / len(cases) for case in (str.upper, str.title)] == pytest.approx(
        [0.1, 0.3], abs=0.04
    )


def test_letter_case_spares_placeholders():
    text = "don't (open) %s or {name} on an iPhone"
    assert in_capitals(text) == "DON'T (OPEN) %s OR {name} ON AN IPHONE"
    assert in_title_case(text) == "Don't (Open) %s Or {name} On An IPhone"


def test_a_string_to_copy_is_the_same_on_both_sides_and_nothing_else_changes(tokenizer):
    changed = augmented(encode_pairs(PAIRS, tokenizer), tokenizer, copy_strings=0.5).decode(tokenizer)
    strings = []
    for old, new in zip(PAIRS, changed, strict=True):
        assert all(text.endswith(".") for text in new)
        words = [(before[:-1].split(), after[:-1].split()) for before, after in zip(old, new, strict=True)]
        added = [[word for word in after if word not in before] for before, after in words]
        assert added[0] == added[1] and len(added[0]) <= 1
        assert all([word for word in after if word not in added[0]] == before for before, after in words)
        strings += added[0]
    assert len(strings) / len(PAIRS) == pytest.approx(0.5, abs=0.05)
    assert {len(text) for text in strings if text.isdigit()} == set(range(1, 7))
    assert all(any(re.fullmatch(kind, text) for text in strings) for kind in ("%s", r"\{\w+\}", r"[A-Z]+\d+"))


def test_only_a_whole_number_that_both_sides_have_is_replaced():
    pair = "Buy 12 of 1 kind at 3.5 or 7 for {4}", "Zu 3.5 oder sieben für {4} 12 von 1 Art kaufen"
    results = [with_copied_string(pair, random.Random(seed)) for seed in range(40)]
    replaced = [new for new in results if len(new[0].split()) == len(pair[0].split())]
    assert len(replaced) > 10
    assert all(new == tuple(text.replace("12", new[0].split()[1]) for text in pair) for new in replaced)


def test_a_pair_that_would_grow_too_long_stays_as_it_is(tokenizer):
    longest = max(len(tokenizer.encode(text)) for pair in PAIRS for text in pair)
    dataset = make_dataset(PAIRS, tokenizer, max_length=longest, subword_dropout=0.3, copy_strings=0.3)
    pairs_seen = 0
    for (_, _, *segments), _, _ in dataset.as_numpy_iterator():
        assert all(np.bincount(row)[1:].max(initial=0) <= longest + 1 for row in [*segments[0], *segments[1]])
        pairs_seen += segments[1].max(axis=1).sum()
    assert pairs_seen == len(PAIRS) and dataset.batches.longest_sequence == longest + 1
