"""Which source words each word of a translation attends to."""

import tensorflow as tf

from keras_transformer.engines.text_graph import TextGraph

_MAX_TOKENS = 256  # Words beyond this many tokens get no attention, and are placed by their order.


class Aligner:
    """Runs the model over one pair, and averages the cross-attention of the upper layers."""

    def __init__(self, graph: TextGraph) -> None:
        self._graph = graph

    def __call__(self, source_words: tf.Tensor, target_words: tf.Tensor) -> tf.Tensor:
        """`(source words, target words)`, for words that each begin with the space before them."""
        graph, first = self._graph, tf.constant([0])
        sources, source_overlaps = self._tokens(source_words, False)
        targets, target_overlaps = self._tokens(target_words, True)
        target_ids = graph.decoder_inputs(graph.padded(targets, first))
        mean = graph.engine.cross_attention(graph.padded_sources(sources, first), target_ids)
        if mean is None:
            return tf.zeros((tf.size(source_words), tf.size(target_words)))
        # The task prefix and the end tokens belong to no word.
        attention = mean[:-1, len(graph.tokenizer.prefix_ids) : -1]
        return tf.matmul(
            tf.matmul(source_overlaps, attention, transpose_b=True), target_overlaps, transpose_b=True
        )

    def _tokens(self, words: tf.Tensor, target: bool) -> tuple:
        """The tokens of a sentence, and `(words, tokens)`: the share of each token that lies in each word."""
        sentence = tf.strings.strip(tf.strings.reduce_join(words))
        tokens, _ = self._graph.tokenize(sentence[None], _MAX_TOKENS, target)
        pieces, length = tf.gather(self._graph.search.spellings.texts, tokens.ids[:-1]), tokens.lengths[0]
        # The unknown token spells nothing, but stands for at least one byte.
        sizes = tf.where(tf.equal(pieces, ""), 1.0, _sizes(pieces))
        token_starts, token_ends = (bounds[:length] for bounds in _bounds(sizes))
        word_starts, word_ends = _bounds(_sizes(words))
        overlaps = tf.minimum(word_ends[:, None], token_ends) - tf.maximum(word_starts[:, None], token_starts)
        return tokens, tf.nn.relu(overlaps) / tf.maximum(token_ends - token_starts, 1e-9)


def _sizes(texts: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(tf.strings.strip(texts)), tf.float32)


def _bounds(sizes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Where each part starts and ends, as shares of the whole, since a tokenizer may rewrite characters."""
    total = tf.maximum(tf.reduce_sum(sizes), 1.0)
    return tf.cumsum(sizes, exclusive=True) / total, tf.cumsum(sizes) / total
