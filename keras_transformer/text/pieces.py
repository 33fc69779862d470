"""The kinds of SentencePiece vocabulary: our own, and the two that imported models have.

Each kind splits text into ids and joins them again with TensorFlow's ops, and is stored as a few files.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import sentencepiece
import tensorflow as tf
import tensorflow_text
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from keras_transformer.errors import InputError
from keras_transformer.options.corpora import LANGUAGE_TAG
from keras_transformer.text.markers import CUT, look_up, rewrite, select, split

MODEL_FILE, ROLES_FILE = "sentencepiece.model", "roles.json"
SOURCE_FILE, TARGET_FILE, MAPPING_FILE = "source.spm", "target.spm", "mapping.json"
SPACE_MARK = "\u2581"
LOST = "\ufdd1"  # An imported vocabulary spells its unknown token as this noncharacter. See `letters.py`.
UNUSED_PIECE = re.compile(r"<unused_\d+>")
PieceType = ModelProto.SentencePiece


# Our own vocabularies.

# SentencePiece writes a space as U+2581, so a real one travels as a code point that text never holds.
_STAND_IN = "\ufdd0"
_TAG_PIECE = re.compile(f"{SPACE_MARK}?{LANGUAGE_TAG}")


class JointPieces:
    """One model for both languages. Text is normalised to NFC, and runs of spaces become one."""

    def __init__(self, model: bytes) -> None:
        model = with_special_pieces(model)
        processor = open_sentencepiece(model)
        self.pieces = _pieces_of(processor)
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

    def with_characters(self, characters: Sequence[str]) -> "JointPieces":
        return JointPieces(_with_characters(self.files[MODEL_FILE], characters))


def with_special_pieces(model: bytes, tags: Sequence[str] = ()) -> bytes:
    """The model with whichever it lacks of padding, start, end and these tags. Its own ids stay."""
    processor = open_sentencepiece(model)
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
        description.pieces.add(piece=name, type=PieceType.CONTROL)
    # SentencePiece puts a space before each text, which must be part of the tag for that to be one token.
    space = SPACE_MARK if description.normalizer_spec.add_dummy_prefix else ""
    for name in dict.fromkeys(space + tag for tag in tags):
        if name not in taken:
            description.pieces.add(piece=name, type=PieceType.USER_DEFINED)
    return description.SerializeToString()


# An imported vocabulary whose ids are SentencePiece's own, as T5's are.


class PieceRoles(NamedTuple):
    vocabulary_size: int  # The ids beyond SentencePiece's own, such as T5's sentinels, stand for no text.
    padding_id: int
    start_id: int
    end_id: int
    banned_ids: list[int]
    clean_up_spaces: bool  # Take the space from before punctuation and English contractions.
    added_tokens: Sequence[str] = ()  # Pieces that are found in the text before SentencePiece reads it.


class ImportedPieces:
    """Text is normalised only as the SentencePiece model says. The unknown token spells `LOST`."""

    def __init__(self, model: bytes, roles: PieceRoles) -> None:
        processor = open_sentencepiece(model)
        own = _pieces_of(processor)
        if len(own) > roles.vocabulary_size:
            raise InputError(
                f"The tokenizer has {len(own):,} pieces, but the model only {roles.vocabulary_size:,}."
            )
        self.roles, self.pieces = roles, own + unused_pieces(len(own), roles.vocabulary_size)
        self.padding_id, self.start_id, self.end_id = roles.padding_id, roles.start_id, roles.end_id
        self.unknown_id: int = processor.unk_id()
        self.banned_ids = roles.banned_ids
        self.files = {MODEL_FILE: model, ROLES_FILE: _as_json(roles)}
        self._num_own, self._added_ids = len(own), _ids_of(roles.added_tokens, own)
        description = ModelProto.FromString(model)
        # Where any character can be spelt in bytes, the unknown token stands for none.
        description.trainer_spec.unk_surface = "" if description.trainer_spec.byte_fallback else LOST
        with tf.init_scope():
            self._sentencepiece = tensorflow_text.SentencepieceTokenizer(description.SerializeToString())
        self.resources: list[object] = [self._sentencepiece]

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "ImportedPieces":
        try:
            model, roles = files[MODEL_FILE], PieceRoles(**json.loads(files[ROLES_FILE]))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The tokenizer's {ROLES_FILE} is damaged, or lacks its model.") from error
        return cls(model, roles)

    def tokenize(self, texts: tf.Tensor, target: bool) -> tf.RaggedTensor:
        return _tokenize_around(self._added_ids, texts, self._sentencepiece.tokenize)

    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        # The end token spells nothing, so it takes the place of every id that has no text.
        silenced = ids.with_values(tf.where(ids.values < self._num_own, ids.values, self.end_id))
        return _tidy_spaces(self._sentencepiece.detokenize(silenced), self.roles.clean_up_spaces)

    def with_characters(self, characters: Sequence[str]) -> "ImportedPieces":
        """The new pieces come after every id of the model, so SentencePiece gets the unused ones too."""
        description = ModelProto.FromString(self.files[MODEL_FILE])
        for piece in self.pieces[self._num_own :]:
            description.pieces.add(piece=piece, type=PieceType.CONTROL)
        model = _with_characters(description.SerializeToString(), characters)
        size = open_sentencepiece(model).vocab_size()
        return ImportedPieces(model, self.roles._replace(vocabulary_size=size))


# An imported vocabulary with its own list of ids, as Marian, M2M-100 and NLLB have.

_LEADING_TAG = r"(?s)^(>>.*?<<)?(.*)"


class PieceMapping(NamedTuple):
    pieces: list[str]  # In the order of their ids.
    padding_id: int
    unknown_id: int
    start_id: int
    end_id: int
    banned_ids: list[int]
    clean_up_spaces: bool  # This and `added_tokens` are as in `PieceRoles`.
    added_tokens: Sequence[str] = ()
    special_tokens: Sequence[str] = ()  # Further pieces that stand for no text.
    language_tokens: Sequence[str] = ()  # One begins each source and each target. They stand for no text.


class MappedPieces:
    """Text is normalised only as the SentencePiece models say. The unknown token spells `LOST`.

    Pieces are looked up as strings, so a character that its own model lacks may still have an id.
    Unless the vocabulary has language tokens, a leading `>>language<<` is one piece.
    """

    def __init__(self, source_model: bytes, target_model: bytes, mapping: PieceMapping) -> None:
        controls = control_pieces(source_model, SOURCE_FILE)
        control_pieces(target_model, TARGET_FILE)
        self.mapping, self.pieces, self.banned_ids = mapping, mapping.pieces, mapping.banned_ids
        self.padding_id, self.unknown_id = mapping.padding_id, mapping.unknown_id
        self.start_id, self.end_id = mapping.start_id, mapping.end_id
        self.files = {SOURCE_FILE: source_model, TARGET_FILE: target_model, MAPPING_FILE: _as_json(mapping)}
        self._added_ids = _ids_of(mapping.added_tokens, self.pieces)

        special = {self.pieces[token] for token in (self.padding_id, self.unknown_id, self.end_id)}
        special.update(mapping.language_tokens, filter(UNUSED_PIECE.fullmatch, self.pieces))
        ids = {piece: token for token, piece in enumerate(self.pieces) if piece not in special}
        silent = {*special, *controls, *mapping.special_tokens}
        spellings = ["" if piece in silent else piece.replace(SPACE_MARK, " ") for piece in self.pieces]
        spellings[self.unknown_id] = LOST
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
        model = self._target if target else self._source

        def to_ids(texts: tf.Tensor) -> tf.RaggedTensor:
            if self.mapping.language_tokens:
                pieces = model.tokenize(texts)
            else:
                tags = tf.strings.regex_replace(texts, _LEADING_TAG, r"\1", replace_global=False)
                rest = tf.strings.regex_replace(texts, _LEADING_TAG, r"\2", replace_global=False)
                pieces = tf.concat([_one_or_none(tags, tf.not_equal(tags, "")), model.tokenize(rest)], 1)
            return pieces.with_values(self._ids.lookup(pieces.values))

        return _tokenize_around(self._added_ids, texts, to_ids)

    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        spellings = tf.gather(self._spellings, ids.values)
        texts = tf.strings.unsorted_segment_join(spellings, ids.value_rowids(), ids.nrows())
        return _tidy_spaces(texts, self.mapping.clean_up_spaces)

    def with_characters(self, characters: Sequence[str]) -> "MappedPieces":
        """The new pieces come last, or before the language tokens, which M2M-100's tokenizer counts last."""
        mapping, models = self.mapping, [self.files[SOURCE_FILE], self.files[TARGET_FILE]]
        spelt = [each for model in models for each in _normalized(model, characters)]
        new = sorted(set(spelt) - set(self.pieces))
        place = min(_ids_of(mapping.language_tokens, self.pieces).values(), default=len(self.pieces))
        mapping = mapping._replace(
            pieces=[*self.pieces[:place], *new, *self.pieces[place:]],
            banned_ids=[token + len(new) * (token >= place) for token in self.banned_ids],
        )
        source_model, target_model = (_with_characters(model, spelt) for model in models)
        return MappedPieces(source_model, target_model, mapping)


