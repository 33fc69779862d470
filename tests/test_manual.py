"""The code in the manual and in the docstrings runs as it is written."""

import inspect
import re
import runpy
import textwrap
from pathlib import Path

import keras
import nbclient
import nbformat
import numpy as np
import pytest
import tensorflow as tf

import keras_transformer
from keras_transformer import callbacks, layers
from keras_transformer.options.training import OPTIONS

ROOT = Path(__file__).parents[1]
PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (keras_transformer, callbacks, layers)
    for name in module.__all__
    if not inspect.ismodule(value := getattr(module, name))
}
# Their examples train, download or read a user's files.
NOT_RUN = {*callbacks.__all__, "train", "import_pretrained", "load_multi30k", "read_corpus"}


def python_blocks(text):
    return [textwrap.dedent(block) for block in re.findall(r"```python\n(.*?) *```", text, re.DOTALL)]


@pytest.mark.parametrize("path", PUBLIC)
def test_every_public_name_is_in_the_reference_and_has_an_example(path, monkeypatch):
    reference = (ROOT / "docs/api.md").read_text()
    assert f"::: {path}\n" in reference
    (example,) = python_blocks(PUBLIC[path].__doc__)
    code = compile(python_blocks(reference)[0] + example, path, "exec")
    if path.rpartition(".")[2] not in NOT_RUN:
        monkeypatch.chdir(ROOT)
        exec(code, {})


def test_the_page_of_options_has_every_option():
    page = runpy.run_path(str(ROOT / "docs/hooks.py"))["on_page_markdown"](
        (ROOT / "docs/options.md").read_text()
    )
    assert set(OPTIONS) <= set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE))


def test_the_models_in_the_guide_to_the_layers(tmp_path):
    names = {"__name__": "guide"}
    exec("".join(python_blocks((ROOT / "docs/layers.md").read_text())), names)
    ids, padded = np.array([[5, 8, 2]]), np.array([[5, 8, 2, 0]])
    np.testing.assert_allclose(names["classifier"](padded), names["classifier"](ids), atol=1e-4)
    assert names["reader"]((ids, padded)).shape == (1, 8000)
    assert np.shape(names["continuations"]) == (2, 10)
    assert len(names["transcripts"]) == 2
    assert names["model"]((ids, ids)).shape == names["small"]((ids, ids)).shape == (1, 3, 8000)
    tf.saved_model.save(names["module"], tmp_path)
    assert np.shape(tf.saved_model.load(tmp_path).complete(tf.ragged.constant([[5, 8], [7]])).to_list()) == (
        2,
        10,
    )


@pytest.mark.end_to_end
def test_the_guide_to_a_pipeline_of_ones_own(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    exec("".join(python_blocks((ROOT / "docs/own-pipeline.md").read_text())), {"__name__": "guide"})
    printed = capsys.readouterr().out.splitlines()[-1]
    assert "meine schwester" in printed and "münchen" in printed
    assert list(tmp_path.glob("savedmodels/en-de/*/saved_model.pb"))


@pytest.mark.end_to_end
def test_the_tutorial_trains_a_model_and_serves_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    nbclient.execute(notebook)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    bleu, translation, served = re.search(r"BLEU ([\d.]+).*\n.*\n(.*)\n(?s:.*)Served: (.*)", printed).groups()
    assert float(bleu) > 50
    assert served == translation
    assert any("text/html" in output.get("data", ()) for output in outputs)
