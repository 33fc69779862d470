import json
import logging

import pytest
import sentencepiece
import tensorflow as tf
from toys import toy_corpus

from keras_transformer import InputError, Tokenizer


@pytest.mark.parametrize(
    "text",
    [
        "Red dog runs.",
        "RED Dog",
        "狗在跑。",
        "👩‍👩‍👧 🇩🇪",
        "x² ½ ﬁ Ａ ㎏ …",
        "a\u00a0b\u3000c",
        "a\u2581b \u2581",
        "<s> </s> <pad> <unk> <0x41>",
        "a\tb\x00c",
        "\ufffd \ufeff ⁇",
        "",
    ],
)
def test_text_survives(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert not {*tokenizer.banned_ids, tokenizer.end_id} & set(ids)


def test_only_composition_and_runs_of_spaces_change(tokenizer):
    assert tokenizer.encode("  gru\u0308n   hund ") == tokenizer.encode("grün hund")
    assert tokenizer.decode(tokenizer.encode("e\u0301")) == "é"


def test_ids_equal_those_of_sentencepiece(tokenizer):
    (model,) = tokenizer.files().values()
    texts = [text for pair in toy_corpus(20, seed=1) for text in pair] + ["未知 😀"]
    assert tokenizer.encode(texts) == sentencepiece.SentencePieceProcessor(model_proto=model).encode(texts)
    assert tokenizer.decode(tokenizer.encode(texts)) == texts


def test_the_vocabulary_is_joint_and_padding_is_0(tokenizer):
    assert [len(tokenizer.encode(word)) for word in ("dog", "hund")] == [1, 1]
    assert tokenizer.padding_id == 0
    assert tokenizer.decode([tokenizer.start_id, *tokenizer.encode("dog"), tokenizer.end_id, 0]) == "dog"


def test_broken_text_is_replaced(tokenizer):
    assert tokenizer.decode(tokenizer.tokenize(tf.constant([b"a\xffb"])).to_list()) == ["a\ufffdb"]
    assert set(tokenizer.decode(tokenizer.encode("\ud800"))) == {"\ufffd"}


def test_a_small_corpus_gets_a_smaller_vocabulary_and_a_notice(caplog):
    with caplog.at_level(logging.INFO):
        small = Tokenizer.train(iter(toy_corpus(20)), 8000)
    assert 260 < small.vocabulary_size < 1000
    assert f"too small for 8,000 tokens, so the vocabulary has {small.vocabulary_size}" in caplog.text
    assert small.fingerprint() == Tokenizer.train(toy_corpus(20), 8000).fingerprint()


def test_saving_and_loading(tokenizer, tmp_path):
    tokenizer.save(tmp_path)
    assert Tokenizer.load(tmp_path).pieces == tokenizer.pieces

    (tmp_path / "sentencepiece.model").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"sentencepiece\.model is damaged"):
        Tokenizer.load(tmp_path)
    (tmp_path / "tokenizer.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="version 99"):
        Tokenizer.load(tmp_path)


@pytest.mark.parametrize(
    ("corpus", "size", "message"),
    [
        ([("a", "b")], 100, "vocabulary_size=100"),
        ([], 400, "no text"),
        ([("a", "b"), "ab"], 400, "item 2 is 'ab'"),
        ([("abcdefghijklm", "nopqrstuvwxyz")], 262, "too small for the characters"),
    ],
)
def test_bad_arguments(corpus, size, message):
    with pytest.raises(InputError, match=message):
        Tokenizer.train(corpus, size)
