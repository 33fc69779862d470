"""A figure as the bytes of an image file, or as pixels."""

import io
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def figure_bytes(figure: "Figure", image_format: str = "png", *, dpi: float = 150) -> bytes:
    """Encode a figure as "png" or "svg". An SVG holds its glyphs' outlines, so it needs no fonts."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format, dpi=dpi)
    return buffer.getvalue()


def figure_pixels(figure: "Figure", *, dpi: float = 100) -> np.ndarray:
    """Draw a figure into a uint8 RGB array, `(height, width, 3)`."""
    from matplotlib.image import imread

    pixels = imread(io.BytesIO(figure_bytes(figure, dpi=dpi)))
    return np.rint(255 * pixels[..., :3]).astype(np.uint8)
