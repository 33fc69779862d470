"""The work that all contenders share. It is prepared once, in a folder."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed.contest import run_once

# "tiny" stands for the shipped model here.
MODELS = {"tiny": "savedmodels/multi30k-en-de", "t5": "google-t5/t5-small"}
PLAIN_TEXT = {"split_sentences": False, "protect": False}  # The peer does neither.
DEFAULT_TEXT = {"split_sentences": True, "protect": True}
# Each step of protection and verification has work to do in these, so that none is first traced while timed.
HARD_TEXTS = [
    "The bus was late. It had 1,234 seats.",
    "Send <b>the red</b> file to %s at 5 pm.",
    "No no no no.",
]
T5_PREFIX = "translate English to German: "
VOCABULARY_SIZE = 8000
PEER_VOCABULARY_SIZE = 6000  # In the race to a BLEU. It is the size that `train` picks.
DROPOUT = 0.1
BATCH_TOKENS = 1600
SIZES = {  # Layers, width, heads, inner width, pre-norm.
    "tiny": (4, 128, 4, 256, True),
    "base": (6, 512, 8, 2048, False),
}


class Plan(NamedTuple):
    """The folder of the work, and the command line's choices."""

    folder: str
    multi30k: str | None
    news: list[str] | None
    godot: str | None
    engines: list[str]
    rounds: int
    sentences: int
    validation: int

    def count(self, model: str) -> int:
        return self.sentences * (8 if model == "tiny" else 1)

    def prepare(self, job: str, **settings: Any) -> str:
        """The folder that a function of `preparation.py` has filled. It runs only once for these settings."""
        named = {name: value for name, value in settings.items() if name not in ("multi30k", "news", "godot")}
        path = Path(self.folder, label(job, **named))
        partial = path.with_name(f"{path.name}.partial")
        if not path.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            run_once("preparation.run", job=job, output=str(partial), folder=self.folder, **settings)
            partial.rename(path)
        return str(path)

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        """What `compute` gives, which the folder keeps."""
        if not Path(self.folder, f"{name}.json").exists():
            save(self.folder, name, compute())
        return load(self.folder, name)


def label(*words: object, **settings: object) -> str:
    """A name for a file."""
    return re.sub(r"[^\w.]+", "-", f"{words} {sorted(settings.items())}").strip("-")


def pairs(folder: str, model: str, part: str, count: int) -> list[list[str]]:
    return load(folder, f"{model}-{part}")[:count]


def translating(
    translate: Callable[[list[str]], list[str]],
    one_by_one: bool = False,
    shortlisted: bool = False,
    **sample: Any,
) -> Callable[[], list[str]]:
    """A round of translation. A few short sentences warm up every lane first. A shortlist is in the model."""
    sentences = [source for source, _ in pairs(**sample)]
    calls = [[sentence] for sentence in sentences] if one_by_one else [sentences]
    translate(["A dog runs."] * min(len(calls[0]), 4))
    return lambda: [translation for call in calls for translation in translate(call)]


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
