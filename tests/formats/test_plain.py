import pytest
from corpus_files import PAIRS, as_tsv, public_data, segments, write

from keras_transformer.data.corpus import read_corpus
from keras_transformer.errors import InputError


def sides(folder, source, target, name="a.{}"):
    return write(folder, name.format("en"), source), write(folder, name.format("de"), target)


@pytest.mark.parametrize("target", ["x\ny\n", "x\ny", "x\ny\n\n\n\n"])
def test_different_lengths_give_both_counts(tmp_path, target):
    with pytest.raises(InputError, match=r"a.en has 3 lines and .*a.de has 2\."):
        read_corpus(*sides(tmp_path, "a\nb\nc\n", target))


def test_trailing_blank_lines_on_one_side_are_ignored(tmp_path):
    assert list(read_corpus(*sides(tmp_path, "a\tb\nc", "x\ny\n\n\n"))) == [("a\tb", "x"), ("c", "y")]


def test_a_file_that_changes_is_checked_again(tmp_path):
    source, target = sides(tmp_path, "a\n", "x\n")
    corpus = read_corpus(source, target)
    source.write_text("a\nb\n")
    with pytest.raises(InputError, match="has 2 lines"):
        next(iter(corpus))
    target.write_text("x\ny\n")
    assert list(corpus) == [("a", "x"), ("b", "y")]


def test_two_tables_are_not_taken_for_two_sides(tmp_path):
    paths = sides(tmp_path, as_tsv(PAIRS), as_tsv(PAIRS), "{}.tsv")
    with pytest.raises(InputError, match="--corpus-format text"):
        read_corpus(*paths)
    assert len(list(read_corpus(*paths, format="text"))) == 3


def test_metadata_is_dropped_from_each_side_alone(tmp_path):
    source = '<url>u</url>\n<speaker>S</speaker>\n<b> is bold\n<reviewer href="x">R</reviewer>\nBye\n'
    target = " <url>u</url>\n<b> ist fett\nTschüss\n<translator/>\n"
    paths = sides(tmp_path, source, target, "train.tags.en-de.{}")
    assert list(read_corpus(*paths)) == [("<b> is bold", "<b> ist fett"), ("Bye", "Tschüss")]


def test_segments_need_not_be_well_formed(tmp_path):
    source = """<!-- <seg>no</seg> --><SEG id=1>R&D &copy=1 < 2 &amp;lt; &#xE4;</SEG><seg id="2"/>
        <seg id="3">two\n   lines <![CDATA[&amp;]]></seg>"""
    paths = write(tmp_path, "a.sgm", source), write(tmp_path, "a.de", "x\ny\nz\n")
    assert list(read_corpus(*paths)) == [("R&D &copy=1 < 2 &lt; ä", "x"), ("two lines &amp;", "z")]


def test_an_unclosed_segment_is_reported(tmp_path):
    paths = sides(tmp_path, "<seg>a</seg>\n<seg>b\n<seg>c</seg>\n", segments("xy"), "{}.sgm")
    with pytest.raises(InputError, match=r"en.sgm, line 2: .* never closed"):
        read_corpus(*paths)


def test_documents_in_another_order_are_reported(tmp_path):
    first, second = (f'<doc docid="{name}">{segments(name)}</doc>' for name in "ab")
    with pytest.raises(InputError, match="not aligned"):
        read_corpus(*sides(tmp_path, first + second, second + first, "{}.sgm"))


def test_wmt14_sgml_equals_its_plain_text():
    names = [
        "newstest2014-deen-src.en.sgm",
        "newstest2014-deen-ref.de.sgm",
        "newstest2014.en",
        "newstest2014.de",
    ]
    paths = public_data(*(f"wmt14/{name}" for name in names))
    sgml, plain = list(read_corpus(*paths[:2])), list(read_corpus(*paths[2:]))
    assert len(sgml) == 3003
    assert [(source.replace("  ", " "), target) for source, target in sgml] == plain
