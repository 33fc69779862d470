"""The work that all contenders share. It is prepared once, in a folder."""

import json
from pathlib import Path

import numpy as np

VOCABULARY_SIZE = 8000
BASE_VOCABULARY_SIZE = 32_000
BASE_SENTENCES, BASE_OUTPUT_TOKENS = 64, 30
DROPOUT = 0.1
BATCH_TOKENS = 1600
SIZES = {  # Layers, width, heads, inner width, pre-norm.
    "tiny": (4, 128, 4, 256, True),
    "base": (6, 512, 8, 2048, False),
}


def save(folder: str, name: str, value: object) -> None:
    Path(folder, f"{name}.json").write_text(json.dumps(value))


def load(folder: str, name: str) -> list:
    return json.loads(Path(folder, f"{name}.json").read_text())


def bucketed_batches(folder: str, count: int, widths: tuple[int, ...] = ()) -> list[tuple[np.ndarray, ...]]:
    """`count` batches of (source, decoder input, labels), spread evenly over the corpus sorted by length.

    They have as many real tokens as ours, on both sides. `widths` are the only lengths allowed, for XLA.
    """
    sources, targets, tokens = load(folder, "ids")
    pairs = [([*source, 3], [*target, 3]) for source, target in zip(sources, targets, strict=True)]
    groups: dict[int, list] = {}
    for pair in sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[1]), len(pair[0]))):
        longest = max(map(len, pair))
        groups.setdefault(min((width for width in widths if width >= longest), default=longest), []).append(
            pair
        )
    batches = []
    for width, group in groups.items():
        rows = round(tokens / np.mean([len(target) for _, target in group]))
        for start in range(0, len(group) - rows + 1, rows):
            source, labels = (
                _padded(side, width if widths else 0) for side in zip(*group[start:][:rows], strict=True)
            )
            batches.append((source, np.pad(labels[:, :-1], [(0, 0), (1, 0)], constant_values=2), labels))
    ratio = sum(len(source) for source, _ in pairs) / sum(len(target) for _, target in pairs)

    def skew(batch: tuple[np.ndarray, ...]) -> float:
        return abs(np.count_nonzero(batch[0]) / np.count_nonzero(batch[2]) - ratio)

    parts = np.array_split(range(len(batches)), count)
    return [min((batches[index] for index in part), key=skew) for part in parts]


def _padded(rows: tuple[list[int], ...], width: int) -> np.ndarray:
    width = width or max(map(len, rows))
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int32)


def position_table(length: int, width: int) -> np.ndarray:
    angles = np.arange(length)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(length, width).astype(np.float32)


def forward_operations(size: str, vocabulary_size: int, source_tokens: float, target_tokens: float) -> float:
    """The floating-point operations of the products with weight matrices, for one pass."""
    layers, width, _, inner, _ = SIZES[size]
    block = 6 * width**2 + 2 * width * inner  # A source token also gets each decoder block's key and value.
    return 2 * (layers * block * (source_tokens + target_tokens) + vocabulary_size * width * target_tokens)
