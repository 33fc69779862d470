"""Attention as matplotlib figures: heat maps, and the lines of the paper's Figure 3."""

import contextlib
import functools
import math
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

from keras_transformer.plots.view import MUTED_COLOR, TEXT_COLOR, View, head_color

POINTS_PER_INCH = 72

# Heat maps.

PANEL_GAP = 0.2  # Between panels, in inches.
COLOR_MAP = LinearSegmentedColormap.from_list("weight", ["#f7f9fc", "#8fc1e8", "#2a76c6", "#0b1f55"])


def draw_heat_maps(view: View) -> Figure:
    """Draw a row for each query and a column for each key. All heads share one colour scale."""
    heads, queries, keys = view.weights.shape
    columns = min(heads, max(4, math.ceil(math.sqrt(heads))))
    rows = math.ceil(heads / columns)

    # Sizes are in inches. A panel grows with the sentence to keep its labels legible, up to a limit.
    tokens = max(queries, keys)
    cell = min(0.5, float(np.clip(0.13 * tokens, 2.6, 8.0)) / tokens)
    lettering = Lettering(view.query_labels + view.key_labels, size=min(12, 0.8 * cell * POINTS_PER_INCH))
    caption_size = max(12, 3 * cell * min(queries, keys))
    line = 1.8 * caption_size / POINTS_PER_INCH
    width = columns * (keys * cell + PANEL_GAP) + lettering.inches(view.query_labels) + 6 * line
    height = rows * (queries * cell + line + PANEL_GAP) + lettering.inches(view.key_labels) + 4 * line
    layout = ConstrainedLayoutEngine(
        w_pad=PANEL_GAP / 2, h_pad=PANEL_GAP / 2, wspace=0, hspace=0, compress=True
    )
    figure = Figure(figsize=(max(width, 20 * line), height), layout=layout, facecolor="white")

    panels = [figure.add_subplot(rows, columns, head + 1) for head in range(heads)]
    for head, panel in enumerate(panels):
        image = panel.imshow(
            view.weights[head],
            COLOR_MAP,
            vmin=0,
            vmax=view.weights.max(),
            interpolation="none",
            origin="upper",
        )
        panel.set_title(f"Head {head + 1}", size=caption_size, color=TEXT_COLOR)
        panel.set(xticks=[], yticks=[])
        panel.tick_params(length=0)
        panel.spines[:].set_color("#d0d5dd")
        panel.grid(False)
    for panel in panels[::columns]:
        panel.set_yticks(range(queries), lettering.drawable(view.query_labels), **lettering.style)
    for panel in panels[-columns:]:
        panel.set_xticks(range(keys), lettering.drawable(view.key_labels), rotation=90, **lettering.style)

    scale = figure.colorbar(image, ax=panels, shrink=0.8 / math.sqrt(rows), aspect=24, pad=0.015)
    scale.ax.tick_params(length=0, labelsize=0.85 * caption_size, labelcolor=MUTED_COLOR)
    scale.ax.spines[:].set_visible(False)
    figure.suptitle(view.title, size=1.3 * caption_size, weight="bold", color=TEXT_COLOR)
    figure.supylabel(view.captions.queries, size=caption_size, color=MUTED_COLOR)
    figure.supxlabel(view.captions.keys, size=caption_size, color=MUTED_COLOR)
    return figure


# Lines from one word.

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


# Fonts.

# The first comes with matplotlib. After these, every other installed font is tried.
PREFERRED_FAMILIES = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")
CJK_SCRIPTS = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL", "IDEOGRAPHIC", "FULLWIDTH"}


class Lettering:
    """The fonts for a figure's labels, at one size in points."""

    def __init__(self, labels: Iterable[str], size: float) -> None:
        families, missing = _choose_families(frozenset("".join(labels)))
        self.font = font_manager.FontProperties(family=list(families), size=size)
        # Left in place, each missing glyph would draw a warning of its own from matplotlib.
        self.boxes = dict.fromkeys(map(ord, missing), "□")

    @property
    def style(self) -> dict[str, Any]:
        """Keyword arguments for matplotlib's text methods."""
        return {"fontproperties": self.font, "color": TEXT_COLOR, "parse_math": False, "usetex": False}

    def drawable(self, labels: Iterable[str]) -> list[str]:
        """The labels, with a box for each character that no font has."""
        return [label.translate(self.boxes) for label in labels]

    def inches(self, labels: Iterable[str]) -> float:
        """The width of the widest label."""
        measure = functools.partial(text_to_path.get_text_width_height_descent, prop=self.font, ismath=False)
        return max(measure(label)[0] for label in self.drawable(labels)) / POINTS_PER_INCH


@functools.cache
def _choose_families(characters: frozenset[str]) -> tuple[tuple[str, ...], frozenset[str]]:
    """The families that cover `characters`, and the characters left over, of which it warns once."""
    families: list[str] = []
    missing = characters
    for family, path in _installed_fonts():
        try:
            font = font_manager.get_font(path)
        except (OSError, RuntimeError):  # Removed since matplotlib listed it.
            continue
        found = {character for character in missing if font.get_char_index(ord(character))}
        if found or not families:
            families.append(family)
            missing -= found
        if not missing:
            return tuple(families), missing
    advice = " and ".join(sorted({_font_to_install(character) for character in missing}))
    warnings.warn(
        f"No installed font can draw {''.join(sorted(missing))!r}, so the picture shows boxes. "
        f"Install {advice}, or save as .html, which uses the browser's fonts.",
        stacklevel=1,
    )
    return tuple(families), missing


def _installed_fonts() -> Iterator[tuple[str, str]]:
    """Yield each family with the file of its regular face, best first."""
    manager = font_manager.fontManager
    yield from _by_preference(manager.ttflist)
    # matplotlib lists the fonts once and keeps that list on disk, so it misses any installed later.
    known = len(manager.ttflist)
    for path in sorted(set(font_manager.findSystemFonts()) - {entry.fname for entry in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError):  # Bitmap fonts, such as colour emoji.
            manager.addfont(path)
    yield from _by_preference(manager.ttflist[known:])


def _by_preference(entries: list[font_manager.FontEntry]) -> Iterable[tuple[str, str]]:
    def rank(entry: font_manager.FontEntry) -> tuple[int, bool, str, bool, bool]:
        order = [*PREFERRED_FAMILIES, entry.name].index(entry.name)
        return order, "Sans" not in entry.name, entry.name, entry.weight != 400, entry.stretch != "normal"

    paths: dict[str, str] = {}
    for entry in sorted(entries, key=rank):
        # A "last resort" font claims every character, but holds only placeholders.
        if entry.style == "normal" and "lastresort" not in entry.name.lower().replace(" ", ""):
            paths.setdefault(entry.name, entry.fname)
    return paths.items()


def _font_to_install(character: str) -> str:
    script = unicodedata.name(character, "").partition(" ")[0]
    if script in CJK_SCRIPTS:
        return "Noto Sans CJK (Debian and Ubuntu: fonts-noto-cjk)"
    if unicodedata.category(character) == "So":
        return "Symbola (Debian and Ubuntu: fonts-symbola)"
    return "Noto Sans for that script (Debian and Ubuntu: fonts-noto-core)"
