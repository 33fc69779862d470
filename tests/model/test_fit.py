"""`Transformer` as an ordinary Keras model."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import toy_corpus, toy_model

from keras_transformer import InputError, make_dataset
from keras_transformer.schedules import InverseSquareRoot, WarmupHoldDecay

SOURCE = np.array([[5, 6, 7, 3], [9, 3, 0, 0], [4, 3, 0, 0]])
TARGET = np.array([[2, 7, 0, 0, 0], [2, 10, 4, 6, 5], [2, 0, 0, 0, 0]])
LABELS = np.array([[7, 3, 0, 0, 0], [10, 4, 6, 5, 3], [3, 0, 0, 0, 0]])
ARRAYS = ((SOURCE, TARGET), LABELS)
StockLoss = keras.losses.SparseCategoricalCrossentropy


class UsersLoss(keras.losses.Loss):
    """It keeps its settings as attributes, and leaves them out of its configuration."""

    def __init__(self, from_logits, ignore_class=None):
        super().__init__()
        self.from_logits, self.ignore_class = from_logits, ignore_class

    def call(self, y_true, y_pred):
        return keras.losses.sparse_categorical_crossentropy(
            y_true, y_pred, self.from_logits, self.ignore_class
        )


class Rates(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.values = []

    def on_train_batch_begin(self, batch, logs=None):
        self.values.append(float(self.model.optimizer.learning_rate))


def rates_of_fit(model, *data, **options):
    rates = Rates()
    model.fit(*data, callbacks=[rates], verbose=0, **options)
    return np.array(rates.values)


@pytest.mark.parametrize(
    ("loss", "smoothing", "ignored"),
    [
        (None, 0.1, 0),
        ("sparse_categorical_crossentropy", 0, 0),
        (StockLoss(from_logits=True), 0, 0),
        (StockLoss(from_logits=True, ignore_class=0), 0, 0),
        (StockLoss(from_logits=True, ignore_class=3), 0, 3),
        (UsersLoss(from_logits=True, ignore_class=3), 0, 3),
        (lambda y, logits: keras.losses.sparse_categorical_crossentropy(y, logits, True), 0, 0),
    ],
    ids=["own", "name", "stock", "ignoring_padding", "ignoring_a_token", "users", "function"],
)
def test_losses_are_averaged_over_real_tokens_whatever_the_batches(loss, smoothing, ignored):
    model = toy_model(11)
    each = reference.smoothed_cross_entropy(model(ARRAYS[0]), LABELS, smoothing)
    expected = each[(LABELS > 0) & (ignored != LABELS)].mean()
    model.compile(keras.optimizers.SGD(0.0), loss, run_eagerly=True)
    assert_allclose(
        model.evaluate(*ARRAYS, batch_size=2, verbose=0, return_dict=True)["loss"], expected, 1e-5
    )
    assert_allclose(model.fit(*ARRAYS, batch_size=2, verbose=0).history["loss"], [expected], 1e-5)


@pytest.mark.parametrize("loss", [StockLoss(), UsersLoss(from_logits=False)], ids=["stock", "users"])
def test_a_loss_that_expects_probabilities_is_refused(loss):
    with pytest.raises(InputError, match="from_logits"):
        toy_model(11).compile("adam", loss)


def test_metrics_are_averaged_over_real_tokens():
    model = toy_model(11)
    ranks = (-model(ARRAYS[0]).numpy()).argsort(-1)
    labels = np.where(LABELS > 0, np.where(np.arange(5) % 2, ranks[..., 1], ranks[..., 0]), 0)
    expected = (labels == ranks[..., 0])[labels > 0].mean()
    assert 0 < expected < 1
    top_two = keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_two")
    for metrics, wanted in ((None, {}), (["accuracy", top_two], {"top_two": 1})):
        model.compile(metrics=metrics, run_eagerly=True)
        logs = model.evaluate(ARRAYS[0], labels, batch_size=2, verbose=0, return_dict=True)
        del logs["loss"]
        assert logs == pytest.approx({"accuracy": expected, **wanted})


@pytest.mark.parametrize("weights", [None, np.array([1.0, 0.5, 3.0])])
def test_a_step_of_a_stock_optimizer_follows_the_plain_gradient(weights):
    model = toy_model(11)
    shares = np.float32((LABELS > 0) * (1 if weights is None else weights[:, None]))
    with tf.GradientTape() as tape:
        each = keras.losses.categorical_crossentropy(tf.one_hot(LABELS, 11), model(ARRAYS[0]), True, 0.1)
        loss = tf.reduce_sum(each * shares) / shares.sum()
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, model.weights))
    expected = [
        weight.numpy() - 0.5 * gradient for weight, gradient in zip(model.weights, gradients, strict=True)
    ]
    model.compile(keras.optimizers.SGD(0.5), run_eagerly=True)
    model.fit(*ARRAYS, sample_weight=weights, verbose=0)
    for actual, wanted in zip(model.get_weights(), expected, strict=True):
        assert_allclose(actual, wanted, atol=1e-5)


def test_dropout_is_on_in_fit_new_in_each_step_and_off_in_evaluate():
    model = toy_model(11, dropout=0.3)
    model.compile(keras.optimizers.SGD(0.0), jit_compile=False)
    history = model.fit(*ARRAYS, validation_data=ARRAYS, epochs=3, shuffle=False, verbose=0).history
    assert len(set(history["loss"])) == 3
    expected = reference.smoothed_cross_entropy(model(ARRAYS[0]), LABELS)[LABELS > 0].mean()
    assert_allclose(history["val_loss"], [expected] * 3, 1e-5)


def test_predict_and_summary(capsys):
    model = toy_model(11)
    assert_allclose(model.predict(ARRAYS[0], batch_size=2, verbose=0), model(ARRAYS[0]), atol=1e-5)
    model.summary()
    assert f"{model.count_params():,}" in capsys.readouterr().out


def test_stock_tensorboard_shows_loss_accuracy_and_learning_rate(tmp_path):
    model = toy_model(11)
    model.compile(run_eagerly=True)
    history = model.fit(
        *ARRAYS, epochs=2, callbacks=[keras.callbacks.TensorBoard(tmp_path)], verbose=0
    ).history
    events = EventAccumulator(str(tmp_path / "train")).Reload()
    rates = 32**-0.5 * np.array([2, 3]) * 4000**-1.5
    for name, expected in {**history, "learning_rate": rates}.items():
        logged = [tf.make_ndarray(event.tensor_proto) for event in events.Tensors(f"epoch_{name}")]
        assert_allclose(logged, expected, 1e-5)
    assert set(history) >= {"loss", "accuracy"}


def test_each_fit_gets_a_whole_schedule_and_unknown_length_the_inverse_square_root(tokenizer):
    model = toy_model(tokenizer.vocabulary_size, recipe="small_corpus")
    model.compile(run_eagerly=True)
    dataset = make_dataset(toy_corpus(20), tokenizer, batch_tokens=60)
    rates = rates_of_fit(model, dataset, epochs=2)
    peak, steps = rates.max(), 2 * len(dataset)
    assert_allclose(rates, WarmupHoldDecay(peak, steps)(np.arange(steps)), 1e-5)
    assert_allclose(
        rates_of_fit(model, *ARRAYS, batch_size=2, epochs=2), peak * np.array([1, 1, 1, 0.5]), 1e-5
    )

    unknown = tf.data.Dataset.from_tensor_slices(ARRAYS).batch(2).filter(lambda *_: True)
    rates = rates_of_fit(model, unknown)
    assert_allclose(rates[:2], InverseSquareRoot(peak, 300)(steps + 4 + np.arange(2)), 1e-5)


def test_a_users_optimizer_is_untouched():
    model, optimizer = toy_model(11, recipe="small_corpus"), keras.optimizers.SGD(WarmupHoldDecay(0.1, 6))
    config = optimizer.get_config()
    model.compile(optimizer, run_eagerly=True)
    rates = np.concatenate([rates_of_fit(model, *ARRAYS, batch_size=1) for _ in range(2)])
    assert model.optimizer is optimizer and optimizer.get_config() == config
    assert_allclose(rates, 0.1 * np.array([1, 1, 1, 1, 2 / 3, 1 / 3]), 1e-5)


@pytest.mark.parametrize(
    ("policy", "recipe"), [("mixed_float16", "small_corpus"), ("mixed_bfloat16", "paper")]
)
def test_half_precision_trains_through_a_batch_of_only_padding(policy, recipe):
    model = toy_model(11, dtype=policy, dropout=0.1, recipe=recipe)
    model.compile(run_eagerly=True)
    before = model.output_embeddings.numpy()
    data = tf.nest.map_structure(lambda ids: np.pad(ids, [(0, 3), (0, 0)]), ARRAYS)
    history = model.fit(*data, batch_size=4, epochs=3, shuffle=False, verbose=0).history
    assert all(np.isfinite(values).all() for values in (history["loss"], *model.get_weights()))
    assert not np.array_equal(model.output_embeddings.numpy(), before)


def test_a_tokenizer_that_is_not_the_models_is_refused(tokenizer):
    model, dataset = toy_model(11), make_dataset(toy_corpus(5), tokenizer)
    model.compile()
    assert model.jit_compile is True
    for run in (model.fit, model.evaluate):
        with pytest.raises(InputError, match="does not match the model"):
            run(dataset, verbose=0)


TRAIN_ON = """
import keras, numpy as np
import keras_transformer

