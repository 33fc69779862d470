"""The versions in `savedmodels/` are released exports, so every later release must read them alike."""

import os
import random
import re
from pathlib import Path

import pytest
import tensorflow as tf

from keras_transformer import Translator

FOLDER = Path(__file__).parent.parent / "savedmodels" / "multi30k-en-de"
# The sentences are our own, and the translations are the model's.
PINNED = {
    "A dog runs through the snow.": "Ein Hund rennt durch den Schnee.",
    "Two children are building a tower of red blocks.": "Zwei Kinder bauen einen Turm mit roten Blöcken.",
    "A little girl in a red dress is feeding the ducks. A dog runs through the snow.": (
        "Ein kleines Mädchen in einem roten Kleid füttert die Enten. Ein Hund rennt durch den Schnee."
    ),
}
CAPTIONS = (
    "A runner with the number {} crosses the finish line.",
    "A crowd of {} people is watching a parade.",
    "Two women are waiting for bus {} in the rain.",
    "A man holds a sign that says {}.",
    "{} children are playing in a park.",
)


@pytest.fixture(scope="module")
def translator():
    return Translator.load(FOLDER / "1")


def test_the_rebuilt_model_translates_as_it_did(translator):
    assert translator.translate(PINNED) == list(PINNED.values())


def test_the_newest_version_translates_and_copies_numbers_by_itself():
    newest, generator = Translator.load(FOLDER, protect=False), random.Random(0)
    assert newest.model.count_params() <= 3_000_000
    assert newest.translate(["A dog runs through the snow."]) == ["Ein Hund rennt durch den Schnee."]
    numbers = [
        str(generator.randrange(10**power, 10 ** (power + 1))) for power in range(6) for _ in range(20)
    ]
    captions = [generator.choice(CAPTIONS).format(number) for number in numbers]
    found = [re.findall(r"\d+", translation) for translation in newest.translate(captions)]
    assert sum(each == [number] for each, number in zip(found, numbers, strict=True)) >= 0.9 * len(numbers)


def count_loops(translator, texts, **options):
    warnings = translator.check(texts, translator.translate(texts, **options))
    return sum(warning.startswith("repetition") for found in warnings for warning in found)


def test_loops_end_but_the_sources_own_repetition_stays(translator):
    assert (count_loops(translator, ["been"], stop_loops=False), count_loops(translator, ["been"])) == (1, 0)
    texts = ["ha ha ha ha", "1000000", "A dog, a dog, a dog, a dog."]
    assert translator.translate(texts, protect=False) == translator.translate(
        texts, protect=False, stop_loops=False
    )


def test_an_unlikely_prefix_is_not_diluted_with_more_text(translator):
    whole = ["Der Vierbeiner rennt."]
    assert translator.translate(["A dog runs."], prefixes=whole, max_extra_tokens=300) == whole


@pytest.mark.end_to_end
def test_news_hardly_ever_loops(translator):
    if not (data := os.environ.get("KERAS_TRANSFORMER_TEST_DATA")):
        pytest.skip("KERAS_TRANSFORMER_TEST_DATA is not set")
    news = Path(data, "wmt14", "newstest2014.en").read_text(encoding="utf-8").split("\n")[:300]
    assert count_loops(translator, news) <= 2


def test_the_guide_to_translating(monkeypatch):
    monkeypatch.chdir(FOLDER.parents[1])
    names = {}
    page = Path("docs/translating.md").read_text("utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert len(names["translator"].tokenizer.encode(names["longer"])) >= 8


def test_the_stored_graph_translates_as_it_did():
    outputs = tf.saved_model.load(FOLDER / "1").translate(list(PINNED))
    assert [text.decode() for text in outputs["translation"].numpy()] == list(PINNED.values())


@pytest.mark.parametrize("version", ["1", "2"])
def test_each_version_is_small_enough_for_a_clone(version):
    assert 0 < sum(path.stat().st_size for path in (FOLDER / version).rglob("*")) <= 15_000_000
