import logging
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from toys import toy_corpus

from keras_transformer import InputError, make_dataset

PAIRS = sorted(set(toy_corpus(400)))


def read_pairs(batches, tokenizer):
    """The pairs in some batches, in order, with a check of how each is laid out."""
    pairs = []
    for batch in batches:
        (source, target, *segments), labels, weights = tf.nest.map_structure(np.asarray, batch)
        source_segments, target_segments = segments or (np.sign(source), np.sign(target))
        assert np.array_equal(source > 0, source_segments > 0)
        assert all(np.array_equal(values > 0, weights) for values in (target, labels, target_segments))
        for row in range(len(labels)):
            for segment in range(1, source_segments[row].max() + 1):
                *source_ids, source_end = source[row, source_segments[row] == segment].tolist()
                *target_ids, target_end = labels[row, target_segments[row] == segment].tolist()
                assert source_end == target_end == tokenizer.end_id
                assert target[row, target_segments[row] == segment].tolist() == [
                    tokenizer.start_id,
                    *target_ids,
                ]
                pairs += [source_ids, target_ids]
    texts = tokenizer.decode(pairs)
    return list(zip(texts[::2], texts[1::2], strict=True))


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
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_bad_arguments(tokenizer, arguments, message):
    with pytest.raises(InputError, match=message):
        make_dataset(**{"corpus": PAIRS, "tokenizer": tokenizer, **arguments})
