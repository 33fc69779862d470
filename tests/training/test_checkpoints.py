"""Resuming, and what a training folder survives."""

import errno
import json
import os
import pathlib
import signal

import keras
import numpy as np
import pytest
from toys import toy_corpus, toy_model

from keras_transformer import InputError, Tokenizer, Translator, make_dataset
from keras_transformer.callbacks import Checkpoints
from keras_transformer.storage.training_folder import TrainingFolder


class Crash(Exception):
    pass


def at_step(step, action):
    """A callback that calls `action(model)` after a step, before `Checkpoints` sees it."""

    class AtStep(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.step == step:
                action(self.model)

    return AtStep()


def crash(_):
    raise Crash


def stored_weights(folder, checkpoint):
    return Translator.load(folder, checkpoint).model.get_weights()


def names(folder):
    return sorted(path.name.replace("-000000", " ") for path in (folder / "checkpoints").iterdir())


def history(folder):
    return json.loads((folder / "history.json").read_text())["validations"]


@pytest.fixture
def train(new_model, dataset, tmp_path):
    """Runs 3 Keras epochs of 4 steps in `tmp_path`, with a checkpoint every 3 steps."""

    def run(*callbacks, seed=0, epochs=3, **options):
        model = new_model(seed)
        callbacks = [Checkpoints(tmp_path, **{"every": 3, **options}), *callbacks]
        model.fit(dataset, epochs=epochs, steps_per_epoch=4, callbacks=callbacks, verbose=0)
        return model.get_weights()

    return run


@pytest.fixture(scope="module")
def unbroken(new_model, dataset):
    """The weights after each step of a run that has no `Checkpoints`."""
    model, weights = new_model(), {}
    record = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: weights.update({model.step: model.get_weights()})
    )
    model.fit(dataset, epochs=3, steps_per_epoch=4, callbacks=[record], verbose=0)
    assert not np.array_equal(weights[11][0], weights[12][0])
    return weights


@pytest.mark.parametrize(("crash_step", "every", "resumed"), [(8, 3, 6), (10, None, 8)])
def test_resuming_gives_the_unbroken_weights(train, unbroken, tmp_path, caplog, crash_step, every, resumed):
    with pytest.raises(Crash):
        train(at_step(crash_step, crash), every=every)
    np.testing.assert_equal(train(seed=1, every=every), unbroken[12])
    assert caplog.messages == [f"Resumed from step {resumed}"]
    np.testing.assert_equal(stored_weights(tmp_path, "last"), unbroken[12])


@pytest.mark.parametrize(("given", "expected"), [(0.5, 0.25), (0.125, 0.125)])
def test_a_constant_rate_is_restored_unless_changed(tokenizer, dataset, tmp_path, given, expected):
    def fit(rate, epochs, *callbacks):
        model = toy_model(tokenizer.vocabulary_size)
        model.compile(keras.optimizers.SGD(rate), run_eagerly=True)
        callbacks = [Checkpoints(tmp_path), *callbacks]
        model.fit(dataset, epochs=epochs, steps_per_epoch=1, callbacks=callbacks, verbose=0)
        return model.last_step().learning_rate

    fit(0.5, 1, keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2))
    assert fit(given, 2) == expected


def test_a_complete_run_trains_no_further_until_it_gets_more_epochs(train, unbroken, caplog):
    train()
    np.testing.assert_equal(train(at_step(13, crash), seed=1), unbroken[12])
    assert caplog.messages == ["Resumed from step 12: the run is already complete."]

    rates = []
    note = [at_step(step, lambda model: rates.append(model.last_step().learning_rate)) for step in (13, 16)]
    train(*note, epochs=4)
    peak = (32 * 300) ** -0.5
    assert rates == pytest.approx([peak * 4 / 8, peak * 1 / 8])  # The fall over the second half of 16 steps.


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_and_exits_and_changes_no_average(train, unbroken, tmp_path, number, error):
    handler = signal.getsignal(number)
    with pytest.raises(error):
        train(at_step(10, lambda _: os.kill(os.getpid(), number)), average=3)
    assert signal.getsignal(number) == handler
    np.testing.assert_equal(stored_weights(tmp_path, "last"), unbroken[10])

    np.testing.assert_equal(train(seed=1, average=3), unbroken[12])
    for index, found in enumerate(stored_weights(tmp_path, "average")):
        np.testing.assert_allclose(
            found, np.mean([unbroken[step][index] for step in (6, 9, 12)], 0), atol=1e-6
        )


