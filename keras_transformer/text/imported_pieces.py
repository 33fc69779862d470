"""T5's kind of vocabulary: one SentencePiece model, with special tokens that the model's settings name."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import sentencepiece
import tensorflow as tf
import tensorflow_text

from keras_transformer.errors import InputError
from keras_transformer.text.joint_pieces import MODEL_FILE
from keras_transformer.text.mapped_pieces import tidy_spaces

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
