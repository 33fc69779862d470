"""The option `task`: a model that does not translate gets its input whole, and its output is left alone."""

import itertools
import random
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from toys import toy_corpus

from keras_transformer import InputError, Translator, generated_corpus
from keras_transformer.callbacks import Validation
from keras_transformer.data.corpus import Corpus
from keras_transformer.data.task import find_task
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.migrations import upgrade_search_options
from keras_transformer.options.corpora import task_of_prefix
from keras_transformer.options.search import SearchOptions
from keras_transformer.training.corpora import Corpora
from keras_transformer.training.defaults import Configuration, with_task
from keras_transformer.training.monitoring import ModelCopy

T5 = ["translate English to German: "]
TEXTS = ["Red dog runs 1,250 here. Big <b>cat</b> sings.", "BIRD SINGS\nTODAY."]


def test_text_is_the_models_own_output_for_the_whole_input(translator, tmp_path):
    bare = translator.translate(TEXTS, protect=False, split_sentences=False)
    assert translator.options.task == "translation"
    assert "1,250" in translator.translate(TEXTS)[0] and "1,250" not in bare[0]

    Translator(translator.model, translator.tokenizer, task="text").save(tmp_path / "text")
    loaded = Translator.load(tmp_path / "text")
    assert loaded.translate(TEXTS) == bare
    assert loaded.check(TEXTS, bare) == [[], []]
    assert "1,250" in loaded.translate(TEXTS[:1], task="translation")[0]
    with pytest.raises(InputError, match='`glossary` needs task="translation"'):
        loaded.translate(TEXTS, glossary={"dog": "Köter"})


@pytest.mark.parametrize("task", ["translation", "text"])
def test_validation_writes_what_will_be_served(translator, monkeypatch, task):
    monkeypatch.setattr(ModelCopy, "translator", lambda *_: translator)
    validation = Validation([(text, "Hund.") for text in TEXTS], translator.tokenizer, task=task)
    validation.set_model(translator.model)
    assert validation.measure()[1] == translator.translate(TEXTS, task=task, beam_size=1)


@pytest.mark.parametrize(
    ("prefix", "listed", "expected"),
    [
        *[(prefix, T5, "text") for prefix in ("summarize: ", "question: ", "cola sentence: ", "")],
        *[(prefix, T5, "translation") for prefix in ("translate English to Czech: ", "English to Czech: ")],
        *[(prefix, [], "translation") for prefix in (None, "", ">>de<<", "<2de>", "en-de: ", "Traduire : ")],
        ("", [">>deu<<", ">>nld<<"], "translation"),
        ("eng_Latn", ["eng_Latn"], "translation"),
    ],
)
def test_a_prefix_tells_the_task(prefix, listed, expected):
    assert task_of_prefix(prefix, listed) == expected


def test_an_older_folder_is_decided_by_its_prefix(tmp_path):
    released = Path(__file__).parent / "released"
    assert Translator.load(released / "v1/model").options.task == "translation"
    folder = shutil.copytree(released / "v1/model", tmp_path / "model")
    fields, files = read_versioned(folder, "tokenizer.json", 1)
    for prefix, expected in (("summarize: ", "text"), ("formal: ", "translation")):
        write_versioned(folder, "tokenizer.json", 2, {**fields, "prefix": prefix}, files)
        assert Translator.load(folder).options.task == expected

    for prefix, options, expected in (
        ("cola sentence: ", {}, "text"),
        ("", {}, "text"),
        (T5[0], {}, "translation"),
        ("", {"glossary": {"dog": "Hund"}}, "translation"),
        ("", {"task": "translation"}, "translation"),
    ):
        assert upgrade_search_options(options, prefix, T5, is_t5=True)["task"] == expected


def regional(text):
    return text.replace("ß", "ss").replace("en ", "e ").replace("Mai", "Mei")


