"""Our own kind of vocabulary: one SentencePiece model, whose ids are the model's."""

import sentencepiece
import tensorflow as tf
import tensorflow_text

from keras_transformer.errors import InputError

MODEL_FILE = "sentencepiece.model"
SPACE_MARK = "\u2581"
# SentencePiece writes a space as U+2581, so a real one travels as a code point that text never holds.
_STAND_IN = "\ufdd0"


class JointPieces:
    """Text is normalised to NFC and runs of spaces become one. Nothing else changes."""

    def __init__(self, model: bytes) -> None:
        try:
            processor = sentencepiece.SentencePieceProcessor(model_proto=model)
            self.pieces: list[str] = processor.id_to_piece(list(range(processor.vocab_size())))
        except (RuntimeError, TypeError) as error:
            raise InputError("The tokenizer's SentencePiece model is damaged.") from error
        self.padding_id: int = processor.pad_id()
        self.unknown_id: int = processor.unk_id()
        self.start_id: int = processor.bos_id()
        self.end_id: int = processor.eos_id()
        if min(self.padding_id, self.start_id, self.end_id) < 0:
            raise InputError("The tokenizer's SentencePiece model lacks a padding, start or end token.")
        self.banned_ids = [self.padding_id, self.unknown_id, self.start_id]
        self.files = {MODEL_FILE: model}
        with tf.init_scope():
            self._sentencepiece = tensorflow_text.SentencepieceTokenizer(model)
        self.resources: list[object] = [self._sentencepiece]

    def tokenize(self, texts: tf.Tensor, target: bool) -> tf.RaggedTensor:
        texts = tensorflow_text.normalize_utf8(texts, "NFC")
        return self._sentencepiece.tokenize(tf.strings.regex_replace(texts, SPACE_MARK, _STAND_IN))

    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        return tf.strings.regex_replace(self._sentencepiece.detokenize(ids), _STAND_IN, SPACE_MARK)
