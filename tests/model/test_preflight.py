"""Stock Keras features either work, or say before training what is lost."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import toy_corpus, toy_model

from keras_transformer import InputError, make_dataset
from keras_transformer.callbacks import Checkpoints


@pytest.fixture
def dataset(tokenizer):
    return make_dataset(toy_corpus(20), tokenizer, batch_tokens=70)


def new_model(tokenizer, optimizer=None):
    model = toy_model(tokenizer.vocabulary_size, recipe="fine_tuning")
    model.compile(optimizer, jit_compile=False)
    return model


def test_a_mapped_and_prefetched_dataset_trains_as_the_original(tokenizer, dataset, caplog):
    models = [new_model(tokenizer), new_model(tokenizer)]
    models[0].fit(dataset, epochs=2, verbose=0)
    models[1].fit(dataset.map(lambda *batch: batch).prefetch(2), epochs=2, verbose=0)
    assert_allclose(models[0].get_weights()[0], models[1].get_weights()[0], atol=1e-7)
    assert "derived" not in caplog.text


def test_a_derived_dataset_is_still_checked_and_says_what_it_lost(tokenizer, dataset, tmp_path, caplog):
    with pytest.raises(InputError, match="does not match the model"):
        toy_model(11).fit(dataset.prefetch(2))
    with pytest.raises(InputError, match=r"exactly as `make_dataset` returns it.*`prefetch`"):
        new_model(tokenizer).fit(dataset.prefetch(2), callbacks=[Checkpoints(tmp_path)])
    new_model(tokenizer).fit(dataset.filter(lambda *batch: True), epochs=0)
    assert "has lost its length" in caplog.text


def test_reduce_on_plateau_works_with_a_constant_rate_and_says_so_otherwise(tokenizer, dataset):
    callback = keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=0, min_delta=100)
    model = new_model(tokenizer)
    with pytest.raises(InputError, match=r"ReduceLROnPlateau.*constant rate"):
        model.fit(dataset, callbacks=[callback])
    assert model.step == 0
    model = new_model(tokenizer, keras.optimizers.Adam(0.5))
    model.fit(dataset, epochs=2, callbacks=[callback], verbose=0)
    assert float(model.optimizer.learning_rate) == 0.25


def test_backup_and_restore_says_what_it_loses(tokenizer, dataset, tmp_path, caplog):
    new_model(tokenizer).fit(dataset, callbacks=[keras.callbacks.BackupAndRestore(tmp_path)], verbose=0)
    assert "not the position in the data" in caplog.text
    assert "Checkpoints" in caplog.text


def test_export_needs_no_signature(tmp_path):
    model, ids = toy_model(11), (np.array([[5, 6, 3], [4, 3, 0]], "int32"), np.array([[2], [2]], "int32"))
    model.export(tmp_path / "export", verbose=False)
    served = tf.saved_model.load(tmp_path / "export")
    assert_allclose(served.serve(ids), model(ids), atol=1e-5)
