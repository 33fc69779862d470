"""The trained model in `savedmodels/`. Exports of earlier releases are in `tests/released/`."""

import os
import random
import re
from pathlib import Path

import pytest
from serving_session import open_session

from keras_transformer import Translator, load_multi30k

FOLDER = Path(__file__).parent.parent / "savedmodels" / "multi30k-en-de"
VERSION = max(FOLDER.glob("[0-9]*"), key=lambda path: int(path.name))
# The sentences are our own, and the translations are the model's.
PINNED = {
    "A dog runs through the snow.": "Ein Hund rennt durch den Schnee.",
    "Two children are building a tower of red blocks.": "Zwei Kinder bauen einen Turm roter Blöcken.",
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
SPANS = (
    "<b>WORD</b>",
    '<a href="/photos?id=7">WORD</a>',
    "WORD<br/>",
    "WORD {name}",
    "WORD %s",
    "WORD `photo.jpg`",
    "WORD https://example.com/a",
    "WORD 1,250",
)


@pytest.fixture(scope="module")
def translator():
    return Translator.load(FOLDER)


@pytest.fixture(scope="module")
def data():
    if not (folder := os.environ.get("KERAS_TRANSFORMER_TEST_DATA")):
        pytest.skip("KERAS_TRANSFORMER_TEST_DATA is not set")
    return Path(folder)


def test_the_rebuilt_model_translates_as_it_did(translator):
    assert translator.translate(PINNED) == list(PINNED.values())


def test_it_is_small_and_copies_numbers_by_itself(translator):
    assert translator.model.count_params() <= 3_000_000
    assert 0 < sum(path.stat().st_size for path in VERSION.rglob("*")) <= 15_000_000
    generator = random.Random(0)
    numbers = [
        str(generator.randrange(10**power, 10 ** (power + 1))) for power in range(6) for _ in range(20)
    ]
    captions = [generator.choice(CAPTIONS).format(number) for number in numbers]
    found = [re.findall(r"\d+", translation) for translation in translator.translate(captions, protect=False)]
    assert sum(each == [number] for each, number in zip(found, numbers, strict=True)) >= 0.9 * len(numbers)


def count_loops(translator, texts, **options):
    warnings = translator.check(texts, translator.translate(texts, **options))
    return sum(warning.startswith("repetition") for found in warnings for warning in found)


def test_loops_end_but_the_sources_own_repetition_stays(translator):
    assert (count_loops(translator, ["had"], stop_loops=False), count_loops(translator, ["had"])) == (1, 0)
    texts = ["ha ha ha ha", "1000000", "A dog, a dog, a dog, a dog."]
    assert translator.translate(texts, protect=False) == translator.translate(
        texts, protect=False, stop_loops=False
    )


def test_an_unlikely_prefix_is_not_diluted_with_more_text(translator):
    whole = ["Der Vierbeiner rennt."]
    assert translator.translate(["A dog runs."], prefixes=whole, max_extra_tokens=300) == whole


@pytest.mark.end_to_end
@pytest.mark.xdist_group("shipped")
def test_news_hardly_ever_loops(translator, data):
    news = (data / "wmt14" / "newstest2014.en").read_text(encoding="utf-8").split("\n")[:300]
    assert count_loops(translator, news) <= 2


def test_the_guide_to_translating(monkeypatch):
    monkeypatch.chdir(FOLDER.parents[1])
    names = {}
    page = Path("docs/translating.md").read_text("utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert len(names["translator"].tokenizer.encode(names["longer"])) >= 8


@pytest.mark.end_to_end
def test_the_stored_graph_translates_as_it_did():
    with open_session(VERSION) as session:
        assert session.run("translate", text=list(PINNED))["translation"] == list(PINNED.values())


def with_a_span(sentence, generator):
    words = sentence.split()
    place = generator.randrange(len(words) - 1)
    words[place] = generator.choice(SPANS).replace("WORD", words[place])
    return " ".join(words)


@pytest.mark.end_to_end
@pytest.mark.xdist_group("shipped")
def test_500_served_translations_equal_pythons_with_and_without_protected_spans(translator, data, tmp_path):
    plain, generator = (
        [source for source, _ in load_multi30k(data / "multi30k").valid][:500],
        random.Random(0),
    )
    with open_session(translator.export(tmp_path)) as session:
        for texts in (plain, [with_a_span(sentence, generator) for sentence in plain]):
            served = session.run("translate", text=texts)
            expected = [best for (best,) in translator.translate_nbest(texts, 1)]
            assert served["translation"] == [best.translation for best in expected]
            assert served["truncated"] == [best.truncated for best in expected]
            assert served["score"] == pytest.approx([best.score for best in expected], abs=1e-3)
