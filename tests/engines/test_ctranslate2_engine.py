"""A CTranslate2 export behind `Translator`, against the Keras model from which it was made."""

import copy
import json
import logging
import pickle
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf
from toys import toy_corpus, toy_model

from keras_transformer import InputError, Translator, clean_corpus, evaluate, translate_document
from keras_transformer.search import NoRepeatedNgrams
from keras_transformer.search.rules import loop_at_end
from keras_transformer_cli import main

SOURCES, TARGETS = map(list, zip(*toy_corpus(12, seed=1), strict=True))


@pytest.fixture(scope="module")
def folder(built_once, translator):
    return built_once("ctranslate2", lambda path: translator.export(path, "ctranslate2", beam_size=3))


@pytest.fixture(scope="module")
def exported(folder):
    return Translator.load(folder, engine="eager")


@pytest.fixture(scope="module")
def original(model_folder):
    return Translator.load(model_folder, beam_size=3, engine="eager")


def assert_alike(ours, theirs):
    assert [(each.translation, each.truncated) for each in ours] == [
        (each.translation, each.truncated) for each in theirs
    ]
    np.testing.assert_allclose([each.score for each in ours], [each.score for each in theirs], atol=0.02)


def best(translator, texts, **options):
    return [first for (first,) in translator.translate_nbest(texts, 1, **options)]


def test_it_translates_and_scores_as_the_keras_model_does(exported, original):
    assert exported.options.beam_size == 3
    texts = [*SOURCES, "", "Red dog runs. Big cat sings."]
    assert_alike(best(exported, texts, engine="graph"), best(original, texts))
    pairs = [*SOURCES, "", "Dog."], [*TARGETS[::-1], "Hund.", ""]
    np.testing.assert_allclose(exported.score(*pairs, engine="graph"), original.score(*pairs), rtol=1e-4)
    assert evaluate(exported, zip(SOURCES, TARGETS, strict=True)).bleu > 90


def test_an_n_best_list_is_ranked_by_our_length_penalty(exported, original):
    (found,) = exported.translate_nbest(SOURCES[:1], length_penalty=2, protect=False)
    scores = original.score(SOURCES[:1] * 3, [each.translation for each in found])
    expected = [total / ((5 + count) / 6) ** 2 for total, count, _ in scores]
    assert len({each.translation for each in found}) == 3
    assert [each.score for each in found] == pytest.approx(sorted(expected, reverse=True), abs=0.02)


def test_real_text_is_kept(exported, tmp_path):
    texts = ["- Red <b>dog</b> runs today.\n\n  BIG CAT SINGS.", "Green bird %s sings."]
    tagged, with_placeholder = exported.translate(texts, glossary={"bird": "Piepmatz"})
    assert tagged == "- Rot <b>hund</b> rennt heute.\n\n  GROSS KATZE SINGT."
    assert "Piepmatz" in with_placeholder and with_placeholder.count("%s") == 1
    (tmp_path / "in.md").write_text("# Red dog.\n")
    translate_document(exported, tmp_path / "in.md", tmp_path / "out.md")
    assert (tmp_path / "out.md").read_text() == "# Rot hund.\n"


