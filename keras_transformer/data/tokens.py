"""Pairs as token ids in flat arrays, which are tokenised once and then memory-mapped."""

import hashlib
import itertools
import logging
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from keras_transformer import migrations
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath, publish, staging_folder
from keras_transformer.manifests import NewerFormatError, read_versioned, write_versioned
from keras_transformer.text.tokenizer import Tokenizer, as_strings
from keras_transformer.text.vocabulary import checked_pair

SIDES = (0, 1)  # The source and the target.


class Tokens:
    """The ids of some pairs, with the task prefix and the target token, but no start or end token.

    Attributes:
        flat_ids: for each side, the ids of one pair after another.
        lengths: `(pairs, 2)`, the number of ids.
    """

    def __init__(self, flat_ids: Sequence[np.ndarray], lengths: np.ndarray) -> None:
        self.flat_ids, self.lengths = flat_ids, lengths
        self._starts = np.cumsum(lengths, axis=0, dtype=np.int64) - lengths

    def ids(self, side: int, pairs: np.ndarray | int, positions: np.ndarray) -> np.ndarray:
        """The id at each position of each pair's source or target."""
        return self.flat_ids[side][self._starts[pairs, side] + positions]

    def select(self, pairs: np.ndarray) -> "Tokens":
        lengths = self.lengths[pairs]
        places = (groups_and_places(lengths[:, side]) for side in SIDES)
        flat_ids = [self.ids(side, pairs[pair], position) for side, (pair, position) in enumerate(places)]
        return Tokens(flat_ids, lengths)

    def replace(self, pairs: np.ndarray, others: "Tokens") -> "Tokens":
        """A copy that has `others` in the places of `pairs`."""
        flat_ids = [np.concatenate([self.flat_ids[side], others.flat_ids[side]]) for side in SIDES]
        order = np.arange(len(self.lengths))
        order[pairs] = len(order) + np.arange(len(pairs))
        return Tokens(flat_ids, np.concatenate([self.lengths, others.lengths])).select(order)

    def holds(self, token: int) -> np.ndarray:
        """For each pair, whether either side has this id."""
        found = np.zeros(len(self.lengths), bool)
        for side in SIDES:
            found[groups_and_places(self.lengths[:, side])[0][self.flat_ids[side] == token]] = True
        return found

    def decode(self, tokenizer: Tokenizer) -> list[tuple[str, str]]:
        """The text without the task prefix, as far as the ids preserve it."""
        sides = []
        for side, skipped in enumerate(map(len, leading_ids(tokenizer))):
            rows = tf.RaggedTensor.from_row_lengths(
                self.flat_ids[side].astype(np.int32), self.lengths[:, side].astype(np.int64), validate=False
            )
            sides.append([text.decode() for text in tokenizer.detokenize(rows[:, skipped:]).numpy()])
        return list(zip(*sides, strict=True))


