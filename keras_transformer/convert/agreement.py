"""The check that an export passes before it is published."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.engines.served_graph import ServedGraph
from keras_transformer.text.tokenizer import as_strings

# Rounding can tip a near tie in a search either way, so a difference must show in both sets.
_SAMPLE_SETS = (
    ("A dog runs.", "", "Zwei <b>Männer</b>. 两个人。"),
    ("Two cats sleep.", " ", "Un <b>café</b> noir. 一只狗。"),
)


def check_agreement(version: Path, graph: ServedGraph, beam_size: int) -> None:
    """Reload `version`, and raise unless every signature answers as `graph`, with its Keras model, does."""
    with tf.device("CPU:0"):  # A GPU may multiply in TF32, whose rounding exceeds the tolerance.
        loaded = tf.saved_model.load(str(version))
        for samples in _SAMPLE_SETS:
            if not (differing := _differing(loaded.signatures, graph, beam_size, samples)):
                return
    raise RuntimeError(
        f"The reloaded export disagrees with the Keras model in {', '.join(differing)}, "
        "so it was not published."
    )


def _differing(
    signatures: Mapping[str, Any], graph: ServedGraph, beam_size: int, samples: Sequence[str]
) -> list[str]:
    text, target = as_strings(samples), as_strings(samples[::-1])
    # The expected results are computed op by op, so this also checks the tracing and the graph's optimiser.
    texts, scores, truncated = graph.translate(text, beam_size)
    best = {"translation": texts[:, 0], "score": scores[:, 0], "truncated": truncated}
    calls = {
        "serving_default": ({"text": text}, best),
        "translate": ({"text": text}, best),
        "translate_nbest": (
            {"text": text},
            {"translations": texts, "scores": scores, "truncated": truncated},
        ),
        "score": ({"source": text, "target": target}, graph.score(text, target)._asdict()),
    }
    return [
        name for name, (inputs, expected) in calls.items() if not _agree(signatures[name](**inputs), expected)
    ]


def _agree(served: Mapping[str, tf.Tensor], expected: Mapping[str, tf.Tensor]) -> bool:
    return served.keys() == expected.keys() and all(_same(served[name], expected[name]) for name in expected)


def _same(first: tf.Tensor, second: tf.Tensor) -> bool:
    if first.dtype.is_floating and first.shape == second.shape:
        return bool(np.isfinite(first).all() and np.allclose(first, second, rtol=1e-3, atol=1e-3))
    return np.array_equal(first, second)
