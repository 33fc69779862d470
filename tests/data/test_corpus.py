import gzip
import os
import random
import unicodedata

import pytest
from corpus_files import PAIRS, WRITERS, as_tsv, public_data, write

from keras_transformer.data.corpus import read_corpus
from keras_transformer.errors import InputError
from keras_transformer.formats import text as text_module

FORMS = {
    "clean": str.encode,
    "byte_order_mark": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "utf16_big_endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "no_last_newline": lambda text: text.rstrip("\n").encode(),
    "trailing_blank_lines": lambda text: (text + "\n \n\n").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}
every_format = pytest.mark.parametrize("format", WRITERS)


def save(folder, format, pairs=PAIRS, encode=str.encode, rename=str):
    return [write(folder, rename(name), encode(text)) for name, text in WRITERS[format](pairs).items()]


@every_format
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_pairs(tmp_path, format, form):
    corpus = read_corpus(*save(tmp_path, format, encode=FORMS[form]))
    assert list(corpus) == list(corpus) == PAIRS
    assert corpus.empty_pairs == 0


@every_format
def test_upper_case_gzipped_names(tmp_path, format):
    paths = save(tmp_path, format, encode=FORMS["gzip"], rename=lambda name: name.upper() + ".GZ")
    assert list(read_corpus(*paths)) == PAIRS


@every_format
def test_format_is_told_from_the_content(tmp_path, format):
    paths = save(tmp_path, format, rename=lambda name: name.replace(".", "_"))
    assert list(read_corpus(*paths)) == PAIRS


@every_format
def test_only_a_line_feed_ends_a_line(tmp_path, format):
    pairs = [("a\rb", "c\x85d"), ("e\u2028f", "g\x85\u2029h"), *PAIRS]
    assert list(read_corpus(*save(tmp_path, format, pairs))) == pairs


@every_format
def test_quotes_and_missing_value_words_are_text(tmp_path, format):
    pairs = [('"Open', 'closed"'), ("NA", "null"), ('"a ""b"""', "NaN"), ("None", "0.10")]
    assert list(read_corpus(*save(tmp_path, format, pairs))) == pairs


@every_format
def test_an_empty_side_drops_that_pair_alone(tmp_path, format):
    pairs = [("", "Eins"), PAIRS[0], ("Two", " "), *PAIRS[1:], ("Three", "")]
    corpus = read_corpus(*save(tmp_path, format, pairs))
    assert list(corpus) == list(corpus) == PAIRS
    assert corpus.empty_pairs == 3


@every_format
def test_other_encodings_need_the_option(tmp_path, format):
    paths = save(tmp_path, format, encode=lambda text: text.encode("cp1252"))
    content = paths[-1].read_bytes()
    line = content[: content.index(b"\xe4")].count(b"\n") + 1
    with pytest.raises(InputError, match=rf"{paths[-1].name}, line {line}: .*--encoding"):
        read_corpus(*paths)
    assert list(read_corpus(*paths, encoding="cp1252")) == PAIRS


@every_format
def test_reverse_swaps_the_sides_and_languages_describe_the_result(tmp_path, format):
    paths = save(tmp_path, format)
    swapped = [(target, source) for source, target in PAIRS]
    assert list(read_corpus(*paths, source_language="en", target_language="de")) == PAIRS
    assert list(read_corpus(*paths, reverse=True)) == swapped
    assert list(read_corpus(*paths, reverse=True, source_language="de", target_language="en")) == swapped


@every_format
@pytest.mark.parametrize("seed", range(3))
def test_random_pairs_survive_writing_and_reading(tmp_path, monkeypatch, format, seed):
    generator = random.Random(f"{format} {seed}")
    monkeypatch.setattr(text_module, "CHUNK_BYTES", generator.randint(150, 400))
    pieces = [*"abc äé\u0301汉字😀²\"',;|\\<>&#{}\r\x85\u2028\xa0", "&amp;", "</seg>", "NA", "null", "]]>"]
    if format not in ("tsv", "tatoeba"):
        pieces.append("\t")

    def sentence():
        return "".join(generator.choices(pieces, k=generator.randint(0, 20)))

    pairs = [PAIRS[0]] + [(sentence(), sentence()) for _ in range(300)] + [PAIRS[1]]
    tidy = [tuple(unicodedata.normalize("NFC", text).strip() for text in pair) for pair in pairs]
    encode = FORMS[generator.choice(["clean", "utf16", "gzip", "byte_order_mark", "no_last_newline"])]
    assert list(read_corpus(*save(tmp_path, format, pairs, encode))) == [pair for pair in tidy if all(pair)]


