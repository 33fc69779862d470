import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import toy_model

from keras_transformer.decoding import stepping

SOURCE = np.array([[5, 6, 7, 8, 3], [9, 4, 3, 0, 0]], "int32")
BEAM_SIZE, STEPS = 3, 4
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
    """Hypotheses get random tokens and random parents, so that their ancestry matters."""
    model = reference.randomize(toy_model(11, num_decoder_layers=2, **options), deviation=0.1)
    if how == "xla":
        cache = stepping.begin(model, tf.constant(SOURCE), STEPS * BEAM_SIZE)
        step = tf.function(lambda *x: stepping.step(model, None, *x), jit_compile=True, autograph=False)
    else:
        cache, kernel = (
            stepping.begin(model, tf.constant(SOURCE)),
            tf.transpose(model.output_embeddings.value),
        )
        step = lambda *x: stepping.step(model, kernel, *x)  # noqa: E731

    generator = np.random.default_rng(0)
    ids, ancestry = np.full((2, 2, BEAM_SIZE, STEPS), -1, "int32")
    for position in range(STEPS):
        ids[..., position] = generator.integers(0, 11, (2, BEAM_SIZE))
        ancestry[..., position] = range(BEAM_SIZE)
        logits, cache = step(
            tf.constant(ids[..., position]), tf.constant(position), tf.constant(ancestry), cache
        )
        whole = model((SOURCE.repeat(BEAM_SIZE, 0), ids.reshape(-1, STEPS)[:, : position + 1]))
        assert_allclose(logits, whole[:, -1], atol=0.03 if "dtype" in options else 1e-4)
        parents = generator.integers(0, BEAM_SIZE, (2, BEAM_SIZE, 1))
        ids, ancestry = (np.take_along_axis(values, parents, 1) for values in (ids, ancestry))
