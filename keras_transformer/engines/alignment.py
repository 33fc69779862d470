"""Which source words each word of a translation attends to."""

import functools
import re

import numpy as np
import tensorflow as tf

from keras_transformer.engines.text_graph import TextGraph
from keras_transformer.layers.recording import record_attention
from keras_transformer.text.joint_pieces import SPACE_MARK

_MAX_TOKENS = 256  # Words beyond this many tokens get no attention, and are placed by their order.


class Aligner:
    """Runs the model over one pair, and averages the cross-attention of the upper layers."""

    def __init__(self, graph: TextGraph) -> None:
        self._graph = graph

    @functools.cached_property
    def _token_sizes(self) -> np.ndarray:
        """The bytes of text in each token. Ordinary sentences never need them."""
        sizes = [
            1 if re.fullmatch("<0x..>|<unk>", piece) else len(piece.replace(SPACE_MARK, "").encode())
            for piece in self._graph.tokenizer.pieces
        ]
        return np.array(sizes, np.float32)

    def __call__(self, source_words: tf.Tensor, target_words: tf.Tensor) -> tf.Tensor:
        """`(source words, target words)`, for words that each begin with the space before them."""
        graph, model, first = self._graph, self._graph.model, tf.constant([0])
        sources, source_overlaps = self._tokens(source_words, False)
        targets, target_overlaps = self._tokens(target_words, True)
        with record_attention() as recorded:
            model((graph.padded_sources(sources, first), graph.decoder_inputs(graph.padded(targets, first))))
        blocks = model.decoder.blocks
        layers = [block.cross_attention.sublayer for block in blocks[len(blocks) // 3 :]]
        weights = [recorded[layer] for layer in layers if layer in recorded]
        if not weights:  # A subclass may attend in a way of its own.
            return tf.zeros((tf.size(source_words), tf.size(target_words)))
        # The task prefix and the end tokens belong to no word.
        mean = tf.reduce_mean(tf.cast(tf.concat(weights, 1)[0], tf.float32), 0)
        attention = mean[:-1, len(graph.tokenizer.prefix_ids) : -1]
        return tf.matmul(
            tf.matmul(source_overlaps, attention, transpose_b=True), target_overlaps, transpose_b=True
        )

    def _tokens(self, words: tf.Tensor, target: bool) -> tuple:
        """The tokens of a sentence, and `(words, tokens)`: the share of each token that lies in each word."""
        tokens, _ = self._graph.tokenize(tf.strings.strip(tf.strings.reduce_join(words))[None], target)
        sizes = tf.gather(self._token_sizes, tokens.ids[:-1])
        length = tf.minimum(tokens.lengths[0], _MAX_TOKENS)
        token_starts, token_ends = (bounds[:length] for bounds in _bounds(sizes))
        word_starts, word_ends = _bounds(tf.cast(tf.strings.length(tf.strings.strip(words)), tf.float32))
        overlaps = tf.minimum(word_ends[:, None], token_ends) - tf.maximum(word_starts[:, None], token_starts)
        return tokens._replace(lengths=length[None]), tf.nn.relu(overlaps) / tf.maximum(
            token_ends - token_starts, 1e-9
        )


def _bounds(sizes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Where each part starts and ends, as shares of the whole, since a tokenizer may rewrite characters."""
    total = tf.maximum(tf.reduce_sum(sizes), 1.0)
    return tf.cumsum(sizes, exclusive=True) / total, tf.cumsum(sizes) / total
