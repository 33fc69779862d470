"""Every signature through `tensorflow::LoadSavedModel`, the loader that TF Serving uses."""

import json
import subprocess
import unicodedata

import numpy as np
import pytest
from serving_session import SERVING_PYTHONS
from toys import toy_corpus

from keras_transformer_cli import main

SOURCES, TARGETS = (list(side) for side in zip(*toy_corpus(1000, seed=5), strict=True))
TEXTS = [
    *SOURCES[:8],
    "",
    "Red dog runs. Big cat sings.",
    "Grün É. März 两个人。x² 😀",
    "Dr. Dog runs 3.5 today.",
]
SIGNATURES = ["serving_default", "translate", "translate_nbest", "score"]
BLANK = ["", " \t\r\n", "\0", "\u200b\u3000"]
ODD = [
    b"\xff\xfe dog \xc3",
    b"\xed\xa0\x80",
    "dog\0cat",
    "</s>",
    "<s> <pad> <unk>",
    "▁",
    ">>de<<",
    "。",
    "a\nb",
]
MEGABYTES = {
    "one sentence": "dog " * 250_000,
    "one word": "x" * 1_000_000,
    "many sentences": "Red dog. " * 120_000,
    "Chinese": "两个人。" * 90_000,
    "tags and placeholders": "<b>dog %s</b> " * 80_000,
    "invalid": b"\xff" * 1_000_000,
    "a long language tag": f">>{'a' * 60_000}<< " + "A! " * 320_000,
}


def inputs_of(signature, rows):
    return {"source": rows, "target": rows} if signature == "score" else {"text": rows}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-4, equal_nan=False)
        else:
            assert found[name] == values


def rows_of(outputs, chosen):
    return {name: values[chosen] for name, values in outputs.items()}


