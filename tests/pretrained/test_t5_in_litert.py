"""Google's T5 in LiteRT's int8, against the Keras model. The sentences are our own."""

import numpy as np
import pytest

from keras_transformer import Translator, import_pretrained

pytestmark = pytest.mark.pretrained

PAIRS = [
    ("The central bank raised interest rates.", "Die Zentralbank hat die Zinssätze erhöht."),
    ("A dog runs through the snow.", "Ein Hund läuft durch den Schnee."),
    (
        "About 4,800 people had left the town by six.",
        "Etwa 4.800 Menschen hatten die Stadt bis sechs verlassen.",
    ),
]


def test_int8_keeps_the_probabilities(tmp_path):
    ours = import_pretrained("google-t5/t5-small", source_language="en", target_language="de")
    lite = Translator.load(ours.export(tmp_path / "lite", format="litert", quantization="int8"))
    assert len(lite.model.content) < 65e6
    sources, targets = zip(*PAIRS, strict=True)
    found, expected = (np.array(each.score(sources, targets)) for each in (lite, ours))
    assert (np.abs(found - expected)[:, 0] / expected[:, 1]).max() < 0.05
    assert lite.translate(sources[1:2], protect=False) == list(targets[1:2])
