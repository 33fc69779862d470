import copy
import json
import logging
import pickle
from pathlib import Path

import pytest
import sentencepiece
import tensorflow as tf
from toys import toy_corpus

from keras_transformer import InputError, Tokenizer
from keras_transformer.text.tokenizer import as_strings, valid_utf8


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


@pytest.mark.parametrize("texts", [[], ["", "a\ud800b", "\ud83d\ude00", "\uffff\0 é😀", "a\0"]])
def test_python_mends_lone_surrogates_as_the_graph_does(texts):
    unmended = tf.constant([text.encode(errors="surrogatepass") for text in texts], tf.string)
    assert as_strings(texts).numpy().tolist() == valid_utf8(unmended).numpy().tolist()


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


@pytest.mark.parametrize("folder", ["tokenizer", "marian"])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda old: pickle.loads(pickle.dumps(old))])
def test_a_tokenizer_can_be_copied_and_pickled(folder, duplicate):
    original = Tokenizer.load(Path(__file__).parents[1] / "released/v1" / folder).with_prefix("dog")
    new = duplicate(original)
    assert (new.prefix, new.fingerprint()) == ("dog", original.fingerprint())
    assert new.encode("Red dog runs.") == original.encode("Red dog runs.")
    assert new.decode(new.encode("Red dog runs.")) == "Red dog runs."


def test_a_tag_is_one_token_that_no_translation_holds():
    tagged = Tokenizer.train(toy_corpus(200), 320, tags=[">>de<<", "pt-BR"])
    assert tagged.vocabulary_size == 320
    for tag in (">>de<<", ">>pt-BR<<"):
        token, *rest = tagged.encode(f"{tag} Red dog.")
        assert rest == tagged.encode("Red dog.") and token in tagged.banned_ids
        assert tagged.encode(f"{tag}Red dog.") == [token, *rest]
        assert tagged.with_prefix(tag).prefix_ids == [token]
        assert tagged.decode([token, *rest]) == f"{tag} Red dog."


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "unigram"},
        {"model_type": "bpe", "bos_id": -1, "eos_id": -1, "user_defined_symbols": ["<pad>"]},
        {"model_type": "bpe", "pad_id": 3, "add_dummy_prefix": False},
    ],
)
def test_a_sentencepiece_model_of_ones_own_keeps_its_ids(options, tmp_path):
    texts = [text for pair in toy_corpus(100) for text in pair]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=tmp_path / "own", vocab_size=50, minloglevel=2, **options
    )
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "own.model"))
    Tokenizer.from_sentencepiece(tmp_path / "own.model", tags=["de"]).save(tmp_path)
    ours = Tokenizer.load(tmp_path)
    assert ours.encode(texts) == theirs.encode(texts)
    special = [ours.padding_id, ours.start_id, ours.end_id]
    assert len(set(special)) == 3 and min(special) >= 0 and ours.decode(special) == ""
    assert len(ours.encode(">>de<<")) == 1
    with pytest.raises(InputError, match=r"own\.vocab is not a SentencePiece model"):
        Tokenizer.from_sentencepiece(tmp_path / "own.vocab")
