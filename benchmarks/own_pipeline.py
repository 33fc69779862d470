"""`examples/own_pipeline.py` on Multi30k, with our `Transformer` and with the same model in stock layers.

    python benchmarks/own_pipeline.py data/multi30k

Both get the example's vocabularies, batches, loss and optimizer, and are scored greedily on test2016.
"""

import argparse
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_transformer import Tokenizer, Transformer, Translator, load_multi30k, tune_process

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "own_pipeline.py"))
SIZES = EXAMPLE["SIZES"]


def ours(source_size: int, target_size: int) -> keras.Model:
    return Transformer(source_size, target_vocabulary_size=target_size, normalize_first=True, **SIZES)


def stock(source_size: int, target_size: int) -> keras.Model:
    """Like ours, it has pre-norm, sinusoids, scaled embeddings, and its output tied to the target table."""
    width, heads, rate = SIZES["hidden_dim"], SIZES["num_heads"], SIZES["dropout"]
    angles = np.arange(128)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    sinusoids = ops.convert_to_tensor(np.concatenate([np.sin(angles), np.cos(angles)], 1), "float32")

    def table(size: int) -> keras.Layer:
        normal = keras.initializers.RandomNormal(stddev=width**-0.5)
        return layers.ReversibleEmbedding(size, width, embeddings_initializer=normal)

    def with_positions(embeddings: Any) -> Any:
        add = layers.Lambda(lambda x: x * width**0.5 + sinusoids[: ops.shape(x)[1]], (None, width))
        return layers.Dropout(rate)(add(embeddings))

    def residual(x: Any, sublayer: Callable[[Any], Any]) -> Any:
        return x + layers.Dropout(rate)(sublayer(layers.LayerNormalization(epsilon=1e-5)(x)))

    def attend(x: Any, memory: Any = None, **masks: Any) -> Any:
        attention = layers.MultiHeadAttention(heads, width // heads)
        return residual(x, lambda y: attention(y, y if memory is None else memory, **masks))

    def feed_forward(x: Any) -> Any:
        return residual(x, lambda y: layers.Dense(width)(layers.Dense(SIZES["intermediate_dim"], "relu")(y)))

    inputs = {name: keras.Input((None,), dtype="int64", name=name) for name in ("source_ids", "target_ids")}
    mask, target_table = ops.expand_dims(ops.not_equal(inputs["source_ids"], 0), 1), table(target_size)
    memory = with_positions(table(source_size)(inputs["source_ids"]))
    for _ in range(SIZES["num_layers"]):
        memory = feed_forward(attend(memory, attention_mask=mask))
    memory, hidden = layers.LayerNormalization()(memory), with_positions(target_table(inputs["target_ids"]))
    for _ in range(SIZES["num_layers"]):
        hidden = feed_forward(attend(attend(hidden, use_causal_mask=True), memory, attention_mask=mask))
    return keras.Model(inputs, target_table(layers.LayerNormalization()(hidden), reverse=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="Multi30k's files, which are downloaded if they are not there")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--models", nargs="+", default=["ours", "stock"], choices=["ours", "stock"])
    arguments = parser.parse_args()
    tune_process()
    training, _, test = map(list, load_multi30k(arguments.folder))
    vocabularies = list(map(EXAMPLE["adapted_layer"], EXAMPLE["with_marks"](training)))
    tokenizer = Tokenizer.from_keras(*vocabularies)

    for name in arguments.models:
        keras.utils.set_random_seed(0)
        model = {"ours": ours, "stock": stock}[name](
            tokenizer.vocabulary_size, tokenizer.target_vocabulary_size
        )
        batches, started = EXAMPLE["make_batches"](training, *vocabularies), time.process_time()
        EXAMPLE["fit"](model, batches, len(training) // EXAMPLE["BATCH_SIZE"], arguments.epochs)
        print(f"{name}: {model.count_params():,} parameters, {time.process_time() - started:.0f} CPU seconds")
        translator = Translator(model, tokenizer)
        for protect in (False, True):
            translator.options = translator.options.replace(protect=protect)
            print(f"{name}: BLEU {EXAMPLE['bleu'](translator, test):.2f} with {protect=}", flush=True)


if __name__ == "__main__":
    main()
