"""The usual Transformer from Keras's own layers, on length-bucketed batches."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops

from benchmarks.speed import workloads

XLA_WIDTHS = (12, 14, 16, 18, 20, 24, 32)  # XLA compiles each shape, so it gets a few.


def build(size: str) -> keras.Model:
    depth, width, heads, inner, pre_norm = workloads.SIZES[size]
    embedding = layers.ReversibleEmbedding(
        workloads.VOCABULARY_SIZE,
        width,
        embeddings_initializer=keras.initializers.RandomNormal(stddev=width**-0.5),
    )
    table = workloads.position_table(128, width)

    def embed(ids: Any) -> Any:
        add_positions = layers.Lambda(lambda x: x * width**0.5 + tf.constant(table)[: tf.shape(x)[1]])
        return layers.Dropout(workloads.DROPOUT)(add_positions(embedding(ids)))

    def residual(x: Any, sublayer: Callable[[Any], Any]) -> Any:
        norm, dropout = layers.LayerNormalization(), layers.Dropout(workloads.DROPOUT)
        return x + dropout(sublayer(norm(x))) if pre_norm else norm(x + dropout(sublayer(x)))

    def attend(x: Any, memory: Any = None, **masks: Any) -> Any:
        attention = layers.MultiHeadAttention(heads, width // heads)
        return residual(x, lambda y: attention(y, y if memory is None else memory, **masks))

    def feed_forward(x: Any) -> Any:
        return residual(x, lambda y: layers.Dense(width)(layers.Dense(inner, "relu")(y)))

    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    mask = ops.expand_dims(ops.not_equal(source, 0), 1)
    memory, hidden = embed(source), embed(target)
    for _ in range(depth):
        memory = feed_forward(attend(memory, attention_mask=mask))
    memory = layers.LayerNormalization()(memory) if pre_norm else memory
    for _ in range(depth):
        hidden = feed_forward(attend(attend(hidden, use_causal_mask=True), memory, attention_mask=mask))
    hidden = layers.LayerNormalization()(hidden) if pre_norm else hidden
    return keras.Model((source, target), embedding(hidden, reverse=True))


def smoothed_loss(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    one_hot = tf.one_hot(tf.cast(labels, tf.int32), workloads.VOCABULARY_SIZE)
    return keras.losses.categorical_crossentropy(one_hot, logits, from_logits=True, label_smoothing=0.1)


def train(folder: str, size: str, steps: int, use_xla: bool) -> Callable[[], int]:
    model = build(size)
    model.compile(keras.optimizers.Adam(1e-4, 0.9, 0.98, 1e-9), smoothed_loss, jit_compile=use_xla)
    batches = workloads.bucketed_batches(folder, steps, XLA_WIDTHS if use_xla else ())
    ids = tf.TensorSpec((None, None), tf.int32)
    dataset = tf.data.Dataset.from_generator(
        lambda: (((source, target), labels, labels != 0) for source, target, labels in batches),
        output_signature=((ids, ids), ids, tf.TensorSpec((None, None), tf.float32)),
    )
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread can hold up the end of `fit`.
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(steps)).prefetch(4).with_options(options)

    def work() -> int:
        model.fit(dataset, shuffle=False, verbose=0)
        return sum(int((labels != 0).sum()) for _, _, labels in batches)

    return work
