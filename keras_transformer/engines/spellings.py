"""What each token spells, for the rules and the prefixes that work on text."""

import re
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.search import StopLoops
from keras_transformer.text.joint_pieces import SPACE_MARK
from keras_transformer.text.tokenizer import Tokenizer


class Spellings(NamedTuple):
    """Each field is `(vocabulary_size,)`."""

    texts: tf.Tensor  # As bytes, with a space before a new word. Special tokens spell nothing.
    kinds: tf.Tensor  # For `StopLoops`.

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Spellings":
        texts = [_spelling(piece) for piece in tokenizer.pieces]
        for token in (tokenizer.padding_id, tokenizer.start_id, tokenizer.unknown_id):
            texts[token] = b""
        # So a translation may end where a prefix still lacks its closing space, but not where it lacks more.
        texts[tokenizer.end_id] = b" \0"
        with tf.init_scope():
            strings = tf.constant(texts)
            return cls(strings, StopLoops.token_kinds(strings))


def _spelling(piece: str) -> bytes:
    if piece.startswith("<") and (special := re.fullmatch(r"<0x(..)>|<unused_\d+>", piece)):
        return bytes.fromhex(special[1] or "")
    return piece.replace(SPACE_MARK, " ").encode()
