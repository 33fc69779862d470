"""The search alone, over tables that give the next token's logits for each sentence and whole prefix."""

import collections
import functools

import numpy as np
import pytest
import reference
import tensorflow as tf

from keras_transformer.search import Likeliest, Sampling
from keras_transformer.search.beam import BeamSearch, Steering
from keras_transformer.search.python_beam import Beam, likeliest_tokens
from keras_transformer.search.scoring import Bounds
from keras_transformer.search.step import NO_TOKEN

START, END, SIZE, LONGEST = 0, 1, 5, 5
LIMITS = [5, 3, 1, 5, 4, 2, 5, 5, 4, 5, 5, 5]
TABLES = np.random.default_rng(0).normal(0, 2, (len(LIMITS), SIZE**LONGEST, SIZE)).astype("float32")


def next_logits(table, ids):
    return table[sum(token * SIZE ** (place + 1) for place, token in enumerate(ids))]


def step(tables, at, codes):
    """Its cache has each hypothesis's prefix as one number, which it takes from the parent."""
    codes = tf.gather(codes, at.parents, batch_dims=1) + at.tokens * SIZE**at.index
    return at.rows.from_places(tf.gather(tf.gather(tables, at.sentences), codes, batch_dims=1)), codes


def search(beam_size, alpha, count, how="eager", tables=TABLES, limits=LIMITS, function=step, **steering):
    """`steering` may hold `rules`, a `strategy`, `widths` and `margins`."""
    size = len(limits)
    fields = (limits, limits, np.float32(alpha), steering.get("widths", beam_size))
    fields += (np.float32(steering.get("margins", np.inf)),)
    bounds = Bounds(*(tf.broadcast_to(field, (size,)) for field in fields))
    if how == "python":
        each_bounds = map(Bounds, *(field.numpy().tolist() for field in bounds))
        return [search_in_python(*each, beam_size, count) for each in zip(tables, each_bounds, strict=True)]

    def run(logits, cache):
        choose = Steering([START], steering.get("rules", ()), steering.get("strategy", Sampling(0.0, 0)))
        searcher = BeamSearch(functools.partial(function, tables), choose, END, beam_size, cache)
        return searcher.run(logits, cache, bounds, count)

    run = run if how == "eager" else tf.function(run, autograph=False)
    found = run(tf.constant(tables[:, 0]), tf.zeros((size, beam_size), "int32"))
    ids, scores = (values.numpy()[:, :count] for values in found)
    return [
        [(score, tuple(row[row != NO_TOKEN])) for score, row in zip(*sentence, strict=True) if score > -1e8]
        for sentence in zip(scores, ids, strict=True)
    ]


def search_in_python(table, bounds, beam_size, count):
    beam = Beam(bounds, beam_size, END, count)
    while beam.live:
        logits = np.stack([next_logits(table, beam.branches[place].ids) for place in beam.live])
        best, tokens = likeliest_tokens(logits, np.array([START]), beam_size)
        beam.extend(beam.likeliest(zip(best.tolist(), tokens.tolist(), strict=True)))
    return [(score, ids) for score, ids in beam.finished if score > -1e8]


def assert_equals_reference(results, beam_size, alpha, count):
    for found, table, limit in zip(results, TABLES, LIMITS, strict=True):
        expected = reference.beam_search(
            functools.partial(next_logits, table), END, [START], limit, beam_size, alpha
        )
        assert found == [(pytest.approx(score, abs=1e-4), ids) for score, ids in expected[:count]]


@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("how", ["eager", "python"])
def test_a_wide_beam_equals_exhaustive_search(alpha, count, how):
    assert_equals_reference(search(4 * 3**4, alpha, count, how), None, alpha, count)


@pytest.mark.parametrize("seed", range(8))
def test_the_search_in_python_equals_the_graphs(seed):
    random, size = np.random.default_rng(seed), len(LIMITS)
    beam_size = int(random.integers(1, 8))
    arguments = beam_size, random.choice([0.0, 0.6, 3.0], size), int(random.integers(1, beam_size + 1))
    options = {
        "tables": random.normal(0, 2, TABLES.shape).astype("float32"),
        "widths": random.integers(1, beam_size + 1, size, np.int32),
        "margins": random.choice([0, 0.5, 2, np.inf], size),
    }
    expected = search(*arguments, **options)
    expected = [[(pytest.approx(score, abs=1e-4), ids) for score, ids in found] for found in expected]
    assert search(*arguments, "python", **options) == expected


