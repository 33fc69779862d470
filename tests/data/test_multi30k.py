import functools
import gzip
import hashlib
import http.server
import threading

import pytest
from corpus_files import public_data, write

from keras_transformer.data import multi30k
from keras_transformer.data.multi30k import load_multi30k
from keras_transformer.errors import InputError


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder of one-line stand-ins for the six files, each holding its own name."""
    folder = tmp_path / "served"
    folder.mkdir()
    paths = [write(folder, name, gzip.compress(name.encode())) for name in multi30k.SHA256]
    checksums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
    monkeypatch.setattr(multi30k, "SHA256", checksums)
    return folder


@pytest.fixture
def url(served, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_files_are_downloaded_once_into_the_cache(tmp_path, monkeypatch, url):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    train, valid, test = load_multi30k(base_url=url)
    assert list(train) == [("train.en.gz", "train.de.gz")]
    assert list(valid) == [("val.en.gz", "val.de.gz")]
    assert list(test) == [("test_2016_flickr.en.gz", "test_2016_flickr.de.gz")]
    assert train.paths[0].parent == tmp_path / "cache/keras_transformer/multi30k"
    assert list(load_multi30k(base_url=f"{url}/absent").test) == list(test)


def test_a_wrong_checksum_leaves_no_file(tmp_path, served, url):
    write(served, "train.de.gz", gzip.compress(b"changed"))
    with pytest.raises(InputError, match=r"train.de.gz does not have the expected SHA-256"):
        load_multi30k(tmp_path / "data", base_url=url)
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["train.en.gz"]


def test_a_failed_download_says_what_to_do(tmp_path, url):
    with pytest.raises(InputError, match=r"Cannot download .*404.*give a folder"):
        load_multi30k(tmp_path / "data", base_url=f"{url}/absent")


def test_the_checksums_are_those_of_the_public_files():
    (folder,) = public_data("multi30k")
    for name, checksum in multi30k.SHA256.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == checksum
    assert [len(list(corpus)) for corpus in load_multi30k(folder)] == [29_000, 1014, 1000]
