"""Reading the attention weights off a model."""

import codecs
import functools
import re

import numpy as np
import tensorflow as tf

from keras_transformer.engines.row_options import RowOptions
from keras_transformer.engines.text_graph import Job, TextGraph
from keras_transformer.errors import require
from keras_transformer.layers import Residual
from keras_transformer.layers.cache import record_attention
from keras_transformer.model import Transformer
from keras_transformer.options.search import SearchOptions
from keras_transformer.plots.attention import Attention
from keras_transformer.plots.view import KINDS
from keras_transformer.search.step import NO_TOKEN
from keras_transformer.text.sentences import join_sentences
from keras_transformer.text.tokenizer import Tokenizer, as_strings


def record(graph: TextGraph, model: Transformer, sentence: str, options: SearchOptions) -> Attention:
    """Search as usual, then run the model once more over the result. So the search itself keeps nothing.

    If the search splits the text, so does this: no sentence attends to another.
    """
    rows = RowOptions.of_input(options, [""], 0)
    job = graph.prepare(as_strings([sentence]), rows, tf.range(1), splits_sentences=options.split_sentences)
    parts = [
        _record_one(graph, model, job, tf.constant([index], tf.int32), options.beam_size)
        for index in np.flatnonzero(job.sources.lengths)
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


def _record_one(
    graph: TextGraph, model: Transformer, job: Job, chosen: tf.Tensor, beam_size: int
) -> Attention:
    tokenizer, source_ids = graph.tokenizer, graph.padded_sources(job.sources, chosen)
    finished = graph.search(graph.batch(chosen, job), beam_size, tf.constant(1), graph.search.prepare())
    best = finished.ids[0, 0].numpy()
    target_ids = best[None, best != NO_TOKEN]
    with record_attention() as weights:
        model((source_ids, graph.decoder_inputs(target_ids)))

    def stack(residuals: list[Residual]) -> np.ndarray:
        return np.stack([weights[residual.sublayer][0].numpy() for residual in residuals]).astype(np.float32)

    return Attention(
        graph.texts(target_ids[0], [target_ids.size]).numpy()[0].decode(),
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
