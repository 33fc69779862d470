"""An export's bound on the work for one row, run op by op around a search that is only counted."""

import numpy as np
import pytest
import tensorflow as tf

from keras_transformer.convert.saved_model import Service
from keras_transformer.engines.engine import Hypotheses
from keras_transformer.translation import allowance
from keras_transformer.translation.scoring import ModelAligner
from keras_transformer.translation.searching import TextModel

ALLOWANCE = 5100  # For rows of 100 tokens.


@pytest.fixture
def serve(translator, monkeypatch):
    """Translates with a model that writes `length` times "hund". Also gives the sentences of each search."""

    def run(texts, length, options="", **exported):
        def search(model, sentences, plan, n, beam_size, runner):
            indices = np.flatnonzero(sentences.sources.lengths).astype(np.int32)
            searches.append(len(indices))
            ids, each = translator.tokenizer.encode("hund") * length * len(indices), np.ones_like(indices)
            found = ids, each * length, -each.astype(np.float32), each < 0
            return indices, Hypotheses(*map(tf.constant, found, (tf.int32, tf.int32, tf.float32, tf.bool)))

        searches = []
        monkeypatch.setattr(TextModel, "search", search)
        monkeypatch.setattr(ModelAligner, "attention", lambda _, *words: tf.zeros(list(map(len, words))))
        chosen = translator.options.replace(**{"max_row_tokens": 100, "verify": False, **exported})
        outputs = Service(translator._stored(chosen)).translate_with_options(
            tf.constant(texts), tf.constant([options] * len(texts))
        )
        texts = [text.decode() for text in outputs["translation"].numpy()]
        return texts, outputs["truncated"].numpy().tolist(), searches

    return run


def test_retries_end_with_the_allowance_but_spans_come_back_and_other_rows_go_on(serve, monkeypatch):
    rows = ["Red {a} dog. Big {b} cat.", "Dog {c}."]
    assert serve(rows, 2)[2] == [3, 3, 3]  # The model loses every stand-in.
    # Now the first row can afford only one search, and the second two.
    monkeypatch.setattr(allowance, "_STARTING_A_SEARCH", ALLOWANCE - 72)
    texts, truncated, searches = serve(rows, 2)
    assert (searches, truncated) == ([3, 1, 0], [False, False])
    assert [text.count("hund") for text in texts] == [4, 2]
    assert [texts[0].count("{a}"), texts[0].count("{b}"), texts[1].count("{c}")] == [1, 1, 1]


def test_a_full_row_is_searched_whole_but_costly_options_cut_it_sooner(serve):
    row = " ".join(["Red dog runs."] * 100)
    assert serve([row], 1, max_row_tokens=400)[1:] == ([False], [100])
    _, truncated, (searched,) = serve([row], 1, '{"banned_words": ["x"]}', max_row_tokens=400)
    assert truncated == [True] and 0 < searched < 50


def test_one_long_sentence_is_always_searched_and_the_next_is_not(serve):
    assert serve([("Dog" + " dog" * 1000 + ". ") * 2], 1, max_row_tokens=2048)[1:] == ([True], [1])


def test_sentences_whose_tags_would_take_too_long_to_place_are_copied(serve, monkeypatch):
    monkeypatch.setattr(allowance, "_RESTORING_A_HYPOTHESIS", ALLOWANCE // 6)
    texts, truncated, searches = serve(["<b>Dog.</b>\n" * 4, "<b>Dog.</b>"], 1)
    assert texts == ["<b>hund</b>\n" * 2 + "<b>Dog.</b>\n" * 2, "<b>hund</b>"]
    assert (truncated, searches) == ([True, False], [3])