def leading_ids(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """The ids before every source and before every target: the task prefix, and the target's language."""
    return tokenizer.prefix_ids, tokenizer.start_ids[1:]


def encode_pairs(pairs: Sequence[tuple[str, str]], tokenizer: Tokenizer) -> Tokens:
    flat_ids, lengths = [], []
    for side, prefix in enumerate(leading_ids(tokenizer)):
        ids = tokenizer.tokenize(as_strings([pair[side].strip() for pair in pairs]), target=bool(side))
        splits = ids.row_splits.numpy()
        has_text = np.diff(splits) > 0  # An empty sentence gets no prefix, so that it is still skipped.
        starts = np.repeat(splits[:-1][has_text], len(prefix))
        prefixes = np.tile(np.array(prefix, np.int32), has_text.sum())
        flat_ids.append(np.insert(ids.values.numpy(), starts, prefixes))
        lengths.append(np.diff(splits) + len(prefix) * has_text)
    return Tokens(flat_ids, np.stack(lengths, axis=1).astype(np.int32))


def groups_and_places(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes, each member's group and its place in it: [2, 1] -> [0, 0, 1], [0, 1, 0]."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


# The cache on disk.


FORMAT_VERSION = 1
_READERS_VERSION = 3  # It rises when a file that was accepted gives other pairs, or is refused.
_MANIFEST = "tokens.json"
_PAIRS_PER_CHUNK = 10_000

logger = logging.getLogger(__name__)


class TokenStore(Tokens):
    """The ids of a whole corpus.

    Attributes:
        fingerprint: a digest of the text and the vocabulary.
        has_older_reading: whether the readers that gave the text read some files differently from today's.
    """

    def __init__(self, folder: Path) -> None:
        fields, _ = read_versioned(folder, _MANIFEST, FORMAT_VERSION)
        fields = migrations.upgrade_token_cache(fields)
        checksums = fields["checksums"]
        for name, size in fields["sizes"].items():
            is_whole = (folder / name).is_file() and (folder / name).stat().st_size == size
            if not is_whole or (checksums and _checksum(folder / name) != checksums.get(name)):
                raise InputError(f"{folder / name} is damaged.")
        self.fingerprint: str = fields["fingerprint"]
        self.has_older_reading = fields["readers"] < _READERS_VERSION
        flat_ids = [
            np.memmap(folder / name, fields["dtype"], "r") if fields["sizes"][name] else np.zeros(0, np.int32)
            for name in ("source", "target")
        ]
        super().__init__(flat_ids, np.fromfile(folder / "lengths", np.int32).reshape(-1, 2))

    @classmethod
    def of(
        cls, pairs: Iterable[tuple[str, str]], tokenizer: Tokenizer, cache: StrPath | None
    ) -> "TokenStore":
        """Tokenise `pairs`, unless `cache` already holds this text in this vocabulary."""
        is_folder = cache is None or Path(cache).is_dir() or not Path(cache).exists()
        require(is_folder, "cache", "a folder, not a file", cache)
        if cache is None:
            folder = Path(tempfile.mkdtemp(prefix="keras_transformer-"))
            try:
                _write(folder, pairs, tokenizer)
            except BaseException:
                shutil.rmtree(folder)
                raise
            store = cls(folder)
            weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
            return store
        # The key is a hash of the text, not a file's date. Hashing is cheap compared with tokenising.
        can_be_found = not isinstance(pairs, Iterator) and any(Path(cache).glob(f"*/{_MANIFEST}"))
        if can_be_found and (cached := cls.cached(Path(cache, fingerprint_of(pairs, tokenizer)))):
            return cached
        with staging_folder(cache) as staging:
            folder = Path(cache, _write(staging, pairs, tokenizer))
            if cached := cls.cached(folder):
                return cached
            try:
                publish(staging, folder)
            except OSError:
                if not (folder / _MANIFEST).is_file():  # If it is there, another process was quicker.
                    raise
        return cls(folder)

    @classmethod
    def cached(cls, folder: Path) -> "TokenStore | None":
        if not folder.exists():
            return None
        try:
            return cls(folder)
        except NewerFormatError:
            raise
        except InputError as error:
            logger.warning(f"Tokenising again: {error}")
            shutil.rmtree(folder)
            return None


def fingerprint_of(pairs: Iterable[tuple[str, str]], tokenizer: Tokenizer) -> str:
    """The fingerprint that a store of these pairs has."""
    digest = _Digest(tokenizer)
    for chunk in _chunks(pairs):
        digest.add(chunk)
    return digest.value()


class _Digest:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._hash = hashlib.sha256(tokenizer.fingerprint().encode())

    def add(self, pairs: list[tuple[str, str]]) -> None:
        for texts in zip(*pairs, strict=True):
            self._hash.update(np.fromiter(map(len, texts), np.int64).tobytes())
            self._hash.update("".join(texts).encode(errors="surrogatepass"))

    def value(self) -> str:
        return self._hash.hexdigest()[:32]


def _chunks(pairs: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    checked = (checked_pair(pair, index) for index, pair in enumerate(pairs))
    while chunk := list(itertools.islice(checked, _PAIRS_PER_CHUNK)):
        yield chunk


def _write(folder: Path, pairs: Iterable[tuple[str, str]], tokenizer: Tokenizer) -> str:
    """Fill `folder`, and return the fingerprint."""
    dtype = "uint16" if max(tokenizer.vocabulary_size, tokenizer.target_vocabulary_size) <= 2**16 else "int32"
    digest = _Digest(tokenizer)
    with (
        (folder / "source").open("wb") as sources,
        (folder / "target").open("wb") as targets,
        (folder / "lengths").open("wb") as lengths,
        tqdm(desc="Tokenising", unit=" pairs", unit_scale=True, delay=5, mininterval=2) as progress,
    ):
        for chunk in _chunks(pairs):
            digest.add(chunk)
            tokens = encode_pairs(chunk, tokenizer)
            for file, ids in zip((sources, targets), tokens.flat_ids, strict=True):
                file.write(ids.astype(dtype).tobytes())
            lengths.write(tokens.lengths.tobytes())
            progress.update(len(chunk))
    file_sizes = {name: (folder / name).stat().st_size for name in ("source", "target", "lengths")}
    fields = {
        "fingerprint": digest.value(),
        "dtype": dtype,
        "sizes": file_sizes,
        "checksums": {name: _checksum(folder / name) for name in file_sizes},
        "readers": _READERS_VERSION,
    }
    write_versioned(folder, _MANIFEST, FORMAT_VERSION, fields)
    return digest.value()


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
