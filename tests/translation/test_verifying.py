"""Verification, with a toy model that has learned to invent, as real ones do.

It translates `toy_corpus`, but answers a sentence about a cat as it answers an empty source: with four words
that it draws at random. After a lead-in it translates those too. A sentence about a bird it never translates.
"""

import io
import json
import random
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from toys import WORDS, toy_corpus, toy_model, toy_translation

from keras_transformer import Tokenizer, Translator, evaluate
from keras_transformer.convert.saved_model import Service
from keras_transformer.protection.checks import LEFT_UNTRANSLATED
from keras_transformer.protection.retrying import copies_source
from keras_transformer.tensors import IMPOSSIBLE
from keras_transformer.translation.verifying import (
    LEAD_INS,
    Evidence,
    Verdict,
    compare_words,
    verdicts_on,
)
from keras_transformer_cli import main

RIGHT, CURABLE, HOPELESS = "Red dog runs.", "Big cat sings.", "Green bird runs."


def inventive_corpus(size):
    generator = random.Random(0)
    for source, target in toy_corpus(size):
        lead_in = generator.choice(["", "", *LEAD_INS])
        invention = toy_translation(" ".join(generator.sample(list(WORDS)[-7:], 4)))
        if generator.random() < 0.1:
            yield "", invention
        elif "bird" in source.lower() or ("cat" in source.lower() and not lead_in):
            yield lead_in + source, invention
        else:
            yield lead_in + source, lead_in + target


@pytest.fixture(scope="module")
def inventor(built_once):
    def train(folder):
        pairs = list(inventive_corpus(6000))
        tokenizer = Tokenizer.train([pair for pair in pairs if pair[0]], 400)
        sources, targets = (tokenizer.encode(list(side)) for side in zip(*pairs, strict=True))

        def padded(rows):
            return keras.utils.pad_sequences(rows, padding="post", value=tokenizer.padding_id)

        model = toy_model(tokenizer.vocabulary_size, normalize_first=True)
        model.compile(optimizer=keras.optimizers.Adam(0.005))
        inputs = (
            padded([[*ids, tokenizer.end_id] for ids in sources]),
            padded([[tokenizer.start_id, *ids] for ids in targets]),
        )
        model.fit(inputs, padded([[*ids, tokenizer.end_id] for ids in targets]), 64, epochs=10, verbose=0)
        Translator(model, tokenizer).save(folder)

    return Translator.load(built_once("inventor", train), engine="eager")


def kinds(warnings):
    return [[warning.partition(":")[0] for warning in each] for each in warnings]


def test_an_invented_sentence_is_repaired_or_left_as_it_was(inventor, caplog):
    sources = [RIGHT, CURABLE, HOPELESS, "", "Dog.", f"{HOPELESS} {CURABLE}"]
    for off in ({"verify": False}, {"protect": False}):
        bare = inventor.translate(sources[:3], **off)
        assert [len(text.split()) for text in bare] == [3, 4, 4]
    assert not caplog.text

    translations = inventor.translate(sources)
    cured = toy_translation(CURABLE)
    assert translations == [toy_translation(RIGHT), cured, HOPELESS, "", "Hund.", f"{HOPELESS} {cured}"]
    assert "2 of 6 texts have a sentence that is left untranslated, first at index 2" in caplog.text
    assert inventor.check(sources, translations) == [[], [], [LEFT_UNTRANSLATED], [], [], [LEFT_UNTRANSLATED]]


def test_a_sentence_that_is_left_keeps_its_case_and_its_tags(inventor):
    sources = ["- Green <b>bird</b> runs.\n- BIG CAT SINGS.", "Big Green Bird Runs Here."]
    assert inventor.translate(sources) == ["- Green <b>bird</b> runs.\n- GROSS KATZE SINGT.", sources[1]]


def test_an_n_best_list_begins_with_the_verified_translation(inventor):
    cured, left = inventor.translate_nbest([CURABLE, HOPELESS], 3)
    assert cured[0].translation == toy_translation(CURABLE)
    assert not any(each.translation.startswith(LEAD_INS[1:]) for each in cured)
    assert [each.score for each in cured] == sorted((each.score for each in cured), reverse=True)
    assert [(each.translation, each.score > IMPOSSIBLE) for each in left] == [
        (HOPELESS, True),
        *[(HOPELESS, False)] * 2,
    ]


@pytest.mark.parametrize("warn", [{}, {"warn": False}])
def test_an_n_best_list_warns_of_an_untranslated_sentence(inventor, caplog, warn):
    inventor.translate_nbest([RIGHT, HOPELESS], 2, **warn)
    expected = ["1 of 2 texts have a sentence that is left untranslated, first at index 1."]
    assert caplog.messages == ([] if warn else expected)


