import inspect

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from toys import toy_model

from keras_transformer import InputError, Transformer, layers, make_dataset
from keras_transformer.layers.residual import Dropout
from keras_transformer.losses import SmoothedCrossEntropy
from keras_transformer.options.model import PRESETS, ModelOptions

SOURCE = np.array([[5, 6, 7, 8, 3], [9, 4, 3, 0, 0]])
TARGET = np.array([[2, 7, 5, 0], [2, 10, 4, 6]])
LABELS = np.array([[7, 5, 3, 0], [10, 4, 6, 3]])


def parameter_count(vocabulary_size, num_layers, width, inner, normalize_first=False):
    attention, network, norm = 4 * (width * width + width), 2 * width * inner + inner + width, 2 * width
    blocks = num_layers * (3 * attention + 2 * network + 5 * norm)
    return vocabulary_size * width + blocks + 2 * norm * normalize_first


@pytest.fixture(scope="module", params=[False, True], ids=["post_norm", "pre_norm"])
def model(request):
    return reference.randomize(toy_model(11, num_layers=2, normalize_first=request.param))


def assert_equals_the_paper(model):
    logits, paper = model((SOURCE, TARGET)).numpy(), reference.Transformer(model)
    assert logits.shape == (2, 4, 11)
    for row, source, target in zip(logits, SOURCE, TARGET, strict=True):
        assert_allclose(row[target > 0], paper.logits(source[source > 0], target[target > 0]), atol=1e-4)


def test_logits_equal_the_paper(model):
    assert_equals_the_paper(model)


@pytest.mark.parametrize("leading", [(), (3,), (2, 3)])
def test_logits_take_any_rank(model, leading):
    hidden = np.random.default_rng(0).normal(size=(*leading, model.hidden_dim)).astype("float32")
    assert_allclose(model.logits(tf.constant(hidden)), hidden @ model.output_embeddings.numpy().T, atol=1e-4)


@pytest.mark.parametrize(("tied", "matrices"), [(True, 1), (False, 2)])
def test_the_target_may_have_a_vocabulary_of_its_own(tied, matrices, tmp_path):
    model = toy_model(17, target_vocabulary_size=11, tie_embeddings=tied, output_bias=True)
    shapes = [tuple(weight.shape) for weight in model.weights]
    assert (shapes.count((17, 32)), shapes.count((11, 32))) == (1, matrices)
    assert_equals_the_paper(reference.randomize(model))
    model.save(tmp_path / "model.keras")
    assert_equals_the_paper(keras.saving.load_model(tmp_path / "model.keras"))
    with pytest.raises(InputError, match=r"17 tokens for the target.*target_vocabulary_size=11"):
        model.require_vocabulary(17, 0)


def test_untied_embeddings_output_bias_and_a_deeper_decoder():
    model = toy_model(11, tie_embeddings=False, output_bias=True, num_decoder_layers=2)
    assert sum(weight.shape == (11, 32) for weight in model.weights) == 3
    assert (len(model.encoder.blocks), len(model.decoder.blocks)) == (1, 2)
    assert_equals_the_paper(reference.randomize(model))


def test_more_padding_changes_neither_logits_nor_loss(model):
    source, target, labels = (np.pad(ids, [(0, 1), (0, 3)]) for ids in (SOURCE, TARGET, LABELS))
    logits, padded = model((SOURCE, TARGET)), model((source, target))
    assert_allclose(padded[:2, :4], logits, atol=1e-4)
    assert_allclose(SmoothedCrossEntropy()(labels, padded), SmoothedCrossEntropy()(LABELS, logits), rtol=1e-5)


def test_a_later_target_token_never_changes_an_earlier_logit(model):
    changed = TARGET.copy()
    changed[:, 2] = 9
    before, after = model((SOURCE, TARGET)).numpy(), model((SOURCE, changed)).numpy()
    assert_array_equal(after[:, :2], before[:, :2])
    assert np.abs(after - before)[:, 2:].max(-1).min() > 1e-3


@pytest.mark.parametrize("num_heads", [1, 2, 8])
def test_parameter_count_ignores_the_head_count(num_heads):
    assert toy_model(11, num_heads=num_heads).count_params() == parameter_count(11, 1, 32, 64)


def test_base_is_the_default_and_has_the_papers_size():
    assert PRESETS["base"] == {}
    model = Transformer(37_000)
    assert model.count_params() == parameter_count(37_000, 6, 512, 2048) == 63_082_496
    assert [model.get_config()[name] for name in ("num_heads", "dropout", "recipe")] == [8, 0.1, "paper"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("big", (6, 1024, 16, 4096, False)),
        ("small", (6, 512, 4, 1024, False)),
        ("tiny", (4, 128, 4, 256, True)),
    ],
)
def test_preset_sizes(name, expected):
    preset = {"num_layers": 6, "hidden_dim": 512, "normalize_first": False, **PRESETS[name]}
    names = ("num_layers", "hidden_dim", "num_heads", "intermediate_dim", "normalize_first")
    assert tuple(preset[name] for name in names) == expected
    assert PRESETS["big"]["dropout"] == 0.3


def test_mini_has_a_shallow_decoder_unless_one_depth_is_given():
    for changes, depths in (({}, [4, 2]), ({"num_layers": 1}, [1, 1]), ({"num_decoder_layers": 1}, [4, 1])):
        model = Transformer.from_preset("mini", 20, hidden_dim=8, **changes)
        assert [len(stack.blocks) for stack in (model.encoder, model.decoder)] == depths


