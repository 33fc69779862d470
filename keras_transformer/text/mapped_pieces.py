"""Marian's kind of vocabulary: a SentencePiece model for each language, and one list that gives the ids."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import sentencepiece
import tensorflow as tf
import tensorflow_text
from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from keras_transformer.errors import InputError
from keras_transformer.text.joint_pieces import SPACE_MARK
from keras_transformer.text.markers import rewrite

SOURCE_FILE, TARGET_FILE, MAPPING_FILE = "source.spm", "target.spm", "mapping.json"
_LANGUAGE_TAG = r"(?s)^(>>.*?<<)?(.*)"
_SPACES = r"[\pZ\t-\r\x{1c}-\x{1f}\x{85}]+"
_CLEAN_UP = ((r" ([.?!,])", r"\1"), (" ' ", "'"), (r" (n't|'m|'s|'ve|'re)", r"\1"))


class PieceMapping(NamedTuple):
    pieces: list[str]  # In the order of their ids.
    padding_id: int
    unknown_id: int
    start_id: int
    end_id: int
    banned_ids: list[int]
    clean_up_spaces: bool  # Take the space from before punctuation and English contractions.


class MappedPieces:
    """Text is normalised only as the SentencePiece models say. A leading `>>language<<` is one piece.

    Pieces are looked up as strings, so a character that its own model lacks may still have an id.
    """

    def __init__(self, source_model: bytes, target_model: bytes, mapping: PieceMapping) -> None:
        controls = _control_pieces(source_model, SOURCE_FILE)
        _control_pieces(target_model, TARGET_FILE)
        self.pieces, self.banned_ids = mapping.pieces, mapping.banned_ids
        self.padding_id, self.unknown_id = mapping.padding_id, mapping.unknown_id
        self.start_id, self.end_id = mapping.start_id, mapping.end_id
        self.files = {
            SOURCE_FILE: source_model,
            TARGET_FILE: target_model,
            MAPPING_FILE: json.dumps(mapping._asdict()).encode(),
        }
        self._clean_up_spaces = mapping.clean_up_spaces

        special = {self.pieces[token] for token in (self.padding_id, self.unknown_id, self.end_id)}
        ids = {piece: token for token, piece in enumerate(self.pieces) if piece not in special}
        silent = special | controls
        spellings = ["" if piece in silent else piece.replace(SPACE_MARK, " ") for piece in self.pieces]
        with tf.init_scope():
            # Without names of their own, the two would become one resource when an export is loaded.
            self._source = tensorflow_text.SentencepieceTokenizer(source_model, tf.string, name="source")
            self._target = tensorflow_text.SentencepieceTokenizer(target_model, tf.string, name="target")
            entries = tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values()), tf.string, tf.int32)
            self._ids = tf.lookup.StaticHashTable(entries, self.unknown_id)
            self._spellings = tf.constant(spellings)
        self.resources: list[object] = [self._source, self._target, self._ids]

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "MappedPieces":
        try:
            mapping = PieceMapping(**json.loads(files[MAPPING_FILE]))
            models = files[SOURCE_FILE], files[TARGET_FILE]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The tokenizer's {MAPPING_FILE} is damaged, or lacks its models.") from error
        return cls(*models, mapping)

    def tokenize(self, texts: tf.Tensor, target: bool) -> tf.RaggedTensor:
        tags = tf.strings.regex_replace(texts, _LANGUAGE_TAG, r"\1", replace_global=False)
        rest = tf.strings.regex_replace(texts, _LANGUAGE_TAG, r"\2", replace_global=False)
        has_tag = tf.not_equal(tags, "")
        counts = tf.cast(has_tag, tf.int64)
        prefixes = tf.RaggedTensor.from_row_lengths(tf.boolean_mask(tags, has_tag), counts, validate=False)
        pieces = tf.concat([prefixes, (self._target if target else self._source).tokenize(rest)], axis=1)
        return pieces.with_values(self._ids.lookup(pieces.values))

    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        spellings = tf.gather(self._spellings, ids.values)
        texts = tf.strings.unsorted_segment_join(spellings, ids.value_rowids(), ids.nrows())
        return tidy_spaces(texts, self._clean_up_spaces)


def tidy_spaces(texts: tf.Tensor, clean_up: bool) -> tf.Tensor:
    """Strip the ends. With `clean_up`, also do what Hugging Face's `clean_up_tokenization_spaces` does."""
    return rewrite(texts, ((f"^{_SPACES}|{_SPACES}$", ""), *(_CLEAN_UP if clean_up else ())))


def _control_pieces(model: bytes, name: str) -> set[str]:
    """The pieces that stand for no text. Refuses a model whose other pieces do not simply spell theirs."""
    try:
        description = ModelProto.FromString(model)
        sentencepiece.SentencePieceProcessor().load_from_serialized_proto(model)
    except (DecodeError, RuntimeError) as error:
        raise InputError(f"{name} is not a SentencePiece model, or is damaged.") from error
    if description.trainer_spec.byte_fallback:
        raise InputError(f"{name} uses byte_fallback, which a mapped vocabulary does not support.")
    if description.denormalizer_spec.precompiled_charsmap:
        raise InputError(f"{name} has a denormalizer, which a mapped vocabulary does not support.")
    return {piece.piece for piece in description.pieces if piece.type == piece.CONTROL}
