"""Text to ids and back, by the same TensorFlow ops in Python and in an export."""

import copy
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
import tensorflow as tf

from keras_transformer import migrations
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath
from keras_transformer.machine import note_runtime_start, refuse_forked_child
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.options.corpora import full_tag
from keras_transformer.text.keras_vocabulary import WORDS_FILE, KerasVocabulary
from keras_transformer.text.pieces import (
    MAPPING_FILE,
    MODEL_FILE,
    ROLES_FILE,
    ImportedPieces,
    JointPieces,
    MappedPieces,
    with_special_pieces,
)
from keras_transformer.text.vocabulary import learn_vocabulary

FORMAT_VERSION = 3
_MANIFEST = "tokenizer.json"

Vocabulary = JointPieces | MappedPieces | ImportedPieces | KerasVocabulary


class Tokenizer:
    """A SentencePiece vocabulary that source and target share, or with `from_keras` your own vocabularies.

    Text is normalised to NFC and runs of spaces become one. Nothing else changes: a character that the
    vocabulary lacks is spelt in bytes.

    Args:
        model: a serialised SentencePiece model; or the vocabulary of an imported model, which normalises and
            spells text in that model's own way.
        task_prefixes: the source language, target language and prefix of each task that a model lists.

    Attributes:
        prefix: what the model reads before every source sentence, or None. `encode` does not add it.
        prefix_ids: its ids, after the source's start token if it has one.
        pieces: the source's tokens, in the order of the ids. `target_pieces` differ only after `from_keras`.
        source_end_id: the token after every source, or None. The other special ids are the target's.
        source_length: the length to which every source is padded, or None.
        target_token: for M2M-100 and NLLB, the language token with which every translation begins.
        added_characters: the pieces that `with_characters` added.

    Example:
        ```python
        tokenizer = Tokenizer.train(generated_corpus(1000), vocabulary_size=500)
        tokenizer.decode(tokenizer.encode("A dog runs."))
        ```
    """

    def __init__(self, model: bytes | Vocabulary, *, task_prefixes: Iterable[Sequence[str]] = ()) -> None:
        self._vocabulary = _as_vocabulary(model)
        self.task_prefixes = [(source, target, prefix) for source, target, prefix in task_prefixes]
        self.prefix: str | None = None
        self.target_token: str | None = None
        self.added_characters: list[str] = []
        self.pieces = self._vocabulary.pieces
        self.padding_id = self._vocabulary.padding_id
        self.unknown_id = self._vocabulary.unknown_id
        self.start_id = self._vocabulary.start_id
        self.end_id = self._vocabulary.end_id
        framing = self._vocabulary.framing if isinstance(self._vocabulary, KerasVocabulary) else None
        self.source_end_id = framing.source_end_id if framing else self.end_id
        self.source_length = framing.source_length if framing else None
        self._source_start_ids = (
            [] if not framing or framing.source_start_id is None else [framing.source_start_id]
        )
        self.prefix_ids: list[int] = list(self._source_start_ids)

    @classmethod
    def train(
        cls, corpus: Iterable[tuple[str, str]], vocabulary_size: int = 8000, *, tags: Iterable[str] = ()
    ) -> "Tokenizer":
        """Learn a vocabulary from (source, target) pairs. A small corpus may give a smaller one.

        Each of `tags`, such as ">>de<<", becomes one token, as does any tag with which sources begin.
        """
        return cls(learn_vocabulary(corpus, vocabulary_size, _full_tags(tags)))

    @classmethod
    def from_sentencepiece(cls, path: StrPath, *, tags: Iterable[str] = ()) -> "Tokenizer":
        """Use a SentencePiece model of your own, which keeps its ids and its way of normalising text.

        It gains whichever it lacks of padding, start, end and `tags`, so give the model its `padding_id`.
        """
        tags = _full_tags(tags)
        if not Path(path).is_file():
            raise InputError(f"The SentencePiece model {path} does not exist, or is not a file.")
        try:
            return cls(with_special_pieces(Path(path).read_bytes(), tags))
        except InputError as error:
            raise InputError(
                f"{path} is not a SentencePiece model, or is damaged. Give the .model file, not the .vocab."
            ) from error

    @classmethod
    def from_keras(
        cls,
        source: Any,
        target: Any = None,
        start_token: str = "[start]",
        end_token: str = "[end]",
        *,
        marks_source: bool | None = None,
    ) -> "Tokenizer":
        """Use the vocabularies with which you trained a model. They keep their ids and split as they did.

        Args:
            source: an adapted `TextVectorization` layer, a `tensorflow_text.BertTokenizer`, or a file or a
                list of WordPieces.
            target: the same for the target, unless it shares the source's.
            start_token: with `end_token`, what stood around each target in training.
            marks_source: whether they stood around each source too. By default they did if the source's layer
                adds them, or if it is a WordPiece vocabulary or one of its own, and has them.
        """
        note_runtime_start()
        target = source if target is None else target
        return cls(KerasVocabulary.of(source, target, start_token, end_token, marks_source))

    def __getstate__(self) -> dict[str, Any]:
        """TensorFlow's resources cannot be pickled, so a SentencePiece vocabulary travels as its files."""
        return {**vars(self), "_vocabulary": self._vocabulary if self.is_from_keras else self.files()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        held = state["_vocabulary"]
        vars(self).update(
            state, _vocabulary=_as_vocabulary(_vocabulary_in(held) if isinstance(held, dict) else held)
        )

    def __copy__(self) -> "Tokenizer":
        """A vocabulary never changes, so a shallow copy shares it."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def with_prefix(self, prefix: str | None) -> "Tokenizer":
        """The same vocabulary with another task prefix, which may be one of its `language_tokens`."""
        changed = copy.copy(self)
        changed.prefix = prefix
        if prefix and prefix in self.language_tokens:
            changed.prefix_ids = [self.pieces.index(prefix)]
        else:
            changed.prefix_ids = self._source_start_ids + (self.encode(prefix.strip()) if prefix else [])
        if self.unknown_id in changed.prefix_ids:
            raise InputError(f"The model's vocabulary cannot spell the prefix {prefix!r}.")
        return changed

    def with_characters(self, characters: Sequence[str]) -> "Tokenizer":
        """A larger vocabulary, which can spell these characters anywhere in a word.

        The model needs a row for each new piece, which `train` gives it when it fine-tunes.
        """
        changed = copy.copy(self)
        changed._vocabulary = self._vocabulary.with_characters(characters)
        changed.pieces = changed._vocabulary.pieces
        changed.added_characters = [*self.added_characters, *sorted({*changed.pieces} - {*self.pieces})]
        return changed.with_prefix(self.prefix)

    def with_sizes(self, source_size: int, target_size: int) -> "Tokenizer":
        """After `from_keras`, the vocabularies filled up to a model's sizes with pieces that are never used.

        A model is often built for a layer's `max_tokens`, although the corpus had fewer words than that.
        """
        fits = source_size <= self.vocabulary_size and target_size <= self.target_vocabulary_size
        if fits or not isinstance(self._vocabulary, KerasVocabulary):
            return self
        return type(self)(self._vocabulary.with_sizes(source_size, target_size)).with_prefix(self.prefix)

    @property
    def is_from_keras(self) -> bool:
        return isinstance(self._vocabulary, KerasVocabulary)

    @property
    def vocabulary(self) -> Vocabulary:
        """What does the splitting and the joining. Converters read it to write it in other formats."""
        return self._vocabulary

    @property
    def language_tokens(self) -> Sequence[str]:
        """For M2M-100 and NLLB, the pieces that name the language of a source or of a translation."""
        return self._vocabulary.mapping.language_tokens if isinstance(self._vocabulary, MappedPieces) else ()

    @property
    def start_ids(self) -> list[int]:
        """What the decoder reads before a translation: the start token, and the `target_token` if any."""
        forced = [self.pieces.index(self.target_token)] if self.target_token else []
        return [self.start_id, *forced]

    @property
    def vocabulary_size(self) -> int:
        return len(self.pieces)

    @property
    def target_pieces(self) -> list[str]:
        return (
            self._vocabulary.target.pieces if isinstance(self._vocabulary, KerasVocabulary) else self.pieces
        )

    @property
    def target_vocabulary_size(self) -> int:
        return len(self.target_pieces)

    def marked_pieces(self, *, target: bool = False) -> list[str]:
        """The pieces in SentencePiece's notation, in which U+2581 stands before each new word."""
        if isinstance(self._vocabulary, KerasVocabulary):
            return (self._vocabulary.target if target else self._vocabulary.source).marked_pieces()
        return self.pieces

    @property
    def banned_ids(self) -> list[int]:
        """The ids that a translation never holds."""
        return list(self._vocabulary.banned_ids)

    @overload
    def encode(self, text: str, *, target: bool = False) -> list[int]: ...  # type: ignore[overload-overlap]

    @overload
    def encode(self, text: Sequence[str], *, target: bool = False) -> list[list[int]]: ...

    def encode(self, text: str | Sequence[str], *, target: bool = False) -> list[int] | list[list[int]]:
        """The ids of a string, or of each of a list of strings, without start and end tokens.

        `target` matters only for a vocabulary that splits the two languages differently.
        """
        if isinstance(text, str):
            return self.encode([text], target=target)[0]
        if len(text) > 1:  # One string needs no other thread, so it also works after a fork.
            refuse_forked_child()
        return self.tokenize(as_strings(text), target=target).to_list()

    @overload
    def decode(self, ids: Sequence[int]) -> str: ...

    @overload
    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]: ...

    @overload
    def decode(self, ids: np.ndarray) -> Any: ...

    def decode(self, ids: Any) -> str | list[str]:
        """The text of a target's ids, or of each of a list of such lists. Special tokens give nothing."""
        if len(ids) == 0 or np.ndim(ids[0]) == 0:
            return self.decode([ids])[0]
        if len(ids) > 1:
            refuse_forked_child()
        flat = np.fromiter(itertools.chain.from_iterable(ids), np.int32)
        rows = tf.RaggedTensor.from_row_lengths(flat, [len(row) for row in ids], validate=False)
        return [text.decode() for text in self.detokenize(rows).numpy()]

    def tokenize(self, texts: tf.Tensor, *, target: bool = False) -> tf.RaggedTensor:
        """`encode` as graph ops: `(batch,)` strings to `(batch, None)` int32. Bad UTF-8 becomes U+FFFD."""
        return self._vocabulary.tokenize(valid_utf8(texts), target)

    def detokenize(self, ids: tf.RaggedTensor, *, marks_unknown: bool = False) -> tf.Tensor:
        """`decode` as graph ops. `marks_unknown` leaves a placeholder for a translator to restore letters."""
        if not (marks_unknown or self.is_from_keras):  # The end token spells nothing.
            ids = ids.with_values(tf.where(tf.equal(ids.values, self.unknown_id), self.end_id, ids.values))
        return self._vocabulary.detokenize(ids)

    def graph_resources(self) -> list[object]:
        """What a SavedModel must track for `tokenize` and `detokenize` to work in it."""
        return list(self._vocabulary.resources)

    def files(self) -> dict[str, bytes]:
        """The vocabulary as files, by name."""
        return dict(self._vocabulary.files)

    def fingerprint(self) -> str:
        """A digest that is equal only for equal vocabularies with equal prefixes and target tokens."""
        contents = [content for _, content in sorted(self.files().items())]
        task = np.array([*self.prefix_ids, *self.start_ids[1:]], "<i4")
        return hashlib.sha256(b"".join([*contents, task.tobytes()])).hexdigest()

    def storage_problem(self) -> str | None:
        """Why the tokenizer cannot be stored as plain data, or None if it can."""
        return self._vocabulary.storage_problem() if isinstance(self._vocabulary, KerasVocabulary) else None

    def save(self, folder: StrPath) -> None:
        """Write the vocabulary into a folder, which may hold other files."""
        if problem := self.storage_problem():
            raise InputError(f"{problem} Only a SavedModel can hold that: see `Translator.export`.")
        names = "prefix", "task_prefixes", "target_token", "added_characters"
        fields = {name: getattr(self, name) for name in names}
        write_versioned(folder, _MANIFEST, FORMAT_VERSION, fields, self.files())

    @classmethod
    def load(cls, folder: StrPath) -> "Tokenizer":
        """Read what `save` wrote."""
        fields, files = read_versioned(folder, _MANIFEST, FORMAT_VERSION)
        fields = migrations.upgrade_tokenizer(fields, files)
        tokenizer = cls(_vocabulary_in(files), task_prefixes=fields["task_prefixes"])
        tokenizer.target_token = fields["target_token"]
        tokenizer.added_characters = fields["added_characters"]
        return tokenizer.with_prefix(fields["prefix"])