def control_pieces(model: bytes, name: str) -> set[str]:
    """The pieces that stand for no text. Refuses a model whose other pieces do not simply spell theirs."""
    open_sentencepiece(model, name)
    description = ModelProto.FromString(model)
    if description.trainer_spec.byte_fallback:
        raise InputError(f"{name} uses byte_fallback, which a mapped vocabulary does not support.")
    if description.denormalizer_spec.precompiled_charsmap:
        raise InputError(f"{name} has a denormalizer, which a mapped vocabulary does not support.")
    return {piece.piece for piece in description.pieces if piece.type == piece.CONTROL}


# What the kinds share.

_SPACES = r"[\pZ\t-\r\x{1c}-\x{1f}\x{85}]+"
_CLEAN_UP = ((r" ([.?!,])", r"\1"), (" ' ", "'"), (r" (n't|'m|'s|'ve|'re)", r"\1"))


def open_sentencepiece(model: bytes, name: str = MODEL_FILE) -> sentencepiece.SentencePieceProcessor:
    """`name` is the file that a refusal names."""
    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
        processor.encode("".join(_pieces_of(processor)[:100]))  # Some damage shows only in use.
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} is not a SentencePiece model, or is damaged.") from error
    return processor


def unused_pieces(first_id: int, vocabulary_size: int) -> list[str]:
    """Names for the ids that a model has beyond those of its tokenizer."""
    return [f"<unused_{token}>" for token in range(first_id, vocabulary_size)]


