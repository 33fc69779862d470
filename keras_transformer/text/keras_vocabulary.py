"""The vocabularies that Keras users bring: `TextVectorization` layers and WordPiece, one for each language.

Each is copied into plain data, from which the same ops are built again. So it stays as it is if its layer is
adapted anew, and it can be stored unless it has a function of the user's.
"""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import keras
import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_transformer.errors import InputError, require
from keras_transformer.keras_internals import wordpieces_of
from keras_transformer.text.markers import select
from keras_transformer.text.pieces import SPACE_MARK, UNUSED_PIECE, unused_pieces

WORDS_FILE = "words.json"
UNKNOWN = "[UNK]"
_CONTINUATION = "##"  # It begins a WordPiece that continues a word.
_ASCII_PUNCTUATION = "[[:punct:]]"
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_COMMONEST = 10  # A word that every sentence has gets one of the first ids.
_SAMPLE = ("A dog's [unused1] run, in the U.S.A.", "Über  2,500 MÄNNER ﬁnden 两个人!")

logger = logging.getLogger(__name__)


class Side(NamedTuple):
    """The vocabulary of one language. `standardize` and `split` are as in `TextVectorization`.

    With the `split` "wordpiece", text is split as by `BertTokenizer`, in lower case if `standardize` says so.
    """

    pieces: list[str]  # In the order of their ids.
    standardize: str | Callable[[tf.Tensor], tf.Tensor] | None
    split: str | Callable[[tf.Tensor], tf.RaggedTensor]

    def own_functions(self) -> list[str]:
        return [name for name in ("standardize", "split") if callable(getattr(self, name))]

    def marked_pieces(self) -> list[str]:
        """The pieces as SentencePiece would write them, with its mark before each new word."""
        if self.split == "character":
            return [piece.replace(" ", SPACE_MARK) for piece in self.pieces]
        return [
            piece.removeprefix(_CONTINUATION)
            if self.split == "wordpiece" and piece.startswith(_CONTINUATION)
            else SPACE_MARK + piece
            for piece in self.pieces
        ]


class Framing(NamedTuple):
    """What surrounds a sentence's own ids, as the model saw it in training."""

    start_id: int
    end_id: int
    source_start_id: int | None
    source_end_id: int | None
    source_length: int | None  # Every source was padded to this length.


class KerasVocabulary:
    """It offers what the vocabularies in `pieces.py` do. The unknown token is a word, and spells "[UNK]"."""

    def __init__(self, source: Side, target: Side, framing: Framing) -> None:
        self.source, self.target, self.framing = source, target, framing
        self.pieces, self.start_id, self.end_id = source.pieces, framing.start_id, framing.end_id
        self.padding_id, self.unknown_id = _padding_and_unknown(target)
        if _padding_and_unknown(source) != (self.padding_id, self.unknown_id):
            raise InputError("The two vocabularies must agree on the ids of padding and of [UNK].")
        unused = [token for token, piece in enumerate(target.pieces) if UNUSED_PIECE.fullmatch(piece)]
        self.banned_ids = [self.padding_id, self.start_id, *unused]
        spellings = [piece.replace(SPACE_MARK, " ") for piece in target.marked_pieces()]
        for token in (*self.banned_ids, self.end_id):
            spellings[token] = ""
        with tf.init_scope():
            self._splitters = _Splitter(source), _Splitter(target)
            self._spellings = tf.constant(spellings)
        self.resources: list[object] = [splitter.table for splitter in self._splitters]
        fields = {"source": source._asdict(), "target": target._asdict(), "framing": framing._asdict()}
        self.files = {WORDS_FILE: json.dumps(fields, default=_name_of).encode()}

    @classmethod
    def of(
        cls, source: Any, target: Any, start_token: str, end_token: str, marks_source: bool | None
    ) -> "KerasVocabulary":
        """`Tokenizer.from_keras` describes the arguments."""
        reading, writing = _Splitter(_side_of(source, "source")), _Splitter(_side_of(target, "target"))
        for splitter, original in ((reading, source), (writing, target)):
            splitter.require_same_ids(original)
        start_id, end_id = writing.id_of("start_token", start_token), writing.id_of("end_token", end_token)
        require(start_id != end_id, "end_token", "another token than `start_token`", end_token)
        marks = [writing.side.pieces[token] for token in (start_id, end_id)]
        if marks[1].isalpha() and not end_token.isalpha():
            logger.warning(
                f"The target's layer turns {end_token!r} into {marks[1]!r}, so that word ends a translation "
                "wherever it stands. A `standardize` function that keeps the brackets tells the two apart."
            )
        length = source.get_config()["output_sequence_length"] if _is_layer(source) else None
        source_marks = _source_marks(reading, writing.side, marks, marks_source)
        return cls(reading.side, writing.side, Framing(start_id, end_id, *source_marks, length))

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "KerasVocabulary":
        try:
            fields = json.loads(files[WORDS_FILE])
            return cls(Side(**fields["source"]), Side(**fields["target"]), Framing(**fields["framing"]))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"The tokenizer's {WORDS_FILE} is damaged.") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, self.target, self.framing)

    def tokenize(self, texts: tf.Tensor, target: bool) -> tf.RaggedTensor:
        return self._splitters[target].own_ids(texts)

    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        spellings = tf.gather(self._spellings, ids.values)
        return tf.strings.strip(tf.strings.unsorted_segment_join(spellings, ids.value_rowids(), ids.nrows()))

    def with_characters(self, characters: Sequence[str]) -> NoReturn:
        raise InputError("A vocabulary from `Tokenizer.from_keras` cannot be given further characters.")

    def with_sizes(self, *sizes: int) -> "KerasVocabulary":
        """The vocabulary with unused pieces up to these sizes of the source's and the target's."""
        source, target = (
            side._replace(pieces=side.pieces + unused_pieces(len(side.pieces), size))
            for side, size in zip((self.source, self.target), sizes, strict=True)
        )
        return KerasVocabulary(source, target, self.framing)

    def storage_problem(self) -> str | None:
        """Why the vocabulary cannot be stored as plain data, or None if it can."""
        names = self.source.own_functions() + self.target.own_functions()
        return f"The tokenizer has a `{names[0]}` function of your own, which is code." if names else None

    def require_servable(self) -> None:
        if any(splitter.calls_python for splitter in self._splitters):
            raise InputError(
                "The tokenizer's `standardize` or `split` function calls Python, as `tf.py_function` does, "
                "but TF Serving has no Python. Write it with `tf.strings` and `tensorflow_text`."
            )


