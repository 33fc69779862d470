import json
import math
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu
from toys import toy_corpus

from keras_transformer import InputError, compare_systems, evaluate, evaluation, read_corpus
from keras_transformer.evaluation import score_translations
from keras_transformer.machine import Machine
from keras_transformer_cli import main

PAIRS = list(toy_corpus(120, seed=3))
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


def spoiled(share, seed):
    generator = random.Random(seed)
    return [" ".join(word if generator.random() > share else "x" for word in t.split()) for t in TARGETS]


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    systems = {"base": spoiled(0.3, 1), "alike": spoiled(0.3, 2), "good": spoiled(0.1, 3)}
    for name, lines in {"en": SOURCES, "de": TARGETS, "second": spoiled(0.5, 4), **systems}.items():
        write(name, lines)


def test_bleu_matches_its_formula_and_is_cased():
    result = score_translations(["a b c d e F"], ["a b c d e f g"])
    precisions = 5 / 6 * 4 / 5 * 3 / 4 * 2 / 3
    assert result.bleu == pytest.approx(100 * math.exp(1 - 7 / 6) * precisions**0.25)
    assert result.chrf == sacrebleu.corpus_chrf(["a b c d e F"], [["a b c d e f g"]]).score
    assert "case:mixed" in result.signature


@pytest.mark.parametrize(
    ("reference", "tokenizer"),
    [
        ("Ein Hund läuft durch den Park.", "13a"),
        ("The word 狗 means dog in Chinese.", "13a"),
        ("개가 공원에서 빨리 달린다.", "char"),
        ("สุนัขวิ่งในสวนสาธารณะ", "char"),
        ("ฉันใช้ iPhone โทรหาเพื่อน", "char"),
        ("ໝາແລ່ນຢູ່ໃນສວນ", "char"),
        ("ឆ្កែរត់នៅក្នុងសួន", "char"),
        ("ခွေးကပန်းခြံထဲမှာပြေးတယ်", "char"),
        ("कुत्ता पार्क में तेज़ दौड़ता है।", "13a"),
        ("ძაღლი პარკში ძალიან სწრაფად დარბის.", "13a"),
        ("一只狗在公园里跑。", "zh"),
        ("我用 iPhone 给朋友打电话。", "zh"),
        ("犬が公園を走っている。", "char"),
    ],
)
def test_the_tokenizer_suits_the_targets(reference, tokenizer):
    result = score_translations([reference[:-2]], [reference])
    assert f"tok:{tokenizer}|" in result.signature
    assert result.bleu == sacrebleu.corpus_bleu([reference[:-2]], [[reference]], tokenize=tokenizer).score > 0


def test_segments_are_not_split_unless_asked(translator):
    pairs = [("Red dog runs. Big cat sings.", "Rot hund rennt. Groß katze singt.")]
    assert evaluate(translator, iter(pairs), split_sentences=True).bleu == pytest.approx(100)
    whole = evaluate(translator, pairs)
    assert whole.translations == translator.translate([pairs[0][0]], split_sentences=False)
    assert whole.bleu < 99


def test_cut_sentences_are_counted(translator, caplog):
    evaluate(
        translator, [("Dog.", "Hund."), ("Red dog runs here.", "Rot hund rennt hier.")], max_source_tokens=3
    )
    assert "1 of 2 sentences" in caplog.text


def test_the_command_counts_cut_sentences_once_for_all_parts(model_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(evaluation, "_SEGMENTS_PER_PART", 2)
    (corpus := tmp_path / "test.tsv").write_text(
        "Red dog runs here.\tRot hund rennt hier.\nDog.\tHund.\n" * 3
    )
    assert main(["evaluate", str(model_folder), str(corpus), "--max-source-tokens", "3"]) == 0
    err = capsys.readouterr().err
    assert re.findall(r"\d+ of \d+ sentences", err) == ["3 of 6 sentences"] and "untranslated" not in err


def test_each_part_is_sampled_as_within_the_whole(translator, monkeypatch):
    monkeypatch.setattr(evaluation, "_SEGMENTS_PER_PART", 2)
    options = {"temperature": 3.0, "seed": 7, "max_output_tokens": 4, "protect": False}
    found = evaluate(translator, [("Dog.", "Hund.")] * 4, **options).translations
    assert found == translator.translate(["Dog."] * 4, split_sentences=False, **options)
    assert found[:2] != found[2:]


@pytest.mark.parametrize(("corpus", "message"), [([], "no pairs"), (["Dog."], "item 1 is 'Dog.'")])
def test_what_is_no_corpus_is_refused(translator, corpus, message):
    with pytest.raises(InputError, match=message):
        evaluate(translator, corpus)


def test_the_comparison_is_that_of_sacrebleus_own_command(files, capsys):
    arguments = "de second -i base alike good -m bleu chrf ter --ter-case-sensitive --paired-bs -f text -w 4"
    command = [sys.executable, "-m", "sacrebleu", *arguments.split()]
    table = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=600).stdout
    arguments = "evaluate base en de --references second --against alike good --ter --json"
    assert main(arguments.split()) == 0
    found = json.loads(capsys.readouterr().out)
    assert [system["name"] for system in found["systems"]] == ["base", "alike", "good"]
    scores = [system[metric] for system in found["systems"] for metric in ("bleu", "chrf", "ter")]
    theirs = re.findall(r"([\d.]+) \([\d.]+ ± ([\d.]+)\)", table)
    assert [(f"{score['value']:.4f}", f"{score['margin']:.4f}") for score in scores] == theirs
    assert [f"{score['p_value']:.4f}" for score in scores[3:]] == re.findall(r"p = ([\d.]+)\)", table)
    assert all("nrefs:2|bs:1000" in signature for signature in found["signatures"].values())


