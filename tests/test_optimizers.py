import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from toys import toy_model

from keras_transformer.optimizers import Muon

SHAPES = {"a": (6, 4), "embeddings": (6, 4), "wide": (4, 6), "b": (6, 4), "bias": (4,), "scale": (4,)}


def after_steps(optimizer, variables, steps=3):
    generator = np.random.default_rng(1)
    for _ in range(steps):
        optimizer.apply(
            [keras.ops.convert_to_tensor(generator.normal(size=v.shape), "float32") for v in variables],
            variables,
        )
    return variables


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.5, "global_clipnorm": 1.0}])
def test_updates_equal_those_of_keras(options):
    def variables():
        generator = np.random.default_rng(0)
        return [keras.Variable(generator.normal(size=s).astype("float32"), name=n) for n, s in SHAPES.items()]

    decay = options.get("weight_decay")
    stock_options = {"weight_decay": None, "adam_weight_decay": decay, **options}
    stock = keras.optimizers.Muon(0.05, adam_beta_2=0.98, epsilon=1e-9, **stock_options)
    stock.exclude_from_weight_decay(var_names=["bias", "scale"])
    expected = after_steps(stock, variables())
    for actual, wanted in zip(after_steps(Muon(0.05, **options), variables()), expected, strict=True):
        assert_allclose(actual.numpy(), wanted.numpy(), atol=1e-5, err_msg=actual.path)


@pytest.mark.parametrize("name", ["transformer", "shared_embedding_model"])
def test_block_matrices_get_muon_and_the_rest_adam(name):
    weights = toy_model(11, tie_embeddings=False, name=name).trainable_weights
    before = [weight.numpy() for weight in weights]
    for start, weight in zip(before, after_steps(Muon(0.01), weights, steps=1), strict=True):
        is_adam = np.allclose(np.abs(weight.numpy() - start), 0.01, rtol=0.01)  # Adam's first step is a sign.
        assert is_adam == (weight.name != "kernel"), weight.path


def test_zero_gradients_change_nothing():
    variables = [keras.Variable(np.ones(shape, "float32")) for shape in SHAPES.values()]
    Muon().apply([keras.ops.zeros(shape) for shape in SHAPES.values()], variables)
    assert all((variable.numpy() == 1).all() for variable in variables)


def test_config_round_trip():
    optimizer = Muon(0.25, weight_decay=0.1, global_clipnorm=2.0)
    copy = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    assert (type(copy), float(copy.learning_rate), copy.weight_decay, copy.global_clipnorm) == (
        Muon,
        0.25,
        0.1,
        2,
    )
