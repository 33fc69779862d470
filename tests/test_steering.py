"""Options that steer a `Translator`'s search, with a trained toy model."""

import copy
import gc
import os
import pickle
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf
from serving_session import open_session
from toys import toy_corpus, toy_model

from keras_transformer import InputError, Tokenizer, Translator, search
from keras_transformer.options.search import SearchOptions
from keras_transformer.translation.running import _Trace
from keras_transformer_cli import main

SOURCES, TARGETS = (list(side) for side in zip(*toy_corpus(40, seed=3), strict=True))


@pytest.mark.parametrize(
    "text",
    ["Red dog runs. Big cat sings.", "RED DOG. Big <b>cat</b> sings.", "RED DOG. Big <b>bird</b> 1,250."],
)
def test_a_prefix_of_the_models_own_translation_changes_nothing(translator, text):
    (whole,) = translator.translate([text], glossary={"bird": "Amsel"})
    prefixes = [whole[:length] for length in range(len(whole) + 1)]
    found = translator.translate([text] * len(prefixes), prefixes=prefixes, glossary={"bird": "Amsel"})
    assert dict(zip(prefixes, found, strict=True)) == dict.fromkeys(prefixes, whole)


def test_any_prefix_leaves_the_tags_terms_and_numbers_that_the_model_cannot_write(translator):
    text, whole = "Big <b>bird</b> 1,250.", "Groß <b>Amsel</b> 1,250."
    prefixes = [whole[:length] for length in range(1, len(whole) + 1)]
    found = translator.translate([text] * len(whole), prefixes=prefixes, glossary={"bird": "Amsel"})
    for prefix, translation in zip(prefixes, found, strict=True):
        assert translation.startswith(prefix)
        assert [translation.count(part) for part in ("<b>", "</b>", "Amsel", "1,250")] == [1] * 4


def test_every_hypothesis_begins_with_any_prefix(translator):
    generator = random.Random(0)
    parts = [
        "Kat",
        "ze",
        " ",
        "  ",
        "grü",
        "n",
        ". ",
        "Vo",
        "😀",
        "e\u0301",
        "\n",
        "{x}",
        "<b>",
        "12",
        "</s>",
        "▁",
    ]
    prefixes = ["".join(generator.choices(parts, k=generator.randint(0, 5))) for _ in SOURCES]
    texts = [generator.choice(["{}", "- {}", "{} Cat <b>runs</b>.", ""]).format(text) for text in SOURCES]
    for prefix, found in zip(prefixes, translator.translate_nbest(texts, 2, prefixes=prefixes), strict=True):
        assert all(each.translation.startswith(prefix) for each in found)
        assert found[0].score > -1e6


def test_a_prefix_ends_inside_a_word_and_keeps_spans_and_terms(translator):
    texts = ["Red dog runs.", "Red {name} runs here."]
    first, second = translator.translate(texts, prefixes=["Rot ka", "Grün"], glossary={"here": "da"})
    assert first.startswith("Rot katze")
    assert second.startswith("Grün") and second.count("{name}") == 1 and " da" in second


def test_the_score_is_that_of_what_follows_the_prefix(translator):
    tokenizer, paper = translator.tokenizer, reference.Transformer(translator.model)
    ((found,),) = translator.translate_nbest(["Red dog runs."], 1, prefixes=["Grün "], length_penalty=0)
    source, labels = (
        [*ids, tokenizer.end_id] for ids in tokenizer.encode(["Red dog runs.", found.translation])
    )
    costs = reference.smoothed_cross_entropy(
        paper.logits(source, [tokenizer.start_id, *labels[:-1]]), labels, 0
    )
    assert found.score == pytest.approx(-costs[len(tokenizer.encode("Grün")) :].sum(), abs=1e-3)


def test_samples_depend_on_the_seed_and_the_place_alone(translator, monkeypatch):
    texts = ["Red dog runs. Red dog runs.", "- Big <b>cat</b> sings."] * 10

    def sampled(texts=texts, seed=1, **options):
        return translator.translate(texts, temperature=2.5, seed=seed, max_extra_tokens=5, **options)

    expected = sampled()
    assert len(set(expected)) > 15
    assert sampled(batch_size=1) == expected
    assert sampled(["Cat.", "", *texts[2:5]])[2:] == expected[2:5]
    assert sampled(seed=2) != expected != sampled(seed=None)
    monkeypatch.setattr("keras_transformer.translator._ROWS_PER_CALL", 7)
    assert sampled() == expected


