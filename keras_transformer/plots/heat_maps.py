"""Heat maps of one layer, a panel a head."""

import math

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from keras_transformer.plots.fonts import POINTS_PER_INCH, Lettering
from keras_transformer.plots.view import MUTED_COLOR, TEXT_COLOR, View

PADDING = 0.2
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
    width = columns * (keys * cell + PADDING) + lettering.inches(view.query_labels) + 6 * line
    height = rows * (queries * cell + line + PADDING) + lettering.inches(view.key_labels) + 4 * line
    layout = ConstrainedLayoutEngine(w_pad=PADDING / 2, h_pad=PADDING / 2, wspace=0, hspace=0, compress=True)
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
