"""Text to ids and back, by the same TensorFlow ops in Python and in an export."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from keras_transformer.files import StrPath
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.text.joint_pieces import MODEL_FILE, JointPieces
from keras_transformer.text.mapped_pieces import MAPPING_FILE, MappedPieces
from keras_transformer.text.vocabulary import learn_vocabulary

FORMAT_VERSION = 1
_MANIFEST = "tokenizer.json"


class Tokenizer:
    """A SentencePiece vocabulary that source and target share.

    Text is normalised to NFC and runs of spaces become one. Nothing else changes: a character that the
    vocabulary lacks is spelt in bytes.

    Args:
        model: a serialised SentencePiece model with padding, start and end tokens; or the `MappedPieces`
            of an imported model, which normalise and spell text in that model's own way.
    """

    def __init__(self, model: bytes | MappedPieces) -> None:
        self._vocabulary = model if isinstance(model, MappedPieces) else JointPieces(model)
        self.pieces = self._vocabulary.pieces
        self.padding_id = self._vocabulary.padding_id
        self.unknown_id = self._vocabulary.unknown_id
        self.start_id = self._vocabulary.start_id
        self.end_id = self._vocabulary.end_id

    @classmethod
    def train(cls, corpus: Iterable[tuple[str, str]], vocabulary_size: int = 8000) -> "Tokenizer":
        """Learn a vocabulary from (source, target) pairs. A small corpus may give a smaller one."""
        return cls(learn_vocabulary(corpus, vocabulary_size))

    @property
    def vocabulary_size(self) -> int:
        return len(self.pieces)

    @property
    def banned_ids(self) -> list[int]:
        """The ids that a translation never holds."""
        return list(self._vocabulary.banned_ids)

    def encode(self, text: str | Sequence[str], *, target: bool = False) -> list:
        """The ids of a string, or of each of a list of strings, without start and end tokens.

        `target` matters only for an imported vocabulary that splits the two languages differently.
        """
        if isinstance(text, str):
            return self.encode([text], target=target)[0]
        return self.tokenize(as_strings(text), target=target).to_list()

    def decode(self, ids: Sequence) -> str | list[str]:
        """The text of a list of ids, or of each of a list of such lists. Special tokens give nothing."""
        if len(ids) == 0 or np.ndim(ids[0]) == 0:
            return self.decode([ids])[0]
        flat = np.fromiter(itertools.chain.from_iterable(ids), np.int32)
        rows = tf.RaggedTensor.from_row_lengths(flat, [len(row) for row in ids], validate=False)
        return [text.decode() for text in self.detokenize(rows).numpy()]

    def tokenize(self, texts: tf.Tensor, *, target: bool = False) -> tf.RaggedTensor:
        """`encode` as graph ops: `(batch,)` strings to `(batch, None)` int32. Bad UTF-8 becomes U+FFFD."""
        return self._vocabulary.tokenize(valid_utf8(texts), target)

    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        """`decode` as graph ops."""
        return self._vocabulary.detokenize(ids)

    def graph_resources(self) -> list[object]:
        """What a SavedModel must track for `tokenize` and `detokenize` to work in it."""
        return list(self._vocabulary.resources)

    def files(self) -> dict[str, bytes]:
        """The vocabulary as files, by name."""
        return dict(self._vocabulary.files)

    def fingerprint(self) -> str:
        """A digest that is equal only for equal vocabularies."""
        return hashlib.sha256(b"".join(content for _, content in sorted(self.files().items()))).hexdigest()

    def save(self, folder: StrPath) -> None:
        """Write the vocabulary into a folder, which may hold other files."""
        write_versioned(folder, _MANIFEST, FORMAT_VERSION, {}, self.files())

    @classmethod
    def load(cls, folder: StrPath) -> "Tokenizer":
        """Read what `save` wrote."""
        _, files = read_versioned(folder, _MANIFEST, FORMAT_VERSION)
        return cls._from_files(files)

    @classmethod
    def _from_files(cls, files: Mapping[str, bytes]) -> "Tokenizer":
        if MAPPING_FILE in files:
            return cls(MappedPieces.from_files(files))
        return cls(files.get(MODEL_FILE, b"missing"))


def as_strings(texts: Sequence[str]) -> tf.Tensor:
    """Python strings as a `(batch,)` tensor, even if there are none or they hold lone surrogates."""
    return tf.constant([text.encode(errors="surrogatepass") for text in texts], tf.string)


def valid_utf8(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")
