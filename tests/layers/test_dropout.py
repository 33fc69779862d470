"""The hashed dropout, held to what independent coin flips would give, within five standard deviations."""

import itertools

import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose, assert_array_equal

from keras_transformer.layers.residual import Dropout, dropout_keys

SHAPE = (512, 512)
SIZE = 512 * 512


def masks(*keys, count=1, rate=0.3):
    """The masks of the first `count` dropout layers of a step."""
    with dropout_keys(*keys):
        return [np.ravel(Dropout(rate)(ops.ones(SHAPE), training=True)) > 0 for _ in range(count)]


def assert_uncorrelated(first, second):
    assert abs(np.corrcoef(first, second)[0, 1]) < 5 / len(first) ** 0.5


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.3, 0.9])
def test_rate_and_scale(rate):
    with dropout_keys(7):
        outputs = np.asarray(Dropout(rate)(ops.ones(SHAPE), training=True))
    assert_allclose(np.unique(outputs), [0, 1 / (1 - rate)], rtol=1e-6)
    assert np.mean(outputs == 0) == pytest.approx(rate, abs=5 * (rate * (1 - rate) / SIZE) ** 0.5)


def test_elements_are_independent_at_every_distance():
    (mask,) = masks(0, 0)
    spectrum = np.abs(np.fft.rfft(mask - mask.mean())) ** 2
    correlations = np.fft.irfft(spectrum)[1:] / (mask.var() * SIZE)
    assert np.abs(correlations).max() < 6 / SIZE**0.5  # The largest of 131,072.


def test_every_pattern_of_eight_neighbours_is_equally_likely():
    counts = np.bincount(np.packbits(masks(0, 0, rate=0.5)[0]), minlength=256)
    assert np.sum((counts - 128) ** 2 / 128) == pytest.approx(255, abs=5 * (2 * 255) ** 0.5)


def test_layers_steps_replicas_and_seeds_are_independent():
    keys = [(0, 0, 0), (0, 1, 0), (0, 2, 0), (0, 0, 1), (1, 0, 0)]
    for first, second in itertools.combinations([mask for key in keys for mask in masks(*key, count=3)], 2):
        assert_uncorrelated(first, second)


def test_every_backend_has_the_masks_of_the_hash_in_plain_integers():
    def scramble(bits):
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            bits %= 2**32
            bits = (bits ^ bits >> shift) * factor
        return bits

    key = scramble(scramble(scramble(0x9E3779B1 + 2**31 - 1) + 7))
    expected = [scramble(position * 0x9E3779B1 + key) >= int(0.3 * 2**32) for position in range(2000)]
    assert_array_equal(masks(2**31 - 1, 7)[0][:2000], expected)


def test_a_step_is_a_function_of_its_keys_also_under_xla(tf):
    layer = Dropout(0.3)

    @tf.function(jit_compile=True, autograph=False)
    def compiled(step):
        with dropout_keys(5, step):
            return [tf.reshape(layer(tf.ones(SHAPE), training=True) > 0, (-1,)) for _ in range(2)]

    for step in (8, 9):
        assert_array_equal(compiled(tf.constant(step, tf.int64)), masks(5, step, count=2))


def test_without_keys_each_layer_and_each_call_of_a_graph_is_new(tf):
    layers = [Dropout(0.3), Dropout(0.3)]
    graph = tf.function(lambda: [layer(tf.ones(SIZE), training=True) for layer in layers], autograph=False)
    for first, second in itertools.combinations([*graph(), *graph()], 2):
        assert_uncorrelated(first.numpy(), second.numpy())