class _Splitter:
    """The ops that turn the text of one language into ids."""

    def __init__(self, side: Side) -> None:
        self.side, self.calls_python = side, False
        ids = {piece: token for token, piece in enumerate(side.pieces)}
        entries = tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values()), tf.string, tf.int64)
        padding_id, self._unknown_id = _padding_and_unknown(side)
        self.table = tf.lookup.StaticHashTable(entries, self._unknown_id)
        self._to_pieces = self._traced() if side.own_functions() else self._pieces
        # A `standardize` function may put the start and the end token around every text.
        of_nothing = self.ids(tf.constant([""])).values.numpy().tolist()
        self.added_ids = [token for token in of_nothing if token != padding_id]

    def ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """What the user's own layer gives, without padding."""
        pieces = self._to_pieces(texts)
        return pieces.with_values(tf.cast(self.table.lookup(pieces.values), tf.int32))

    def own_ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Those of the ids that come from the text."""
        ids = self.ids(texts)
        if not self.added_ids:
            return ids
        is_own = tf.reduce_all(tf.not_equal(ids.values[:, None], self.added_ids), 1)
        kept_before = tf.pad(tf.cumsum(tf.cast(is_own, tf.int64)), [(1, 0)])
        splits = tf.gather(kept_before, ids.row_splits)
        return tf.RaggedTensor.from_row_splits(select(ids.values, is_own), splits, validate=False)

    def id_of(self, name: str, token: str) -> int:
        """The id of the start or the end token, whose letter case or brackets the layer may have changed."""
        require(isinstance(token, str) and token, name, "a string", token)
        for form in (token, token.lower(), token.upper()):
            if form in self.side.pieces:
                return self.side.pieces.index(form)
        ids = self.own_ids(tf.constant([token])).values.numpy().tolist()
        if len(ids) != 1 or ids[0] == self._unknown_id:
            first = ", ".join(map(repr, self.side.pieces[:_COMMONEST]))
            raise InputError(
                f"The target's vocabulary lacks the {name} {token!r}. Put that token into every target "
                f"before `adapt`, or give `{name}` the one that you used. Its first words are {first}."
            )
        return ids[0]

    def require_same_ids(self, original: Any) -> None:
        """Refuse a `BertTokenizer` with settings that its copy lacks."""
        if isinstance(original, tensorflow_text.BertTokenizer):
            sample = tf.constant(
                [*_SAMPLE, " ".join(self.side.pieces[-100:]).replace(f" {_CONTINUATION}", "")]
            )
            if original.tokenize(sample).merge_dims(1, 2).to_list() != self.ids(sample).to_list():
                raise InputError("Of the settings of a `BertTokenizer`, only `lower_case` may be changed.")

    def _pieces(self, texts: tf.Tensor) -> tf.RaggedTensor:
        _, standardize, split = self.side
        if split == "wordpiece":
            lower_case = standardize == "lower"
            bert = tensorflow_text.BertTokenizer(self.table, token_out_type=tf.string, lower_case=lower_case)
            return bert.tokenize(texts).merge_dims(1, 2)
        if callable(standardize):
            texts = standardize(texts)
        if standardize in ("lower", "lower_and_strip_punctuation"):
            texts = tf.strings.lower(texts)  # As in Keras, this changes only the letters of ASCII.
        if standardize in ("strip_punctuation", "lower_and_strip_punctuation"):
            texts = tf.strings.regex_replace(texts, _ASCII_PUNCTUATION, "")
        texts = tf.ensure_shape(texts, (None,))
        if callable(split):
            pieces = split(texts)
            return pieces if isinstance(pieces, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(pieces)
        return tf.strings.unicode_split(texts, "UTF-8") if split == "character" else tf.strings.split(texts)

    def _traced(self) -> Callable[[tf.Tensor], tf.RaggedTensor]:
        """A user's functions are traced at once, with AutoGraph, so that a fault shows before any work."""
        traced = tf.function(self._pieces, input_signature=[tf.TensorSpec((None,), tf.string)])
        try:
            graph = traced.get_concrete_function().graph.as_graph_def()
        except Exception as error:  # It is whatever the user's code raises.
            raise InputError(
                f"The layer's `{self.side.own_functions()[0]}` function cannot run in a graph, on a batch of "
                f"strings: {str(error).strip().splitlines()[-1].strip()}"
            ) from error
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        self.calls_python = any(node.op in _PYTHON_OPS for node in nodes)
        return traced