def test_what_the_user_has_said_decides_where_the_corpus_cannot(caplog):
    caplog.set_level("INFO", "keras_transformer")
    danish = [("Han har en hund.", "Han har en hund, ja."), ("Vi bor i et hus.", "Vi bor i ett hus.")]
    swiss = [(german, regional(german)) for _, german in generated_corpus(200)]
    both_ways = [pair[::step] for pair, step in zip(generated_corpus(30), itertools.cycle([1, -1]))]
    answering, translating = (
        SimpleNamespace(options=SearchOptions(task=task)) for task in ("text", "translation")
    )
    for corpus in (danish, swiss, both_ways):
        for options, names_languages, start, expected, is_sure in (
            ({}, False, None, "translation", False),
            ({}, False, translating, "translation", False),
            ({}, False, answering, "text", False),
            ({"prefix": "correct: "}, False, translating, "text", False),
            ({}, True, answering, "translation", True),
            ({"target_language": "nb"}, False, answering, "translation", True),
            ({"prefix": "translate Danish to Norwegian: "}, False, answering, "translation", True),
        ):
            caplog.clear()
            assert with_task(Configuration(**options), corpus, names_languages, start).task == expected
            assert ("may or may not be translations" in caplog.text) != is_sure
    summaries = [(f"{english} {english} {english}", german) for english, german in generated_corpus(20)]
    assert with_task(Configuration(), summaries, True, translating).task == "text"
    assert with_task(Configuration(), generated_corpus(20), False, answering).task == "translation"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        *[
            (names, True)
            for names in ("train.es train.pt", "a.en-GB a.en-US", "de.txt de_CH.txt", "a_es a_pt")
        ],
        *[(names, False) for names in ("train.src train.tgt", "my_questions.en answers.en", "a.in a.out")],
    ],
)
def test_the_names_of_files_tell_their_languages(tmp_path, names, expected):
    paths = [tmp_path / name for name in names.split()]
    for path in paths:
        path.write_text("Hola.\n")
    assert Corpora(Configuration(train=list(map(str, paths)))).names_languages == expected


@pytest.mark.parametrize("names", ["train.en.gz train.de.gz", "news.en.txt news.de.TXT", "pairs.tsv"])
def test_usual_names_of_files_load_none_of_the_large_tables_of_language_names(monkeypatch, names):
    monkeypatch.setattr("keras_transformer.formats.languages._names", lambda: pytest.fail("It was loaded."))
    assert Corpus([], list(map(Path, names.split()))).names_languages == (" " in names)


@pytest.mark.parametrize("size", [1, 3, 10, 30, 300])
def test_no_sample_of_translations_is_taken_for_text_however_close_the_languages(size):
    choose, translations = random.Random(size), generated_corpus(1000)
    swiss = [(german, regional(german)) for _, german in translations]
    both_ways = [*translations, *(pair[::-1] for pair in translations)]
    # One language is wordier, so that the ratio of the lengths depends on the direction.
    wordy = [(english, f"{german} Das ist jedenfalls so gewesen.") for english, german in translations]
    wordy += [pair[::-1] for pair in wordy]
    instructed = [(f"translate English to German: {one[:20]}", other[:20]) for one, other in translations]
    changes = str, str.upper, str.lower, regional
    many_to_one = [(change(german), english) for english, german in translations[:75] for change in changes]
    for corpus in (translations, swiss, both_ways, wordy, instructed, many_to_one):
        assert all(find_task(choose.sample(corpus, size)).task != "text" for _ in range(300 // size))


def test_a_corpus_tells_the_task():
    choose, translations = random.Random(0), generated_corpus(200)
    english, german = zip(*translations, strict=True)
    numbers = [(choose.randrange(100, 900), choose.randrange(100, 900)) for _ in english]
    both_ways = [
        pair for one, other in translations for pair in ((f">>de<< {one}", other), (f">>en<< {other}", one))
    ]
    chinese = [
        ("The dog runs.", "狗在跑。"),
        ("I would like a cup of tea.", "我想要一杯茶。"),
        ("Hi.", "嗨。"),
    ]
    link = '<a class="link plain" href="https://example.com/en/help/index">{}</a> {{user_name}}'
    tagged = [tuple(map(link.format, pair)) for pair in translations]
    partly_kept = [
        *translations[:50],
        *zip(english, english, strict=True),
        *[("<g>1.5</g>", "<g>70</g>")] * 99,
    ]
    persian = [("He has 3 dogs.", "او ۳ سگ دارد."), ("I am 25.", "من ۲۵ سالمه.")]
    assert find_task([pair[::-1] for pair in chinese]).task != "text"
    for corpus in (translations, toy_corpus(30), both_ways, chinese, tagged, partly_kept, persian):
        assert find_task(corpus).task != "text"

    def some_words(texts):
        return " ".join(" ".join(choose.sample(texts, 3)).split()[: choose.randint(1, 24)])

    for reason, corpus in {
        "much shorter": [(f"{text} Which word came first?", text.split()[0]) for text in english],
        "much longer": [(text.split()[-1], text) for text in german],
        "do not follow": [(some_words(english), some_words(german)) for _ in english],
        "in the language": [(text.lower(), text) for text in english],
        "lack a number": [
            (f"Add {one} to {other}.", f"Their sum is {one + other}.") for one, other in numbers
        ],
        "same few labels": [
            (" ".join(text.split()[-2:]), choose.choice(["positive", "negative"])) for text in english
        ],
        "are questions": [(f"Is it true that {text[:-1]}?", f"Yes, it is true. {text}") for text in english],
        "say something else": list(itertools.pairwise(re.sub(r"\d+", "two", text) for text in english)),
    }.items():
        assert find_task(corpus).task == find_task(corpus[:30]).task == "text", reason
        assert reason in find_task(corpus).reason
