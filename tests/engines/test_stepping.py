import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import toy_model

from keras_transformer.engines import stepping
from keras_transformer.layers.cache import Rows

SOURCE = np.array([[5, 6, 7, 8, 3], [9, 4, 3, 0, 0]], "int32")
BEAM_SIZE, STEPS = 3, 18  # Enough for the cache to be pruned twice.
MARIAN = {
    "position_layout": "halves",
    "zero_padding_embedding": True,
    "activation": "silu",
    "output_bias": True,
}


@pytest.mark.parametrize(
    ("options", "how"),
    [
        ({}, "eager"),
        ({"normalize_first": True, "tie_embeddings": False, "dropout": 0.5}, "eager"),
        (MARIAN, "eager"),
        ({"dtype": "mixed_float16"}, "eager"),
        ({"normalize_first": True}, "xla"),
    ],
)
def test_step_logits_equal_whole_sequence_logits(options, how):
    """Hypotheses get random tokens and random live parents, so that their ancestry matters."""
    model = reference.randomize(toy_model(11, num_decoder_layers=2, **options), deviation=0.1)
    cache = stepping.begin(model, tf.constant(SOURCE), BEAM_SIZE, STEPS if how == "xla" else 0)
    kernel = tf.transpose(model.output_embeddings.value)

    @tf.function(jit_compile=True, autograph=False)
    def compiled(tokens, parents, *others):
        return stepping.step(model, None, tokens, parents, Rows(BEAM_SIZE), *others)

    generator = np.random.default_rng(0)
    ids, parents = np.zeros((2, BEAM_SIZE, STEPS), "int32"), np.zeros((2, BEAM_SIZE), "int32")
    for position in range(STEPS):
        ids[..., position] = generator.integers(0, 11, (2, BEAM_SIZE))
        is_live = np.ones((2, BEAM_SIZE), bool)
        beam, rest = (tf.constant(ids[..., position]), tf.constant(parents)), (tf.constant(position), cache)
        if how == "xla":
            logits, cache = compiled(*beam, *rest)
        else:
            is_live[[0, 1], generator.integers(0, BEAM_SIZE, 2)] = generator.random(2) < 0.5
            logits, cache = stepping.step(model, kernel, *beam, Rows.of(tf.constant(is_live)), *rest)
        whole = model((SOURCE.repeat(BEAM_SIZE, 0), ids.reshape(-1, STEPS)))[:, position]
        assert_allclose(logits, whole.numpy()[is_live.ravel()], atol=0.03 if "dtype" in options else 1e-4)
        parents = np.array([generator.choice(np.flatnonzero(row), BEAM_SIZE) for row in is_live], "int32")
        ids = np.take_along_axis(ids, parents[..., None], 1)


def test_the_cache_keeps_only_the_columns_of_ancestors():
    model, first = toy_model(11), tf.zeros((2, BEAM_SIZE), "int32")
    cache = stepping.begin(model, tf.constant(SOURCE), BEAM_SIZE)
    for position in range(16):
        _, cache = stepping.step(model, None, first, first, Rows(BEAM_SIZE), tf.constant(position), cache)
    assert {tensor.shape[2] for tensor in tf.nest.flatten(cache.histories)} == {15 + BEAM_SIZE}