def test_files_that_cannot_be_read_are_reported_at_once(tmp_path):
    source = write(tmp_path, "a.en", "One\n")
    os.mkfifo(tmp_path / "pipe")
    for target, message in [
        ("absent", "absent does not exist"),
        (".", "folder"),
        ("pipe", "pipe or a device"),
    ]:
        with pytest.raises(InputError, match=message):
            read_corpus(source, tmp_path / target)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "", "no sentence pairs"),
        ("a.csv", "source,target\n", "no sentence pairs"),
        ("a.jsonl", "\n", "no sentence pairs"),
        ("a.csv", "source,target\n,Eins\n,Zwei\n", "all 2 have an empty side"),
        ("a.en", "One, two\nThree, four\n", "other language's file"),
        ("a.sgm", "<seg>One</seg>\n", "holds one language"),
        ("a.tsv", "a\tb\rc\td\r", "lone CR"),
        ("a.xlsx", b"PK\x03\x04\x14\x00", "not a zip archive or an Excel workbook"),
        ("a.docx", b"PK\x03\x04\x14\x00[Content_Types].xml", "Office file"),
        ("a.parquet", "a\tb\n", "not a Parquet file"),
        ("a.xls", b"\xd0\xcf\x11\xe0\x00\x00", "old or encrypted Office file"),
        ("a.mo", b"\xde\x12\x04\x95\x00\x00", "compiled gettext"),
        ("a.tsv.gz", gzip.compress(b"a\tb\n" * 9, mtime=0)[:-6], "incomplete gzip"),
    ],
)
def test_unusable_files_get_a_message(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_corpus(write(tmp_path, name, content))


@pytest.mark.parametrize(
    "option",
    [{"format": "xls"}, {"encoding": "klingon"}, {"encoding": "hex"}, {"columns": (0, 1)}, {"columns": "12"}],
)
def test_bad_options_are_named(tmp_path, option):
    with pytest.raises(InputError, match=f"`{next(iter(option))}` must be"):
        read_corpus(write(tmp_path, "a.tsv", as_tsv(PAIRS)), **option)


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["multi30k/train.en.gz", "multi30k/train.de.gz"], 29_000),
        (["multi30k/val.en.gz", "multi30k/val.de.gz"], 1014),
        (["multi30k/test_2016_flickr.en.gz", "multi30k/test_2016_flickr.lc.norm.tok.de"], 1000),
        (["tatoeba/cmn.txt"], 29_155),
        ([f"iwslt/IWSLT17.TED.tst2013.en-de.{code}.xml" for code in ("en", "de")], 993),
        ([f"iwslt/IWSLT17.TED.tst2014.en-de.{code}.xml" for code in ("en", "de")], 1305),
    ],
)
def test_public_corpora_have_their_published_sizes(names, count):
    pairs = list(read_corpus(*public_data(*names)))
    assert len(pairs) == count
    assert not any(mark in text for pair in pairs for text in pair for mark in ("\ufeff", "CC-BY", "<seg"))


@every_format
def test_utf16_without_its_mark_is_not_guessed(tmp_path, format):
    paths = save(tmp_path, format, encode=lambda text: text.encode("utf-16-le"))
    with pytest.raises(InputError, match=r"line 1: .*--encoding, such as utf-16-le"):
        read_corpus(*paths)
    assert list(read_corpus(*paths, encoding="utf-16-le")) == PAIRS


@pytest.mark.parametrize("encoding", ["latin_1", "cp437", "mac_roman", "gb18030", "utf-32", "utf-32-be"])
def test_any_codec_of_python_may_be_named(tmp_path, encoding):
    path = write(tmp_path, "a.tsv", as_tsv(PAIRS).encode(encoding))
    assert list(read_corpus(path, encoding=encoding)) == PAIRS


@pytest.mark.parametrize("marked", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("chunk_bytes", [1, 4, 1000])
def test_a_byte_order_mark_overrules_the_option(tmp_path, monkeypatch, marked, chunk_bytes):
    monkeypatch.setattr(text_module, "CHUNK_BYTES", chunk_bytes)
    source = write(tmp_path, "a.en", "tea\ncafé\n".encode(marked))
    target = write(tmp_path, "a.fr", "thé\ncafé".encode("cp1252"))
    assert list(read_corpus(source, target, encoding="cp1252")) == [("tea", "thé"), ("café", "café")]


def test_a_file_that_stops_being_utf8_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_module, "CHUNK_BYTES", 8)
    path = write(tmp_path, "a.tsv", "café\ta\n".encode() + "thé\tb\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 2: this is not UTF-8"):
        read_corpus(path)
