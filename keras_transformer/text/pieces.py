"""The kinds of SentencePiece vocabulary: our own, Marian's and T5's."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sentencepiece
import tensorflow as tf
import tensorflow_text
from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from keras_transformer.errors import InputError
from keras_transformer.options.corpora import LANGUAGE_TAG
from keras_transformer.text.markers import rewrite

MODEL_FILE = "sentencepiece.model"
SPACE_MARK = "\u2581"
# SentencePiece writes a space as U+2581, so a real one travels as a code point that text never holds.
_STAND_IN = "\ufdd0"
_TAG_PIECE = re.compile(f"{SPACE_MARK}?{LANGUAGE_TAG}")


class JointPieces:
    """Text is normalised to NFC and runs of spaces become one. Nothing else changes."""

    def __init__(self, model: bytes) -> None:
        model = with_special_pieces(model)
        processor = _open(model)
        self.pieces: list[str] = processor.id_to_piece(list(range(processor.vocab_size())))
        self.padding_id: int = processor.pad_id()
        self.unknown_id: int = processor.unk_id()
        self.start_id: int = processor.bos_id()
        self.end_id: int = processor.eos_id()
        tag_ids = [token for token, piece in enumerate(self.pieces) if _TAG_PIECE.fullmatch(piece)]
        self.banned_ids = [self.padding_id, self.unknown_id, self.start_id, *tag_ids]
        self._has_tags = bool(tag_ids)
        self.files = {MODEL_FILE: model}
        with tf.init_scope():
            self._sentencepiece = tensorflow_text.SentencepieceTokenizer(model)
        self.resources: list[object] = [self._sentencepiece]

    def tokenize(self, texts: tf.Tensor, target: bool) -> tf.RaggedTensor:
        texts = tensorflow_text.normalize_utf8(texts, "NFC")
        if self._has_tags:  # In training, a space always follows the tag.
            texts = tf.strings.regex_replace(texts, f"^({LANGUAGE_TAG}) ?", r"\1 ", replace_global=False)
        return self._sentencepiece.tokenize(tf.strings.regex_replace(texts, SPACE_MARK, _STAND_IN))

    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        return tf.strings.regex_replace(self._sentencepiece.detokenize(ids), _STAND_IN, SPACE_MARK)


def with_special_pieces(model: bytes, tags: Sequence[str] = ()) -> bytes:
    """The model with whichever it lacks of padding, start, end and these tags. Its own ids stay."""
    processor = _open(model)
    roles = [role for role in ("pad", "bos", "eos") if getattr(processor, f"{role}_id")() < 0]
    if not roles and not tags:
        return model
    description = ModelProto.FromString(model)
    taken = {piece.piece for piece in description.pieces}
    for role in roles:
        name = getattr(description.trainer_spec, f"{role}_piece")
        while name in taken:  # The model has an ordinary piece of that spelling.
            name = f"<{name}>"
        setattr(description.trainer_spec, f"{role}_piece", name)
        setattr(description.trainer_spec, f"{role}_id", len(description.pieces))
        description.pieces.add(piece=name, type=ModelProto.SentencePiece.CONTROL)
    # SentencePiece puts a space before each text, which must be part of the tag for that to be one token.
    space = SPACE_MARK if description.normalizer_spec.add_dummy_prefix else ""
    for name in dict.fromkeys(space + tag for tag in tags):
        if name not in taken:
            description.pieces.add(piece=name, type=ModelProto.SentencePiece.USER_DEFINED)
    return description.SerializeToString()


def _open(model: bytes) -> sentencepiece.SentencePieceProcessor:
    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError("The tokenizer's SentencePiece model is damaged.") from error
    return processor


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


ROLES_FILE = "roles.json"


class PieceRoles(NamedTuple):
    vocabulary_size: int  # The ids beyond SentencePiece's own, such as T5's sentinels, stand for no text.
    padding_id: int
    start_id: int
    end_id: int
    banned_ids: list[int]
    clean_up_spaces: bool


class ImportedPieces:
    """Text is normalised only as the SentencePiece model says. The unknown token leaves no text."""

    def __init__(self, model: bytes, roles: PieceRoles) -> None:
        try:
            processor = sentencepiece.SentencePieceProcessor(model_proto=model)
            own: list[str] = processor.id_to_piece(list(range(processor.vocab_size())))
        except (RuntimeError, TypeError) as error:
            raise InputError("The tokenizer's SentencePiece model is damaged.") from error
        if len(own) > roles.vocabulary_size:
            raise InputError(
                f"The tokenizer has {len(own):,} pieces, but the model only {roles.vocabulary_size:,}."
            )
        self.pieces = own + [f"<unused_{token}>" for token in range(len(own), roles.vocabulary_size)]
        self.padding_id, self.start_id, self.end_id = roles.padding_id, roles.start_id, roles.end_id
        self.unknown_id: int = processor.unk_id()
        self.banned_ids = roles.banned_ids
        self.files = {MODEL_FILE: model, ROLES_FILE: json.dumps(roles._asdict()).encode()}
        self._num_own, self._clean_up_spaces = len(own), roles.clean_up_spaces
        with tf.init_scope():
            self._sentencepiece = tensorflow_text.SentencepieceTokenizer(model)
        self.resources: list[object] = [self._sentencepiece]

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "ImportedPieces":
        try:
            model, roles = files[MODEL_FILE], PieceRoles(**json.loads(files[ROLES_FILE]))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The tokenizer's {ROLES_FILE} is damaged, or lacks its model.") from error
        return cls(model, roles)

    def tokenize(self, texts: tf.Tensor, target: bool) -> tf.RaggedTensor:
        return self._sentencepiece.tokenize(texts)

    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        is_text = (ids.values < self._num_own) & tf.not_equal(ids.values, self.unknown_id)
        silenced = ids.with_values(
            tf.where(is_text, ids.values, self.end_id)
        )  # The end token spells nothing.
        return tidy_spaces(self._sentencepiece.detokenize(silenced), self._clean_up_spaces)