def test_attention_is_the_mean_of_the_heads(exported, original, tokenizer):
    source_ids = tf.constant([[*tokenizer.encode("Red dog runs."), tokenizer.end_id]])
    target_ids = tf.constant([[tokenizer.start_id, *tokenizer.encode("Rot hund rennt.")]])
    ours, theirs = (
        each._text_model()[0].engine.cross_attention(source_ids, target_ids)[:-1, :-1]
        for each in (exported, original)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_prefix_may_end_inside_a_word_or_after_one(exported, original):
    texts, prefixes = ["Red dog runs."] * 4, ["Rot hu", "Grün ", "", "Rot hund ren "]
    found = exported.translate(texts, prefixes=prefixes, protect=False)
    assert found[:3] == original.translate(texts, prefixes=prefixes, protect=False)[:3]
    assert all(map(str.startswith, found, prefixes)) and found[0] == "Rot hund rennt."


def test_a_new_word_follows_a_prefix_however_unlikely_it_is(tokenizer, tmp_path):
    model = toy_model(tokenizer.vocabulary_size, output_bias=True)
    model.output_bias.assign(np.array([20 * piece.isalpha() for piece in tokenizer.pieces], np.float32))
    options = {"beam_size": 1, "max_output_tokens": 2, "protect": False, "engine": "eager"}
    original = Translator(model, tokenizer, **options)
    exported = Translator.load(original.export(tmp_path, "ctranslate2"))
    ours, theirs = (best(each, ["Red dog."], prefixes=["hund "]) for each in (exported, original))
    assert_alike(ours, theirs)
    assert ours[0].translation.removeprefix("hund ")


def test_a_translation_may_fill_the_table_of_positions(tokenizer, tmp_path):
    model = toy_model(tokenizer.vocabulary_size, position_encoding="learned", max_positions=6)
    options = {"beam_size": 1, "no_repeat_ngram_size": 1, "protect": False, "engine": "eager"}
    original = Translator(model, tokenizer, **options)
    exported = Translator.load(original.export(tmp_path, "ctranslate2"))
    (ours,), (theirs,) = best(exported, ["Dog."]), best(original, ["Dog."])
    assert (ours.translation, ours.truncated) == (theirs.translation, True)


def test_each_sentence_has_its_own_limit(exported, original):
    texts, options = ["Dog.", "Big red dog runs here today."], {"max_extra_tokens": 0, "protect": False}
    found = best(exported, texts, **options)
    assert_alike(found, best(original, texts, **options))
    assert all(each.truncated for each in found)


@pytest.fixture(scope="module")
def stammerer(tokenizer, tmp_path_factory):
    """A model with random weights, which would repeat one token to the limit."""
    model = toy_model(tokenizer.vocabulary_size, output_bias=True)
    bias = np.zeros(tokenizer.vocabulary_size, np.float32)
    bias[[*tokenizer.encode("hund"), tokenizer.end_id]] = 30, 15
    model.output_bias.assign(bias)
    translator = Translator(model, tokenizer, beam_size=1, protect=False, engine="eager")
    return translator, Translator.load(translator.export(tmp_path_factory.mktemp("loops"), "ctranslate2"))


def test_loops_are_stopped_unless_the_source_has_one(stammerer, tokenizer):
    original, exported = stammerer
    (looping,) = exported.translate(["Red dog."], stop_loops=False)
    assert loop_at_end(tuple(tokenizer.encode(looping)))
    texts = ["Red dog.", "Dog dog dog dog."]
    plain, repeated = best(exported, texts)
    assert_alike([plain, repeated], best(original, texts))
    assert plain.translation == "hund hund" and repeated.translation.startswith("hund hund hund")


def test_a_loop_that_outlasts_the_retries_is_cut_and_flagged(stammerer, monkeypatch):
    monkeypatch.setattr("keras_transformer.engines.ctranslate2._RETRIES", 0)
    (found,) = best(stammerer[1], ["Red dog."])
    assert (found.translation, found.truncated) == ("hund hund", True)


def test_no_repeat_ngram_size(stammerer):
    options = {"no_repeat_ngram_size": 1, "stop_loops": False}
    assert_alike(*(best(each, ["Red dog."], **options) for each in stammerer))


@pytest.mark.parametrize("option", [{"temperature": 1.0}, {"beam_margin": 0.0}, {"banned_words": ["hund"]}])
def test_an_option_that_it_cannot_obey_is_refused_by_name(exported, folder, option):
    for attempt in (
        lambda: exported.translate(["Dog."], **option),
        lambda: Translator.load(folder, **option),
    ):
        with pytest.raises(InputError, match=f"cannot obey `{min(option)}`"):
            attempt()


def test_a_stored_option_is_refused_until_it_is_turned_off(translator, tmp_path, caplog, capsys):
    with caplog.at_level(logging.WARNING):
        translator.export(tmp_path, "ctranslate2", beam_margin=1, banned_words=["hund"])
    assert "cannot obey `beam_margin`" in caplog.text
    with pytest.raises(InputError, match="beam_margin=None turns it off"):
        Translator.load(tmp_path)
    assert Translator.load(tmp_path, beam_margin=None, banned_words=()).translate(["Dog."]) == ["Hund."]
    (tmp_path / "in").write_text("Dog.\n")
    flags = ["--input", str(tmp_path / "in"), "--beam-margin", "off", "--banned-words"]
    assert main(["translate", str(tmp_path), *flags]) == 0
    assert capsys.readouterr().out == "Hund.\n"


def test_only_the_exported_shortlist_is_used(translator, tokenizer, tmp_path):
    shortlist = [tokenizer.pieces[token] for token in tokenizer.encode("Rot katze rennt.")]
    folder = copy.copy(translator).export(tmp_path, "ctranslate2", shortlist=shortlist, protect=False)
    exported = Translator.load(folder)
    assert "hund" not in exported.translate(["Red dog runs."])[0]
    assert exported.translate(["Red dog runs."], shortlist=None) == ["Rot hund rennt."]
    with pytest.raises(InputError, match="only the `shortlist` that was given to `export`"):
        exported.translate(["Dog."], shortlist=shortlist[:2])


def test_what_needs_the_keras_model_is_refused(exported, folder, tmp_path):
    for attempt, message in (
        (lambda: exported.attention("Red dog."), "CTranslate2 export"),
        (lambda: exported.save(tmp_path / "saved"), "CTranslate2 export"),
        (lambda: Translator.load([folder, folder]), "CTranslate2 export"),
        (lambda: exported.learn_shortlist(SOURCES), "cannot learn a `shortlist`"),
        (lambda: Translator.load(folder, rules=[NoRepeatedNgrams(2)]), "cannot take `rules`"),
    ):
        with pytest.raises(InputError, match=message):
            attempt()


def test_it_can_be_pickled_and_can_score_a_corpus_into_a_cache(exported, tmp_path):
    pairs = [("Red dog runs.", "Rot hund rennt."), ("Big cat sings.", "Grün vogel heute.")]
    kept = clean_corpus(pairs, translator=pickle.loads(pickle.dumps(exported)), min_score=-1, cache=tmp_path)
    assert list(kept) == pairs[:1]


def test_a_damaged_newer_or_foreign_folder_is_refused(folder, tmp_path, monkeypatch):
    other = shutil.copytree(folder, tmp_path / "copy")
    (other / "model.bin").write_bytes((folder / "model.bin").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"model\.bin is damaged"):
        Translator.load(other)
    (other / "ctranslate2.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer than this release"):
        Translator.load(other)
    (other / "ctranslate2.json").unlink()
    (other / "model.bin").write_bytes(bytes([99]) + (folder / "model.bin").read_bytes()[1:])
    with pytest.raises(InputError, match=r"cannot open this export: .* later version"):
        Translator.load(other).translate(["Dog."])
    (other / "tokenizer.json").unlink()
    with pytest.raises(InputError, match="without our tokenizer"):
        Translator.load(other)
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(InputError, match="`ctranslate2` extra"):
        Translator.load(folder)