def _is_layer(vocabulary: Any) -> bool:
    return isinstance(vocabulary, keras.layers.TextVectorization)


def _side_of(vocabulary: Any, name: str) -> Side:
    if _is_layer(vocabulary):
        return _side_of_layer(vocabulary, name)
    if isinstance(vocabulary, tensorflow_text.BertTokenizer):
        pieces, lower_case = wordpieces_of(vocabulary)
        return Side(pieces, "lower" if lower_case else None, "wordpiece")
    if isinstance(vocabulary, str | os.PathLike):
        try:
            pieces = Path(vocabulary).read_text("utf-8-sig").removesuffix("\n").split("\n")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the WordPiece vocabulary {vocabulary}: {error}") from error
    else:
        is_list = isinstance(vocabulary, list | tuple | np.ndarray) and all(
            isinstance(x, str) for x in vocabulary
        )
        kinds = "a TextVectorization layer, a BertTokenizer, or a file or a list of WordPieces"
        require(is_list, name, kinds, vocabulary)
        pieces = list(map(str, vocabulary))
    if "[PAD]" not in pieces:
        raise InputError(
            f"The {name}'s vocabulary lacks [PAD], so it is not one of WordPieces. For the words of a "
            "`TextVectorization`, give the layer itself."
        )
    has_capitals = any(piece != piece.lower() for piece in pieces if not piece.startswith("["))
    return Side(pieces, None if has_capitals else "lower", "wordpiece")


def _side_of_layer(layer: Any, name: str) -> Side:
    config = layer.get_config()
    for setting, wanted in (("output_mode", "int"), ("ngrams", None)):
        if config[setting] != wanted:
            raise InputError(
                f"The {name}'s layer has {setting}={config[setting]!r}, but a model that reads a sequence of "
                f"ids needs {setting}={wanted!r}."
            )
    if config["split"] is None:
        raise InputError(f"The {name}'s layer has split=None, so it takes each whole text for one token.")
    pieces = list(map(str, layer.get_vocabulary()))
    if len(pieces) <= 2:
        raise InputError(f"The {name}'s layer has no vocabulary yet. Call its `adapt` first.")
    return Side(pieces, config["standardize"], config["split"])


def _padding_and_unknown(side: Side) -> tuple[int, int]:
    if side.split != "wordpiece":
        return 0, 1
    if not {"[PAD]", UNKNOWN} <= set(side.pieces):
        raise InputError("A vocabulary of WordPieces needs the tokens [PAD] and [UNK].")
    return side.pieces.index("[PAD]"), side.pieces.index(UNKNOWN)


def _source_marks(
    reading: _Splitter, target: Side, marks: list[str], is_marked: bool | None
) -> tuple[int | None, int | None]:
    """The ids of the start and the end token before and after each source. Either may be None.

    The source's layer may add them itself. Otherwise a vocabulary of its own has them only if the sources
    had. Where they are ordinary words, such as "start" and "end", they must also be equally common, and
    among its commonest.
    """
    source, is_plain = reading.side, marks[0].isalpha()
    start, end = (source.pieces.index(mark) if mark in source.pieces else None for mark in marks)
    if reading.added_ids:
        if not set(reading.added_ids) <= {start, end}:
            raise InputError(
                f"The source's layer adds other tokens to every text than {' and '.join(marks)}."
            )
        return start if start in reading.added_ids else None, end if end in reading.added_ids else None
    if start is None or end is None:
        require(
            not is_marked, "marks_source", f"false, since the source's vocabulary lacks {marks}", is_marked
        )
        return None, None
    if is_marked is None:
        is_own = source.split == "wordpiece" or source.pieces != target.pieces
        are_in_every_text = abs(start - end) == 1 and max(start, end) < _COMMONEST
        is_marked = is_own and (are_in_every_text or not is_plain)
    return (start, end) if is_marked else (None, None)


def _name_of(function: Any) -> str:
    """It stands for a user's function in a fingerprint. Nothing is ever loaded by it."""
    return getattr(function, "__qualname__", type(function).__name__)
