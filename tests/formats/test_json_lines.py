import json

import pytest
from corpus_files import PAIRS, as_json_lines, write

from keras_transformer.data.corpus import read_corpus
from keras_transformer.errors import InputError


@pytest.fixture
def read(tmp_path):
    return lambda text, **options: list(read_corpus(write(tmp_path, "a.jsonl", text), **options))


def test_key_order_sets_the_direction_only_with_a_notice(read, caplog):
    text = as_json_lines({"translation": {"de": target, "en": source}} for source, target in PAIRS)
    assert read(text, source_language="English") == PAIRS
    assert not caplog.text
    assert read(text)[0] == PAIRS[0][::-1]
    assert "--source-language" in caplog.text


def test_unknown_keys_need_columns(read):
    text = as_json_lines({"b": target, "a": source} for source, target in PAIRS)
    assert read(text, columns=("a", "b")) == PAIRS
    with pytest.raises(InputError, match=r"line 1: .*'b'.*'a'.*--columns"):
        read(text)


def test_arrays(read):
    assert read(as_json_lines(PAIRS)) == PAIRS
    assert read(json.dumps([{"src": source, "tgt": target} for source, target in PAIRS], indent=2)) == PAIRS


def test_null_is_empty_and_numbers_are_as_written(read):
    text = '{"src": "a"}\n{"src": null, "tgt": "b"}\n{"src": NaN, "tgt": "c"}\n{"src": 1.50, "tgt": "1,50"}\n'
    assert read(text) == [("1.50", "1,50")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"src": "a",', "not valid JSON"),
        ("true", "expected an object"),
        ('{"src": ["a"], "tgt": "b"}', "'src' is not text"),
        (r'{"src": "\ud83d", "tgt": "b"}', "which is not text"),
        (r'{"src": "a\u0000b", "tgt": "b"}', r"'src' has '\\x00', which is not text"),
        ('{"src": "a\0b", "tgt": "b"}', "NUL bytes"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_named(read, line, message):
    with pytest.raises(InputError, match=f"a.jsonl, line 3: .*{message}"):
        read('{"src": "a", "tgt": "b"}\n\n' + line)


def test_row_numbers_are_not_indonesian(read):
    text = as_json_lines({"id": number, "text": a, "de": b} for number, (a, b) in enumerate(PAIRS))
    with pytest.raises(InputError, match=r"'id' holds only numbers or ids.*--columns"):
        read(text, target_language="de")
    assert read(text, columns=("text", "de")) == PAIRS
