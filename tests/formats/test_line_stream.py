import gzip
import io
import os
import random
import sys
import threading

import pytest
from corpus_files import write

from keras_transformer.errors import InputError
from keras_transformer.formats import text as text_module
from keras_transformer.formats.text import LineStyle, decode, read_line_batches, split_lines

TEXT = "ä\r\n\r\n a\rb\x85c\u2028😀 \n\n\n"
LINES = ["ä", "", " a\rb\x85c\u2028😀 ", "", ""]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (TEXT, LINES),
        (TEXT.encode("utf-8-sig") * 2, LINES * 2),
        (TEXT.encode("utf-16"), LINES),
        (gzip.compress(TEXT.encode(), mtime=0), LINES),
        ("a\nb", ["a", "b"]),
        ("\n", [""]),
        ("\ufeff", []),
        ("", []),
    ],
)
def test_one_line_out_for_each_line_in(tmp_path, content, lines):
    assert list(read_line_batches(write(tmp_path, "a", content))) == ([lines] if lines else [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_bytes_may_arrive_one_at_a_time(encoding):
    chunks = (bytes([byte]) for byte in TEXT.encode(encoding))
    assert [line for lines in split_lines(decode(chunks, "a", None), "a") for line in lines] == LINES


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_each_kind_of_line_end_is_read_and_written(tmp_path, line_end):
    text, style = f"a{line_end}{line_end}b{line_end}", LineStyle()
    assert list(read_line_batches(write(tmp_path, "a", text), style=style)) == [["a", "", "b"]]
    assert "".join(map(style.line, ["a", "", "b"])) == text


@pytest.mark.parametrize(("named", "text"), [("cp1252", "„groß“"), ("latin1", "thé"), ("koi8-r", "ёж")])
def test_a_file_in_utf_8_is_not_misread_in_the_encoding_of_its_neighbour(named, text):
    for actual in (named, "utf-8"):
        assert "".join(decode(iter([b"a\n", text.encode(actual), b"\n"]), "a", named)) == f"a\n{text}\n"


def test_batches_are_full_and_bounded(tmp_path):
    many = write(tmp_path, "many", ("x" * 200 + "\n") * 4500)
    assert [len(batch) for batch in read_line_batches(many)] == [2000, 2000, 500]
    long = write(tmp_path, "long", ("x" * 400_000 + "\n") * 7)
    assert [len(batch) for batch in read_line_batches(long)] == [3, 3, 1]


@pytest.fixture
def pipe(monkeypatch):
    """The writing end of standard input."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as reader, os.fdopen(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", reader)
        yield writer


def test_a_slow_pipe_is_answered_without_waiting(pipe):
    watchdog = threading.Timer(10, pipe.close)
    watchdog.start()
    batches = read_line_batches(None)
    pipe.write(b"a\nb")
    first = next(batches)
    watchdog.cancel()
    assert first == ["a"]
    pipe.write(b"c\n\n")
    assert next(batches) == ["bc", ""]
    pipe.close()
    assert list(batches) == []


def test_a_fast_pipe_gives_full_batches(pipe, monkeypatch):
    monkeypatch.setattr(text_module, "PATIENCE_SECONDS", 10)  # A busy machine is not a slow writer.

    def feed():
        with pipe:
            for _ in range(2500):
                pipe.write(b"x" * 99 + b"\n")

    threading.Thread(target=feed, daemon=True).start()
    assert [len(batch) for batch in read_line_batches(None, max_lines=1000)] == [1000, 1000, 500]


def test_standard_input_in_memory_with_an_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("groß\n".encode("cp1252"))))
    assert list(read_line_batches(None, encoding="cp1252")) == [["groß"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (random.Random(0).randbytes(5000), "line 1: this is binary data"),
        (b"a\nb\0\n", "line 2: this is binary data"),
        (b"a\n" * 200_000 + b"\xe4\n", "line 200001: this is not UTF-8"),
        (b"a\n\xc3", "line 2: this is not UTF-8"),
        (b"a\n" + "ä".encode() * 5_000_001 + b"\n", "line 2: the line is over 10 MB"),
    ],
    ids=["random", "nul", "late", "cut", "long"],
)
def test_what_is_not_lines_of_text_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        list(read_line_batches(write(tmp_path, "a", content)))


def test_a_missing_file_is_reported_before_the_first_batch(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_line_batches(tmp_path / "absent")
