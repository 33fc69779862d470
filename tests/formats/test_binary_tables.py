import sys

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from corpus_files import PAIRS

from keras_transformer import InputError, read_corpus
from keras_transformer.formats import text as text_module

AWKWARD = [*PAIRS, ('He said "no".', "Zwei\nZeilen\tund NA")]


def parquet(path, records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, row_group_size=2)
    return path


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet() if number else book.active
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("name", ["a.parquet", "no_suffix"])
def test_hugging_faces_translation_column(tmp_path, name):
    records = [{"id": 7, "translation": {"de": b, "en": a}} for a, b in [*AWKWARD, ("Alone", None)]]
    corpus = read_corpus(parquet(tmp_path / name, records), source_language="en")
    assert (list(corpus), corpus.empty_pairs) == (AWKWARD, 1)


def test_flat_columns_of_parquet(tmp_path):
    path = parquet(tmp_path / "a.parquet", [{"score": 0.5, "b": b, "a": a} for a, b in PAIRS])
    assert list(read_corpus(path, columns=("a", "b"))) == PAIRS
    with pytest.raises(InputError, match=r"row 1: cannot tell .*--columns"):
        read_corpus(path)


@pytest.mark.parametrize("name", ["a.xlsx", "no_suffix"])
def test_a_workbook_is_a_table_like_any_other(tmp_path, caplog, name):
    rows = [("My phrases",), (), ("No", "target", "source"), *((7, b, a) for a, b in AWKWARD)]
    rows += [(8, "#N/A", "Error"), (9, 12, "twelve")]
    corpus = read_corpus(workbook(tmp_path / name, [("A cover",)], rows, [("a", "b")]))
    assert (list(corpus), corpus.empty_pairs) == ([*AWKWARD, ("twelve", "12")], 1)
    assert "of its 3 sheets, only 'Sheet1' is read" in caplog.text


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.xlsx", "openpyxl", "excel"), ("a.parquet", "pyarrow", "parquet")]
)
def test_a_missing_library_names_its_extra(tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=rf"needs {module}: .*keras-transformer-mt\[{extra}\]"):
        read_corpus(tmp_path / name)


def test_a_time_that_python_cannot_hold_does_not_matter(tmp_path):
    times = pyarrow.array([10**18 + 1], pyarrow.timestamp("ns"))
    pyarrow.parquet.write_table(pyarrow.table({"at": times, "a": ["x"], "b": ["y"]}), tmp_path / "a.parquet")
    assert list(read_corpus(tmp_path / "a.parquet", columns=(2, 3))) == [("x", "y")]


def test_parquet_text_that_is_not_utf8_is_refused(tmp_path):
    table = pyarrow.table({"en": pyarrow.array([b"\xe4"]).view(pyarrow.string()), "de": ["b"]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(InputError, match="it is damaged: 'utf-8'"):
        read_corpus(tmp_path / "a.parquet")


def test_repeated_values_of_parquet_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text_module, "MAX_EXPANDED_BYTES", 10**6)
    table = pyarrow.Table.from_pylist([{"translation": {"en": "a " * 5000, "de": "b"}}] * 150)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(InputError, match="expands"):
        read_corpus(tmp_path / "a.parquet")
