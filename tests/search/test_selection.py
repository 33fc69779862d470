import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from keras_transformer.search.beam import best_continuations
from keras_transformer.search.step import Rows, Step
from keras_transformer.tensors import IMPOSSIBLE


def assert_equals_plain_top_k(logits, so_far, banned):
    batch, beam_size, size = logits.shape
    totals = so_far[..., None] + reference.log_softmax(logits)
    totals[..., banned] = -np.inf
    totals = totals.reshape(batch, -1)
    order = np.argsort(-totals)[:, :beam_size]
    is_live = so_far > IMPOSSIBLE
    rows = Rows.of(tf.constant(is_live))
    best = best_continuations(
        tf.constant(logits[is_live], "float32"),
        tf.constant(so_far, "float32"),
        banned,
        Step(None, None, tf.zeros(so_far.shape, tf.int32), None, rows),
    )
    assert_array_equal(best.parents * size + best.tokens, order)
    assert_allclose(best.log_probabilities, np.take_along_axis(totals, order, 1), atol=1e-4)


@pytest.mark.parametrize("size", [12, 64, 65, 1000])
@pytest.mark.parametrize("beam_size", [1, 4, 7])
@pytest.mark.parametrize("banned", [[], [0, 1, 2], [1, -1]])
def test_two_stages_equal_one(size, beam_size, banned):
    generator = np.random.default_rng(size)
    logits, so_far = generator.normal(0, 3, (8, beam_size, size)), -generator.random((8, beam_size))
    banned = [token % size for token in banned]
    logits[::2, :, banned] += 20  # In every other sentence, the banned tokens lead their chunks.
    so_far[:2, 1:] = IMPOSSIBLE  # As in the first step.
    so_far[2:4, :-1] = IMPOSSIBLE
    assert_equals_plain_top_k(logits, so_far, banned)


def test_the_best_may_all_lie_in_one_chunk():
    logits = np.random.default_rng(0).normal(size=(1, 4, 1000))
    logits[0, 2, 130:134] = [20, 20.2, 20.1, 20.3]
    assert_equals_plain_top_k(logits, np.array([[-1.0, -2, -0.1, -3]]), [0])
