"""A generated toy language, and a model small enough to learn it in seconds."""

import random

import keras

from keras_transformer import Transformer

WORDS = {
    "dog": "hund",
    "cat": "katze",
    "bird": "vogel",
    "red": "rot",
    "green": "grün",
    "big": "groß",
    "runs": "rennt",
    "sings": "singt",
    "today": "heute",
    "here": "hier",
}


def toy_translation(source):
    """Word for word: "Red dog runs." is "Rot hund rennt."."""
    return " ".join(WORDS[word] for word in source.lower().rstrip(".").split()).capitalize() + "."


def toy_corpus(size, seed=0):
    generator = random.Random(seed)
    sentences = [generator.sample(list(WORDS), generator.randint(1, 6)) for _ in range(size)]
    sources = [" ".join(words).capitalize() + "." for words in sentences]
    return [(source, toy_translation(source)) for source in sources]


def toy_model(vocabulary_size, seed=0, **options):
    keras.utils.set_random_seed(seed)
    sizes = {"num_layers": 1, "hidden_dim": 32, "num_heads": 2, "intermediate_dim": 64, "dropout": 0.0}
    return Transformer(vocabulary_size, **{**sizes, **options})