class TokenLists(NamedTuple):
    """The ids of some sentences, one after another. Unlike a `RaggedTensor`, it adds no checks to a graph."""

    ids: tf.Tensor
    starts: tf.Tensor
    lengths: tf.Tensor  # A sentence is cut by lowering its length.

    @classmethod
    def of(cls, ragged: tf.RaggedTensor) -> "TokenLists":
        splits = tf.cast(ragged.row_splits, tf.int32)
        # A spare id lets `padded` gather even where there is no token at all.
        return cls(tf.concat([ragged.values, [0]], 0), splits[:-1], splits[1:] - splits[:-1])

    def padded(self, chosen: tf.Tensor, end_id: int, padding_id: int) -> tf.Tensor:
        """Some of the sentences, each followed by the end token: `(chosen, longest + 1)`."""
        lengths = tf.gather(self.lengths, chosen)[:, None]
        places = tf.range(tf.reduce_max(lengths) + 1)
        ids = tf.gather(self.ids, tf.gather(self.starts, chosen)[:, None] + tf.minimum(places, lengths))
        return tf.where(places < lengths, ids, tf.where(tf.equal(places, lengths), end_id, padding_id))


def _full_tags(tags: Iterable[str]) -> list[str]:
    require(not isinstance(tags, str), "tags", "a list of strings, not one string", tags)
    return sorted(set(map(full_tag, tags)))


def _as_vocabulary(model: bytes | Vocabulary) -> Vocabulary:
    note_runtime_start()
    return model if isinstance(model, Vocabulary) else JointPieces(model)


def _vocabulary_in(files: Mapping[str, bytes]) -> bytes | Vocabulary:
    if WORDS_FILE in files:
        return KerasVocabulary.from_files(files)
    if MAPPING_FILE in files:
        return MappedPieces.from_files(files)
    return ImportedPieces.from_files(files) if ROLES_FILE in files else files.get(MODEL_FILE, b"missing")


def as_strings(texts: Sequence[str]) -> tf.Tensor:
    """Python strings as a `(batch,)` tensor of valid UTF-8, even if there are none."""
    return tf.constant(np.array([as_utf8(text) for text in texts], object), tf.string)


def as_utf8(text: str) -> bytes:
    """A lone surrogate is replaced just as `valid_utf8` replaces its bytes."""
    return text.encode(errors="surrogatepass").decode(errors="replace").encode()


def valid_utf8(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")
