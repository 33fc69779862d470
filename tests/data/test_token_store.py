import json
import shutil
import tempfile

import numpy as np
import pytest
from toys import toy_corpus

from keras_transformer import InputError, Tokenizer
from keras_transformer.data import tokens as token_store
from keras_transformer.data.tokens import TokenStore

PAIRS = toy_corpus(25)


def contents(store):
    return [
        [store.ids(side, pair, np.arange(length)).tolist() for side, length in enumerate(lengths)]
        for pair, lengths in enumerate(store.lengths)
    ]


def encoded(pairs, tokenizer):
    return [tokenizer.encode(pair) for pair in pairs]


def test_ids_equal_the_tokenizers_across_chunks(tokenizer, monkeypatch):
    monkeypatch.setattr(token_store, "_PAIRS_PER_CHUNK", 10)
    pairs = [*PAIRS, ("", "狗")]
    assert contents(TokenStore.of(iter(pairs), tokenizer, None)) == encoded(pairs, tokenizer)


def test_a_temporary_store_leaves_nothing_behind(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    store = TokenStore.of(PAIRS, tokenizer, None)
    assert list(tmp_path.iterdir())
    del store
    with pytest.raises(InputError, match="item 26"):
        TokenStore.of([*PAIRS, None], tokenizer, None)
    assert not list(tmp_path.iterdir())


def test_a_cache_saves_tokenising(tokenizer, tmp_path, monkeypatch):
    expected = contents(TokenStore.of(PAIRS, tokenizer, tmp_path))
    monkeypatch.setattr(Tokenizer, "tokenize", lambda *_, **__: pytest.fail("It tokenised again."))
    assert contents(TokenStore.of(list(PAIRS), tokenizer, tmp_path)) == expected


def test_other_text_or_another_vocabulary_misses_the_cache(tokenizer, tmp_path):
    other = Tokenizer.train(PAIRS, 300)
    cases = [
        ([("dog cat", "hund")], tokenizer),
        ([("cat dog", "hund")], tokenizer),
        ([("dog", " cathund")], tokenizer),
        ([("hund", "dog cat")], tokenizer),
        ([("dog cat", "hund")], other),
    ]
    for pairs, vocabulary in cases:
        assert contents(TokenStore.of(pairs, vocabulary, tmp_path)) == encoded(pairs, vocabulary)
    assert len(list(tmp_path.iterdir())) == len(cases)


def test_a_one_pass_corpus_works_with_a_filled_cache(tokenizer, tmp_path):
    for pairs in (PAIRS, PAIRS[:5], PAIRS):
        assert contents(TokenStore.of(iter(pairs), tokenizer, tmp_path)) == encoded(pairs, tokenizer)


@pytest.mark.parametrize("name", ["source", "lengths", "tokens.json"])
def test_a_damaged_cache_is_rebuilt(tokenizer, tmp_path, caplog, name):
    folder = tmp_path / TokenStore.of(PAIRS, tokenizer, tmp_path).fingerprint
    (folder / name).write_bytes(b"cut")
    assert contents(TokenStore.of(PAIRS, tokenizer, tmp_path)) == encoded(PAIRS, tokenizer)
    assert f"{name} is damaged" in caplog.text


def test_a_newer_cache_is_refused_and_kept(tokenizer, tmp_path):
    manifest = tmp_path / TokenStore.of(PAIRS, tokenizer, tmp_path).fingerprint / "tokens.json"
    manifest.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="version 99"):
        TokenStore.of(PAIRS, tokenizer, tmp_path)
    assert manifest.exists()


def test_another_worker_may_fill_the_cache_at_the_last_moment(tokenizer, tmp_path, monkeypatch):
    publish = token_store.publish

    def lose_the_race(staging, folder):
        shutil.copytree(staging, folder)
        publish(staging, folder)

    monkeypatch.setattr(token_store, "publish", lose_the_race)
    assert contents(TokenStore.of(PAIRS, tokenizer, tmp_path)) == encoded(PAIRS, tokenizer)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_file_is_no_cache(tokenizer, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="a folder, not a file"):
        TokenStore.of(PAIRS, tokenizer, tmp_path / "file")


@pytest.mark.parametrize("name", ["source", "target", "lengths"])
def test_zeroed_bytes_in_a_cache_are_noticed(tokenizer, tmp_path, caplog, name):
    path = tmp_path / TokenStore.of(PAIRS, tokenizer, tmp_path).fingerprint / name
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    assert contents(TokenStore.of(PAIRS, tokenizer, tmp_path)) == encoded(PAIRS, tokenizer)
    assert f"{name} is damaged" in caplog.text