def columns_of(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def command_output(capsys, *arguments):
    assert main([str(argument) for argument in arguments]) == 0
    return columns_of([json.loads(line) for line in capsys.readouterr().out.splitlines()])


def test_the_process_has_the_servers_runtime_and_no_python(session):
    session.run("translate", text=["Dog."])
    libraries = {line.rpartition("/")[2] for line in session.about_process("maps").splitlines()}
    assert "libtensorflow_cc.so.2" in libraries
    assert [name for name in libraries if "python" in name or "pywrap" in name] == []
    if session.python in SERVING_PYTHONS:
        assert session.tensorflow_version.startswith(("2.20.", "2.21."))


def test_a_thousand_rows_come_back_translated_and_in_order(session):
    outputs = session.run("serving_default", text=SOURCES)
    assert (
        np.mean([found == right for found, right in zip(outputs["translation"], TARGETS, strict=True)]) > 0.9
    )
    assert not any(outputs["truncated"])
    assert_same(session.run("translate", text=SOURCES[-3:]), rows_of(outputs, slice(-3, None)))


@pytest.mark.parametrize("signature", SIGNATURES)
@pytest.mark.parametrize("count", [0, 1, 1000])
def test_every_output_has_a_row_for_each_input(session, signature, count):
    outputs = session.run(signature, **inputs_of(signature, SOURCES[:count]))
    assert {len(values) for values in outputs.values()} == {count}


def test_python_the_command_line_and_the_export_agree(session, translator, export_folder, tmp_path, capsys):
    (tmp_path / "in").write_text("\n".join(TEXTS), encoding="utf-8")
    translate = ("translate", export_folder, "--input", tmp_path / "in")

    served = session.run("translate", text=TEXTS)
    assert served["translation"][9] == "Rot hund rennt. Groß katze singt."
    assert served["translation"] == translator.translate(TEXTS)
    written = command_output(capsys, *translate, "--json")
    assert len(written.pop("warnings")) == len(TEXTS)
    assert_same(written, served)

    n_best = session.run("translate_nbest", text=TEXTS)
    assert [row[0] for row in n_best["translations"]] == served["translation"]
    assert all(row == sorted(row, reverse=True) for row in n_best["scores"])
    in_python = translator.translate_nbest(TEXTS)
    assert n_best["translations"] == [[found.translation for found in row] for row in in_python]
    np.testing.assert_allclose(
        n_best["scores"], [[found.score for found in row] for row in in_python], atol=1e-3
    )
    assert_same(command_output(capsys, *translate, "--n-best", 4), n_best)


def test_they_agree_on_the_scores_of_pairs(session, translator, export_folder, tmp_path, capsys):
    sources, targets = SOURCES[:6], TARGETS[:3] + TARGETS[10:13]
    (tmp_path / "en").write_text("\n".join(sources), encoding="utf-8")
    (tmp_path / "de").write_text("\n".join(targets), encoding="utf-8")
    served = session.run("score", source=sources, target=targets)
    assert min(served["log_probability"][:3]) > max(served["log_probability"][3:])
    assert_same(columns_of([score._asdict() for score in translator.score(sources, targets)]), served)
    written = command_output(capsys, "score", export_folder, tmp_path / "en", tmp_path / "de")
    assert_same(written, {"source": sources, "target": targets, **served})


def test_a_score_is_the_log_probability_over_the_length_penalty(session):
    translated = session.run("translate", text=SOURCES[:20])
    scored = session.run("score", source=SOURCES[:20], target=translated["translation"])
    penalties = ((5 + np.array(scored["token_count"])) / 6) ** 0.6
    np.testing.assert_allclose(translated["score"], scored["log_probability"] / penalties, atol=1e-3)


@pytest.mark.parametrize("signature", SIGNATURES)
def test_decomposed_accents_are_the_same_as_composed_ones(session, signature):
    composed = ["Grün groß hund.", "Dog É. Cat runs 3. März."]
    decomposed = [unicodedata.normalize("NFD", text) for text in composed]
    expected = session.run(signature, **inputs_of(signature, composed))
    found = session.run(signature, **inputs_of(signature, decomposed))
    # A sentence that is left untranslated comes back as it was written, so only there the forms differ.
    for name in {"translation", "translations"} & set(found):
        compose = np.vectorize(lambda text: unicodedata.normalize("NFC", text))
        found[name] = [
            compose(row).tolist() if is_left else row
            for row, is_left in zip(found[name], found["untranslated"], strict=True)
        ]
    assert_same(found, expected)


def test_blank_rows_are_copied(session):
    expected = {
        "translation": BLANK,
        "score": [0.0] * 4,
        "truncated": [False] * 4,
        "untranslated": [False] * 4,
    }
    assert session.run("translate", text=BLANK) == expected


@pytest.mark.parametrize("signature", SIGNATURES[1:])
def test_odd_and_huge_rows_get_an_answer_and_leave_their_neighbours_alone(session, signature):
    alone = session.run(signature, **inputs_of(signature, SOURCES[:2]))
    rows = [SOURCES[0], *BLANK, *ODD, *MEGABYTES.values(), SOURCES[1]]
    outputs = session.run(signature, **inputs_of(signature, rows))

    assert_same(rows_of(outputs, slice(None, None, len(rows) - 1)), alone)
    assert outputs["truncated"][-1 - len(MEGABYTES) : -1] == [True] * len(MEGABYTES)
    (numbers,) = (outputs[name] for name in outputs.keys() & {"score", "scores", "log_probability"})
    assert np.isfinite(numbers).all()
    assert session.peak_memory() < 2 * 2**30


def test_a_sentence_is_cut_after_1024_tokens(session, tokenizer):
    full, over = " ".join(["dog"] * 1024), " ".join(["dog"] * 1025)
    assert len(tokenizer.encode(full)) == 1024
    outputs = session.run("score", source=[full, over, "dog"], target=["hund", "hund", over])
    assert outputs["truncated"] == [False, True, True]
    assert outputs["log_probability"][0] == pytest.approx(outputs["log_probability"][1], abs=1e-4)
    assert outputs["token_count"] == [2, 2, 1025]


def test_a_row_is_cut_after_4096_tokens(session, tokenizer):
    assert len(tokenizer.encode("Red dog runs.")) == 4
    outputs = session.run("translate", text=[" ".join(["Red dog runs."] * count) for count in (1024, 1025)])
    assert outputs["translation"] == [" ".join(["Rot hund rennt."] * 1024)] * 2
    assert outputs["truncated"] == [False, True]


def test_a_bare_string_or_a_nested_list_is_taken_as_rows(session):
    expected = session.run("translate", text=SOURCES[:2])
    assert_same(session.run("translate", text=[SOURCES[:2]]), expected)
    assert_same(session.run("translate", text=SOURCES[0]), rows_of(expected, slice(1)))


@pytest.mark.parametrize("targets", [[], ["private"], ["private"] * 3])
def test_sides_of_different_lengths_are_refused_without_quoting_them(session, targets):
    with pytest.raises(RuntimeError, match="must have the same number of rows") as error:
        session.run("score", source=["private"] * 2, target=targets)
    assert "private" not in str(error.value)


def test_calls_from_eight_threads_equal_calls_in_turn(session):
    requests = [
        (signature, inputs_of(signature, SOURCES[start : start + 1 + start % 7]))
        for start, signature in enumerate(SIGNATURES * 16)
    ]
    for seed in range(16):
        inputs = {"text": [SOURCES[seed]], "options": [json.dumps({"temperature": 2, "seed": seed})]}
        requests.insert(5 * seed, ("translate_with_options", inputs))
    in_turn = session.run_in_threads(requests, 1)
    for found, expected in zip(session.run_in_threads(requests, 8), in_turn, strict=True):
        assert_same(found, expected)


def test_the_warm_up_file_parses_with_the_servers_protos_and_runs(session, server_protos, export_folder):
    path = export_folder / "1" / "assets.extra" / "tf_serving_warmup_requests"
    requests = map(json.loads, subprocess.check_output([*server_protos, "warmup", path]).splitlines())
    replayed = [(model, name, sorted(session.run(name, **inputs))) for model, name, inputs in requests]
    translate = ["score", "translation", "truncated", "untranslated"]
    assert replayed == [
        ("export", "serving_default", translate),
        ("export", "translate", translate),
        ("export", "translate_nbest", ["scores", "translations", "truncated", "untranslated"]),
        ("export", "translate_with_options", ["error", *translate]),
        ("export", "score", ["log_probability", "token_count", "truncated"]),
    ]
