"""Answer questions about a passage, with the package's layers and Keras's functional API.

The task is generated. A passage lists what someone does, and a question asks for one of the events:

    mia visits oslo , buys tea , meets ben , visits rome , meets eva , visits lima , buys figs .
    which city is second ?        rome

A model that only pools each text's embeddings knows which words occur, but not in what order.
"""

import argparse
import itertools
import random

import keras
import numpy as np

from keras_transformer import tune_process
from keras_transformer.layers import Encoder, MultiHeadAttention, Residual, SinusoidalPositionalEmbedding

EVENTS = {
    ("visits", "city"): ["bern", "cairo", "delhi", "kyoto", "lima", "oslo", "paris", "rome"],
    ("meets", "friend"): ["anna", "ben", "eva", "finn", "lena", "noah", "omar", "zoe"],
    ("buys", "food"): ["bread", "cheese", "eggs", "figs", "honey", "nuts", "rice", "tea"],
}
RANKS = {"first": 0, "second": 1, "last": -1}
WORDS = [
    "<padding>",
    "mia",
    ",",
    ".",
    "which",
    "is",
    "?",
    *RANKS,
    *itertools.chain(*EVENTS, *EVENTS.values()),
]
HIDDEN_DIM, NUM_HEADS, BATCH_SIZE = 32, 4, 50

Example = tuple[str, str, str]


def generate(count: int, seed: int = 0) -> list[Example]:
    """Generated (passage, question, answer) triples. No passage occurs twice."""
    generator = random.Random(seed)
    examples: dict[str, Example] = {}
    while len(examples) < count:
        events = [
            (verb, kind, name)
            for (verb, kind), names in EVENTS.items()
            for name in generator.sample(names, generator.randint(2, 3))
        ]
        generator.shuffle(events)
        passage = "mia " + " , ".join(f"{verb} {name}" for verb, _, name in events) + " ."
        (_, asked), rank = generator.choice(list(EVENTS)), generator.choice(list(RANKS))
        answer = [name for _, kind, name in events if kind == asked][RANKS[rank]]
        examples[passage] = (passage, f"which {asked} is {rank} ?", answer)
    return generator.sample(list(examples.values()), count)


def as_ids(texts: tuple[str, ...]) -> np.ndarray:
    rows = [[WORDS.index(word) for word in text.split()] for text in texts]
    return keras.utils.pad_sequences(rows, padding="post")


def as_arrays(examples: list[Example]) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    passages, questions, answers = map(as_ids, zip(*examples, strict=True))
    return (passages, questions), answers[:, 0]


def attentive_reader() -> keras.Model:
    """No mask is passed by hand: the embedding makes them, and Keras carries them as far as the pooling."""
    passage_ids, question_ids = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    embed = SinusoidalPositionalEmbedding(len(WORDS), HIDDEN_DIM)
    options: dict = {"num_heads": NUM_HEADS, "intermediate_dim": 64, "dropout": 0.0, "normalize_first": True}

    passage = Encoder(num_layers=2, **options)(embed(passage_ids))
    question = Encoder(num_layers=1, **options)(embed(question_ids))
    look_up = Residual(MultiHeadAttention(NUM_HEADS, HIDDEN_DIM // NUM_HEADS), dropout=0.0)
    found = keras.layers.GlobalAveragePooling1D()(look_up(question, passage))
    return keras.Model((passage_ids, question_ids), answer_logits(found))


def pooling_baseline() -> keras.Model:
    passage_ids, question_ids = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    embed = SinusoidalPositionalEmbedding(len(WORDS), HIDDEN_DIM)
    pooled = [keras.layers.GlobalAveragePooling1D()(embed(ids)) for ids in (passage_ids, question_ids)]
    return keras.Model((passage_ids, question_ids), answer_logits(keras.layers.Concatenate()(pooled)))


def answer_logits(features: keras.KerasTensor) -> keras.KerasTensor:
    return keras.layers.Dense(len(WORDS))(keras.layers.Dense(128, "relu")(features))


def held_out_accuracy(model: keras.Model, training: list[Example], held_out: list[Example]) -> float:
    """Train for one pass, then measure."""
    steps = len(training) // BATCH_SIZE
    warmup = steps // 10
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup, warmup_target=0.005, warmup_steps=warmup
    )
    model.compile(
        keras.optimizers.Adam(rate, beta_2=0.98, global_clipnorm=1.0),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
        jit_compile=True,
    )
    model.fit(*as_arrays(training), batch_size=BATCH_SIZE, verbose=0)
    return model.evaluate(*as_arrays(held_out), batch_size=BATCH_SIZE, verbose=0, return_dict=True)[
        "accuracy"
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train a reader and a baseline on a generated task.")
    parser.add_argument("--steps", type=int, default=2000, help="training steps (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    tune_process()
    keras.utils.set_random_seed(options.seed)
    examples = generate(2000 + options.steps * BATCH_SIZE, options.seed)
    held_out, training = examples[:2000], examples[2000:]
    print(f"Accuracy on {len(held_out):,} held-out examples of a generated task:", flush=True)
    for name, model in (("pooled embeddings", pooling_baseline()), ("attention", attentive_reader())):
        print(f"  {name:<18} {held_out_accuracy(model, training, held_out):.1%}", flush=True)


if __name__ == "__main__":
    main()