def test_banned_words_and_ngrams(translator):
    assert "hund" in " ".join(translator.translate(SOURCES)).lower()
    words = (
        " ".join(translator.translate(SOURCES, banned_words=["Hund", "gru\u0308n"]))
        .lower()
        .replace(".", " ")
        .split()
    )
    assert not {"hund", "grün"} & set(words)
    (repeated,) = translator.translate(["Red dog runs dog runs."], prefixes=["Rot hund rennt "])
    (once,) = translator.translate(
        ["Red dog runs dog runs."], prefixes=["Rot hund rennt "], no_repeat_ngram_size=1
    )
    assert repeated.count("hund") + repeated.count("rennt") > 2 == once.count("hund") + once.count("rennt")


def test_changing_options_traces_nothing_and_widths_share_a_small_cache(translator, monkeypatch):
    translator.translate(SOURCES, glossary={"dog": "Köter"}, engine="graph")
    made, initialize = [], _Trace.__init__
    monkeypatch.setattr(_Trace, "__init__", lambda *arguments: made.append(1) or initialize(*arguments))
    for number in range(1, 6):
        translator.translate(
            SOURCES[:3],
            prefixes=["Rot"[:number], "", ""],
            length_penalty=number / 4,
            max_extra_tokens=number,
            max_source_tokens=20 + number,
            max_output_tokens=10 + number,
            beam_margin=number,
            no_repeat_ngram_size=number,
            banned_words=[f"word{number}"],
            glossary={"dog": f"Köter{number}"},
            stop_loops=number % 2 == 0,
            batch_size=number,
            temperature=number / 2 if number % 2 else None,
        )
    assert made == []
    model, traces = Translator(translator.model, translator.tokenizer)._text_model()
    kept = [traces.of(model._search_in_graph, beam_size=width) for width in range(1, 20)]
    assert traces.of(model._search_in_graph, beam_size=19) is kept[-1]
    assert traces.of(model._search_in_graph, beam_size=1) is not kept[0]


def test_every_number_has_a_range_and_its_ends_are_kept(translator):
    for name, declared in SearchOptions.declared().items():
        if declared.kind in (int, float):
            least, most = declared.bounds
            for value in (least - 1, most + 1, float("nan")):
                with pytest.raises(InputError, match=f"`{name}` must be"):
                    translator.translate(["Dog."], **{"temperature": 1, name: value})
    limits = {"max_extra_tokens": 100_000, "max_source_tokens": 10**6, "max_output_tokens": 10**6}
    assert translator.translate(SOURCES[:3], **limits) == translator.translate(SOURCES[:3])


class NoSecondToken(search.Rule):
    """Ends every translation after one token."""

    def __init__(self, end_id):
        self.end_id = end_id

    def __call__(self, log_probabilities, step):
        is_other = tf.not_equal(tf.range(log_probabilities.shape[1]), self.end_id)
        return tf.where(is_other & (step.index > 0), -np.inf, log_probabilities)


class SecondBest(search.Likeliest):
    def __call__(self, log_probabilities, totals, step):
        is_best = log_probabilities >= tf.reduce_max(log_probabilities, 1, keepdims=True)
        return super().__call__(
            tf.where(is_best & tf.equal(step.index, 0), -1e9, log_probabilities), totals, step
        )


def test_a_users_rule_and_strategy(translator, model_folder):
    tokenizer, paper = translator.tokenizer, reference.Transformer(translator.model)
    steered = Translator.load(model_folder, rules=[NoSecondToken(tokenizer.end_id)], strategy=SecondBest())
    logits = paper.logits([*tokenizer.encode("Red dog runs."), tokenizer.end_id], [tokenizer.start_id])[-1]
    assert steered.translate(["Red dog runs."], beam_size=1) == [tokenizer.decode([np.argsort(logits)[-2]])]


@pytest.fixture(scope="module")
def other_folder(tokenizer, tmp_path_factory):
    model = toy_model(tokenizer.vocabulary_size, seed=1, hidden_dim=16, position_encoding="rotary")
    Translator(model, tokenizer).save(folder := tmp_path_factory.mktemp("ensemble") / "other")
    return folder


def test_an_ensemble_searches_the_mean_probability_and_is_stored_whole(model_folder, other_folder, tmp_path):
    Translator.load([model_folder, other_folder], beam_size=2, max_extra_tokens=2).save(tmp_path / "both")
    ensemble = Translator.load(tmp_path / "both")
    tokenizer = ensemble.tokenizer
    papers = [reference.Transformer(Translator.load(each).model) for each in (model_folder, other_folder)]
    source = tokenizer.encode("Red dog runs.")

    def next_logits(ids):
        each = [paper.logits([*source, tokenizer.end_id], [tokenizer.start_id, *ids])[-1] for paper in papers]
        return np.log(np.mean(np.exp(reference.log_softmax(np.array(each))), 0))

    expected = reference.beam_search(
        next_logits, tokenizer.end_id, tokenizer.banned_ids, len(source) + 2, 2, 0.6
    )
    assert [found[:2] for found in ensemble.translate_nbest(["Red dog runs."])[0]] == [
        (tokenizer.decode(ids), pytest.approx(score, abs=1e-3)) for score, ids in expected[:2]
    ]
    with pytest.raises(InputError, match="takes one model, but this is an ensemble of 2"):
        ensemble.export(tmp_path / "converted", "ctranslate2")


