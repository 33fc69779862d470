"""Multi30k: English and German image captions (Elliott, Frank, Sima'an and Specia, 2016).

The data is for non-commercial research and education only.
"""

import hashlib
import http.client
import urllib.request
from pathlib import Path
from typing import NamedTuple

from keras_transformer.data.corpus import Corpus, read_corpus
from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_file, cache_folder

COMMIT = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
BASE_URL = f"https://raw.githubusercontent.com/multi30k/dataset/{COMMIT}/data/task1/raw"
SHA256 = {
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
}
_MAX_DOWNLOAD_BYTES = 2_000_000  # The largest file has 637,044.
_TIMEOUT_SECONDS = 30


class Multi30k(NamedTuple):
    """English to German: 29,000 pairs to train on, 1,014 to validate on, and test2016's 1,000."""

    train: Corpus
    valid: Corpus
    test: Corpus


def load_multi30k(folder: StrPath | None = None, *, base_url: str = BASE_URL) -> Multi30k:
    """Read Multi30k from `folder`, downloading into it the files that it lacks.

    Files that are there, gzipped or unpacked, are used as they are; a download is kept only if its
    checksum is right. The default folder is `keras_transformer/multi30k` in the user's cache.

    Example:
        ```python
        corpora = load_multi30k("data/multi30k")
        source, target = next(iter(corpora.train))
        ```
    """
    folder = cache_folder() / "multi30k" if folder is None else Path(folder)

    def split(name: str) -> Corpus:
        source, target = (_fetch(f"{name}.{language}.gz", folder, base_url) for language in ("en", "de"))
        return read_corpus(source, target)

    return Multi30k(split("train"), split("val"), split("test_2016_flickr"))


def _fetch(name: str, folder: Path, base_url: str) -> Path:
    for path in (folder / name, folder / name.removesuffix(".gz")):
        if path.exists():
            return path
    url = f"{base_url.rstrip('/')}/{name}"
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(_MAX_DOWNLOAD_BYTES)
        if hashlib.sha256(content).hexdigest() != SHA256[name]:
            raise InputError(f"{url} does not have the expected SHA-256 checksum, so it was not kept.")
        with atomic_file(folder / name) as temporary:
            temporary.write_bytes(content)
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f"Cannot download {url} into {folder}: {error}. Without a connection, "
            f"give a folder that has {', '.join(SHA256)}."
        ) from None
    return folder / name
