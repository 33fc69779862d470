"""`Transformer` with `compile`, `fit`, `evaluate` and `predict`, against NumPy. Every backend runs it."""

import json
import zipfile

import keras
import numpy as np
import pytest
import reference
from keras import ops
from numpy.testing import assert_allclose, assert_array_equal
from toys import VARIANTS, toy_model

import keras_transformer
from keras_transformer import InputError
from keras_transformer.schedules import WarmupHoldDecay

SOURCE = np.array([[5, 6, 7, 3], [9, 3, 0, 0], [4, 3, 0, 0]])
TARGET = np.array([[2, 7, 0, 0, 0], [2, 10, 4, 6, 5], [2, 0, 0, 0, 0]])
LABELS = np.array([[7, 3, 0, 0, 0], [10, 4, 6, 5, 3], [3, 0, 0, 0, 0]])
WEIGHTS = np.linspace(0.5, 2, 15, dtype="float32").reshape(3, 5)
INPUTS = SOURCE, TARGET


def expected_logits(paper):
    return np.array(
        [paper.logits(source[source > 0], target) for source, target in zip(*INPUTS, strict=True)]
    )


def expected_loss(paper, smoothing=0.1, weights=1):
    each = reference.smoothed_cross_entropy(expected_logits(paper), LABELS, smoothing)
    return np.average(each, weights=(LABELS > 0) * weights)


def masked_loss(labels, logits):
    """One mean for the whole batch, which is 0 / 0 for padding alone."""
    mask = ops.cast(labels != 0, "float32")
    return ops.sum(keras.losses.sparse_categorical_crossentropy(labels, logits, True) * mask) / ops.sum(mask)


@pytest.mark.parametrize("variant", VARIANTS)
def test_packed_rows_equal_the_reference(variant):
    model = reference.randomize(toy_model(11, **VARIANTS[variant]), deviation=0.1)
    sources, targets = [[5, 6, 7], [9, 3]], [[2, 7], [2, 10, 4]]
    ids = [np.array([[*side[0], *side[1], 0]]) for side in (sources, targets)]
    segments = [np.array([[1] * len(side[0]) + [2] * len(side[1]) + [0]]) for side in (sources, targets)]
    expected = np.concatenate(list(map(reference.Transformer(model).logits, sources, targets)))
    assert_allclose(model.predict((*ids, *segments), verbose=0)[0, :5], expected, atol=1e-4)


@pytest.mark.parametrize(("loss", "smoothing", "parts"), [(None, 0.1, 1), (masked_loss, 0, 2)])
def test_a_step_follows_the_gradient_of_the_weighted_mean_over_real_tokens(loss, smoothing, parts):
    """The slope of the reference's loss is measured along a random direction in each weight."""
    model = reference.randomize(toy_model(11, activation="gelu_tanh"), deviation=0.1)
    paper = reference.Transformer(model)
    model.compile(keras.optimizers.SGD(1.0), loss, metrics=["accuracy"], accumulation_steps=parts)
    logs = model.train_on_batch({"source_ids": SOURCE, "target_ids": TARGET}, LABELS, WEIGHTS)
    accuracy = np.average(expected_logits(paper).argmax(-1) == LABELS, weights=(LABELS > 0) * WEIGHTS)
    assert_allclose(logs, [expected_loss(paper, smoothing, WEIGHTS), accuracy], 1e-5)

    for name, new in reference.weights_of(model).items():
        old = paper.weights[name]
        direction, losses = np.random.default_rng(0).normal(size=old.shape), []
        for distance in (1e-5, -1e-5):
            paper.weights[name] = old + distance * direction
            losses.append(expected_loss(paper, smoothing, WEIGHTS))
        paper.weights[name] = old
        assert np.sum((old - new) * direction) == pytest.approx(np.subtract(*losses) / 2e-5, abs=1e-4), name