@pytest.mark.end_to_end
def test_an_ensemble_and_a_users_rule_reach_the_server(translator, model_folder, other_folder, tmp_path):
    rules = [NoSecondToken(translator.tokenizer.end_id)]
    ensemble = Translator.load([model_folder, other_folder], rules=rules, protect=False, beam_size=2)
    version = ensemble.export(tmp_path)
    with open_session(version) as session:
        served = session.run("translate", text=SOURCES[:3])
    for python in (ensemble, Translator.load(version, rules=rules)):
        expected = [best for (best,) in python.translate_nbest(SOURCES[:3], 1)]
        assert served["translation"] == [best.translation for best in expected]
        np.testing.assert_allclose(served["score"], [best.score for best in expected], atol=1e-3)
    assert all(" " not in text for text in served["translation"])


@pytest.mark.end_to_end
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="It reads Linux's count of resident pages.")
def test_a_thousand_calls_with_different_options_leave_memory_flat(translator):
    def megabytes_after(numbers):
        for number in numbers:
            options = {"length_penalty": number / 1000, "max_output_tokens": 1 + number, "seed": number}
            options |= {"temperature": 0.1 + number / 2000} if number % 3 == 0 else {}
            options |= {"banned_words": [f"w{number}"]} if number % 10 == 0 else {}
            options |= {"glossary": {"dog": f"Köter{number}"}} if number % 50 == 0 else {}
            translator.translate(["Red dog sings."], prefixes=["Rot"[: number % 4]], **options)
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    warm = megabytes_after(range(100))
    assert megabytes_after(range(100, 1100)) - warm < 35  # A single trace takes 70.


def test_an_ensemble_needs_one_vocabulary(model_folder, tmp_path):
    tokenizer = Tokenizer.train(toy_corpus(50, seed=9), 300)
    Translator(toy_model(tokenizer.vocabulary_size), tokenizer).save(tmp_path / "foreign")
    with pytest.raises(InputError, match="foreign has another vocabulary"):
        Translator.load([model_folder, tmp_path / "foreign"])


def test_the_command_takes_an_ensemble_prefixes_and_a_seed(model_folder, other_folder, tmp_path, capsys):
    (tmp_path / "in").write_text("Red dog runs.\nBig cat.\n")
    (tmp_path / "prefixes").write_text("Grü\n\n", encoding="utf-8")
    command = ["translate", model_folder, "--input", tmp_path / "in", "--prefixes", tmp_path / "prefixes"]
    flags = ["--ensemble", other_folder, "--temperature", 1, "--seed", 4, "--max-extra-tokens", 2]
    assert main([*map(str, command + flags)]) == 0
    ensemble = Translator.load([model_folder, other_folder], temperature=1, seed=4, max_extra_tokens=2)
    expected = ensemble.translate(["Red dog runs.", "Big cat."], prefixes=["Grü", ""])
    assert capsys.readouterr().out.splitlines() == expected

    (tmp_path / "prefixes").write_text("Rot\n")
    assert main([*map(str, command)]) == 2
    assert "prefixes has 1 lines, but the input has 2" in capsys.readouterr().err


def test_a_used_translator_can_be_pickled_and_copied(translator):
    expected = translator.translate(SOURCES[:1])
    for made in (pickle.loads(pickle.dumps(translator)), copy.deepcopy(translator), copy.copy(translator)):
        assert (made.translate(SOURCES[:1]), made.options) == (expected, translator.options)


def test_an_interrupt_waits_only_for_the_running_batches_and_leaves_nothing_behind(translator, monkeypatch):
    expected = translator.translate(SOURCES)
    model, traces = translator._text_model()
    trace = traces.of(model._search_in_graph, beam_size=4)
    results, calls = trace._results, []

    class Interrupting:
        def __next__(self):
            calls.append(1)
            if len(calls) == 3:
                os.kill(os.getpid(), signal.SIGINT)
            return next(results)

    # Python ignores an interrupt that arrives within a `__del__`, such as that of an earlier test's table.
    gc.collect()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trace, "_results", Interrupting())
        translator.translate(SOURCES * 25, batch_size=2)
    assert len(calls) < 50  # Of 500 batches.
    assert translator.translate(SOURCES) == expected
