import importlib.util
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.fixture(scope="module")
def example():
    path = Path(__file__).parents[1] / "examples" / "reading_comprehension.py"
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def test_answers_are_right_and_no_passage_repeats(example):
    examples = example.generate(500)
    assert len({passage for passage, _, _ in examples}) == 500
    for passage, question, answer in examples:
        _, kind, _, rank, _ = question.split()
        verb = {"city": "visits", "friend": "meets", "food": "buys"}[kind]
        assert answer == re.findall(rf"{verb} (\w+)", passage)[{"first": 0, "second": 1, "last": -1}[rank]]


def test_the_reader_ignores_padding_and_reads_both_texts(example):
    keras.utils.set_random_seed(0)
    model = example.attentive_reader()
    (passages, questions), _ = example.as_arrays(example.generate(4))
    logits = model((passages, questions))
    assert_allclose(
        model([np.pad(ids, [(0, 0), (0, 3)]) for ids in (passages, questions)]), logits, atol=1e-5
    )
    for inputs in ((passages[::-1], questions), (passages, questions[::-1])):
        assert not np.allclose(model(inputs), logits, atol=1e-3)


@pytest.mark.end_to_end
def test_attention_beats_the_baseline(example, capsys):
    """Either text alone gives at most one answer in four, and both without their order about two in five."""
    example.main(["--steps", "1200"])
    output = capsys.readouterr().out
    baseline, attention = map(float, re.findall(r"([\d.]+)%", output))
    assert "generated" in output
    assert 30 < baseline < 50
    assert attention > baseline + 20
