"""Flan-T5, fine-tuned to answer generated questions, gives the same answers wherever it runs."""

import itertools
import logging
import random

import pytest
from huggingface_hub.constants import HF_HOME
from serving_session import open_session

from keras_transformer import Translator, train
from keras_transformer.callbacks import Validation

pytestmark = pytest.mark.pretrained

NAMES, CITIES = ["Mia", "Omar", "Lena", "Finn", "Zoe"], ["Oslo", "Lima", "Rome", "Cairo", "Kyoto"]


def generated_questions():
    """Each input has three sentences and a long number, of which a translation would keep all."""
    choose, pairs = random.Random(0), []
    for name, city in list(itertools.product(NAMES, CITIES)) * 3:
        question, answer = choose.choice([(f"Where is {name}?", city), (f"Who is in {city}?", name)])
        pairs.append((f"{name} is in {city}. It cost {choose.randrange(100, 999)} euros. {question}", answer))
    return choose.sample(pairs, len(pairs))


def test_validation_translate_and_the_export_give_the_same_answers(tmp_path, monkeypatch, caplog):
    pairs = generated_questions()
    for name, part in (("valid", pairs[:8]), ("train", pairs[8:])):
        (tmp_path / f"{name}.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in part))
    validated, measure = {}, Validation.measure

    def noting(validation, weights=None):
        _, validated[validation.model.step] = result = measure(validation, weights)
        return result

    monkeypatch.setattr(Validation, "measure", noting)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", HF_HOME)
    caplog.set_level(logging.INFO, "keras_transformer")
    run = {"steps": 4, "batch_tokens": 256, "xla": False, "freeze": ["embedding", "encoder"]}
    translator = train(
        tmp_path / "train.tsv",
        tmp_path / "run",
        valid=tmp_path / "valid.tsv",
        init_from="google/flan-t5-small",
        monitor="loss",
        beam_size=1,
        **run,
    )
    assert Translator.load("google/flan-t5-small").options.task == "text"
    assert "--task text" in caplog.text and "is step 0" not in caplog.text
    assert (translator.options.task, translator.tokenizer.prefix) == ("text", "")

    questions, answers = map(list, zip(*pairs[:8], strict=True))
    assert validated[4] == translator.translate(questions) == answers
    assert translator.translate(questions, task="translation", engine="eager") != answers
    with open_session(translator.export(tmp_path / "served")) as session:
        assert session.run("translate", text=questions)["translation"] == answers
