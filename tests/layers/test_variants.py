"""The options that the paper lacks, against the NumPy reference."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from toys import VARIANTS, random_options

from keras_transformer import InputError, layers
from keras_transformer.layers.positions import RelativeBias

INPUTS = np.random.default_rng(0).normal(size=(2, 9, 8)).astype("float32")
MEMORY = np.random.default_rng(1).normal(size=(2, 5, 6)).astype("float32")


def randomized(layer, *inputs):
    layer(*inputs)
    return reference.weights_of(reference.randomize(layer))


@pytest.mark.parametrize("variant", [*VARIANTS, "sinusoidal"])
@pytest.mark.parametrize(
    ("kind", "inputs"),
    [(layers.Encoder, (INPUTS,)), (layers.Decoder, (INPUTS,)), (layers.Decoder, (INPUTS, MEMORY))],
    ids=["encoder", "decoder_only", "decoder"],
)
def test_a_stack_equals_the_reference(variant, kind, inputs):
    options = {"num_heads": 2, **VARIANTS.get(variant, {"position_encoding": variant})}
    stack, paper = kind(2, intermediate_dim=12, **options), reference.Stack(**options)
    weights = randomized(stack, *inputs)
    expected = [
        paper.stack(weights, *row, causal=kind is layers.Decoder) for row in zip(*inputs, strict=True)
    ]
    assert_allclose(stack(*inputs), expected, atol=5e-5)
    assert any("bias" in name.split("/") for name in weights) == options.get("use_bias", True)
    assert any("cross_attention" in name for name in weights) == (len(inputs) == 2)


@pytest.mark.parametrize("kind", [layers.EncoderBlock, layers.DecoderBlock])
def test_a_lone_block_has_a_relative_bias_of_its_own(kind):
    options = {"num_heads": 2, **VARIANTS["relative"]}
    block, paper = kind(intermediate_dim=12, **options), reference.Stack(**options)
    weights = randomized(block, INPUTS)
    expected = [paper.block(weights, row, causal=kind is layers.DecoderBlock) for row in INPUTS]
    assert_allclose(block(INPUTS), expected, atol=5e-5)


def test_the_sizes_of_heads_follow_the_options():
    layer = layers.MultiHeadAttention(6, 4, 5, num_key_value_heads=2)
    layer(INPUTS)
    projections = (layer.to_queries, layer.to_keys, layer.to_values, layer.to_outputs)
    assert [tuple(each.kernel.shape) for each in projections] == [(8, 24), (8, 8), (8, 10), (30, 8)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("count", "farthest"), [(32, 128), (8, 6), (64, 1024)])
def test_every_distance_falls_into_its_bucket(causal, count, farthest):
    layer = RelativeBias(relative_buckets=count, relative_max_distance=farthest)
    distances = range(-farthest, farthest + 1)
    expected = [reference.relative_bucket(0, key, causal, count, farthest) for key in distances]
    assert_array_equal(layer.buckets(causal), expected)


def test_a_bias_is_added_to_the_scores_beside_the_mask():
    bias = np.random.default_rng(2).normal(size=(2, 2, 9, 9)).astype("float32")
    layer, allowed = layers.MultiHeadAttention(2, 4), np.tri(9, dtype=bool)
    weights = randomized(layer, INPUTS)
    expected = [
        reference.multi_head(weights, 2, x, x, allowed, bias=b) for x, b in zip(INPUTS, bias, strict=True)
    ]
    assert_allclose(layer(INPUTS, attention_bias=bias, use_causal_mask=True), expected, atol=1e-5)


def test_attention_dropout_reaches_every_attention_in_training_only():
    decoder = layers.Decoder(1, 2, 12, dropout=0.0, attention_dropout=0.5)
    assert not np.allclose(decoder(INPUTS, MEMORY), decoder(INPUTS, MEMORY, training=True))
    assert_array_equal(decoder(INPUTS, MEMORY), decoder(INPUTS, MEMORY))
    assert decoder.blocks[0].cross_attention.sublayer.dropout.rate == 0.5


def test_a_sequence_beyond_the_learned_positions_is_refused():
    layer = layers.LearnedPositions(4)
    with pytest.raises(InputError, match=r"9 tokens is too long.*max_positions=4"):
        layer(INPUTS)
    with pytest.raises(InputError, match="9 tokens is too long"):
        layer(INPUTS, np.arange(9)[None])


def test_a_length_that_xla_learns_too_late_is_never_silently_clamped(tf):
    layer = layers.LearnedPositions(4)
    compiled = tf.function(layer, [tf.TensorSpec((None, None, 8))], jit_compile=True)
    assert_array_equal(np.isnan(compiled(INPUTS)).any((0, 2)), np.arange(9) >= 4)


@pytest.mark.parametrize("seed", range(12))
def test_cached_steps_equal_the_whole_sequence(seed):
    """The second row's prompt is two tokens shorter, and padded on the right."""
    decoder = layers.Decoder(2, intermediate_dim=12, **random_options(seed))
    memory = [MEMORY] if seed % 3 else []
    randomized(decoder, INPUTS, *memory)
    whole, lengths, rows = np.asarray(decoder(INPUTS, *memory)), np.array([4, 2]), np.arange(2)[:, None]
    with layers.Cache(lengths) as cache:
        assert_allclose(decoder(INPUTS[:, :4], *memory), whole[:, :4], atol=5e-5)
    for offsets in ([0], [1, 2], [3]):
        columns = lengths[:, None] + offsets
        with cache:
            assert_allclose(decoder(INPUTS[rows, columns], *memory), whole[rows, columns], atol=5e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Encoder(1, 4, 8, num_key_value_heads=3), "num_heads=4.*num_key_value_heads=3"),
        (lambda: layers.Encoder(1, 2, 8, position_encoding="rotary", key_dim=3)(INPUTS), "rotary.*key_dim"),
        (lambda: layers.Encoder(1, 2, 8, position_encoding="alibi"), "one of sinusoidal.*'alibi'"),
        (
            lambda: layers.EncoderBlock(2, 8, position_encoding="learned"),
            "position_encoding='learned'.*Encoder",
        ),
        (lambda: layers.Encoder(1, 2, 8, relative_max_distance=9), "relative_buckets=32.*distance=9"),
        (lambda: layers.Decoder(1, 2, 8, normalization="batch"), "normalization='batch'"),
        (lambda: layers.FeedForward(8, "swiglu"), "activation='swiglu'"),
        (
            lambda: layers.MultiHeadAttention(2, 4, dropout=0.1, attention_dropout=0.2),
            "`dropout` and `attention_",
        ),
    ],
)
def test_a_bad_combination_names_its_arguments(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(("first", "second"), [([], [MEMORY]), ([MEMORY], [])])
def test_a_decoder_has_a_memory_always_or_never(first, second):
    decoder = layers.Decoder(1, 2, 8)
    decoder(INPUTS, *first)
    with pytest.raises(InputError, match=r"was built with(out)? a `memory`"):
        decoder(INPUTS, *second)
