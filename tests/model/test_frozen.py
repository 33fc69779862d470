"""What is frozen stays frozen, in a `.keras` file and inside another model."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from toys import toy_model

from keras_transformer import layers

IDS = np.array([[5, 6, 3]])


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def flags(model):
    return [weight.trainable for weight in model.weights]


@pytest.mark.parametrize("part", ["encoder", "decoder", "source_embedding"])
def test_a_frozen_part_of_a_transformer_stays_frozen_and_training_goes_on_alike(part, tmp_path):
    model = toy_model(11)
    getattr(model, part).trainable = False
    model.decoder.blocks[0].feed_forward.trainable = True
    model.encoder.blocks[0].feed_forward.norm.scale.trainable = False
    before = getattr(model, part).get_weights()[0]
    model.compile("adam", run_eagerly=True)
    model.train_on_batch((IDS, IDS), IDS)

    copy = reloaded(model, tmp_path)
    assert flags(copy) == flags(model) and not getattr(copy, part).trainable
    for each in (model, copy):
        each.train_on_batch((IDS, IDS), IDS)
    assert_array_equal(getattr(copy, part).get_weights()[0], before)
    for ours, theirs in zip(copy.get_weights(), model.get_weights(), strict=True):
        assert_array_equal(ours, theirs)


def test_frozen_layers_in_a_model_of_ones_own_stay_frozen_and_can_thaw(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    encoder, decoder = layers.Encoder(1, 2, 8, trainable=False, name="encoder"), layers.Decoder(2, 2, 8)
    embedding = layers.TokenEmbedding(11, 8, trainable=False)
    model = keras.Model(ids, decoder(encoder(embedding(ids))))
    decoder.blocks[0].trainable = False
    assert list(map(id, model.trainable_weights)) == list(map(id, decoder.blocks[1].weights))

    copy = reloaded(model, tmp_path)
    assert flags(copy) == flags(model)
    for layer in (*copy.layers, copy.layers[-1].blocks[0]):
        layer.trainable = True
    assert all(flags(copy))
