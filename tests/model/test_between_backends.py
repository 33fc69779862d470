"""A `.keras` file goes from TensorFlow to JAX and to PyTorch, is trained there, and comes back."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import toy_corpus, toy_model

from keras_transformer import Translator

SCRIPT = Path(__file__).with_name("other_backend.py")
script = runpy.run_path(str(SCRIPT))
DEVICES = 4
both = pytest.mark.parametrize("backend", ["jax", "torch"])


@pytest.fixture(scope="module")
def folder(tokenizer, tmp_path_factory):
    """Biases are left out: that of the keys has no gradient, so Adam would move it by rounding errors."""
    folder = tmp_path_factory.mktemp("backends")
    options = {"recipe": "small_corpus", "normalize_first": True, "dropout": 0.05, "use_bias": False}
    model = toy_model(tokenizer.vocabulary_size, **options)
    model.compile()
    model.optimizer.build(model.trainable_variables)
    model.save(folder / "start.keras")
    tokenizer.save(folder)
    script["train"](folder, "tensorflow", stop_early=True)
    for backend in ("jax", "torch"):
        paths = os.pathsep.join([str(SCRIPT.parents[1]), *sys.path])
        settings = {"KERAS_BACKEND": backend, "JAX_NUM_CPU_DEVICES": str(DEVICES), "PYTHONPATH": paths}
        command = [sys.executable, SCRIPT, folder]
        run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
    return folder


def load(folder, name):
    return keras.saving.load_model(folder / f"{name}.keras")


def facts(folder, backend):
    return json.loads((folder / f"{backend}.json").read_text())


def assert_same_training(folder, first, second):
    start, first, second = (load(folder, name) for name in ("start", first, second))
    assert first.step == int(first.optimizer.iterations) == script["EARLY"]
    for old, ours, theirs in zip(*(model.get_weights() for model in (start, first, second)), strict=True):
        assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(ours - old)


@both
def test_a_file_gives_the_same_logits_under_tensorflow(folder, backend):
    assert_allclose(load(folder, backend)(script["INPUTS"]), np.load(folder / f"{backend}.npy"), atol=1e-4)


@both
def test_the_recipe_takes_the_same_steps_as_under_tensorflow_even_with_dropout(folder, backend):
    assert_same_training(folder, backend, "tensorflow")


@both
def test_a_ragged_dataset_is_read_as_under_tensorflow(folder, backend):
    model = load(folder, "start")
    model.run_eagerly, model.jit_compile = True, False
    assert_allclose(facts(folder, backend)["ragged"], script["ragged_results"](model), atol=1e-4)


def test_several_devices_reach_the_weights_of_one_although_the_rows_do_not_divide(folder):
    assert facts(folder, "jax")["devices"] == DEVICES and facts(folder, "jax")["rows"] % DEVICES
    assert_same_training(folder, "devices", "jax")


def test_a_model_from_jax_translates_in_a_saved_model(folder, tokenizer):
    version = Translator(load(folder, "trained"), tokenizer, protect=False).export(folder / "served")
    sources, targets = zip(*toy_corpus(10, seed=1), strict=True)
    served = tf.saved_model.load(version).translate(list(sources))["translation"]
    assert tuple(text.decode() for text in served.numpy()) == targets


@both
def test_what_needs_the_tensorflow_backend_names_the_way_there(folder, backend):
    messages = facts(folder, backend)["refusals"]
    assert len(messages) == 5
    for message in messages:
        assert f"needs Keras's TensorFlow backend, but Keras is using {backend}" in message
        assert "KERAS_BACKEND=tensorflow" in message
