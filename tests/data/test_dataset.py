import logging
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from batch_reading import read_pairs
from toys import toy_corpus

from keras_transformer import InputError, make_dataset

PAIRS = sorted(set(toy_corpus(400)))


@pytest.mark.parametrize("pack", [True, False])
def test_every_pair_once_an_epoch_in_one_shape_and_a_new_order(tokenizer, pack):
    dataset = make_dataset(iter(PAIRS), tokenizer, batch_tokens=200, pack=pack)
    assert len(dataset.element_spec[0]) == (4 if pack else 2)
    assert all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(dataset.element_spec))
    assert 150 < max(spec.shape.num_elements() for spec in tf.nest.flatten(dataset.element_spec)) <= 200

    epochs = [list(dataset) for _ in range(3)]
    assert {len(epoch) for epoch in epochs} == {dataset.cardinality().numpy()}
    assert sum(np.sum(weights) for _, _, weights in epochs[0]) == dataset.batches.target_tokens
    orders = [tuple(read_pairs(epoch, tokenizer)) for epoch in epochs]
    assert all(sorted(order) == PAIRS for order in orders)
    assert len(set(orders)) == 3


@pytest.mark.parametrize("pack", [True, False])
def test_the_shuffle_is_global(tokenizer, pack):
    """In a corpus that is sorted by topic, the first batch already holds both topics alike."""
    pairs = [("dog", "hund")] * 15_000 + [("cat", "katze")] * 15_000
    first = read_pairs(make_dataset(pairs, tokenizer, pack=pack).take(1), tokenizer)
    assert first.count(pairs[0]) / len(first) == pytest.approx(0.5, abs=0.08)


def test_the_seed_fixes_the_order(tokenizer):
    first, again, other = (read_pairs(make_dataset(PAIRS, tokenizer, seed=s), tokenizer) for s in (1, 1, 2))
    assert first == again != other


def test_seeking_equals_iterating(tokenizer):
    dataset = make_dataset(PAIRS, tokenizer, batch_tokens=400)
    steps, batches = len(dataset), [*dataset, *dataset, *dataset]
    for start in (0, 1, steps - 1, steps, steps + 2):
        sought = dataset.batches.stream(start).take(steps)
        assert read_pairs(sought, tokenizer) == read_pairs(batches[start : start + steps], tokenizer)


def test_no_autotuner_runs_that_the_end_of_fit_would_wait_for(tokenizer):
    dataset = make_dataset(PAIRS, tokenizer)
    assert dataset.options().autotune.enabled is False
    assert dataset.batches.stream(0).options().autotune.enabled is False


LIVE_ITERATOR = """
import sys, threading
from keras_transformer import Tokenizer, make_dataset

dataset = make_dataset([("dog", "hund")] * 100_000, Tokenizer.load(sys.argv[1]), batch_tokens=25_000)
iterator = iter(dataset)

def outlive_the_main_thread():
    threading.main_thread().join()
    print(sum(1 for _ in dataset) == len(dataset))
    next(iterator)

threading.Thread(target=outlive_the_main_thread).start()
next(iterator)
"""


@pytest.mark.end_to_end
def test_a_program_ends_while_an_iterator_is_alive(tokenizer, tmp_path):
    tokenizer.save(tmp_path)
    command = [sys.executable, "-c", LIVE_ITERATOR, tmp_path]
    assert subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout == "True\n"


def test_replicas_share_out_an_epoch(tokenizer):
    batches = make_dataset(PAIRS, tokenizer, batch_tokens=200).batches
    shares = [batches.stream(0, range(r, r + 1), 3).take(batches.steps_per_epoch(3)) for r in range(3)]
    assert sorted(pair for share in shares for pair in read_pairs(share, tokenizer)) == PAIRS


@pytest.mark.parametrize("pack", [True, False])
@pytest.mark.parametrize("augmentation", [{}, {"subword_dropout": 0.05}])
def test_long_pairs_get_wide_rows_of_their_own(tokenizer, pack, augmentation):
    long = [(" ".join(["dog"] * count), " ".join(["hund"] * count)) for count in (28, 139)]
    options = {"batch_tokens": 300, "pack": pack, **augmentation}
    pairs = PAIRS * 2 + long
    dataset = make_dataset(pairs, tokenizer, row_widths=3, **options)
    epoch = list(dataset)
    assert sorted(read_pairs(epoch, tokenizer)) == sorted(pairs)
    shapes = [tuple(labels.shape) for _, labels, _ in epoch]
    assert len(set(shapes)) == 3 and all(rows * width <= 300 for rows, width in shapes)
    assert sum(width > 28 for _, width in shapes) == 2
    assert all(np.any(weights, axis=1).all() for _, _, weights in epoch if weights.shape[1] > 28)

    steps = dataset.batches.steps_per_epoch(4)
    shares = [dataset.batches.stream(steps, range(r, r + 2), 4).take(2 * steps) for r in (0, 2)]
    assert sorted(pair for share in shares for pair in read_pairs(share, tokenizer)) == sorted(pairs)


def test_pairs_of_similar_lengths_need_only_one_shape(tokenizer):
    dataset = make_dataset(PAIRS, tokenizer, batch_tokens=100, row_widths=3)
    assert dataset.element_spec == make_dataset(PAIRS, tokenizer, batch_tokens=100).element_spec


def test_a_pair_longer_than_a_batch_is_kept(tokenizer):
    pairs = [("dog", "hund"), (" ".join(["dog"] * 30), "hund")]
    assert sorted(read_pairs(make_dataset(pairs, tokenizer, batch_tokens=8), tokenizer)) == pairs


@pytest.mark.parametrize(("good", "level"), [(296, logging.WARNING), (297, logging.INFO)])
def test_skipped_pairs_are_counted_and_loudly_above_one_percent(tokenizer, caplog, good, level):
    pairs = [("dog dog dog", "hund")] * good + [("dog", "hund " * 4), ("", "hund"), ("dog", " \t")]
    with caplog.at_level(logging.INFO, "keras_transformer"):
        dataset = make_dataset(pairs, tokenizer, max_length=3)
    assert read_pairs(dataset, tokenizer) == pairs[:good]
    (record,) = caplog.records
    assert record.levelno == level
    assert f"Skipped 3 of {good + 3} pairs" in record.message
    assert "1 longer than 3 tokens" in record.message and "2 with an empty side" in record.message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"corpus": []}, "no pair to train on"),
        ({"corpus": [("dog dog", "hund")], "max_length": 1}, "no pair to train on.*1 longer"),
        ({"corpus": [("a", "b", "c")]}, "item 1"),
        ({"corpus": "train.tsv"}, "read_corpus"),
        ({"tokenizer": "folder"}, "a Tokenizer"),
        ({"batch_tokens": 0}, "batch_tokens=0"),
        ({"row_widths": 0}, "row_widths=0"),
        ({"subword_dropout": 1}, "below 1"),
        ({"upper_case": 0.6, "title_case": 0.6}, "at most 1"),
        ({"upper": 0.1}, "no option 'upper'"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_bad_arguments(tokenizer, arguments, message):
    with pytest.raises(InputError, match=message):
        make_dataset(**{"corpus": PAIRS, "tokenizer": tokenizer, **arguments})
