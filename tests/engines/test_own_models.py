"""The Keras engine with a user's own models, against a search that runs them on whole sequences."""

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose

from keras_transformer import InputError, layers
from keras_transformer.engines.keras_engine import KerasEngine, start_with_cache, start_without_cache
from keras_transformer.search.step import Rows, Step

SOURCE, SIZE = np.array([[5, 6, 7, 12, 3], [9, 4, 3, 0, 0]], "int32"), 11


def own_model(stock=False, length=None, names=None, activation=None):
    """Every form has the same weights, since our attention has the arguments and the weights of Keras's."""
    attention = keras.layers.MultiHeadAttention if stock else layers.MultiHeadAttention
    inputs = [keras.Input((length,), dtype="int64", name=name) for name in names or (None, None)]
    memory = layers.SinusoidalPositionalEmbedding(13, 8)(inputs[0])
    hidden = layers.LearnedPositions(9)(layers.TokenEmbedding(SIZE, 8)(inputs[1]))
    hidden += attention(2, 4)(hidden, hidden, use_causal_mask=True)
    hidden += attention(2, 4)(hidden, memory)
    outputs = keras.layers.Dense(SIZE, activation)(hidden)
    model = keras.Model(dict(zip(names, inputs, strict=True)) if names else inputs, outputs)
    for weight in model.weights:
        size = int(np.prod(weight.shape))
        weight.assign(np.random.default_rng(size).normal(0, 0.4, size).reshape(weight.shape))
    return model


@pytest.mark.parametrize(
    ("options", "is_cacheable", "max_length"),
    [
        ({}, True, 9),
        ({"activation": "softmax", "names": ("encoder_inputs", "decoder_inputs")}, True, 9),
        ({"stock": True}, False, 9),
        ({"stock": True, "length": 7, "activation": "softmax"}, False, 7),
    ],
)
def test_every_form_of_one_model_steps_to_the_same_probabilities(options, is_cacheable, max_length):
    plain, engine = own_model(), KerasEngine([own_model(**options)])
    assert (engine.is_cacheable, engine.max_length, engine.vocabulary_size) == (
        is_cacheable,
        max_length,
        SIZE,
    )

    def assert_right(logits, ids):
        whole = plain([np.repeat(SOURCE, len(ids) // 2, 0), ids])[:, -1].numpy()
        assert_allclose(tf.nn.log_softmax(logits), reference.log_softmax(whole), atol=1e-4)

    ids, generator = np.full((2, 3, 1), 2, "int32"), np.random.default_rng(0)
    start = lambda inputs: engine.logits(*inputs), tf.constant(SOURCE), tf.constant(ids[:, 0])
    logits, cache, step_function = (
        start_with_cache(*start, 3) if is_cacheable else start_without_cache(*start)
    )
    assert_right(logits, ids[:, 0])
    for index in range(1, 5):
        parents, tokens = generator.integers([[[0]], [[1]]], [[[3]], [[SIZE]]], (2, 2, 3), "int32")
        ids = np.concatenate([np.take_along_axis(ids, parents[..., None], 1), tokens[..., None]], 2)
        where = map(tf.constant, (index, [0, 1], tokens, parents))
        step = Step(*where, Rows.of(tf.ones((2, 3), bool)), tf.constant(ids[..., 1:]))
        logits, cache = step_function(step, cache)
        assert_right(logits, ids.reshape(6, -1))


def test_a_model_of_our_blocks_shows_its_cross_attention():
    inputs, embed = [keras.Input((6,), dtype="int32") for _ in range(2)], layers.TokenEmbedding(13, 8)
    hidden = layers.Decoder(1, 2, 8)(embed(inputs[1]), embed(inputs[0]))
    engine = KerasEngine([keras.Model(inputs, keras.layers.Dense(SIZE)(hidden))])
    weights = engine.cross_attention(tf.constant(SOURCE[:1]), tf.constant([[2, 5]]))
    assert weights.shape == (2, 5)
    assert_allclose(np.sum(weights, 1), 1, atol=1e-5)
    assert (
        KerasEngine([own_model(stock=True, length=7)]).cross_attention(*[tf.constant([[2, 5]])] * 2) is None
    )


def test_a_model_of_another_kind_is_named():
    first, second = (keras.Input((None,), dtype="int32") for _ in range(2))
    embed = keras.layers.Embedding(13, 8)
    for model, message in (
        (keras.Model(first, embed(first)), "has 1 inputs, but it gets 2"),
        (keras.Model([first, second], embed(first) + embed(second)[:, :1]), "ids that are its last input"),
        (own_model(names=("english", "german")), "which of the inputs"),
    ):
        with pytest.raises(InputError, match=message):
            KerasEngine([model])
