"""What one picture shows, and the names and colours that all pictures share."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_transformer.plots.words import piece_labels


class Kind(NamedTuple):
    """The captions for one kind of attention."""

    title: str
    queries: str
    keys: str


KINDS = {
    "encoder": Kind("Encoder self-attention", "Source", "Source attended to"),
    "decoder": Kind("Decoder self-attention", "Token produced", "Earlier tokens"),
    "cross": Kind("Encoder–decoder attention", "Token produced", "Source attended to"),
}

# Ordered so that the first four, and the first eight, lie far apart in hue.
HEAD_COLORS = (
    *("#1769c2", "#ee7a12", "#1b9a50", "#d62839", "#8347c9", "#0aa9bd", "#e356b0", "#8a5a2b"),
    *("#a3a300", "#1c2a73", "#8c1046", "#5f6b78", "#63c132", "#d9a400", "#00695c", "#7d95f5"),
)
TEXT_COLOR = "#1f2733"
MUTED_COLOR = "#667085"


def head_color(head: int) -> str:
    """The colour of a head, counted from 0."""
    return HEAD_COLORS[head % len(HEAD_COLORS)]


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """One layer of one kind of attention. `layer` counts from 1."""

    kind: str
    layer: int
    queries: list[str]
    keys: list[str]
    all_layers: np.ndarray  # (layers, heads, queries, keys)

    @property
    def weights(self) -> np.ndarray:
        """This layer's weights, `(heads, queries, keys)`."""
        return self.all_layers[self.layer - 1]

    @property
    def captions(self) -> Kind:
        return KINDS[self.kind]

    @property
    def title(self) -> str:
        return f"{self.captions.title}, layer {self.layer} of {len(self.all_layers)}"

    @property
    def query_labels(self) -> list[str]:
        return piece_labels(self.queries)

    @property
    def key_labels(self) -> list[str]:
        return piece_labels(self.keys)
