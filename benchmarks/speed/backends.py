"""The three backends side by side: training against KerasHub, fused attention, and one epoch of Multi30k."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.contest import Contender, contest
from benchmarks.speed.workloads import DROPOUT, SIZES, VOCABULARY_SIZE

BACKENDS = ("tensorflow", "jax", "torch")
ROWS, LENGTH, STEPS, ROUNDS = 64, 25, 5, 3
ATTENTION_SHAPES = {"sentences": (ROWS, 4, LENGTH, 32), "paragraphs": (4, 8, 400, 64)}

# These functions run in the contenders' processes, each of which imports Keras with its own backend.


def _ours() -> Any:
    from keras_transformer import Transformer

    # KerasHub's rate of dropout holds for the attention weights too.
    model = Transformer.from_preset("tiny", VOCABULARY_SIZE, attention_dropout=DROPOUT, recipe="paper")
    model.compile()
    return model


def _keras_hub(use_xla: bool) -> Any:
    import keras
    from keras.src import backend

    for name in ("get_keras_mask", "set_keras_mask"):  # KerasHub 0.32 expects these here.
        setattr(backend, name, getattr(backend.common, name))
    from keras_hub import layers

    depth, width, heads, inner, pre_norm = SIZES["tiny"]
    embedding = keras.layers.ReversibleEmbedding(VOCABULARY_SIZE, width, mask_zero=True)

    def stack(kind: type, ids: Any, *memory: Any) -> Any:
        hidden = embedding(ids) * width**0.5
        hidden = keras.layers.Dropout(DROPOUT)(hidden + layers.SinePositionEncoding()(hidden))
        for _ in range(depth):
            hidden = kind(inner, heads, DROPOUT, normalize_first=pre_norm)(hidden, *memory)
        return keras.layers.LayerNormalization()(hidden)

    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    hidden = stack(layers.TransformerDecoder, target, stack(layers.TransformerEncoder, source))
    model = keras.Model((source, target), embedding(hidden, reverse=True))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-4, 0.9, 0.98, 1e-9), loss, jit_compile=use_xla)
    return model


def train(peer_uses_xla: bool | None = None) -> Callable[[], int]:
    """Both sides get the same batches, which have one shape and no padding."""
    model = _ours() if peer_uses_xla is None else _keras_hub(peer_uses_xla)
    source, target, labels = np.random.default_rng(0).integers(1, VOCABULARY_SIZE, (3, ROWS, LENGTH), "int32")

    def work() -> int:
        for _ in range(STEPS):
            model.train_on_batch((source, target), labels)
        return STEPS * labels.size

    return work


def attend(shape: list[int], is_fused: bool) -> Callable[[], int]:
    """Causal attention and its gradients, from and to the layout that the projections have."""
    from keras import ops

    from keras_transformer.layers.attention import fused_attention, scaled_dot_product_attention
    from keras_transformer.tensors import BACKEND

    batch, heads, length, width = shape
    arrays = np.random.default_rng(0).normal(size=(4, batch, length, heads, width)).astype("float32")
    inputs = [*map(ops.convert_to_tensor, (*arrays, np.tile(np.tri(length, dtype=bool), (batch, 1, 1, 1))))]

    def total(query: Any, key: Any, value: Any, upstream: Any, mask: Any) -> Any:
        split = (ops.swapaxes(each, 1, 2) for each in (query, key, value))
        outputs = (fused_attention if is_fused else scaled_dot_product_attention)(*split, mask)
        return ops.sum(ops.swapaxes(outputs, 1, 2) * upstream)

    gradients = ops.grad(total, argnums=(0, 1, 2))
    if BACKEND == "jax":
        import jax

        gradients = jax.jit(gradients)
    elif BACKEND == "tensorflow":
        import tensorflow as tf

        gradients = tf.function(gradients, jit_compile=True, autograph=False)
    calls = max(3, 2000 // length)
    return lambda: len([ops.convert_to_numpy(gradients(*inputs)[0][0, 0]) for _ in range(calls)])


def learn(multi30k: str | None, folder: str) -> Callable[[], float]:
    """The validation loss after one epoch. The first backend to run leaves its vocabulary for the others."""
    import keras

    from keras_transformer import Tokenizer, Transformer, load_multi30k, make_dataset

    corpora = load_multi30k(multi30k)
    if not any(Path(folder).iterdir()):
        Tokenizer.train(corpora.train, 4000).save(folder)
    tokenizer = Tokenizer.load(folder)
    keras.utils.set_random_seed(0)
    model = Transformer.from_preset("mini", tokenizer.vocabulary_size, num_layers=2, num_decoder_layers=1)
    train, valid = (make_dataset(corpus, tokenizer) for corpus in (corpora.train, corpora.valid))
    return lambda: model.fit(train, validation_data=valid, verbose=0).history["val_loss"][0]


def _measure(part: str, backend: str, multi30k: str | None, folder: str) -> dict[str, float]:
    def contender(name: str, function: str, **settings: Any) -> Contender:
        return Contender(name, f"backends.{function}", {"KERAS_BACKEND": backend}, **settings)

    if part == "epoch":
        reply = (learner := contender(backend, "learn", multi30k=multi30k, folder=folder)).run()
        learner.close()
        return {"validation loss": reply["done"], "CPU seconds": reply["cpu_seconds"]}
    if part == "training":
        forms = {"tensorflow": (False, True), "jax": (True,), "torch": (False,)}[backend]
        contenders = [contender("ours", "train")]
        contenders += [contender(f"KerasHub, XLA {xla}", "train", peer_uses_xla=xla) for xla in forms]
    else:
        contenders = [
            contender(f"{name}, fused {is_fused}", "attend", shape=shape, is_fused=is_fused)
            for name, shape in ATTENTION_SHAPES.items()
            for is_fused in (False, True)
        ]
    for each in contenders:  # This round compiles.
        each.run()
    return {row["name"]: row["median"] for row in contest(contenders, ROUNDS)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=("training", "attention", "epoch"))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--multi30k", help="a folder with the corpus, which is otherwise downloaded")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.parts:
            for each_backend in arguments.backends:
                results = _measure(name, each_backend, arguments.multi30k, temporary)
                print(json.dumps({"part": name, "backend": each_backend, **results}), flush=True)
