"""The signature that takes each row's options, through the loader that TF Serving uses."""

import json

import pytest

TEXT = "Red dog runs here. Big <b>cat</b> sings."
GOOD = [
    {},
    {"beam_size": 1, "length_penalty": 2.5},
    {"no_repeat_ngram_size": 1, "stop_loops": False},
    {"prefix": "Grün ka"},
    {"prefix": 'Rot hund rennt. "😀\\ \n'},
    {"temperature": 2.5, "seed": 7, "top_k": 20, "top_p": 0.95},
    {"temperature": 3, "seed": 4294967295},
    {"banned_words": ["Hund", "(", "ro\\E t"], "beam_margin": 3},
    {"max_output_tokens": 2},
    {"max_source_tokens": 2, "max_extra_tokens": 0},
    {"glossary": {"dog": "Köter", "Big cat": "Tiger"}},
    {"glossary": {"dog": "Welpe"}, "temperature": None},
]
BAD = {
    '{"beam_size": 5}': "`beam_size` must be an integer from 1 to 4 in this export.",
    '{"beam_size": 1.5}': "`beam_size` must be an integer",
    '{"beam_size": "2"}': "`beam_size` must be an integer",
    '{"max_extra_tokens": 51}': "from 0 to 50 in this export",
    '{"max_source_tokens": 2147483648}': "from 1 to 1,024 in this export",
    '{"temperature": 1e999}': "`temperature` must be a number from 0.001 to 1,000.",
    '{"length_penalty": -1}': "`length_penalty` must be a number from 0 to 10.",
    '{"stop_loops": 1}': "`stop_loops` must be true or false.",
    '{"top_k": 5}': "need a `temperature`",
    '{"secret": 1}': "unknown name",
    '{"seed": 1, "seed": 2}': "a name twice",
    '{"prefix": ["secret"]}': "`prefix` must be a string.",
    '{"banned_words": "secret"}': "`banned_words` must be a list",
    '{"banned_words": [" "]}': "`banned_words` must be a list",
    '{"glossary": {"secret": ""}}': "`glossary` must be an object",
    json.dumps({"glossary": {"dog": "secret" * 34}}): "translations of 1 to 200 bytes",
    '{"glossary": ["secret"]}': "`glossary` must be an object",
    "secret": "a JSON object",
    b'{"prefix": "secret\xff': "a JSON object",
    json.dumps({"prefix": "secret" * 10_000}): "at most 32,768 bytes",
}


def run(session, options):
    outputs = session.run("translate_with_options", text=[TEXT] * len(options), options=options)
    return [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]


def test_rows_with_different_options_share_a_call_and_each_equals_python(session, translator):
    rows = run(session, [*BAD, *map(json.dumps, GOOD)])[len(BAD) :]
    for row, options in zip(rows, GOOD, strict=True):
        options = dict(options)
        prefixes = [options.pop("prefix", "")]
        ((expected,),) = translator.translate_nbest([TEXT], 1, prefixes=prefixes, **options)
        score = pytest.approx(expected.score, abs=1e-3)
        assert row == {**expected._asdict(), "score": score, "untranslated": False, "error": ""}
    assert all(row["translation"] != rows[0]["translation"] for row in rows[3:])


def test_a_bad_row_says_what_was_wrong_without_quoting_it(session):
    for row, message in zip(run(session, list(BAD)), BAD.values(), strict=True):
        assert message in row["error"] and "secret" not in row["error"]
        assert (row["translation"], row["score"], row["truncated"]) == ("", 0, False)


def test_no_options_are_the_exports_own(session):
    (expected,) = session.run("translate", text=[TEXT])["translation"]
    assert [row["translation"] for row in run(session, ["", " ", "{}"])] == [expected] * 3
    assert run(session, []) == []


def test_rows_without_a_seed_get_different_samples(session):
    assert len({row["translation"] for row in run(session, ['{"temperature": 3}'] * 8)}) > 4
