import math

import pytest
import sacrebleu

from keras_transformer import InputError, evaluate
from keras_transformer.evaluation import compare


def test_bleu_matches_its_formula_and_is_cased():
    result = compare(["a b c d e F"], ["a b c d e f g"])
    precisions = 5 / 6 * 4 / 5 * 3 / 4 * 2 / 3
    assert result.bleu == pytest.approx(100 * math.exp(1 - 7 / 6) * precisions**0.25)
    assert result.chrf == sacrebleu.corpus_chrf(["a b c d e F"], [["a b c d e f g"]]).score
    assert "case:mixed" in result.signature


@pytest.mark.parametrize(
    ("reference", "tokenizer"),
    [
        ("Ein Hund läuft durch den Park.", "13a"),
        ("The word 狗 means dog in Chinese.", "13a"),
        ("개가 공원 에서 빨리 달린다.", "13a"),
        ("一只狗在公园里跑。", "zh"),
        ("我用 iPhone 给朋友打电话。", "zh"),
        ("犬が公園を走っている。", "char"),
    ],
)
def test_the_tokenizer_suits_the_targets(reference, tokenizer):
    result = compare([reference[:-2]], [reference])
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


@pytest.mark.parametrize(("corpus", "message"), [([], "no pairs"), (["Dog."], "item 1 is 'Dog.'")])
def test_what_is_no_corpus_is_refused(translator, corpus, message):
    with pytest.raises(InputError, match=message):
        evaluate(translator, corpus)
