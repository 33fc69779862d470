"""The ways to run the text graph: when each is taken, and that all give the same."""

import numpy as np
import pytest
import tensorflow as tf
from toys import toy_corpus, toy_model

from keras_transformer import Translator
from keras_transformer.engines.execution import Executor
from keras_transformer.engines.id_search import IdSearch
from keras_transformer.engines.single import SingleSentence
from keras_transformer.engines.text_graph import TextGraph
from keras_transformer.options.search import SearchOptions


@pytest.fixture
def traces(monkeypatch):
    """What is traced: "graph" for lists of texts, and the source's shape for each search that XLA gets."""
    seen, translate, static = [], TextGraph.translate, IdSearch.static

    def noting_translate(self, texts, n=1):
        seen.extend([] if tf.executing_eagerly() else ["graph"])
        return translate(self, texts, n)

    def noting_static(self, source_ids, steps):
        seen.append(tuple(source_ids.shape))
        return static(self, source_ids, steps)

    monkeypatch.setattr(TextGraph, "translate", noting_translate)
    monkeypatch.setattr(IdSearch, "static", noting_static)
    return seen


def test_a_short_job_compiles_nothing_and_a_long_one_of_mixed_lengths_a_handful(translator, traces):
    translator = Translator(translator.model, translator.tokenizer, split_sentences=False)
    sources = [source for source, _ in toy_corpus(3000, seed=2)]
    texts = [" ".join(sources[index : index + 1 + index % 5]) for index in range(3000)]
    translator.translate(texts[:1])
    assert traces == []
    translator.translate(texts)
    for text in texts[:100]:
        translator.translate([text])
    assert traces == ["graph"]
    for text in ["dog", "dog " * 20, *texts[:30], "dog " * 40, "dog " * 60, "dog " * 200]:
        translator.translate([text])
    assert traces == ["graph", (1, 16), (1, 32), (1, 96)]


@pytest.mark.parametrize("words", [(1, 7, 15), (16, 31), (32, 95)], ids=["short", "medium", "long"])
def test_the_compiled_search_equals_the_plain_one(translator, words):
    graph = TextGraph(translator.model, translator.tokenizer, SearchOptions(max_output_tokens=24))
    single = SingleSentence(graph)
    for count in words:
        text = tf.constant([" ".join((["dog", "cat", "runs"] * count)[:count])])
        assert_same(single.translate(text), graph.translate(text))


@pytest.fixture
def endless_model(tokenizer):
    model = toy_model(tokenizer.vocabulary_size, output_bias=True)
    model.output_bias.assign(-100 * np.eye(tokenizer.vocabulary_size)[tokenizer.end_id])
    return model


def test_a_compiled_search_that_runs_out_of_room_starts_again_with_more(endless_model, tokenizer, traces):
    graph, text = TextGraph(endless_model, tokenizer, SearchOptions()), tf.constant(["dog"])
    assert_same(SingleSentence(graph).translate(text), graph.translate(text))
    assert traces == [(1, 16), (1, 32), (1, 96)]


def test_what_no_compiled_search_has_room_for_goes_to_the_graph(endless_model, tokenizer):
    graph, long = TextGraph(endless_model, tokenizer, SearchOptions()), "dog " * 90
    single, executor = SingleSentence(graph), Executor(graph, warm=True)
    for text in ["", "Dog runs. Cat sings.", "dog " * 96, long]:
        assert single.translate(tf.constant([text])) is None
    assert_same(executor.translate([long], 1), graph.translate(tf.constant([long])))


def assert_same(actual, expected):
    assert actual.texts.numpy().tolist() == expected.texts.numpy().tolist()
    assert actual.truncated.numpy().tolist() == expected.truncated.numpy().tolist()
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-3)