@pytest.mark.parametrize("alpha", [0.0, 3.0])
def test_beam_1_is_greedy(alpha):
    for ((_, found),), table, limit in zip(search(1, alpha, 1), TABLES, LIMITS, strict=True):
        ids = ()
        while len(ids) < limit and END not in ids:
            ids += (1 + next_logits(table, ids)[1:].argmax(),)
        assert found == ids


@pytest.mark.parametrize(
    ("beam_size", "count", "how"),
    [(2, 1, "eager"), (3, 3, "eager"), (6, 6, "eager"), (3, 2, "traced")],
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


@pytest.mark.parametrize("how", ["eager", "python"])
def test_a_sentence_whose_logits_turn_to_nan_leaves_the_others_alone(how):
    tables = TABLES.copy()
    tables[::2, 1:] = np.nan  # From the second step on.
    assert search(3, 0.6, 3, how, tables=tables)[1::2] == search(3, 0.6, 3, how)[1::2]


@pytest.mark.parametrize("how", ["eager", "traced"])
def test_steps_done_in_full_equal_the_reference(how):
    assert_equals_reference(search(3, 0.6, 3, how, strategy=Likeliest()), 3, 0.6, 3)


def test_each_sentence_has_its_own_width_and_length_penalty():
    widths, alphas = [1, 2, 3] * 4, [0.0, 3.0] * 6
    for row, found in enumerate(search(3, alphas, 1, widths=widths)):
        logits = functools.partial(next_logits, TABLES[row])
        score, ids = reference.beam_search(logits, END, [START], LIMITS[row], widths[row], alphas[row])[0]
        assert found == [(pytest.approx(score, abs=1e-4), ids)]


def test_a_margin_of_0_is_greedy_and_a_wide_one_changes_nothing():
    assert search(3, 0.6, 1, margins=0) == search(1, 0.6, 1) != search(3, 0.6, 1)
    assert search(3, 0.6, 3, margins=100) == search(3, 0.6, 3)


def test_the_work_follows_the_output_and_not_a_far_limit():
    """Each token costs little, so under this penalty every hypothesis could still win at the limit."""
    logits, steps = np.log([[1e-9, 0.6, 0.39, 0.005, 0.005]], dtype="float32"), []

    def going_on(at, cache):
        steps.append(at.index)
        return tf.tile(np.log([[1e-9, 1e-9, 0.4, 0.3, 0.3]], dtype="float32"), (len(at.ids), 1)), cache

    bounds = Bounds(*map(tf.constant, ([100_000], [3], [1.5], [2], [np.inf])))
    searcher = BeamSearch(going_on, Steering([START], (), Likeliest()), END, 2, tf.zeros((1, 1), "int32"))
    assert searcher.run(tf.constant(logits), (), bounds, 1).ids[0, 0, 0] == END
    assert len(steps) < 30


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1.0, 5, 1.0), (2.5, 3, 1.0), (0.7, 5, 0.8), (1.5, 3, 0.6)]
)
def test_samples_have_the_exact_distribution_of_whole_sequences(temperature, top_k, top_p):
    def exact(ids=()):
        if END in ids or len(ids) == 3:
            return {ids: 1.0}
        logits = next_logits(table, ids).astype(float)
        kept = (1 + np.argsort(-logits[1:]))[:top_k]
        shares = np.exp(logits[kept] / temperature)
        count = 1 + np.searchsorted(np.cumsum(shares / shares.sum()), top_p)
        shares = shares[:count] / shares[:count].sum()
        return {
            sequence: share * rest
            for token, share in zip(kept, shares, strict=False)
            for sequence, rest in exact((*ids, token)).items()
        }

    table, size, places = TABLES[0, : SIZE**3] / 2, 2500, 4
    strategy = Sampling(temperature, np.arange(size), top_k, top_p)
    results = search(
        places, 0.0, places, tables=np.stack([table] * size), limits=[3] * size, strategy=strategy
    )
    counts, expected = collections.Counter(ids for found in results for _, ids in found), exact()
    assert counts.total() == size * places and counts.keys() <= expected.keys()
    for ids, share in expected.items():
        mean = share * counts.total()
        assert abs(counts[ids] - mean) < 4 * np.sqrt(mean) + 2


def test_sampled_and_searched_sentences_share_a_batch():
    temperatures = np.array([0.0, 2.0] * 6)
    mixed = search(3, 0.6, 3, strategy=Sampling(temperatures, np.arange(12)))
    assert mixed[::2] == search(3, 0.6, 3, strategy=Likeliest())[::2]
    assert mixed[1::2] == search(3, 0.6, 3, strategy=Sampling(2.0, np.arange(12)))[1::2]