def test_blocks_whose_output_starts_at_zero_start_as_the_identity():
    block = layers.DecoderBlock(2, 8, normalize_first=True, zero_init_output=True)
    inputs = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    np.testing.assert_array_equal(block(inputs, inputs), inputs)
    assert sum(not weight.numpy().any() for weight in block.weights if weight.name == "kernel") == 3


def test_tiny_takes_overrides():
    model = Transformer.from_preset("tiny", vocabulary_size=300, intermediate_dim=64)
    assert model.count_params() == parameter_count(300, 4, 128, 64, normalize_first=True)


@pytest.mark.parametrize("normalize_first", [False, True])
def test_dropout_is_where_the_paper_puts_it(normalize_first, monkeypatch):
    """A fixed pattern stands in for the random masks, in the model and in the reference."""
    pattern = np.float32(np.arange(32) % 4 != 0) / 0.75

    def fixed(self, inputs, training=False):
        assert self.rate in (0, 0.25)
        return inputs * pattern if training and self.rate else inputs

    model = reference.randomize(toy_model(11, dropout=0.25, normalize_first=normalize_first))
    monkeypatch.setattr(Dropout, "call", fixed)
    expected = reference.Transformer(model, lambda x: x * pattern).logits(SOURCE[0], TARGET[1])
    assert_allclose(model((SOURCE[:1], TARGET[1:]), training=True)[0], expected, atol=1e-4)
    assert_equals_the_paper(model)


def test_packed_loss_and_gradients_equal_unpacked(tokenizer):
    model = reference.randomize(toy_model(tokenizer.vocabulary_size, num_layers=2), deviation=0.1)
    pairs = [("dog " * count, "hund " * (7 - count) + "rennt") for count in (1, 2, 2, 3, 4, 5, 6)]
    results = []
    for pack in (True, False):
        ((inputs, labels, weights),) = make_dataset(pairs, tokenizer, pack=pack)
        assert len(labels) < 4 if pack else len(labels) == 7
        with tf.GradientTape() as tape:
            loss = SmoothedCrossEntropy()(labels, model(inputs), weights)
        results.append([loss, *map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_weights))])
    for packed, unpacked in zip(*results, strict=True):
        assert_allclose(packed, unpacked, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_stays_finite_with_rows_of_only_padding(policy):
    model = toy_model(11, dropout=0.1, dtype=policy)
    source, target, labels = (np.pad(ids, [(0, 1), (0, 0)]) for ids in (SOURCE, TARGET, LABELS))
    for inputs in ((source, target), (source, target, np.sign(source), np.sign(target))):
        with tf.GradientTape() as tape:
            logits = model(inputs, training=True)
            loss = SmoothedCrossEntropy()(labels, logits)
        gradients = [
            tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, model.trainable_weights)
        ]
        assert logits.dtype == "float32"
        assert all(np.isfinite(values).all() for values in (logits, loss, *gradients))
        assert tf.linalg.global_norm(gradients) > 0
    assert_allclose(model((SOURCE, TARGET)), toy_model(11, dropout=0.1)((SOURCE, TARGET)), atol=0.15)


def test_config_holds_every_argument():
    arguments = {
        **{"vocabulary_size": 12, "num_layers": 1, "hidden_dim": 8, "num_heads": 2, "intermediate_dim": 4},
        **{"dropout": 0.2, "normalize_first": True, "token_dropout": 0.1, "tie_embeddings": False},
        **{"num_decoder_layers": 2, "activation": "gelu", "output_bias": True, "padding_id": 11},
        **{"position_layout": "halves", "zero_padding_embedding": True, "recipe": "fine_tuning"},
    }
    arguments |= {"position_encoding": "relative", "normalization": "rms", "gated": True, "lora_rank": 2}
    restored = Transformer.from_config(Transformer(**arguments).get_config()).architecture()
    assert restored == {**ModelOptions.defaults(), **arguments}
    assert set(restored) >= set(inspect.signature(Transformer).parameters) - {"kwargs"}


def test_stored_weight_names():
    """Stored models are found by these names."""
    norm, affine = ("norm/scale", "norm/offset"), ("kernel", "bias")
    heads = [
        *norm,
        *(f"heads/{part}/{last}" for part in ("query", "key", "value", "output") for last in affine),
    ]
    network = [*norm, *(f"network/{part}/{last}" for part in ("expand", "contract") for last in affine)]
    encoder = [*(f"self_attention/{name}" for name in heads), *(f"feed_forward/{name}" for name in network)]
    decoder = [*encoder, *(f"cross_attention/{name}" for name in heads)]
    expected = {"embedding/embeddings", *(f"encoder/block_0/{name}" for name in encoder)}
    expected |= {f"decoder/block_0/{name}" for name in decoder}
    for options in ({}, {"name": "decoder"}):
        assert set(toy_model(11, **options).named_weights()) == expected


def test_it_is_a_layer_of_a_functional_model(model):
    ids = (keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32"))
    outer = keras.Model(ids, model(ids))
    assert outer.output_shape == (None, None, 11)
    assert_allclose(outer((SOURCE, TARGET)), model((SOURCE, TARGET)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: toy_model(11, num_heads=5), "divisor of hidden_dim=32. Received: num_heads=5"),
        (lambda: toy_model(0), "vocabulary_size=0"),
        (lambda: toy_model(11, dropout=-0.1), "dropout=-0.1"),
        (lambda: toy_model(11, recipe="fast"), "small_corpus.*recipe='fast'"),
        (lambda: Transformer.from_preset("huge", 11), "tiny.*preset='huge'"),
        (lambda: toy_model(11)(SOURCE), r"\(source_ids, target_ids\)"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(InputError, match=message):
        make()