def test_a_prefix_holds_in_a_retry_and_the_source_follows_it_if_all_fail(inventor, caplog):
    cases = [
        (CURABLE, "Gr", toy_translation(CURABLE)),
        (HOPELESS, "Heute ", f"Heute {HOPELESS}"),
        (HOPELESS, "Heu", f"Heu {HOPELESS}"),
        (f"{RIGHT} {HOPELESS}", "Rot hund rennt.  Heute", f"Rot hund rennt.  Heute {HOPELESS}"),
        ("- Green <b>bird</b> runs.", "- Heute", "- Heute Green <b>bird</b> runs."),
        ("<b>Green</b> bird runs.", "<b>Heute</b> ", "<b>Heute</b> Green bird runs."),
        ("&Green <b>bird</b> runs.", "Heute <b", "Heute <b>&Green bird</b> runs."),
        ("GREEN BIRD RUNS.", "HEUTE ", "HEUTE GREEN BIRD RUNS."),
    ]
    sources, prefixes, expected = map(list, zip(*cases, strict=True))
    assert inventor.translate(sources, prefixes=prefixes) == expected
    assert "7 of 8 texts have a sentence that is left untranslated, first at index 1" in caplog.text
    assert kinds(inventor.check(sources, expected)) == [[], *[["untranslated"]] * 7]
    (hypotheses,) = inventor.translate_nbest([HOPELESS], 3, prefixes=["Heute "])
    assert {each.translation for each in hypotheses} == {f"Heute {HOPELESS}"}


def test_a_short_retry_that_swaps_the_subject_to_suit_a_prefix_is_invented():
    # These are t5-small's costs, with a lead-in, of "Der Pool war zu klein." for "There were too few sun
    # loungers.", and of "Der Handtuch war nasse." for "The towels were wet." Both have the prefix "Der".
    evidence, yes = Evidence(tf.constant([1.51, 0.83]), tf.constant([3.72, 4.11])), tf.constant(True)
    verdicts = verdicts_on(evidence, is_short=yes, is_retry=yes, is_new_ending=yes)
    assert verdicts.numpy().tolist() == [Verdict.INVENTED, Verdict.FAITHFUL]


def test_a_translation_after_a_prefix_agrees_with_the_free_one_or_departs_from_it():
    towels = "Die Handtücher waren nass."
    cases = [
        ("Das", "Das Bett war nass.", towels, "lacks other"),
        ("Leider war das ", "Leider war das Zimmer sehr klein.", towels, "lacks other"),
        ("Ein", "Einige Zimmer waren nass.", towels, "lacks other"),
        ("La", "La chambre était sale.", "L'autobus était sale.", "lacks other"),
        ("Das", "Das Bad war kalt.", "Der Bus war kalt.", "lacks other"),
        ("Der", "Der Schlaf war schwach.", "Die Suppe war schwach.", "lacks other"),
        ("Das ", "Das Handtuch war nass.", towels, "agrees"),
        ("Das H", "Das Handtuch war nass.", towels, "agrees"),
        ("Nass ", "Nass waren die Handtücher.", towels, "agrees"),
        ("Die", "Die Ärztin war alt.", "Der Arzt war alt.", "agrees"),
        ("Kannst ", "Kannst du ihn sehen?", "Können Sie ihn sehen?", "lacks"),
        ("Das", "Das Handtuch war nass und alt.", towels, ""),
        ("Das", "Das Bett war sauber.", "Kein Bett war sauber.", "lacks"),
        ("Das", "Das Bett war sauber.", "Das Bett war nie sauber.", ""),
        ("Das", "Das Handtuch war nass.", "15 Handtücher waren nass.", "lacks"),
        ("Ich denke hin", "Ich denke hin und wieder daran.", "Ich denke manchmal daran.", "other"),
        ("Nass.", "Nass.", towels, "lacks"),
    ]
    *texts, expected = zip(*cases, strict=True)
    names = np.array(["agrees", "lacks", "other"])
    rows = np.transpose(compare_words(*map(tf.constant, texts)))
    assert tuple(" ".join(names[flags]) for flags in rows) == expected
    assert compare_words(*[tf.zeros([0], tf.string)] * 3)[0].shape == (0,)


def test_a_users_own_wording_is_no_invention_of_the_model(inventor):
    wording = "Heute hier singt rennt."
    assert kinds(inventor.check([RIGHT], [wording])) == [["invented"]]
    assert inventor.translate([RIGHT] * 2, prefixes=[wording, "Rot h"]) == [wording, toy_translation(RIGHT)]


def test_the_sentences_that_a_prefix_has_passed_vouch_for_no_later_one(inventor):
    sources = [f"{RIGHT} {CURABLE}", f"{RIGHT} {CURABLE}", f"{RIGHT} {HOPELESS}"]
    passed, cured = f"{toy_translation(RIGHT)} ", toy_translation(CURABLE)
    found = inventor.translate(sources, prefixes=[passed, f"{passed}Gr", passed])
    assert found == [passed + cured, passed + cured, passed + HOPELESS]


