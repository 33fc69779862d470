from collections.abc import Callable

import numpy as np
import pytest

from keras_transformer.plots.attention import Attention


def generate(source: list[str], target: list[str], heads: int = 4) -> Attention:
    """Random weights whose rows sum to one, for three encoder layers and two decoder layers."""
    random = np.random.default_rng(0)

    def weights(layers: int, allowed: np.ndarray) -> np.ndarray:
        scores = random.uniform(0.2, 1, (layers, heads, *allowed.shape)) * allowed
        return (scores / scores.sum(axis=-1, keepdims=True)).astype(np.float32)

    sources, targets = len(source) + 1, len(target) + 1
    return Attention(
        "".join(target).strip(),
        [*source, "</s>"],
        [*target, "</s>"],
        encoder=weights(3, np.ones((sources, sources))),
        decoder=weights(2, np.tri(targets)),
        cross=weights(2, np.ones((targets, sources))),
    )


@pytest.fixture
def make_attention() -> Callable[..., Attention]:
    return generate


@pytest.fixture
def attention() -> Attention:
    return generate([" A", " skate", "boarder", " jumps", "."], [" Ein", " Skater", " springt", "."])
