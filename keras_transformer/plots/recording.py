"""Reading the attention weights off a model."""

import codecs
import functools
import re

import numpy as np
import tensorflow as tf

from keras_transformer.errors import require
from keras_transformer.layers import Residual
from keras_transformer.layers.cache import record_attention
from keras_transformer.model import Transformer
from keras_transformer.options.search import SearchOptions
from keras_transformer.plots.attention import Attention
from keras_transformer.plots.view import KINDS
from keras_transformer.text.sentences import join_sentences
from keras_transformer.text.tokenizer import Tokenizer, as_strings
from keras_transformer.translation.row_options import RowOptions
from keras_transformer.translation.running import Runner
from keras_transformer.translation.searching import TextModel


def record(text_model: TextModel, model: Transformer, sentence: str, options: SearchOptions) -> Attention:
    """Search as usual, then run the model once more over the result. So the search itself keeps nothing.

    If the search splits the text, so does this: no sentence attends to another.
    """
    texts, rows, one = as_strings([sentence]), RowOptions.of_input(options, [""], 0), tf.constant(1)
    plain = text_model.split(texts, rows, tf.range(1), splits=options.split_sentences)
    sentences, plan = text_model.tokenize(plain, beam_size=options.beam_size)
    runner = Runner(text_model.engine, text_model.machine)
    indices, found = text_model.search(sentences, plan, one, options.beam_size, runner)
    require(len(indices), "sentence", "a string with text", sentence)
    targets, parts = np.split(found.ids, np.cumsum(found.lengths)), []
    for place in np.argsort(indices):
        source_ids = text_model.encoder_inputs(sentences.sources, indices[place : place + 1])
        ending = [] if found.hit_limit[place] else [text_model.tokenizer.end_id]
        parts.append(
            _record_one(text_model, model, source_ids, np.array([[*targets[place], *ending]], np.int32))
        )
    translation = join_sentences(text_model.detokenize(sentences, indices, found, one), plain.rows)
    return Attention(
        translation.texts.numpy()[0, 0].decode(),
        [token for part in parts for token in part.source_tokens],
        [token for part in parts for token in part.target_tokens],
        *(functools.reduce(_block_diagonal, [getattr(part, kind) for part in parts]) for kind in KINDS),
    )


def _record_one(
    text_model: TextModel, model: Transformer, source_ids: tf.Tensor, target_ids: np.ndarray
) -> Attention:
    tokenizer = text_model.tokenizer
    source_ids = source_ids[source_ids != tokenizer.padding_id][None]
    with record_attention() as weights:
        model((source_ids, text_model.decoder_inputs(target_ids)))

    def stack(residuals: list[Residual]) -> np.ndarray:
        return np.stack([weights[residual.sublayer][0].numpy() for residual in residuals]).astype(np.float32)

    return Attention(
        text_model.decode(target_ids[0], [target_ids.size]).numpy()[0].decode(),
        readable_tokens(tokenizer, source_ids.numpy()[0].tolist()),
        readable_tokens(tokenizer, [*tokenizer.start_ids[1:], *target_ids[0].tolist()], target=True),
        encoder=stack([block.self_attention for block in model.encoder.blocks]),
        decoder=stack([block.self_attention for block in model.decoder.blocks]),
        cross=stack([block.cross_attention for block in model.decoder.blocks]),
    )


def _block_diagonal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    upper = np.pad(first, [(0, 0), (0, 0), (0, 0), (0, second.shape[3])])
    lower = np.pad(second, [(0, 0), (0, 0), (0, 0), (first.shape[3], 0)])
    return np.concatenate([upper, lower], axis=2)


def readable_tokens(tokenizer: Tokenizer, ids: list[int], target: bool = False) -> list[str]:
    """Each token as text. A character that is split into bytes is shown on its last byte's token."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    pieces, tokens = tokenizer.marked_pieces(target=target), []
    for piece in (pieces[token] for token in ids):
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", piece):
            tokens.append(decoder.decode(bytes.fromhex(byte[1])))
        else:
            tokens.append(piece.replace("\u2581", " "))
    return tokens
