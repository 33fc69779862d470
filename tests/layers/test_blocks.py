"""The feed-forward network, the residual connection, and the blocks and stacks made of them."""

import keras
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from keras_transformer import InputError, layers

INPUTS = np.random.default_rng(0).normal(size=(2, 4, 8)).astype("float32")
MEMORY = np.random.default_rng(1).normal(size=(2, 5, 6)).astype("float32")
both_norms = pytest.mark.parametrize("normalize_first", [False, True])


def random_weights(layer, *inputs):
    layer(*inputs)
    return reference.weights_of(reference.randomize(layer))


def test_equation_2():
    relu, tanh = layers.FeedForward(12), layers.FeedForward(12, "tanh")
    expected = reference.feed_forward(random_weights(relu, INPUTS), INPUTS)
    assert_allclose(relu(INPUTS), expected, atol=1e-5)
    expected = reference.feed_forward(random_weights(tanh, INPUTS), INPUTS, np.tanh)
    assert_allclose(tanh(INPUTS), expected, atol=1e-5)


def test_feed_forward_can_be_vectorized(tf):
    layer = layers.FeedForward(12)
    expected = reference.feed_forward(random_weights(layer, INPUTS), INPUTS)
    for one in (layer, lambda sequence: layer(sequence[None])[0]):
        found = tf.vectorized_map(one, tf.constant(INPUTS), fallback_to_while_loop=False)
        assert_allclose(found, expected, atol=1e-5)


def test_feed_forward_takes_a_ragged_matrix(tf):
    layer = layers.FeedForward(12)
    expected = reference.feed_forward(random_weights(layer, INPUTS), INPUTS[0])
    assert_allclose(layer(tf.RaggedTensor.from_tensor(INPUTS[0])).numpy(), expected, atol=1e-5)


@both_norms
def test_residual_around_a_stock_layer(normalize_first):
    layer = layers.Residual(keras.layers.Dense(8, name="dense"), normalize_first=normalize_first)
    weights = random_weights(layer, INPUTS)
    paper = reference.Stack(1, normalize_first)
    expected = paper.residual(weights, INPUTS, lambda x: reference.affine(weights, "dense", x))
    assert_allclose(layer(INPUTS), expected, atol=1e-5)


@both_norms
def test_a_sublayer_may_have_another_dtype(normalize_first):
    layer = layers.Residual(layers.FeedForward(4), 0.0, normalize_first, dtype="mixed_float16")
    assert keras.backend.standardize_dtype(layer(INPUTS).dtype) == "float16"


@both_norms
@pytest.mark.parametrize(
    ("kind", "sizes", "inputs", "function"),
    [
        (layers.EncoderBlock, (2, 12), (INPUTS,), reference.Stack.block),
        (layers.DecoderBlock, (2, 12), (INPUTS, MEMORY), reference.Stack.block),
        (layers.Encoder, (3, 2, 12), (INPUTS,), reference.Stack.stack),
        (layers.Decoder, (3, 2, 12), (INPUTS, MEMORY), reference.Stack.stack),
    ],
)
def test_equals_the_paper(kind, sizes, inputs, function, normalize_first):
    layer = kind(*sizes, 0.1, "relu", normalize_first)
    weights = random_weights(layer, *inputs)
    paper = reference.Stack(2, normalize_first)
    assert_allclose(
        layer(*inputs), [function(paper, weights, *row) for row in zip(*inputs, strict=True)], atol=2e-5
    )


@both_norms
def test_explicit_masks_equal_keras_masks(normalize_first):
    encoder = layers.Encoder(2, 2, 12, normalize_first=normalize_first)
    is_real = np.arange(4) < np.array([[4], [2]])
    alone = encoder(INPUTS[1:, :2])
    by_head = np.ones((2, 2, 4, 4), bool)
    for masks in (
        {"mask": is_real},
        {"attention_mask": is_real[:, None]},
        {"mask": is_real, "attention_mask": by_head},
    ):
        assert_allclose(encoder(INPUTS, **masks)[1:, :2], alone, atol=1e-5)


def test_a_decoder_stays_causal_under_any_mask():
    decoder = layers.Decoder(2, 2, 12)
    first_keys = np.broadcast_to(np.arange(5) < 3, (2, 4, 5))
    outputs = decoder(INPUTS, MEMORY, np.ones((2, 4, 4), bool), first_keys)
    assert_allclose(outputs[:, :2], decoder(INPUTS[:, :2], MEMORY[:, :3]), atol=1e-5)


def test_no_two_matrices_start_equal():
    decoder = layers.Decoder(2, 2, 8)
    decoder(INPUTS, INPUTS)
    matrices = [weight.numpy().tobytes() for weight in decoder.weights if weight.ndim == 2]
    assert len(set(matrices)) == len(matrices) == 20


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.EncoderBlock(3, 12)(INPUTS), "divisor of hidden_dim=8. Received: num_heads=3"),
        (lambda: layers.Encoder(1, 2, 12)(INPUTS[0]), r"inputs.shape=\(4, 8\)"),
        (lambda: layers.Decoder(1, 2, 12)(INPUTS, MEMORY[0]), r"memory.shape=\(5, 6\)"),
        (lambda: layers.Encoder(0, 2, 12), "num_layers=0"),
        (lambda: layers.DecoderBlock(2, 12, dropout=1.0), "dropout=1.0"),
        (lambda: layers.FeedForward(2.5), "intermediate_dim=2.5"),
        (lambda: layers.MultiHeadAttention(2, -1), "key_dim=-1"),
        (lambda: layers.SinusoidalPositionalEmbedding(5, 8, padding_id=5), "padding_id=5"),
        (lambda: layers.SinusoidalPositionalEmbedding(5, 8, position_layout="x"), "position_layout='x'"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(InputError, match=message):
        make()
