"""The paper's Figure 3: lines from one word to every token it attends to, a colour a head."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from keras_transformer.plots.fonts import Lettering
from keras_transformer.plots.view import MUTED_COLOR, TEXT_COLOR, View, head_color

# Everything is placed in inches. Lines run from y = FAN_HEIGHT down to 0, where the swatches begin.
COLUMN_WIDTH = 0.4
FAN_HEIGHT = 2.2
SWATCH_HEIGHT = 0.16
GAP = 0.1
LABEL_ANGLE = 55


def draw_lines(view: View, occurrences: list[range]) -> Figure:
    """Draw a fan from each occurrence of a word, whose weights are the mean over its pieces."""
    heads, queries, keys = view.weights.shape
    lettering = Lettering(view.query_labels + view.key_labels, size=13)
    width = max(5.0, COLUMN_WIDTH * max(queries, keys))
    query_places = (np.arange(queries) + 0.5) * width / queries
    key_places = (np.arange(keys) + 0.5) * width / keys
    floor = -heads * SWATCH_HEIGHT

    rise, run = math.sin(math.radians(LABEL_ANGLE)), math.cos(math.radians(LABEL_ANGLE))
    above, below = lettering.inches(view.query_labels), lettering.inches(view.key_labels)
    left, right = -max(1.2, run * below), width + max(0.5, run * above)
    bottom, top = floor - rise * below - 0.45, FAN_HEIGHT + rise * above + 1.0
    figure = Figure(figsize=(right - left, top - bottom), facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()
    axes.text(width / 2, top - 0.4, view.title, size=15, weight="bold", color=TEXT_COLOR, ha="center")

    fans = np.stack([view.weights[:, pieces].mean(axis=1) for pieces in occurrences])
    fans = fans / fans.max()  # (occurrences, heads, keys)
    for pieces, fan in zip(occurrences, fans, strict=True):
        _draw_fan(axes, query_places[pieces], key_places, fan)
    _draw_swatches(axes, width / keys, fans.max(axis=0))

    slanted = {**lettering.style, "rotation": LABEL_ANGLE, "rotation_mode": "anchor", "va": "center"}
    for query, label in enumerate(lettering.drawable(view.query_labels)):
        text = axes.text(query_places[query], FAN_HEIGHT + 1.5 * GAP, label, **slanted)
        if any(query in pieces for pieces in occurrences):
            text.set_bbox({"boxstyle": "round,pad=0.15", "facecolor": "#ffe9a8", "linewidth": 0})
        else:
            text.set_color(MUTED_COLOR)
    for place, label in zip(key_places, lettering.drawable(view.key_labels), strict=True):
        axes.text(place, floor - GAP, label, ha="right", **slanted)
    return figure


def _draw_fan(axes: Axes, piece_places: np.ndarray, key_places: np.ndarray, strengths: np.ndarray) -> None:
    """Join a word to the keys, strongest line on top. `strengths` is `(heads, keys)`, at most 1."""
    # Heads land side by side, so that one does not hide another.
    shifts = ((np.arange(len(strengths)) + 0.5) / len(strengths) - 0.5) * 0.7 * COLUMN_WIDTH
    origin = (piece_places.mean(), FAN_HEIGHT)
    lines = sorted(np.ndenumerate(strengths), key=lambda line: line[1])
    axes.add_collection(
        LineCollection(
            [[origin, (key_places[key] + shifts[head], GAP / 2)] for (head, key), _ in lines],
            colors=[to_rgba(head_color(head), float(strength)) for (head, _), strength in lines],
            linewidths=[1 + 2.5 * strength for _, strength in lines],
            capstyle="round",
        )
    )
    ends = [piece_places[0] - GAP, piece_places[-1] + GAP]
    axes.plot(ends, [FAN_HEIGHT] * 2, color=TEXT_COLOR, linewidth=4, solid_capstyle="round")


def _draw_swatches(axes: Axes, column_width: float, strengths: np.ndarray) -> None:
    """Repeat the strengths as a table with a row for each head, which is also the legend."""
    for head, row in enumerate(strengths):
        color, y = head_color(head), -(head + 1) * SWATCH_HEIGHT
        axes.text(
            -GAP, y + SWATCH_HEIGHT / 2, f"Head {head + 1}", size=9, color=color, ha="right", va="center"
        )
        for key, strength in enumerate(row):
            fill = to_rgba(color, max(0.04, float(strength)))
            corner = (key * column_width, y)
            axes.add_artist(Rectangle(corner, column_width, SWATCH_HEIGHT, facecolor=fill, edgecolor="white"))
