"""From a tab-separated file to a served model, with your own vocabulary, input pipeline, loss and metric.

    python examples/own_pipeline.py pairs.tsv savedmodels/en-de

Each line has a source, a tab and a target. Only the model and the last few lines come from this package.
"""

import argparse
import random
from pathlib import Path

import keras
import tensorflow as tf
import tensorflow_text

from keras_transformer import Tokenizer, Transformer, Translator, evaluate, tune_process

Pair = tuple[str, str]
SIZES = {"num_layers": 2, "hidden_dim": 128, "num_heads": 4, "intermediate_dim": 256, "dropout": 0.1}
MAX_WORDS, MAX_LENGTH, BATCH_SIZE = 5000, 32, 64


def read_pairs(path: Path) -> list[Pair]:
    """Further columns, such as an attribution, are ignored."""
    rows = (line.split("\t") for line in path.read_text("utf-8-sig").split("\n"))
    return [(row[0], row[1]) for row in rows if len(row) > 1 and row[0].strip() and row[1].strip()]


def standardize(texts: tf.Tensor) -> tf.Tensor:
    """Lower case in any script, with each sign of punctuation as a word, except the brackets of [start]."""
    texts = tf.strings.lower(tensorflow_text.normalize_utf8(texts, "NFC"), "utf-8")
    return tf.strings.regex_replace(texts, r"[^\pL\pM\pN\s\[\]'-]", r" \0 ")


def adapted_layer(texts: list[str]) -> keras.layers.TextVectorization:
    layer = keras.layers.TextVectorization(MAX_WORDS, standardize, ragged=True)
    layer.adapt(texts)
    return layer


def with_marks(pairs: list[Pair]) -> tuple[list[str], list[str]]:
    """The sources as they are, and each target between its start and its end token."""
    return [source for source, _ in pairs], [f"[start] {target} [end]" for _, target in pairs]


def make_batches(pairs: list[Pair], source_layer: keras.Layer, target_layer: keras.Layer) -> tf.data.Dataset:
    """Pairs of similar length share a batch, so little of it is padding."""
    sources, targets = map(tf.constant, with_marks(pairs))
    ids = source_layer(sources)[:, :MAX_LENGTH], target_layer(targets)[:, : MAX_LENGTH + 1]

    def as_example(source: tf.Tensor, target: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        return {"source_ids": source, "target_ids": target[:-1]}, target[1:]

    def length(inputs: dict[str, tf.Tensor], labels: tf.Tensor) -> tf.Tensor:
        return tf.maximum(tf.size(inputs["source_ids"]), tf.size(labels))

    examples = tf.data.Dataset.from_tensor_slices(ids).map(as_example).cache().shuffle(len(pairs)).repeat()
    bounds = [MAX_LENGTH // 2 + 1, MAX_LENGTH + 1]
    return examples.bucket_by_sequence_length(
        length, bounds, [BATCH_SIZE] * 3, pad_to_bucket_boundary=True, drop_remainder=True
    ).prefetch(1)


def mean_over_tokens(values: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    is_real = tf.cast(labels != 0, values.dtype)
    return tf.reduce_sum(values * is_real) / tf.reduce_sum(is_real)


def masked_loss(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(labels, tf.int32), logits)
    return mean_over_tokens(losses, labels)


def masked_accuracy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    is_right = tf.argmax(logits, -1) == tf.cast(labels, tf.int64)
    return mean_over_tokens(tf.cast(is_right, tf.float32), labels)


def fit(model: keras.Model, batches: tf.data.Dataset, steps_per_epoch: int, epochs: int) -> None:
    steps = steps_per_epoch * epochs
    warmup = steps // 8
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup, warmup_target=0.003, warmup_steps=warmup
    )
    optimizer = keras.optimizers.Adam(rate, beta_2=0.98, global_clipnorm=1.0)
    model.compile(optimizer, masked_loss, metrics=[masked_accuracy], jit_compile=True)
    model.fit(batches, steps_per_epoch=steps_per_epoch, epochs=epochs, shuffle=False, verbose=2)


def bleu(translator: Translator, pairs: list[Pair]) -> float:
    """Of greedy decoding. The model writes standardized text, so its references are standardized too."""
    sources, targets = zip(*pairs, strict=True)
    references = [" ".join(text.decode().split()) for text in standardize(tf.constant(targets)).numpy()]
    return evaluate(translator, zip(sources, references, strict=True), beam_size=1).bleu


def main(arguments: list[str] | None = None) -> Translator:
    parser = argparse.ArgumentParser(description="Train on a file of pairs, and export a SavedModel.")
    parser.add_argument(
        "pairs", type=Path, help="a UTF-8 file with a source, a tab and a target on each line"
    )
    parser.add_argument("output", type=Path, help="the folder for the SavedModel's versions")
    parser.add_argument("--epochs", type=int, default=10, help="default: %(default)s")
    options = parser.parse_args(arguments)
    pairs = read_pairs(options.pairs)
    if len(pairs) < 2 * BATCH_SIZE:
        parser.error(f"{options.pairs} has {len(pairs)} pairs, but at least {2 * BATCH_SIZE} are needed")

    tune_process()
    keras.utils.set_random_seed(0)
    random.shuffle(pairs)
    count = min(1000, len(pairs) // 10)
    held_out, training = pairs[:count], pairs[count:]
    source_layer, target_layer = map(adapted_layer, with_marks(training))
    model = Transformer(
        source_layer.vocabulary_size(),
        target_vocabulary_size=target_layer.vocabulary_size(),
        normalize_first=True,
        **SIZES,
    )
    fit(
        model, make_batches(training, source_layer, target_layer), len(training) // BATCH_SIZE, options.epochs
    )

    tokenizer = Tokenizer.from_keras(source_layer, target_layer, start_token="[start]", end_token="[end]")
    translator = Translator(model, tokenizer)
    print(f"BLEU on {count:,} held-out pairs: {bleu(translator, held_out):.1f}")
    print(f"Wrote {translator.export(options.output)}")
    return translator


if __name__ == "__main__":
    main()