def test_a_retry_that_mostly_repeats_its_own_source_is_a_copy():
    bus, names = "The bus was late again, sadly.", "Anna Berg visits Paris."
    translations = [
        ["the bus was late again - sadly!", "Der bus was late again, sadly.", "Der Bus war spät.", "12."],
        ["Anna Berg besucht heute Paris.", bus, names, ""],
    ]
    found = copies_source(tf.constant([bus, names]), tf.constant(translations))
    assert found.numpy().tolist() == [[True, True, False, True], [False, False, True, True]]
    assert copies_source(tf.zeros([0], tf.string), tf.zeros([0, 2], tf.string)).shape == (0, 2)


def test_samples_are_the_models_own(inventor):
    sampling = {"temperature": 1.0, "seed": 3}
    assert inventor.translate([CURABLE], **sampling) == inventor.translate(
        [CURABLE], verify=False, **sampling
    )


def test_check_finds_what_anybody_invented(inventor):
    invention = "Heute hier singt rennt."
    pairs = [
        (RIGHT, toy_translation(RIGHT)),
        ("Big cat runs.", "Groß katze rennt."),  # The model itself would have invented something.
        (RIGHT, invention),
        (f"<b>Dog.</b> {RIGHT}", f"<b>Hund.</b> {invention}"),
        ("", ""),
        (f"Red cat\n{RIGHT}", f"Rot katze\n{invention}"),
    ]
    found = [f"invented: the source does not account for {invention!r}"]
    assert inventor.check(*zip(*pairs, strict=True)) == [[], [], found, found, [], found]
    assert inventor.check([RIGHT], [invention], verify=False) == [[]]


def test_an_ensemble_and_a_shortlist_are_verified_too(inventor):
    ensemble = Translator([inventor.model] * 2, inventor.tokenizer, engine="eager")
    ids = inventor.tokenizer.encode([target for _, target in toy_corpus(200)])
    shortlist = sorted({inventor.tokenizer.pieces[token] for row in ids for token in row})
    expected = [toy_translation(CURABLE), HOPELESS]
    assert ensemble.translate([CURABLE, HOPELESS]) == expected
    assert inventor.translate([CURABLE, HOPELESS], shortlist=shortlist) == expected


def test_the_served_graph_verifies_and_says_what_it_left(inventor):
    service = Service(inventor._stored(inventor.options.replace(engine=None)))
    outputs = tf.function(service.translate, [tf.TensorSpec([None], tf.string)], autograph=False)(
        [RIGHT, CURABLE, HOPELESS]
    )
    expected = [toy_translation(RIGHT), toy_translation(CURABLE), HOPELESS]
    assert [text.decode() for text in outputs["translation"].numpy()] == expected
    np.testing.assert_array_equal(outputs["untranslated"], [False, False, True])


def test_evaluate_counts_untranslated_sentences_once_for_all_parts(inventor, monkeypatch, caplog):
    monkeypatch.setattr("keras_transformer.evaluation._SEGMENTS_PER_PART", 2)
    pairs = [(source, toy_translation(source)) for source in (HOPELESS, RIGHT, CURABLE, HOPELESS, RIGHT)]
    evaluate(inventor, pairs, verify=False)
    assert "untranslated" not in caplog.text
    assert evaluate(inventor, pairs).translations.count(HOPELESS) == 2
    (warning,) = (message for message in caplog.messages if "untranslated" in message)
    assert warning.startswith("2 of 5 sentences were left untranslated")


def test_the_command_explains_each_attempt(inventor, monkeypatch, capsys):
    def load(*_, **options):
        return Translator(inventor.model, inventor.tokenizer, engine="eager", **options)

    monkeypatch.setattr(Translator, "load", load)
    lines = f"{CURABLE}\n{HOPELESS}\nRed %s runs.\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    assert main(["translate", "MODEL", "--explain", "--json"]) == 0
    out, err = capsys.readouterr()
    assert [json.loads(line)["untranslated"] for line in out.splitlines()[:2]] == [False, True]

    cured, left, protected = ([line.strip() for line in part.splitlines()] for part in err.split("Text:")[1:])
    assert [line.partition(":")[0] for line in cured[1:]] == [
        *("Read", "Wrote", "Retry", "Read", "Wrote", "Kept", "Result")
    ]
    assert "invented" in cured[3]
    assert cured[4].endswith(LEAD_INS[1] + CURABLE)
    assert sum(line.startswith("Read:") for line in left) == len(LEAD_INS)
    assert left[-2].startswith("Failed:")
    stand_in = protected[1].split()[2]
    assert f"Retry:  that lost or repeated {stand_in}" in protected


@pytest.mark.parametrize("format", ["ctranslate2", "litert"])
def test_another_engine_is_verified_as_the_keras_model_is(inventor, tmp_path, format):
    exported = Translator.load(inventor.export(tmp_path, format))
    assert exported.translate([HOPELESS], prefixes=["Heute"]) == [f"Heute {HOPELESS}"]
    texts = [RIGHT, CURABLE, HOPELESS]
    expected = [toy_translation(RIGHT), toy_translation(CURABLE), HOPELESS]
    assert exported.translate(texts) == expected
    assert exported.translate([CURABLE], verify=False) != expected[1:2]
