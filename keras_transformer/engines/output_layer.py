"""A model's projection onto only some tokens of its vocabulary, for a search with a shortlist."""

from collections.abc import Callable

import tensorflow as tf

from keras_transformer.layers.ops import ops
from keras_transformer.model import Transformer
from keras_transformer.model.copies import overridden


def has_stock_output(model: Transformer) -> bool:
    """Whether the logits are the decoder's output times the output matrix, as no subclass has changed it."""
    return not overridden(model, "call", "logits")


def output_layer(model: Transformer, tokens: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    """A function from the decoder's output to the logits of `tokens`. Their rows are gathered here, once."""
    rows = tf.cast(tf.gather(model.output_embeddings, tokens), tf.float32)
    if model.output_embeddings.dtype == "int8":
        rows /= tf.gather(model.source_embedding.embeddings_scale, tokens)[..., None]
    kernel = tf.linalg.matrix_transpose(rows)
    bias = None if model.output_bias is None else tf.gather(model.output_bias, tokens)

    def logits(hidden: tf.Tensor) -> tf.Tensor:
        products = tf.cast(ops().project(hidden, kernel), tf.float32)
        return products if bias is None else products + bias

    return logits
