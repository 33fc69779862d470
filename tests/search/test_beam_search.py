"""The search alone, over tables that give the next token's logits for each sentence and whole prefix."""

import functools

import numpy as np
import pytest
import reference
import tensorflow as tf

from keras_transformer.search.beam_search import NO_TOKEN, BeamSearch

START, END, SIZE, LONGEST = 0, 1, 5, 5
LIMITS = [5, 3, 1, 5, 4, 2, 5, 5, 4, 5, 5, 5]
TABLES = np.random.default_rng(0).normal(0, 2, (len(LIMITS), SIZE**LONGEST, SIZE)).astype("float32")


def next_logits(table, ids):
    return table[sum(token * SIZE ** (place + 1) for place, token in enumerate(ids))]


def step(tables, at, codes):
    """Its cache has each hypothesis's prefix as one number, which it takes from the parent."""
    codes = tf.gather(codes, at.parents, batch_dims=1) + at.tokens * SIZE**at.index
    return at.rows.from_places(tf.gather(tf.gather(tables, at.sentences), codes, batch_dims=1)), codes


def search(beam_size, alpha, count, how="eager", tables=TABLES, limits=LIMITS, function=step):
    searcher = BeamSearch(functools.partial(function, tables), END, [START], beam_size, alpha)
    arguments = (tf.constant(tables[:, 0]), tf.zeros((len(limits), beam_size), "int32"), tf.constant(limits))

    def static(logits, cache, limits, _):
        return searcher.run_static(logits, cache, limits, LONGEST)[0]

    run = {
        "eager": searcher.run,
        "traced": tf.function(searcher.run, autograph=False),
        "xla": tf.function(static, jit_compile=True, autograph=False),
    }[how]
    ids, scores = (values.numpy()[:, :count] for values in run(*arguments, count))
    return [
        [(score, tuple(row[row != NO_TOKEN])) for score, row in zip(*sentence, strict=True) if score > -1e8]
        for sentence in zip(scores, ids, strict=True)
    ]


def assert_equals_reference(results, beam_size, alpha, count):
    for found, table, limit in zip(results, TABLES, LIMITS, strict=True):
        expected = reference.beam_search(
            functools.partial(next_logits, table), END, [START], limit, beam_size, alpha
        )
        assert found == [(pytest.approx(score, abs=1e-4), ids) for score, ids in expected[:count]]


@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
@pytest.mark.parametrize("count", [1, 3])
def test_a_wide_beam_equals_exhaustive_search(alpha, count):
    assert_equals_reference(search(4 * 3**4, alpha, count), None, alpha, count)


@pytest.mark.parametrize("alpha", [0.0, 3.0])
def test_beam_1_is_greedy(alpha):
    for ((_, found),), table, limit in zip(search(1, alpha, 1), TABLES, LIMITS, strict=True):
        ids = ()
        while len(ids) < limit and END not in ids:
            ids += (1 + next_logits(table, ids)[1:].argmax(),)
        assert found == ids


@pytest.mark.parametrize(
    ("beam_size", "count", "how"),
    [(2, 1, "eager"), (3, 3, "eager"), (6, 6, "eager"), (3, 2, "traced"), (3, 1, "xla")],
)
def test_a_narrow_beam_equals_one_that_never_stops_early(beam_size, count, how):
    assert_equals_reference(search(beam_size, 0.6, count, how), beam_size, 0.6, count)


def test_the_search_stops_once_nothing_can_win_and_the_batch_shrinks():
    tables, rows = np.zeros_like(TABLES[:3]), []
    tables[0, :, END], tables[1:, :, END] = 10, -10

    def counting(tables, at, cache):
        rows.append(len(at.tokens))
        return step(tables, at, cache)

    results = search(2, 0.6, 1, tables=tables, limits=[5, 2, 4], function=counting)
    assert [len(ids) for ((_, ids),) in results] == [1, 2, 4]
    assert rows == [2, 1, 1]  # The first token's logits were given.


@pytest.mark.parametrize(("count", "expected"), [(1, [1]), (3, [2, 1])])
def test_only_hypotheses_that_may_be_among_the_results_are_computed(count, expected):
    """A hypothesis goes on with 2, or ends, or rarely takes 3. After a first 2 it is all but sure to end."""
    tables, computed = np.full_like(TABLES[:1], -30), []
    tables[0, :, [2, END, 3]] = np.log([[0.7], [0.2], [0.1]])
    tables[0, 2 * SIZE, END] = 10

    def counting(*arguments):
        logits, cache = step(*arguments)
        computed.append(len(logits))
        return logits, cache

    (found,) = search(3, 0.0, count, tables=tables, limits=[3], function=counting)
    assert [ids for _, ids in found] == [(2, END), (END,), (3, 2, 2)][:count]
    assert computed == expected


def test_a_sentence_whose_logits_turn_to_nan_leaves_the_others_alone():
    tables = TABLES.copy()
    tables[::2, 1:] = np.nan  # From the second step on.
    assert search(3, 0.6, 3, tables=tables)[1::2] == search(3, 0.6, 3)[1::2]
