"""Fixtures that tests share. The trained ones are built once, and their folder is shared among workers.

`make test-backends` runs some files under JAX and PyTorch too. There TensorFlow cannot be imported, and the
tests that ask for the fixture `tf` are left out.
"""

import gc
import os
import signal
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
if os.environ.get("KERAS_BACKEND", "tensorflow") != "tensorflow":
    sys.modules["tensorflow"] = None

import pytest
from filelock import FileLock
from toys import toy_corpus, toy_model

import keras_transformer as kt
from keras_transformer.tensors import BACKEND

kt.tune_process()
gc.set_threshold(100_000)  # Tracing makes many objects, and would spend much of its time on collections.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
if BACKEND == "tensorflow":
    from tensorflow.python.util import tf_stack

    # A trace notes Python's stack for each op, which is slow under pytest's many frames. One will do for all.
    tf_stack.extract_stack = lambda stacklevel=1, stack=tf_stack.extract_stack(): stack  # noqa: B008


# The long tests go first and the quick ones last, so that the workers finish together. While one worker
# builds the toy model and its export, the other is busy with tests that need neither.
FIRST = ["pretrained", "serving", "test_saved_model.py", "layers", "test_fit.py"]
LAST = ["search", "text", "data", "formats"]


def place(item):
    order = [*FIRST, None, *LAST]
    return order.index(next((name for name in order if name in item.path.parts[-2:]), None))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay with one worker, since they share models and traces. End-to-end ones do not."""
    items[:] = [item for item in items if BACKEND == "tensorflow" or "tf" not in item.fixturenames]
    items.sort(key=place)
    for item in items:
        if not (item.get_closest_marker("xdist_group") or item.get_closest_marker("end_to_end")):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def tf():
    """TensorFlow, for a test that holds only under that backend, in a file that runs under all."""
    import tensorflow

    return tensorflow


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """`built_once(name, build)` gives a path that `build(path)` has filled."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    root = Path(os.environ.get("KERAS_TRANSFORMER_TEST_FIXTURES", root))  # Several runs may share them.

    def get(name, build):
        with FileLock(root / f"{name}.lock"):
            if not (root / name).exists():
                build(root / name)
        return root / name

    return get


@pytest.fixture(scope="session")
def tokenizer():
    return kt.Tokenizer.train(toy_corpus(2000), 400)


@pytest.fixture(scope="session")
def model_folder(built_once, tokenizer):
    """A MODEL that has learned `toy_corpus`. Do not change it."""

    def train(folder):
        model = toy_model(tokenizer.vocabulary_size, recipe="small_corpus", normalize_first=True)
        model.compile()
        model.fit(kt.make_dataset(toy_corpus(4000), tokenizer, batch_tokens=300), epochs=8, verbose=0)
        kt.Translator(model, tokenizer).save(folder)

    return built_once("model", train)


@pytest.fixture(scope="session")
def translator(model_folder):
    """Do not change its weights. Give a `shortlist` only to a copy, since it discards every trace."""
    return kt.Translator.load(model_folder)


@pytest.fixture
def stand_in_translator(translator, monkeypatch):
    """The callbacks translate with the trained toy model, so that they need not trace one of their own."""
    monkeypatch.setattr("keras_transformer.training.monitoring.ModelCopy.translator", lambda *_: translator)


@pytest.fixture(scope="session")
def export_folder(built_once, translator):
    """The folder that holds version 1 of `translator`. Do not change it."""
    return built_once("export", translator.export)


@pytest.fixture
def translate(tmp_path):
    """`translate(name, text)` gives the translated text, by default in capitals, and keeps the warnings."""
    from fake_translators import Fake, shout

    def run(name, text, translator=None, **options):
        source, run.output = tmp_path / name, tmp_path / f"translated-{name}"
        source.write_bytes(text if isinstance(text, bytes) else text.encode())
        run.warnings = kt.translate_document(translator or Fake(shout), source, run.output, **options)
        return run.output.read_bytes().decode()

    return run
