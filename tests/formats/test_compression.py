import bz2
import gzip
import io
import lzma
import tarfile
import time
import zipfile

import pytest
from corpus_files import PAIRS, as_csv, as_tsv, lines, write

from keras_transformer import InputError, read_corpus
from keras_transformer.formats import text as text_module
from keras_transformer.formats.text import zstd

COMPRESS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}
every_compression = pytest.mark.parametrize("suffix", COMPRESS)
SIDES = {"Books.de-en.en": lines(a for a, _ in PAIRS), "Books.de-en.de": lines(b for _, b in PAIRS)}


def archive(folder, members):
    with zipfile.ZipFile(folder / "de-en.txt.zip", "w", zipfile.ZIP_DEFLATED) as file:
        for name, text in members.items():
            file.writestr(name, text)
    return folder / "de-en.txt.zip"


@every_compression
def test_the_name_within_chooses_the_format_and_joined_parts_are_all_read(tmp_path, suffix):
    content = b"".join(COMPRESS[suffix](as_csv([pair]).encode()) for pair in PAIRS)
    assert list(read_corpus(write(tmp_path, f"a.csv.{suffix}", content))) == PAIRS


@every_compression
def test_a_cut_file_is_refused(tmp_path, suffix):
    with pytest.raises(InputError, match="damaged or incomplete"):
        list(read_corpus(write(tmp_path, "a.tsv", COMPRESS[suffix](as_tsv(PAIRS).encode())[:-5])))


@every_compression
def test_a_file_that_expands_too_far_is_refused_at_once(tmp_path, suffix):
    gigabyte = COMPRESS[suffix](b"a" * 999_997 + b"\tb\n") * 1000
    start = time.process_time()
    with pytest.raises(InputError, match="expands to over 100 MB and over 200 times"):
        read_corpus(write(tmp_path, f"a.tsv.{suffix}", gigabyte))
    assert time.process_time() - start < 5


def test_a_tar_archive_is_named(tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as file:
        file.addfile(tarfile.TarInfo("a.en"), io.BytesIO())
    with pytest.raises(InputError, match="a tar archive; unpack it"):
        read_corpus(tmp_path / "a.tar.gz")


def test_an_opus_archive(tmp_path, caplog):
    path = archive(tmp_path, {**SIDES, "README": "x", "Books.de-en.xml": "<a/>", "Books.de-en.ids": "1"})
    assert (
        list(read_corpus(path, source_language="en"))
        == list(read_corpus(path, target_language="de"))
        == PAIRS
    )
    assert not caplog.text
    assert list(read_corpus(path, reverse=True)) == PAIRS
    assert "--source-language" in caplog.text


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"pairs.tsv": "a\tb\n"}, "holds pairs.tsv.*two aligned files"),
        ({"a.en": "a\n", "b.de": "b\n"}, "two aligned files"),
        ({**SIDES, "Books.de-en.de": "Eins\n"}, r"de-en\.de has 1 lines"),
        ({**SIDES, "Books.de-en.de": b"\xe4\n\n\n"}, r"de-en\.de, line 1: this is not UTF-8"),
        (dict.fromkeys(SIDES, "a\rb\r"), "lines end in a lone CR"),
        (dict.fromkeys(SIDES, "a\n" * 10**6), "expands"),
    ],
)
def test_other_archives_are_refused(tmp_path, monkeypatch, members, message):
    monkeypatch.setattr(text_module, "MAX_EXPANDED_BYTES", 10**6)
    with pytest.raises(InputError, match=message):
        read_corpus(archive(tmp_path, members))