def _pieces_of(processor: sentencepiece.SentencePieceProcessor) -> list[str]:
    return processor.id_to_piece(list(range(processor.vocab_size())))


def _ids_of(wanted: Iterable[str], pieces: Sequence[str]) -> dict[str, int]:
    chosen = set(wanted)
    return {piece: token for token, piece in enumerate(pieces) if piece in chosen}


def _as_json(fields: PieceRoles | PieceMapping) -> bytes:
    """An empty optional field is left out, because a run identifies its vocabulary by these bytes."""
    optional = type(fields)._field_defaults
    given = {name: value for name, value in fields._asdict().items() if value or name not in optional}
    return json.dumps(given).encode()


def _with_characters(model: bytes, characters: Iterable[str]) -> bytes:
    """The model with a piece for each of the characters that has none.

    They are ordinary pieces, so they may stand in the middle of a word. They get the lowest score that the
    model has, so it still prefers a longer piece that holds the character.
    """
    description = ModelProto.FromString(model)
    lowest = min(piece.score for piece in description.pieces)
    for character in sorted(_normalized(model, characters) - {piece.piece for piece in description.pieces}):
        description.pieces.add(piece=character, score=lowest)
    return description.SerializeToString()


def _normalized(model: bytes, characters: Iterable[str]) -> set[str]:
    """The characters that the model's normaliser makes of these."""
    processor = open_sentencepiece(model)
    return set("".join(map(processor.normalize, characters))) - {SPACE_MARK}


def _tokenize_around(
    added_ids: Mapping[str, int], texts: tf.Tensor, tokenize: Callable[[tf.Tensor], tf.RaggedTensor]
) -> tf.RaggedTensor:
    """Give each added token its id, and `tokenize` the parts between them, as `transformers` does.

    With the added token `<br>`, "up<br>down" becomes `▁up`, `<br>` and `▁down`.
    """
    if not added_ids:
        return tokenize(texts)
    added_ids = {unicodedata.normalize("NFC", piece): token for piece, token in added_ids.items()}
    longest_first = "|".join(map(re.escape, sorted(added_ids, key=len, reverse=True)))
    texts = tensorflow_text.normalize_utf8(texts, "NFC")
    parts, owners = split(tf.strings.regex_replace(texts, longest_first, rf"{CUT}\0{CUT}"))
    places = look_up(tf.constant(list(added_ids)), parts)
    is_added = places < len(added_ids)
    added = _one_or_none(tf.gather([*added_ids.values(), 0], places), is_added)
    ids = tf.concat([added, tokenize(tf.where(is_added, "", parts))], 1)
    lengths = tf.math.unsorted_segment_sum(ids.row_lengths(), owners, tf.size(texts))
    return tf.RaggedTensor.from_row_lengths(ids.values, lengths, validate=False)


def _one_or_none(values: tf.Tensor, is_kept: tf.Tensor) -> tf.RaggedTensor:
    """A row for each value, which holds the value if it is kept."""
    counts = tf.cast(is_kept, tf.int64)
    return tf.RaggedTensor.from_row_lengths(select(values, is_kept), counts, validate=False)


def _tidy_spaces(texts: tf.Tensor, clean_up: bool) -> tf.Tensor:
    """Strip the ends. With `clean_up`, also do what Hugging Face's `clean_up_tokenization_spaces` does."""
    return rewrite(texts, ((f"^{_SPACES}|{_SPACES}$", ""), *(_CLEAN_UP if clean_up else ())))
