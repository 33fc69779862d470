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


# Four models that between them have every option of the layers away from its default.
VARIANTS = {
    "learned": {"position_encoding": "learned", "max_positions": 40, "key_dim": 6, "value_dim": 10},
    "rotary": {
        **{"position_encoding": "rotary", "normalization": "rms", "normalization_epsilon": 0.01},
        **{"gated": True, "activation": "silu", "use_bias": False, "normalize_first": True},
    },
    "rotary_halves": {
        **{"position_encoding": "rotary", "position_layout": "halves", "rotary_base": 50.0},
        **{"num_heads": 4, "num_key_value_heads": 2, "attention_dropout": 0.2},
    },
    "relative": {
        **{"position_encoding": "relative", "relative_buckets": 8, "relative_max_distance": 6},
        **{"gated": True, "activation": "gelu_tanh", "key_dim": 4},
    },
}


def random_options(seed):
    """A valid combination of the options that stacks and models share."""
    choose = random.Random(seed).choice
    return {
        "position_encoding": ("sinusoidal", "learned", "rotary", "relative")[seed % 4],
        "position_layout": choose(["interleaved", "halves"]),
        "rotary_base": choose([10.0, 10000.0]),
        "relative_buckets": choose([4, 8]),
        "relative_max_distance": choose([5, 9]),
        "normalization": choose(["layer", "rms"]),
        "normalize_first": choose([False, True]),
        "gated": choose([False, True]),
        "activation": choose(["relu", "silu", "gelu"]),
        "use_bias": choose([False, True]),
        "num_heads": 4,
        "num_key_value_heads": choose([None, 1, 2]),
        "key_dim": choose([None, 6]),
        "value_dim": choose([None, 3]),
        "attention_dropout": choose([0.0, 0.5]),
    }
