import keras
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from toys import toy_corpus, toy_model

from keras_transformer import InputError, Transformer, Translator, layers, make_dataset
from keras_transformer.callbacks import Checkpoints
from keras_transformer.model.copies import float32_copy, plain_model, weights_of

IDS = (np.array([[5, 6, 7, 3], [9, 3, 0, 0]]), np.array([[2, 7, 5], [2, 8, 4]]))
SOURCES, TARGETS = map(list, zip(*toy_corpus(30, seed=1), strict=True))


def test_a_quantised_model_translates_and_reloads_from_every_format(model_folder, tmp_path):
    translator = Translator.load(model_folder, beam_size=2)
    model, before = translator.model, translator.translate(SOURCES)
    logits = model(IDS)
    model.quantize("int8")
    assert {weight.dtype for weight in model.weights if weight.ndim == 2} == {"int8"}
    assert 0 < np.abs(model(IDS) - logits).max() < 0.2
    assert translator.translate(SOURCES) == before

    translator.save(tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    for reloaded in (
        Translator.load(tmp_path / "folder").model,
        keras.saving.load_model(tmp_path / "model.keras"),
    ):
        assert {weight.dtype for weight in reloaded.weights if weight.ndim == 2} == {"int8"}
        assert_array_equal(reloaded(IDS), model(IDS))
    assert_allclose(plain_model(model)(IDS), model(IDS), atol=1e-4)


def test_int8_takes_under_a_third_of_the_space():
    model = Transformer.from_preset("tiny", 6000, num_layers=1)
    before = sum(value.nbytes for value in weights_of(model).values())
    model.quantize("int8")
    assert sum(value.nbytes for value in weights_of(model).values()) < before / 3


def test_a_functional_model_of_the_layers_quantises_and_reloads(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, layers.Decoder(1, 2, 8, gated=True)(layers.TokenEmbedding(10, 8)(ids)))
    expected = model(IDS[1])
    model.quantize("int8", verbose=False)
    model.save(tmp_path / "model.keras")
    assert {weight.dtype for weight in model.weights if weight.ndim == 2} == {"int8"}
    assert_allclose(model(IDS[1]), expected, atol=0.1)
    assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(IDS[1]), model(IDS[1]))


def test_other_modes_are_refused():
    with pytest.raises(InputError, match="mode='int4'"):
        toy_model(11).quantize("int4")


def test_lora_is_the_model_with_its_update_added(tmp_path):
    model = toy_model(11)
    before = model(IDS)
    model.enable_lora(2)
    assert_array_equal(model(IDS), before)
    assert {weight.name for weight in model.trainable_weights} == {"lora_kernel_a", "lora_kernel_b"}

    paper = reference.Transformer(reference.randomize(model))
    for name in [name for name in paper.weights if name.endswith("/kernel")]:
        first, second = (paper.weights[name.replace("/kernel", f"/lora_kernel_{part}")] for part in "ab")
        paper.weights[name] += first @ second
    model.save(tmp_path / "model.keras")
    for each in (model, plain_model(model), keras.saving.load_model(tmp_path / "model.keras")):
        assert_allclose(each(IDS)[0], paper.logits(IDS[0][0], IDS[1][0]), atol=1e-4)
    # Had the file merged the update, both factors would be zero, and so would their gradients.
    assert all(weight.numpy().any() for weight in each.trainable_weights)
    with pytest.raises(InputError, match="already enabled"):
        model.enable_lora(2)


def test_lora_trains_only_its_update_resumes_and_exports_merged(model_folder, tokenizer, tmp_path):
    dataset = make_dataset([(source, source) for source in SOURCES], tokenizer, batch_tokens=100)
    translator = Translator.load(model_folder)
    model, frozen = translator.model, weights_of(translator.model)
    model.enable_lora(4)
    model.compile(keras.optimizers.Adam(0.01))
    losses = model.fit(dataset, epochs=4, callbacks=[Checkpoints(tmp_path / "run")], verbose=0).history[
        "loss"
    ]
    assert losses[-1] < losses[0] - 1
    trained = weights_of(model)
    assert all(np.array_equal(value, trained[name]) for name, value in frozen.items())

    for weight in model.trainable_weights:
        weight.assign(np.zeros(weight.shape))
    model.fit(dataset, epochs=4, callbacks=[Checkpoints(tmp_path / "run")], verbose=0)
    assert all(np.array_equal(value, trained[name]) for name, value in weights_of(model).items())

    version = translator.export(tmp_path / "export", max_output_tokens=3, protect=False)
    exported = Translator.load(version).model
    assert set(exported.named_weights()) == set(frozen)
    assert_allclose(exported(IDS), model(IDS), atol=1e-3)


def test_int8_with_lora_on_one_stack_is_stored_and_copied_as_it_is(tokenizer, tmp_path):
    model = toy_model(tokenizer.vocabulary_size)
    model.decoder.enable_lora(2)
    reference.randomize(model).quantize("int8")
    Translator(model, tokenizer).save(tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    stored = Translator.load(tmp_path / "folder").model, keras.saving.load_model(tmp_path / "model.keras")
    for copy in (*stored, float32_copy(model)):
        assert_array_equal(copy(IDS), model(IDS))


def test_a_stack_takes_lora_once_it_is_built():
    encoder = layers.Encoder(1, 2, 8)
    with pytest.raises(InputError, match="has not been called"):
        encoder.enable_lora(2)
    encoder(np.zeros((1, 3, 8)))
    encoder.enable_lora(2)
    assert len(encoder.trainable_weights) == 12
