"""The check that an export passes before it is published."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.convert.signatures import SAMPLES, SIGNATURES, Signature
from keras_transformer.engines.served_graph import ServedGraph
from keras_transformer.text.tokenizer import as_strings


def check_agreement(version: Path, graph: ServedGraph) -> None:
    """Reload `version`, and raise unless every signature answers as `graph`, with its Keras model, does."""
    with tf.device("CPU:0"):  # A GPU may multiply in TF32, whose rounding exceeds the tolerance.
        loaded = tf.saved_model.load(str(version))
        for samples in SAMPLES:
            if not (differing := _differing(loaded.signatures, graph, samples)):
                return
    raise RuntimeError(
        f"The reloaded export disagrees with the Keras model in {', '.join(differing)}, "
        "so it was not published."
    )


def _differing(
    loaded: Mapping[str, Any], graph: ServedGraph, samples: Mapping[str, Sequence[str]]
) -> list[str]:
    def inputs(signature: Signature) -> dict[str, tf.Tensor]:
        return {name: as_strings(samples[name]) for name in signature.inputs}

    # The expected results are computed op by op, so this also checks the tracing and the graph's optimiser.
    expected = {each: each(graph, *inputs(each).values()) for each in dict.fromkeys(SIGNATURES.values())}
    return [
        name for name, each in SIGNATURES.items() if not _agree(loaded[name](**inputs(each)), expected[each])
    ]


def _agree(served: Mapping[str, tf.Tensor], expected: Mapping[str, tf.Tensor]) -> bool:
    return served.keys() == expected.keys() and all(_same(served[name], expected[name]) for name in expected)


def _same(first: tf.Tensor, second: tf.Tensor) -> bool:
    if first.dtype.is_floating and first.shape == second.shape:
        return bool(np.isfinite(first).all() and np.allclose(first, second, rtol=1e-3, atol=1e-3))
    return np.array_equal(first, second)