def test_the_verdicts(files, caplog):
    systems = {name: name for name in ("base", "alike", "good")} | {"bad": spoiled(0.6, 5), "same": "base"}
    result = compare_systems(systems, PAIRS, ter=True)
    for name, verdict in {
        "alike": "not clearly different",
        "good": "better",
        "bad": "worse",
        "same": "not clearly different",
    }.items():
        assert f"Against base, {name} is {verdict} by BLEU and chrF and TER.\n" in str(result)
    assert result.scores["base"]["chrf"].p_value is None
    assert caplog.text == ""


def test_a_further_reference_counts_and_a_blank_one_does_not(translator):
    pairs = [("Red dog runs here.", "Ganz und gar anders gesagt.")]
    assert evaluate(translator, pairs, references=[["Rot hund rennt hier."]]).bleu == pytest.approx(100)
    # A blank reference would be the closest in length to a short translation, and lift the brevity penalty.
    short = compare_systems({"a": ["a b c d"]}, [("", "a b c d e f g h i j")], references=[[" "]])
    assert short.scores["a"]["bleu"].value == pytest.approx(100 * math.exp(1 - 10 / 4))


def test_a_models_output_scores_as_the_model_although_pairs_are_left_out(files, model_folder, capsys):
    write("en", [SOURCES[0], "", "No target.", *SOURCES[1:4], "Nor here."])
    write("de", [TARGETS[0], "", "", *TARGETS[1:4], ""])
    write("perfect", [TARGETS[0], "", "Kein Ziel.", *TARGETS[1:4], "Auch hier nicht."])
    command = ["evaluate", str(model_folder), "en", "de"]
    assert main([*command, "--against", "perfect", "--output", "out.gz", "--json"]) == 0
    out, err = capsys.readouterr()
    model, perfect = json.loads(out)["systems"]
    assert perfect["chrf"]["value"] == 100
    assert "unreliable with fewer than 100 segments" in err
    again = compare_systems({"file": "out.gz"}, read_corpus("en", "de"))
    assert again.scores["file"]["chrf"].value == model["chrf"]["value"] > 80
    assert main(["evaluate", "perfect", "en", "de", "--ter"]) == 0
    assert capsys.readouterr().out.startswith("BLEU 100.00\nchrF 100.00\nTER 0.00\nSignature nrefs:1|")


def test_a_translator_beside_a_list(translator):
    result = compare_systems({"model": translator, "list": TARGETS[:3]}, PAIRS[:3], max_output_tokens=1)
    assert list(result.translations) == ["model", "list"]
    assert result.scores["model"]["chrf"].value < 50 < result.scores["list"]["chrf"].value


def test_segments_that_are_too_short_for_bleu_are_named(caplog):
    labels = ["Datei öffnen", "Abbrechen", "Speichern unter"]
    scores = compare_systems({"a": labels}, zip(labels, labels, strict=True)).scores["a"]
    assert (scores["bleu"].value, scores["chrf"].value) == (0, 100)
    assert "too short for BLEU" in caplog.text


def test_ter_needs_words():
    chinese = compare_systems({"a": ["一只猫在跑"]}, [("", "一只狗在跑")], ter=True)
    assert chinese.scores["a"]["ter"].value == pytest.approx(20)
    with pytest.raises(InputError, match="no spaces"):
        compare_systems({"a": ["สุนัข"]}, [("", "สุนัขวิ่ง")], ter=True)


def test_what_cannot_be_compared_is_refused(monkeypatch):
    with pytest.raises(InputError, match="1 translations but 2 references"):
        score_translations(["a"], ["a", "b"])
    with pytest.raises(InputError, match="each of the 120 pairs, but it has 119"):
        compare_systems({"a": TARGETS[1:]}, PAIRS)
    monkeypatch.setattr(evaluation, "host", lambda: Machine(1, 10**6))
    with pytest.raises(InputError, match="Compare on at most"):
        compare_systems({"a": TARGETS}, PAIRS)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("M en de --against short", "short has 119 lines, but the corpus has 120"),
        ("M en de --references long", "long has 121 lines"),
        ("M en de --against json", "json, line 1: this is JSON"),
        ("M en de --against pairs.tsv", "pairs.tsv is named as tsv"),
        ("M en de --against absent", "absent does not exist"),
        ("base en de --against base", "base is given twice"),
        ("M en de --output ./de", "would replace ./de"),
        ("M en de --output one two", "1 here, not 2"),
        ("base en de --beam-size 2", "--beam-size needs a model"),
        ("base en de --checkpoint last", "has no checkpoint"),
    ],
)
def test_the_command_refuses_a_mistake_before_it_opens_the_model(files, capsys, command, message):
    write("short", TARGETS[1:])
    write("long", ["Title", *TARGETS])
    write("json", [json.dumps({"translation": target}) for target in TARGETS])
    write("pairs.tsv", map("\t".join, PAIRS))
    assert main(["evaluate", *command.split()]) == 2
    assert message in capsys.readouterr().err