def test_evaluate_gives_the_mean_over_all_batches_and_a_bad_batch_leaves_the_model_whole():
    model = toy_model(11)
    model.compile(steps_per_execution=2)

    def rows(source):
        return (((source[[row]], TARGET[[row]]), LABELS[[row]]) for row in range(3))

    with pytest.raises(InputError, match="`source_ids` has the id 11"):
        model.evaluate(rows(np.where(SOURCE == 9, 11, SOURCE)), verbose=0)
    with pytest.raises(InputError, match="`source_ids` is padded on the left"):
        model.evaluate(rows(SOURCE[:, ::-1]), verbose=0)
    assert_allclose(
        model.evaluate(rows(SOURCE), verbose=0)[0], expected_loss(reference.Transformer(model)), 1e-5
    )


def test_each_fit_follows_a_whole_schedule_under_loss_scaling_and_dropout_is_new_in_each_step():
    """The gradient of this penalty is 1, so the weight moves by the sum of the rates."""
    model = toy_model(11, dropout=0.3, dtype="mixed_float16")
    model.encoder.trainable = model.decoder.trainable = model.source_embedding.trainable = False
    probe = model.add_weight((), "zeros", regularizer=lambda value: value, autocast=False, name="probe")
    model.compile(keras.optimizers.SGD(keras_transformer.schedules.FittedSchedule(0.01)))
    for epochs in (4, 8):
        before = float(probe.numpy())
        history = model.fit(INPUTS, LABELS, epochs=epochs, shuffle=False, verbose=0).history
        rates = ops.convert_to_numpy(WarmupHoldDecay(0.01, epochs)(np.arange(epochs)))
        assert before - probe.numpy() == pytest.approx(rates.sum(), rel=1e-3)
        assert np.ptp(history["loss"]) > 0.2
    assert model.step == 12


def test_lora_on_int8_weights_trains_only_its_update_and_reloads(tmp_path):
    model = toy_model(11, dtype="mixed_bfloat16")
    expected = expected_logits(reference.Transformer(model))
    model.quantize("int8")
    model.enable_lora(2)
    assert_allclose(ops.convert_to_numpy(model(INPUTS)), expected, atol=0.15)
    frozen = [(weight, weight.numpy()) for weight in model.non_trainable_weights]
    model.compile(keras.optimizers.SGD(0.1))
    losses = model.fit(INPUTS, LABELS, epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0] - 0.5
    assert all(np.array_equal(weight.numpy(), value) for weight, value in frozen)
    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras")
    assert_array_equal(*(ops.convert_to_numpy(each(INPUTS)) for each in (model, copy)))


@pytest.mark.parametrize("loss_scaling", [False, True])
def test_a_file_names_an_optimizer_that_every_backend_has(loss_scaling, tmp_path):
    model, optimizer = toy_model(11), keras.optimizers.Adam()
    model.compile(keras.optimizers.LossScaleOptimizer(optimizer) if loss_scaling else optimizer)
    model.save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as file:
        stored = json.loads(file.read("config.json"))["compile_config"]["optimizer"]
    stored = stored["config"]["inner_optimizer"] if loss_scaling else stored
    assert (stored["module"], stored["class_name"]) == ("keras.optimizers", "Adam")


if keras.backend.backend() == "torch":

    def test_the_schedule_fits_the_length_of_a_data_loader():
        from torch.utils.data import DataLoader

        model, schedule = toy_model(11), keras_transformer.schedules.FittedSchedule(0.01)
        model.compile(keras.optimizers.SGD(schedule))
        rows = list(zip(zip(*INPUTS, strict=True), LABELS, strict=True))
        model.fit(DataLoader(rows, batch_size=2), epochs=3, shuffle=False, verbose=0)
        assert schedule.get_config()["total_steps"] == model.step == 6


if keras.backend.backend() != "tensorflow":

    @pytest.mark.parametrize("name", ["Translator", "make_dataset", "callbacks"])
    def test_what_needs_tensorflow_says_that_it_is_not_installed(name):
        with pytest.raises(InputError, match=f"`{name}` needs tensorflow, which is not installed"):
            getattr(keras_transformer, name)
