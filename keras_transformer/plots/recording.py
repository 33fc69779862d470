"""Reading the attention weights off a model."""

import codecs
import functools
import re

import numpy as np
import tensorflow as tf

from keras_transformer.engines.text_graph import TextGraph
from keras_transformer.errors import require
from keras_transformer.layers import Residual
from keras_transformer.layers.recording import record_attention
from keras_transformer.plots.attention import Attention
from keras_transformer.plots.view import KINDS
from keras_transformer.search.beam_search import NO_TOKEN
from keras_transformer.text.sentences import join_sentences
from keras_transformer.text.tokenizer import Tokenizer, as_strings


def record(graph: TextGraph, sentence: str) -> Attention:
    """Search as usual, then run the model once more over the result. So the search itself keeps nothing.

    If the search splits the text, so does this: no sentence attends to another.
    """
    sources, _, _ = graph.sentences(as_strings([sentence]))
    parts = [
        _record_one(graph, graph.padded_sources(sources, [index]))
        for index in np.flatnonzero(sources.lengths)
    ]
    require(parts, "sentence", "a string with text", sentence)
    texts = as_strings([part.translation for part in parts])[:, None]
    joined, _ = join_sentences(texts, tf.zeros(texts.shape), tf.zeros(len(parts), tf.int32))
    return Attention(
        joined.numpy()[0, 0].decode(),
        [token for part in parts for token in part.source_tokens],
        [token for part in parts for token in part.target_tokens],
        *(functools.reduce(_block_diagonal, [getattr(part, kind) for part in parts]) for kind in KINDS),
    )


def _record_one(graph: TextGraph, source_ids: tf.Tensor) -> Attention:
    model, tokenizer = graph.model, graph.tokenizer
    finished = graph.search(source_ids, 1, graph.search.output_kernel())
    best = finished.ids[0, 0].numpy()
    target_ids = best[None, best != NO_TOKEN]
    with record_attention() as weights:
        model((source_ids, graph.decoder_inputs(target_ids)))

    def stack(residuals: list[Residual]) -> np.ndarray:
        return np.stack([weights[residual.sublayer][0].numpy() for residual in residuals]).astype(np.float32)

    return Attention(
        graph.as_text(finished, 1).texts.numpy()[0, 0].decode(),
        readable_tokens(tokenizer, source_ids.numpy()[0].tolist()),
        readable_tokens(tokenizer, target_ids[0].tolist()),
        encoder=stack([block.self_attention for block in model.encoder.blocks]),
        decoder=stack([block.self_attention for block in model.decoder.blocks]),
        cross=stack([block.cross_attention for block in model.decoder.blocks]),
    )


def _block_diagonal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    upper = np.pad(first, [(0, 0), (0, 0), (0, 0), (0, second.shape[3])])
    lower = np.pad(second, [(0, 0), (0, 0), (0, 0), (first.shape[3], 0)])
    return np.concatenate([upper, lower], axis=2)


def readable_tokens(tokenizer: Tokenizer, ids: list[int]) -> list[str]:
    """Each token as text. A character that is split into bytes is shown on its last byte's token."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    tokens = []
    for piece in (tokenizer.pieces[token] for token in ids):
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", piece):
            tokens.append(decoder.decode(bytes.fromhex(byte[1])))
        else:
            tokens.append(piece.replace("\u2581", " "))
    return tokens
