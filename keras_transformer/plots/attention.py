"""The attention weights behind one translation, and the ways to look at them."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath, atomic_file
from keras_transformer.plots.images import figure_bytes
from keras_transformer.plots.page import inline_frame, render_page
from keras_transformer.plots.view import KINDS, View, find_word

if TYPE_CHECKING:
    from matplotlib.figure import Figure

START_TOKEN = "<s>"


def picture_format(path: StrPath) -> str:
    """The format that a file's suffix asks for: "png", "svg" or "html"."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".svg", ".html"):
        raise InputError(f"Cannot draw attention as {path}: the name must end in .png, .svg or .html.")
    return suffix.removeprefix(".")


@dataclasses.dataclass(frozen=True, eq=False)
class Attention:
    """The weights of every layer and head for one sentence, each `(layers, heads, queries, keys)`.

    Tokens are subword pieces: a leading space starts a word, and both lists end with "</s>". Target
    query `i` is the step that produces `target_tokens[i]`, so the decoder's keys lag one token behind.

    The drawing methods share three options. `kind` is "encoder", "decoder" or "cross"; it defaults to
    "cross", or to "encoder" if `word` is given. `layer` counts from 1 and defaults to the last. `word`
    is a whole word of the source for the encoder, and of the translation otherwise.
    """

    translation: str
    source_tokens: list[str]
    target_tokens: list[str]
    encoder: np.ndarray = dataclasses.field(repr=False)  # Source to source.
    decoder: np.ndarray = dataclasses.field(repr=False)  # Target to "<s>" and earlier target.
    cross: np.ndarray = dataclasses.field(repr=False)  # Target to source.

    def __post_init__(self) -> None:
        for kind in KINDS:
            queries, keys = map(len, self._tokens(kind))
            shape = getattr(self, kind).shape
            rule = f"(layers, heads, {queries}, {keys}) to fit the tokens, and not empty"
            require(shape[2:] == (queries, keys) and all(shape), f"{kind}.shape", rule, shape)

    def save(
        self, path: StrPath, *, kind: str | None = None, layer: int | None = None, word: str | None = None
    ) -> None:
        """Write `figure` to a .png or .svg file, or `html` to an .html file."""
        file_format = picture_format(path)
        if file_format == "html":
            content = self.html(kind=kind, layer=layer, word=word).encode("utf-8")
        else:
            content = figure_bytes(self.figure(kind=kind, layer=layer, word=word), file_format)
        with atomic_file(path) as temporary:
            temporary.write_bytes(content)

    def figure(
        self, *, kind: str | None = None, layer: int | None = None, word: str | None = None
    ) -> "Figure":
        """Heat maps, a panel a head; or with `word`, lines from that word, a colour a head."""
        from keras_transformer.plots.figures import draw_heat_maps, draw_lines

        view = self._view(kind, layer, word)
        return draw_heat_maps(view) if word is None else draw_lines(view, find_word(view.queries, word))

    def html(self, *, kind: str | None = None, layer: int | None = None, word: str | None = None) -> str:
        """A self-contained page with every kind, layer and head. The options choose how it opens."""
        first = self._view(kind, layer, word)
        pinned = [] if word is None else find_word(first.queries, word)
        return render_page([self._view(name) for name in KINDS], first, pinned, self.translation)

    def _repr_html_(self) -> str:
        return inline_frame(self.html())

    def _view(self, kind: str | None, layer: int | None = None, word: str | None = None) -> View:
        if kind is None:
            kind = "cross" if word is None else "encoder"
        require(kind in KINDS, "kind", '"encoder", "decoder" or "cross"', kind)
        weights = getattr(self, kind)
        depth = len(weights)
        layer = depth if layer is None else layer
        require(layer in range(1, depth + 1), "layer", f"from 1 to {depth} for {kind} attention", layer)
        return View(kind, int(layer), *self._tokens(kind), weights)

    def _tokens(self, kind: str) -> tuple[list[str], list[str]]:
        """The queries and the keys of one kind of attention."""
        return {
            "encoder": (self.source_tokens, self.source_tokens),
            "decoder": (self.target_tokens, [START_TOKEN, *self.target_tokens[:-1]]),
            "cross": (self.target_tokens, self.source_tokens),
        }[kind]