@pytest.mark.parametrize(
    "file", ["weights.safetensors", "optimizer.safetensors", "record.json", "model.json"]
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(train, unbroken, tmp_path, caplog, file):
    with pytest.raises(Crash):
        train(at_step(10, crash))
    path = tmp_path / "checkpoints/step-00000009" / file
    path.write_bytes(path.read_bytes()[:-5] + b"wrong")
    np.testing.assert_equal(train(seed=1), unbroken[12])
    warning, resumed = caplog.messages
    assert "damaged checkpoint step-00000009" in warning
    assert resumed == "Resumed from step 6"
    assert names(tmp_path) == ["damaged-step 09", "step 06", "step 09", "step 12"]


def test_a_run_whose_checkpoints_are_all_damaged_does_not_start_again(train, tmp_path):
    train(epochs=1, every=None)
    (tmp_path / "checkpoints/step-00000004/weights.safetensors").unlink()
    with pytest.raises(InputError, match="Every checkpoint"):
        train()
    with pytest.raises(InputError, match="not damaged"):
        Translator.load(tmp_path)


@pytest.mark.parametrize("file", ["run.json", "checkpoints/step-00000004/checkpoint.json"])
def test_a_newer_format_is_refused(train, tmp_path, file):
    train(epochs=1)
    (tmp_path / file).write_text(
        json.dumps({**json.loads((tmp_path / file).read_text()), "format_version": 2})
    )
    for attempt in (train, lambda: Translator.load(tmp_path)):
        with pytest.raises(InputError, match="Upgrade"):
            attempt()


def test_a_full_disk_harms_no_checkpoint(train, unbroken, tmp_path, monkeypatch):
    write_bytes = pathlib.Path.write_bytes

    def write_half(path, content):
        write_bytes(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match=r"Cannot save step 9 .* No space left .* step 6 is unharmed"):
        train(at_step(8, lambda _: monkeypatch.setattr(pathlib.Path, "write_bytes", write_half)), keep=1)
    monkeypatch.undo()
    assert names(tmp_path) == ["step 03", "step 06"]
    np.testing.assert_equal(train(seed=1), unbroken[12])


@pytest.mark.parametrize(("step", "message"), [(7, "loss is not finite at step 8"), (9, "weights are not")])
def test_a_run_that_diverges_stops_and_saves_nothing(train, unbroken, tmp_path, step, message):
    with pytest.raises(InputError, match=rf"{message}.* step 6 is unharmed"):
        train(at_step(step, lambda model: model.weights[0].assign(model.weights[0] * np.nan)))
    np.testing.assert_equal(stored_weights(tmp_path, "last"), unbroken[6])


def test_another_run_is_refused(train, tokenizer, dataset, scripted, tmp_path):
    train(epochs=1)
    other = Tokenizer.train(toy_corpus(30, seed=1), 300)

    def attempt(dataset, *callbacks, recipe="small_corpus", **options):
        model = toy_model(dataset.batches.tokenizer.vocabulary_size, recipe=recipe, **options)
        model.compile()
        with pytest.raises(InputError, match="Cannot resume") as error:
            model.fit(dataset, epochs=2, callbacks=[Checkpoints(tmp_path), *callbacks])
        return str(error.value)

    assert "corpus has changed" in attempt(make_dataset(toy_corpus(40)[::-1], tokenizer, batch_tokens=70))
    assert "vocabulary has changed" in attempt(make_dataset(toy_corpus(40), other, batch_tokens=70))
    assert "seed was 0 and is 1" in attempt(make_dataset(toy_corpus(40), tokenizer, batch_tokens=70, seed=1))
    assert "num_heads was 2 and is 4" in attempt(dataset, num_heads=4)
    assert "class was Muon and is Adam" in attempt(dataset, recipe="paper")
    assert "validation" in attempt(dataset, scripted({}))
    assert names(tmp_path) == ["step 03", "step 04"]


def test_a_second_writer_is_refused_and_leftovers_go(train, tmp_path):
    with TrainingFolder(tmp_path).locked():
        (tmp_path / "checkpoints/.partial-1").mkdir(parents=True)
        with pytest.raises(InputError, match="Another process"):
            train()
        assert names(tmp_path) == [".partial-1"]
    train(epochs=1)
    assert names(tmp_path) == ["step 03", "step 04"]


def test_a_folder_of_something_else_and_a_changed_dataset_are_refused(train, new_model, dataset, tmp_path):
    (tmp_path / "model.json").touch()
    with pytest.raises(InputError, match="other than a training run"):
        train()
    with pytest.raises(InputError, match="exactly as `make_dataset`"):
        new_model().fit(dataset.take(2), callbacks=[Checkpoints(tmp_path / "run")])


@pytest.mark.parametrize(("monitor", "best"), [("bleu", 2), ("loss", 4)])
def test_the_best_is_kept_and_early_stopping_survives_a_crash(
    train, unbroken, scripted, tmp_path, monitor, best
):
    script = {2: (30, 5), 4: (20, 1), 6: (10, 2), 8: (29, 3), 10: (5, 4)}
    options = {"every": 2, "monitor": monitor, "patience": 3}
    with pytest.raises(Crash):
        train(scripted(script, **options), at_step(8, crash), keep=1)
    for _ in range(2):  # The second time it has stopped already.
        np.testing.assert_equal(train(scripted(script, **options), seed=1, keep=1), unbroken[best + 6])
    np.testing.assert_equal(stored_weights(tmp_path, None), unbroken[best])
    assert (
        names(tmp_path) == {2: ["step 02", "step 06", "step 08"], 4: ["step 04", "step 09", "step 10"]}[best]
    )

    rows = history(tmp_path)
    assert [(row["step"], row["bleu"]) for row in rows] == [(n, script[n][0]) for n in range(2, best + 7, 2)]
    assert [row["minutes"] for row in rows] == sorted(row["minutes"] for row in rows)


@pytest.mark.parametrize(("bleu", "best"), [(21, "average"), (19, "last")])
def test_the_average_is_best_only_if_it_validates_best(train, scripted, tmp_path, bleu, best):
    for _ in range(2):
        train(scripted({6: (10, 1), 12: (20, 1), "average": (bleu, 1)}, every=6), average=2, beam_size=3)
    np.testing.assert_equal(stored_weights(tmp_path, "best"), stored_weights(tmp_path, best))
    assert [row["average_of"] for row in history(tmp_path)] == [None, None, [9, 12]]
    assert Translator.load(tmp_path).options.beam_size == 3


def test_without_validation_the_last_is_best(train, unbroken, tmp_path):
    train()
    np.testing.assert_equal(stored_weights(tmp_path, "best"), unbroken[12])
    for choice, message in (("average", "has no average"), ("newest", "best, last, average")):
        with pytest.raises(InputError, match=message):
            Translator.load(tmp_path, choice)
