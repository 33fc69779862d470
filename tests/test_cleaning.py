"""`clean_corpus` and the `clean` command."""

import itertools
import json
from pathlib import Path
from unittest import mock

import pytest
from toys import toy_corpus

from keras_transformer import InputError, clean_corpus, generated_corpus, mix, read_corpus
from keras_transformer_cli import main

TEST, *GOOD = generated_corpus(60)
BAD = [
    (GOOD[0], "duplicate"),
    (("Not translated.", "not translated"), "copy"),
    (("Yes.", GOOD[1][1] * 2), "length_ratio"),
    (("The dog runs today.", "Собака бежит сегодня."), "script"),
    ((TEST[0].upper().rstrip(".?"), GOOD[2][1]), "overlap"),
    (TEST[::-1], "overlap"),
    (("Nothing.", ""), "empty"),
]
UNUSUAL = [
    (GOOD[0][0], GOOD[3][1]),
    ("OK", "Einverstanden"),
    ("He wrote 狗 on\tthe wall.", "Er schrieb 狗\nan die Wand."),
    ("1,000.50", "1000,5 €"),
]
PAIRS = [*GOOD, *UNUSUAL, *(pair for pair, _ in BAD)]


def test_each_bad_pair_gets_its_reason_and_unusual_ones_stay():
    cleaned = clean_corpus(iter(PAIRS), exclude=[TEST])
    assert list(cleaned) == list(cleaned) == GOOD + UNUSUAL
    assert [(pair, reason) for pair, reason in cleaned.verdicts() if reason] == BAD


@pytest.mark.parametrize(("pair", "rule"), BAD[:4])
def test_a_rule_can_be_skipped(pair, rule):
    assert list(clean_corpus(PAIRS, exclude=[TEST], skip_rules=[rule])) == [*GOOD, *UNUSUAL, pair]


def test_scripts_and_lengths_are_judged_by_what_is_usual_in_the_corpus():
    good = [
        (
            "Please turn off the lights before you leave the meeting room.",
            "会議室を出る前に消灯してください。",
        ),
        ("The international conference has been postponed until next year.", "国際会議は来年まで延期。"),
        ("Open the file with Visual Studio.", "Visual Studioでファイルを開く。"),
        ("Coffee", "コーヒー"),
    ]
    cleaned = clean_corpus(
        [*good, *good[:2] * 4, good[0][::-1], ("Stop.", good[0][1] * 2)], skip_rules=["duplicate"]
    )
    assert [reason for _, reason in cleaned.verdicts()] == [None] * 12 + ["script", "length_ratio"]


def test_vowel_signs_tell_sentences_apart():
    assert list(clean_corpus([("day", "दिन")], exclude=[("poor", "दीन")])) == [("day", "दिन")]


def test_a_model_finds_misaligned_pairs_and_its_scores_are_cached(translator, tmp_path):
    good = [pair for pair in dict.fromkeys(toy_corpus(40, seed=3)) if pair[0].count(" ") == 3]
    wrong = [(source, other) for (source, _), (_, other) in itertools.pairwise(good)]

    def kept(pairs):
        return list(clean_corpus(pairs, translator=translator, min_score=-1.0, cache=tmp_path))

    assert kept(wrong + good[:1] + good) == good
    with mock.patch.object(translator, "score", wraps=translator.score) as score:
        assert kept(wrong + good) == good and not score.called
        next(tmp_path.glob("*/scores")).write_bytes(bytes(4 * len(wrong + good)))
        assert kept(wrong + good) == kept(good + wrong) == good and score.call_count == 2


def test_mistakes():
    for corpus, options, message in [
        ("a.tsv", {}, "read_corpus"),
        (mix([GOOD]), {}, "before `mix`"),
        (GOOD, {"min_score": -2}, "both `score_model` and `min_score`"),
        (GOOD, {"max_length_ratio": 1}, "above 1"),
    ]:
        with pytest.raises(InputError, match=message):
            clean_corpus(corpus, **options)
    pairs = list(GOOD)
    cleaned = clean_corpus(pairs)
    pairs.pop()
    with pytest.raises(InputError, match="has changed"):
        list(cleaned)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("all.jsonl").write_text("".join(f"{json.dumps({'en': en, 'de': de})}\n" for en, de in PAIRS))
    Path("test.tsv").write_text("\t".join(TEST))
    return "clean all.jsonl --source-language en --target-language de"


def test_the_command_writes_the_kept_pairs_and_the_reasons(files, capsys):
    assert main(f"{files} --exclude test.tsv --output kept.jsonl.gz --dropped why.jsonl".split()) == 0
    assert "keeps 63 of 69 pairs" in capsys.readouterr().out
    assert list(read_corpus("kept.jsonl.gz", source_language="en", target_language="de")) == GOOD + UNUSUAL
    rows = [json.loads(line) for line in Path("why.jsonl").read_text().splitlines()]
    assert [((row["source"], row["target"]), row["reason"]) for row in rows] == BAD
    assert [PAIRS[row["pair"] - 1] for row in rows] == [pair for pair, _ in BAD]

    assert main(f"{files} --exclude test.tsv --output kept.en kept.de".split()) == 0
    assert list(read_corpus("kept.en", "kept.de")) == [
        (en, de.replace("\n", " ")) for en, de in GOOD + UNUSUAL
    ]
    assert Path("kept.en.dropped.jsonl").read_text() == Path("why.jsonl").read_text()

    assert main(f"{files} --exclude all.jsonl --output none.jsonl".split()) == 0
    assert "most pairs were dropped" in capsys.readouterr().err


@pytest.mark.parametrize(
    "output", ["all.jsonl", "kept.tsv", "kept.en kept.en", "a.jsonl --dropped all.jsonl"]
)
def test_the_command_refuses_outputs_that_would_lose_text(files, output):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(f"{files} --output {output}".split()) == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
