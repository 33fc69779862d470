"""An imported vocabulary against Hugging Face's `MarianTokenizer`."""

import random

import pytest
from marian_models import edit_json, tagged_corpus

from keras_transformer import Tokenizer, import_pretrained

TEXTS = [
    *(text for pair in tagged_corpus(20, 1000) for text in pair),
    *("", " ", "  Red   dog\truns. ", "dog\ncat", "▁dog ▁", "a\x00b", "\ufdd0"),
    *("grün", "gru\u0308n", "两", "两两", "dog 两 cat", "😀", "ｄｏｇ x² ﬁ", "„dog“ – cat…", "dog\u00a0cat"),
    *(">>deu<<", ">>deu<<dog", ">>xyz<< dog", " >>deu<< dog", ">>deu<< >>eng<< dog", "dog >>deu<<"),
    *(">>deu dog", ">><< dog", ">>a\nb<< dog", ">>deu<<< dog", "<s> dog"),
]


@pytest.mark.parametrize("target", [False, True])
def test_marian_ids_are_identical(imported, hugging_face, target):
    generator = random.Random(0)
    texts = TEXTS + ["".join(generator.choices("dogcat runs.üß两²><▁\u0308\t", k=20)) for _ in range(300)]
    expected = hugging_face.tokenizer(**{"text_target" if target else "text": texts})["input_ids"]
    tokenizer = imported.tokenizer
    assert [[*ids, tokenizer.end_id] for ids in tokenizer.encode(texts, target=target)] == expected
    assert tokenizer.encode([], target=target) == []


def test_marian_pieces_that_only_the_list_has_keep_their_ids(imported):
    tokenizer = imported.tokenizer
    assert tokenizer.pieces[tokenizer.encode("两")[-1]] == "两"
    assert tokenizer.encode("两两")[-1] == tokenizer.unknown_id
    assert tokenizer.encode("hund") != tokenizer.encode("hund", target=True)


@pytest.mark.parametrize("text", ["<s>dog</s> runs", "dog <pad>", "<unk>", "</s>"])
def test_marian_special_tokens_in_a_text_stay_text(imported, hugging_face, text):
    *expected, _ = hugging_face.tokenizer(text, split_special_tokens=True)["input_ids"]
    assert imported.tokenizer.encode(text) == expected
    assert not {imported.tokenizer.padding_id, imported.tokenizer.end_id} & set(expected)


@pytest.mark.parametrize("clean_up", [False, True])
def test_marian_decoding_is_identical(marian_copy, clean_up):
    from transformers import MarianTokenizer

    edit_json(marian_copy / "tokenizer_config.json", clean_up_tokenization_spaces=clean_up)
    tokenizer, generator = import_pretrained(marian_copy).tokenizer, random.Random(0)
    rows = [generator.choices(range(tokenizer.vocabulary_size), k=1 + row % 9) for row in range(2000)]
    expected = MarianTokenizer.from_pretrained(marian_copy).batch_decode(rows, skip_special_tokens=True)
    assert tokenizer.decode(rows) == expected
    assert tokenizer.decode([[], []]) == ["", ""]


def test_marian_tokenizer_is_stored_whole(imported, tmp_path):
    imported.tokenizer.save(tmp_path)
    loaded = Tokenizer.load(tmp_path)
    last = loaded.vocabulary_size - 1
    assert (loaded.end_id, loaded.unknown_id, loaded.padding_id, loaded.start_id) == (0, 1, last, last)
    assert loaded.banned_ids == [last]
    assert loaded.fingerprint() == imported.tokenizer.fingerprint()
    assert loaded.encode(TEXTS, target=True) == imported.tokenizer.encode(TEXTS, target=True)
