"""What every public layer promises."""

import inspect
import json

import keras
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from toys import VARIANTS

from keras_transformer import layers

Embedding = layers.SinusoidalPositionalEmbedding
BLOCK = {"num_heads": 2, "intermediate_dim": 12, "dropout": 0.25, "activation": "gelu"}
HEADS = {"num_heads": 2, "key_dim": 3, "value_dim": 5, "dropout": 0.25, "use_bias": False}
EMBEDDING = {
    "vocabulary_size": 9,
    "hidden_dim": 8,
    "position_layout": "halves",
    "zero_padding_embedding": True,
}

# Each case is a class, its arguments, and the number of sequences that it takes. 0 means ids.
CASES = {
    "embedding": (Embedding, EMBEDDING, 0),
    "token_embedding": (layers.TokenEmbedding, {"vocabulary_size": 9, "hidden_dim": 8}, 0),
    "sinusoids": (layers.SinusoidalPositions, {"position_layout": "halves"}, 1),
    "learned_positions": (layers.LearnedPositions, {"max_positions": 7}, 1),
    "gated": (layers.FeedForward, {"intermediate_dim": 12, "gated": True, "use_bias": False}, 1),
    "relative_attention": (layers.MultiHeadAttention, {**HEADS, "position_encoding": "relative"}, 1),
    "feed_forward": (layers.FeedForward, {"intermediate_dim": 12, "activation": "gelu"}, 1),
    "self_attention": (layers.MultiHeadAttention, HEADS, 1),
    "cross_attention": (layers.MultiHeadAttention, HEADS, 2),
}
for norm, first in (("post_norm", False), ("pre_norm", True)):
    block = {**BLOCK, "normalize_first": first}
    CASES |= {
        f"self_residual_{norm}": (layers.Residual, {"dropout": 0.25, "normalize_first": first}, 1),
        f"cross_residual_{norm}": (layers.Residual, {"dropout": 0.25, "normalize_first": first}, 2),
        f"encoder_block_{norm}": (layers.EncoderBlock, block, 1),
        f"decoder_block_{norm}": (layers.DecoderBlock, block, 2),
        f"encoder_{norm}": (layers.Encoder, {"num_layers": 2, **block}, 1),
        f"decoder_{norm}": (layers.Decoder, {"num_layers": 2, **block}, 2),
    }
for (name, variant), (kind, sequences) in zip(
    VARIANTS.items(),
    [(layers.Encoder, 1), (layers.Decoder, 1), (layers.Decoder, 2), (layers.Encoder, 1)],
    strict=True,
):
    CASES[f"stack_{name}"] = (kind, {"num_layers": 1, **BLOCK, **variant}, sequences)

IDS = (np.array([[3, 1, 4], [5, 2, 6]]), np.array([[2, 7], [1, 8]]))
every_layer = pytest.mark.parametrize("case", CASES)


def make(case, **options):
    kind, arguments, _ = CASES[case]
    sublayers = [layers.MultiHeadAttention(**HEADS, **options)] if kind is layers.Residual else []
    return kind(*sublayers, **arguments, **options)


def numpy_inputs(case):
    generator = np.random.default_rng(0)
    return [generator.normal(size=(2, 3, 8)), generator.normal(size=(2, 5, 8))][: CASES[case][2]] or IDS[:1]


def functional_model(case):
    """Ids of any batch and length, to the layer's outputs and to their mean over real positions."""
    ids = (keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32"))
    embed = Embedding(9, 8)
    sequences = [embed(ids[0]), embed(ids[1])]
    outputs = make(case)(*(sequences[: CASES[case][2]] or ids[:1]))
    assert (outputs.shape, outputs.dtype) == ((None, None, 8), "float32")
    pooled = keras.layers.GlobalAveragePooling1D()(outputs)
    return reference.randomize(keras.Model(ids, (outputs, pooled, sequences[1])))


def test_no_layer_is_left_out():
    public = {value for name in layers.__all__ if inspect.isclass(value := getattr(layers, name))}
    assert public - {layers.Cache} == {kind for kind, _, _ in CASES.values()}


@every_layer
def test_config_round_trip(case):
    kind, arguments, _ = CASES[case]
    layer, inputs = make(case), numpy_inputs(case)
    config = layer.get_config()
    assert {*inspect.signature(kind).parameters, *layer.options.declared()} - {"kwargs"} <= set(config)
    assert {name: config[name] for name in arguments} == arguments

    layer(*inputs)
    stored = json.dumps(keras.saving.serialize_keras_object(reference.randomize(layer)))
    copy = keras.saving.deserialize_keras_object(json.loads(stored))
    copy.set_weights(layer.get_weights())  # It has not been called, so `build` must have made them all.
    assert_allclose(copy(*inputs), layer(*inputs))
    assert layer.compute_output_shape(inputs[0].shape) == layer(*inputs).shape


@every_layer
def test_masks_flow_by_themselves_and_a_saved_model_loads(case, tmp_path):
    model = functional_model(case)
    outputs, pooled, _ = model(IDS)
    model.save(tmp_path / "model.keras")
    padded = tuple(np.pad(ids, [(0, 0), (0, 2)]) for ids in IDS)
    for actual in (model(padded), keras.saving.load_model(tmp_path / "model.keras")(padded)):
        assert_allclose(actual[0][:, :3], outputs, atol=2e-5)
        assert_allclose(actual[1], pooled, atol=2e-5)


@pytest.mark.parametrize("case", [case for case in CASES if "block" not in case])
def test_one_graph_serves_every_size_and_keeps_the_masks(case, tf):
    model = functional_model(case)
    graph = tf.function(model, autograph=False).get_concrete_function(
        (tf.TensorSpec((None, None), "int64"),) * 2
    )
    padded = tuple(tf.constant(np.pad(ids[:1], [(0, 0), (0, 2)])) for ids in IDS)
    assert_allclose(graph(padded)[1], model(IDS)[1][:1], atol=2e-5)


@every_layer
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(case, policy):
    keras.utils.set_random_seed(0)
    full, half, inputs = make(case), make(case, dtype=policy), numpy_inputs(case)
    expected = full(*inputs)
    half(*inputs)
    half.set_weights(full.get_weights())
    outputs = half(*inputs)
    assert outputs.dtype == half(*inputs, training=True).dtype
    assert keras.backend.standardize_dtype(outputs.dtype) == policy.removeprefix("mixed_")
    assert [weight.dtype for weight in half.weights] == ["float32"] * len(full.weights)
    assert_allclose(
        keras.ops.cast(outputs, "float32"), expected, atol=0.02 if policy == "mixed_float16" else 0.15
    )


@every_layer
def test_dropout_is_for_training_only(case):
    layer, inputs = make(case), numpy_inputs(case)
    assert np.array_equal(layer(*inputs), layer(*inputs, training=False))
    differs = not np.array_equal(layer(*inputs), layer(*inputs, training=True))
    assert differs == ("dropout" in CASES[case][1])