model = keras.saving.load_model("model.keras")
ids = np.load("ids.npy")
logits, state = model((ids, ids)), [variable.numpy().ravel() for variable in model.optimizer.variables]
pairs = [("dog " * (1 + index % 7), "hund " * (1 + index % 5)) for index in range(101)]
dataset = keras_transformer.make_dataset(pairs, keras_transformer.Tokenizer.load("."), batch_tokens=100)
losses = [loss for _ in range(2) for loss in model.fit(dataset, epochs=2, verbose=0).history["loss"]]
np.savez("results", logits=logits, state=np.concatenate(state), losses=losses, steps=len(dataset))
np.save("iterations", model.optimizer.iterations.numpy())
"""


def test_a_new_process_loads_a_compiled_model_and_trains_on_with_one_xla_compilation(tokenizer, tmp_path):
    model = toy_model(tokenizer.vocabulary_size, dropout=0.1, recipe="small_corpus")
    model.compile()
    model.run_eagerly, model.jit_compile = (
        True,
        False,
    )  # For this step alone: the file keeps what was compiled.
    model.fit(*ARRAYS, verbose=0)
    model.save(tmp_path / "model.keras")
    tokenizer.save(tmp_path)
    np.save(tmp_path / "ids.npy", SOURCE)

    environment = {**os.environ, "XLA_FLAGS": "--xla_dump_to=compiled --xla_dump_hlo_as_text"}
    command = [sys.executable, "-c", TRAIN_ON]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stderr

    results = np.load(tmp_path / "results.npz")
    assert_allclose(results["logits"], model((SOURCE, SOURCE)), atol=1e-5)
    assert_allclose(results["state"], np.concatenate([v.numpy().ravel() for v in model.optimizer.variables]))
    assert np.load(tmp_path / "iterations.npy") == 1 + 4 * results["steps"]
    assert (np.diff(results["losses"]) < 0).all()
    assert len(list((tmp_path / "compiled").glob("*before_optimizations.txt"))) == 1
