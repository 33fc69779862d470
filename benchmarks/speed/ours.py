"""This package, as its users run it."""

from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from benchmarks.speed import workloads
from keras_transformer import Tokenizer, Transformer, Translator, make_dataset


def train(folder: str, size: str, steps: int, recipe: str = "paper") -> Callable[[], float]:
    tokenizer = Tokenizer.load(Path(folder, "tokenizer"))
    dataset = make_dataset(workloads.load(folder, "train"), tokenizer, batch_tokens=workloads.BATCH_TOKENS)
    model = Transformer.from_preset(size, tokenizer.vocabulary_size, dropout=workloads.DROPOUT, recipe=recipe)
    model.compile()

    def work() -> float:
        tokens = []
        count = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: tokens.append(model.last_step().tokens)
        )
        model.fit(dataset, steps_per_epoch=steps, callbacks=[count], verbose=0)
        return sum(tokens)

    return work


def translate(folder: str, size: str, one_by_one: int = 0) -> Callable[[], int]:
    translator = Translator.load(Path(folder, f"{size}-savedmodel"))
    sentences = workloads.load(folder, size)
    calls = [[sentence] for sentence in sentences[:one_by_one]] or [sentences]
    return lambda: sum(len(translator.translate_nbest(call, 1)) for call in calls)


def saved_model(folder: str, size: str) -> Callable[[], int]:
    signature = tf.saved_model.load(str(Path(folder, f"{size}-savedmodel", "1"))).signatures["translate"]
    sentences = workloads.load(folder, size)
    return lambda: len(signature(text=tf.constant(sentences))["translation"].numpy())


def matrix_products() -> Callable[[], float]:
    """The machine's ceiling, in floating-point operations."""
    left, right = tf.random.normal((2048, 1024)), tf.random.normal((1024, 2048))
    multiply = tf.function(lambda left, right: left @ right, jit_compile=True)
    return lambda: sum(2 * 1024 * int(tf.size(multiply(left, right))) for _ in range(10))
