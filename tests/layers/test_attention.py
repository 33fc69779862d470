import keras
import numpy as np
import pytest
import reference
from keras import ops
from numpy.testing import assert_allclose

from keras_transformer import InputError
from keras_transformer.layers import MultiHeadAttention, scaled_dot_product_attention
from keras_transformer.layers.attention import fused_attention
from keras_transformer.layers.cache import record_attention


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def random_mask(*shape):
    mask = np.random.default_rng(shape).random(shape) < 0.6
    mask[..., 0] = True
    return mask


@pytest.mark.parametrize("as_floats", [False, True])
def test_equation_1(as_floats):
    query, key, value, mask = normal(3, 4), normal(5, 4), normal(5, 6), random_mask(3, 5)
    given = np.where(mask, 0, -np.inf).astype("float32") if as_floats else mask
    expected = reference.attention_weights(query, key, mask) @ value
    assert_allclose(scaled_dot_product_attention(query, key, value, given), expected, atol=1e-5)
    unmasked = reference.attention_weights(query, key) @ value
    assert_allclose(scaled_dot_product_attention(query, key, value), unmasked, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_query_that_may_attend_to_nothing_gives_zeros(dtype):
    query, key, value = (ops.cast(normal(2, width), dtype) for width in (4, 4, 3))
    outputs = ops.cast(
        scaled_dot_product_attention(query, key, value, [[False, False], [True, False]]), "float32"
    )
    assert_allclose(outputs, [np.zeros(3), ops.cast(value[0], "float32")])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03), ("float16", 0.004)])
@pytest.mark.parametrize("mask_shape", [None, (2, 1, 1, 5), (2, 2, 3, 5)])
def test_the_fused_kernel_equals_equation_1(dtype, tolerance, mask_shape):
    query, key = ops.cast(normal(2, 2, 3, 4), dtype), ops.cast(normal(2, 2, 5, 4), dtype)
    value, mask = ops.flip(key, 1), mask_shape and random_mask(*mask_shape)
    if mask_shape:
        mask[1, 0, 0] = False  # This query may attend to nothing.
    expected = ops.cast(scaled_dot_product_attention(query, key, value, mask), "float32")
    fused = fused_attention(query, key, value, mask_shape and ops.convert_to_tensor(mask))
    assert_allclose(ops.cast(fused, "float32"), expected, atol=tolerance)


def test_a_layer_gives_the_same_with_the_fused_kernel_and_still_hands_in_its_weights(monkeypatch):
    layer, inputs = MultiHeadAttention(2, 4, num_key_value_heads=1), normal(2, 3, 8)
    expected, weights = layer(inputs, use_causal_mask=True, return_attention_scores=True)
    monkeypatch.setattr("keras_transformer.layers.attention.is_fused_faster", lambda query: True)
    with record_attention() as recorded:
        layer(inputs, use_causal_mask=True)
    assert_allclose(recorded[layer], weights)
    monkeypatch.setattr("keras_transformer.layers.attention.attention_weights", None)
    assert_allclose(layer(inputs, use_causal_mask=True), expected, atol=1e-5)


@pytest.mark.parametrize("use_bias", [True, False])
def test_heads_equal_the_paper(use_bias):
    query, memory = normal(2, 3, 8), normal(2, 5, 6)
    layer = MultiHeadAttention(3, 4, 5, use_bias=use_bias)
    layer(query, memory)
    weights = reference.weights_of(reference.randomize(layer))
    assert len(weights) == (8 if use_bias else 4)
    expected = [reference.multi_head(weights, 3, *row) for row in zip(query, memory, strict=True)]
    assert_allclose(layer(query, memory), expected, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_causal_mask": True},
        {"attention_mask": random_mask(2, 3, 5)},
        {"attention_mask": random_mask(2, 3, 5).astype("float32")},
        {"attention_mask": random_mask(2, 2, 3, 5)},
        {"value_mask": random_mask(2, 5)},
        {"key_mask": random_mask(2, 5), "attention_mask": random_mask(2, 3, 5), "use_causal_mask": True},
    ],
)
def test_equals_keras_with_the_same_weights_and_positional_arguments(options):
    inputs = normal(2, 3, 8), normal(2, 5, 6), normal(2, 5, 7)
    ours, stock = MultiHeadAttention(2, 4, 3, 0.5, True), keras.layers.MultiHeadAttention(2, 4, 3, 0.5, True)
    ours(*inputs)
    stock(*inputs)
    for mine, theirs in zip(reference.randomize(ours).weights, stock.weights, strict=True):
        theirs.assign(mine.numpy().reshape(theirs.shape))
    results = [layer(*inputs, **options, return_attention_scores=True) for layer in (ours, stock)]
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-5)


def test_a_long_sequence_equals_the_paper():
    layer, inputs = MultiHeadAttention(2, 4), normal(1, 300, 8)
    layer.build(inputs.shape)
    weights = reference.weights_of(reference.randomize(layer))
    expected = reference.multi_head(weights, 2, inputs[0], inputs[0], np.tri(300, dtype=bool))
    assert_allclose(layer(inputs, use_causal_mask=True)[0], expected, atol=1e-5)


def test_without_a_value_it_attends_to_the_query():
    layer, inputs = MultiHeadAttention(2, 4), normal(2, 3, 8)
    assert_allclose(layer(inputs), layer(inputs, inputs))


def test_scores_in_the_functional_api():
    query, ids = keras.Input((None, 8)), keras.Input((None,), dtype="int32")
    value = keras.layers.Embedding(5, 6, mask_zero=True)(ids)
    outputs, scores = MultiHeadAttention(2, 4)(query, value, return_attention_scores=True)
    assert (outputs.shape, scores.shape) == ((None, None, 8), (None, 2, None, None))

    scores = keras.Model([query, ids], scores).predict([normal(1, 3, 8), np.array([[1, 2, 0, 0]])], verbose=0)
    assert scores.shape == (1, 2, 3, 4)
    assert_allclose(scores.sum(-1), 1, atol=1e-6)
    assert not scores[..., 2:].any()


def test_dropout_acts_on_the_weights_in_training_only():
    layer, query, value = MultiHeadAttention(1, 4, dropout=0.5), normal(1, 200, 4), normal(1, 1, 4)
    whole = np.asarray(layer(query, value))[0]
    dropped = np.asarray(layer(query, value, training=True))[0]
    kept = dropped.any(axis=1)  # There is one key, so a query gets twice its value or nothing.
    assert 70 < kept.sum() < 130
    assert_allclose(dropped[kept], 2 * whole[kept], atol=1e-5)


def test_inputs_need_a_length_axis():
    with pytest.raises(InputError, match=r"query.shape.*\(batch, length, hidden_dim\).*\(2, 8\)"):
        MultiHeadAttention(2, 4)(normal(2, 8))
