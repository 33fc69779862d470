"""The model in `savedmodels/` is a released export, so every later release must read it alike."""

from pathlib import Path

import tensorflow as tf

from keras_transformer import Translator

FOLDER = Path(__file__).parent.parent / "savedmodels" / "multi30k-en-de"
# The sentences are our own, and the translations are the model's.
PINNED = {
    "A dog runs through the snow.": "Ein Hund rennt durch den Schnee.",
    "Two children are building a tower of red blocks.": "Zwei Kinder bauen einen Turm mit roten Blöcken.",
    "A little girl in a red dress is feeding the ducks. A dog runs through the snow.": (
        "Ein kleines Mädchen in einem roten Kleid füttert die Enten. Ein Hund rennt durch den Schnee."
    ),
}


def test_the_rebuilt_model_translates_as_it_did():
    translator = Translator.load(FOLDER)
    assert translator.translate(PINNED) == list(PINNED.values())
    assert translator.model.count_params() <= 3_000_000


def test_the_stored_graph_translates_as_it_did():
    outputs = tf.saved_model.load(FOLDER / "1").translate(list(PINNED))
    assert [text.decode() for text in outputs["translation"].numpy()] == list(PINNED.values())


def test_it_is_small_enough_for_a_clone():
    assert sum(path.stat().st_size for path in FOLDER.rglob("*")) <= 15_000_000
