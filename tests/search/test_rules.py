"""Each rule alone, against a plain Python statement of it."""

import itertools
import re

import numpy as np
import pytest
import tensorflow as tf

from keras_transformer import search
from keras_transformer.search.rules import loop_at_end
from keras_transformer.search.step import Rows

PIECES = ["", " a", " ab", "a", "b", " b", "ba", ".", " A", "1", " (", "狗", "小狗", " "]
SPELLINGS = tf.constant(PIECES)


def step_with(histories):
    """A step with a beam of 1 for each history."""
    ids = np.array(histories, "int32").reshape(len(histories), 1, -1)
    zeros = tf.zeros((len(ids), 1), "int32")
    rows = Rows.of(tf.equal(zeros, 0))
    return search.Step(tf.constant(ids.shape[2]), tf.range(len(ids)), zeros, zeros, rows, tf.constant(ids))


def ruled_out(rule, histories):
    left = rule(tf.zeros((len(histories), len(PIECES))), step_with(histories)).numpy()
    return [set(np.flatnonzero(row < 0).tolist()) for row in left]


def stop_loops(sources=((2,),), is_on=True):
    return search.StopLoops(tf.constant(sources), search.StopLoops.token_kinds(SPELLINGS), is_on)


def text_of(ids):
    return "".join(PIECES[token] for token in ids)


@pytest.mark.parametrize("length", [0, 1, 2, 9])
def test_no_ngram_repeats(length):
    histories, sizes = (
        np.random.default_rng(length).integers(1, 3, (60, length)).tolist(),
        [0, 1, 2, 3, 4] * 12,
    )

    def repeats(ids, size):
        grams = [tuple(ids[start : start + size]) for start in range(len(ids) - size + 1)]
        return size and grams and grams[-1] in grams[:-1]

    assert ruled_out(search.NoRepeatedNgrams(sizes), histories) == [
        {token for token in range(len(PIECES)) if repeats([*ids, token], size)}
        for ids, size in zip(histories, sizes, strict=True)
    ]


@pytest.mark.parametrize("period", range(1, 13))
def test_a_loop_of_any_period_is_stopped_before_its_third_copy_is_whole(period):
    rule, unit = stop_loops(), [*range(1, 13)][:period]
    tokens = list(itertools.islice(itertools.cycle(unit), 3 * period))
    stops = [length for length in range(3 * period) if ruled_out(rule, [tokens[:length]]) != [set()]]
    assert period <= stops[0] < 3 * period
    assert ruled_out(rule, [tokens[: stops[0]]]) == [{tokens[stops[0]]}]
    assert ruled_out(stop_loops(is_on=False), [tokens[: stops[0]]]) == [set()]


@pytest.mark.parametrize(
    ("source", "token", "may_repeat"),
    [
        ([1, 2, 3, 4], 1, False),
        ([8, 1, 1], 5, True),  # A word twice.
        ([1, 4, 4], 5, False),  # A double letter.
        ([1, 4, 4, 4], 5, True),
        ([1, 2], 9, True),  # A digit.
        ([1, 9, 9, 9, 7, 7, 7], 1, False),
        ([1, 7], 7, True),  # Punctuation.
        ([1, 2], 7, False),
    ],
)
def test_a_source_may_give_a_reason_to_repeat_but_not_for_ever(source, token, may_repeat):
    rule = stop_loops([source])
    assert ruled_out(rule, [[token] * 4]) == [set() if may_repeat else {token}]
    assert ruled_out(rule, [[token] * 40]) == [{token}]


def test_the_quick_test_for_loops_misses_none():
    generator, rule, seen = np.random.default_rng(0), stop_loops(), set()
    for length in generator.integers(0, 40, 60):
        *history, token = generator.integers(1, 3, length + 1).tolist()
        chosen = search.Continuations(tf.zeros((1, 1)), tf.constant([[0]]), tf.constant([[token]]))
        is_ruled_out = token in ruled_out(rule, [history])[0]
        assert bool(rule.interferes(step_with([history]), chosen)) == is_ruled_out
        assert bool(loop_at_end((*history, token))) == is_ruled_out
        seen.add(is_ruled_out)
    assert seen == {False, True}


@pytest.mark.parametrize("words", [["ab"], ["a b", "B"], ["a.", "(a"], ["狗"]])
def test_no_tokens_in_any_division_or_case_complete_a_banned_word(words):
    def has_word(ids):
        bounded = (word if word == "狗" else rf"(^|[ .(]){re.escape(word)}($|[ .(])" for word in words)
        return re.search("|".join(bounded), text_of(ids), re.IGNORECASE)

    histories = [ids for ids in itertools.product(range(1, len(PIECES)), repeat=2) if not has_word(ids)]
    lists = ["\n".join(words)] * (len(histories) - 1) + [""]
    expected = [{token for token in range(len(PIECES)) if has_word([*ids, token])} for ids in histories[:-1]]
    assert any(expected)
    assert ruled_out(search.BannedWords(SPELLINGS, tf.constant(lists)), histories) == [*expected, set()]


def test_a_banned_word_in_a_forced_prefix_does_not_block_what_follows():
    assert ruled_out(search.BannedWords(SPELLINGS, tf.constant(["ab"])), [[2, 5]]) == [{2}]


def test_a_prefix_forces_its_tokens_and_then_allows_every_spelling_of_the_rest():
    rule = search.ForcedPrefix(SPELLINGS, tf.constant([[5], [-1]]), tf.constant([" b ab", ""]), [2, 0])

    def allowed(history):
        steered, free = ruled_out(rule, [history, history])
        assert not free
        return {PIECES[token] for token in set(range(len(PIECES))) - steered}

    assert allowed([]) == {" b"}
    assert allowed([5]) == {" ", " a", " ab"}
    assert allowed([5, 1]) == {"b", "ba"}
    assert allowed([5, 1, 6]) == set(PIECES)


def test_a_long_hypothesis_rambles_if_it_repeats_itself_far_more_than_its_source():
    generator = np.random.default_rng(0)
    varied, phrases = generator.integers(0, 13, 97), generator.integers(0, 13, (3, 8))
    wandering = phrases[generator.integers(0, 3, 13)].ravel()[:97]
    cases = [
        (varied, varied),
        (varied, wandering),
        (few := generator.integers(0, 5, 97), few),
        ([1] * 97, [2] * 97),
        (varied, wandering),
    ]
    sources, ids = (tf.constant(np.array(side, "int32")) for side in zip(*cases, strict=True))
    rule, step = stop_loops(sources, [True] * 4 + [False]), step_with(ids[:, :-1])
    assert rule.is_rambling(ids, step).numpy().tolist() == [False, True, False, True, False]
    assert not rule.is_rambling(ids[:, :33], step_with(ids[:, :32])).numpy().any()
