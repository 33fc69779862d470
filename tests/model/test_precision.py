"""Mixed precision learns as float32 does, and is stored as float32."""

import keras
import numpy as np
import pytest
from toys import toy_corpus

from keras_transformer import Transformer, Translator, make_dataset


def copy_of(translator, policy):
    model = Transformer(**translator.model.architecture(), dtype=policy)
    model.set_weights(translator.model.get_weights())
    return model


def update_of(model, batch):
    before = model.get_weights()
    model.train_on_batch(*batch)
    return np.concatenate([np.ravel(new - old) for new, old in zip(model.get_weights(), before, strict=True)])


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_a_step_follows_that_of_float32_and_the_model_is_stored_as_float32(policy, translator, tmp_path):
    unlearned = [(source, source) for source, _ in toy_corpus(40)]
    batch = next(iter(make_dataset(unlearned, translator.tokenizer, batch_tokens=200)))
    exact, model = copy_of(translator, "float32"), copy_of(translator, policy)
    exact.compile(keras.optimizers.SGD(0.001), run_eagerly=True)
    model.compile(keras.optimizers.SGD(0.001), accumulation_steps=2)

    if policy == "mixed_float16":  # A scale that overflows skips the step, and is halved.
        model.optimizer.build(model.trainable_variables)
        model.optimizer.dynamic_scale.assign(2.0**40)
        assert not update_of(model, batch).any()
        assert float(model.optimizer.dynamic_scale) == 2.0**39
        assert np.isfinite(model.last_step().loss)
        model.optimizer.dynamic_scale.assign(2.0**10)
    expected, update = update_of(exact, batch), update_of(model, batch)
    assert 0 < np.linalg.norm(update - expected) < 0.1 * np.linalg.norm(expected)
    assert model.last_step().gradient_norm == pytest.approx(exact.last_step().gradient_norm, rel=0.05)

    trained = Translator(model, translator.tokenizer)
    if policy == "mixed_float16":
        trained.export(tmp_path / "model", protect=False)
    else:
        trained.save(tmp_path / "model")
    loaded = Translator.load(tmp_path / "model")
    assert loaded.model.dtype_policy.name == "float32"
    np.testing.assert_equal(loaded.model.get_weights(), model.get_weights())
    assert loaded.translate(["Red dog runs."]) == ["Rot hund rennt."]
