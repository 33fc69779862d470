"""The interactive page: one HTML file that holds its own style, script and weights."""

import base64
import html
import json
import string
from importlib import resources

import numpy as np

from keras_transformer.plots.view import View, head_color, word_spans


def render_page(views: list[View], first: View, pinned: list[range], translation: str) -> str:
    """A page for all layers of `views`, which opens on `first` with the `pinned` queries selected."""
    data = {
        "kinds": {view.kind: _describe(view) for view in views},
        "kind": first.kind,
        "layer": first.layer,
        "pinned": [[pieces.start, pieces.stop] for pieces in pinned],
    }
    tokens = next(view for view in views if view.kind == "encoder").queries
    source = "".join(token for token in tokens if token != "</s>")
    return string.Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=_asset("page.js"),
        source=html.escape(source.strip()),
        translation=html.escape(translation),
        data=json.dumps(data).replace("<", "\\u003c"),  # No token can end the script element.
    )


def inline_frame(page: str) -> str:
    """Wrap a page for a notebook. A frame keeps its names and styles apart from everything around it."""
    return (
        '<iframe title="Attention" style="width: 100%; height: 640px; border: 0" '
        f'srcdoc="{html.escape(page)}"></iframe>'
    )


def _describe(view: View) -> dict[str, object]:
    layers, heads = view.all_layers.shape[:2]
    # One byte a weight is all that a screen can show, and keeps long sentences to about a megabyte.
    weights = np.rint(255 * np.nan_to_num(view.all_layers)).astype(np.uint8)
    return {
        "title": view.captions.title,
        "layers": layers,
        "colors": [head_color(head) for head in range(heads)],
        "queries": _describe_side(view.captions.queries, view.queries, view.query_labels),
        "keys": _describe_side(view.captions.keys, view.keys, view.key_labels),
        "weights": base64.b64encode(weights.tobytes()).decode("ascii"),
    }


def _describe_side(caption: str, tokens: list[str], labels: list[str]) -> dict[str, object]:
    words = [[pieces.start, pieces.stop] for pieces in word_spans(tokens)]
    return {"caption": caption, "labels": labels, "words": words}


def _asset(name: str) -> str:
    return resources.files("keras_transformer.plots").joinpath(name).read_text(encoding="utf-8")
