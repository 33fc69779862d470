"""Our own kind of vocabulary: one SentencePiece model, whose ids are the model's."""

import re
from collections.abc import Sequence

import sentencepiece
import tensorflow as tf
import tensorflow_text
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from keras_transformer.errors import InputError
from keras_transformer.options.languages import LANGUAGE_TAG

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
