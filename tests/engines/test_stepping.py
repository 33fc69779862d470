"""A model under a beam's cache, against the same model on whole sequences."""

import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import VARIANTS, random_options, toy_model

from keras_transformer.engines.beam_cache import COLUMNS_PER_GROWTH
from keras_transformer.engines.keras_engine import start_with_cache
from keras_transformer.search.step import Rows, Step

SOURCE = tf.constant([[5, 6, 7, 8, 3], [9, 4, 3, 0, 0]])
BEAM_SIZE, STEPS = 3, 18  # Enough for the cache to grow, and to reuse columns.
MARIAN = {
    "position_layout": "halves",
    "zero_padding_embedding": True,
    "activation": "silu",
    "output_bias": True,
}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalize_first": True, "tie_embeddings": False, "dropout": 0.5},
        MARIAN,
        {"dtype": "mixed_float16"},
        VARIANTS["relative"],
        *map(random_options, range(20, 24)),
    ],
)
def test_step_logits_equal_whole_sequence_logits(options):
    """Hypotheses get random tokens and random live parents, so that their ancestry matters."""
    model = reference.randomize(toy_model(11, num_decoder_layers=2, **options), deviation=0.1)
    transposed = {id(model.output_embeddings): tf.transpose(model.output_embeddings.value)}
    ids, parents = np.full((2, BEAM_SIZE, STEPS), 2, "int32"), np.zeros((2, BEAM_SIZE), "int32")
    _, cache, stepper = start_with_cache(
        model, SOURCE, tf.constant(ids[:, 0, :1]), BEAM_SIZE, None, transposed
    )
    generator = np.random.default_rng(0)
    for index in range(1, STEPS):
        ids[..., index] = generator.integers(0, 11, (2, BEAM_SIZE))
        is_live = np.ones((2, BEAM_SIZE), bool)
        where = tuple(map(tf.constant, (index, [0, 1], ids[..., index], parents)))
        is_live[[0, 1], generator.integers(0, BEAM_SIZE, 2)] = generator.random(2) < 0.5
        logits, cache = stepper(Step(*where, Rows.of(tf.constant(is_live))), cache)
        whole = model((tf.repeat(SOURCE, BEAM_SIZE, 0), tf.constant(ids.reshape(-1, STEPS))))[:, index]
        assert_allclose(logits, whole.numpy()[is_live.ravel()], atol=0.03 if "dtype" in options else 1e-4)
        parents = np.array([generator.choice(np.flatnonzero(row), BEAM_SIZE) for row in is_live], "int32")
        ids = np.take_along_axis(ids, parents[..., None], 1)


def test_the_cache_keeps_only_the_columns_of_ancestors():
    first = tf.zeros((2, BEAM_SIZE), "int32")
    _, cache, stepper = start_with_cache(toy_model(11), SOURCE, first[:, :1], BEAM_SIZE)
    for index in range(1, 16):
        _, cache = stepper(
            Step(tf.constant(index), tf.range(2), first, first, Rows.of(tf.equal(first, 0))), cache
        )
    (columns,) = {tensor.shape[2] for tensor in tf.nest.flatten(cache.histories)}
    assert columns < 15 + BEAM_SIZE + COLUMNS_PER_GROWTH < 15 * BEAM_SIZE
