"""What one picture shows: a layer's weights, captions and colours, and pieces grouped into words."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_transformer.errors import InputError


class Captions(NamedTuple):
    """The captions for one kind of attention."""

    title: str
    queries: str
    keys: str


KINDS = {
    "encoder": Captions("Encoder self-attention", "Source", "Source attended to"),
    "decoder": Captions("Decoder self-attention", "Token produced", "Earlier tokens"),
    "cross": Captions("Encoder–decoder attention", "Token produced", "Source attended to"),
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
    def captions(self) -> Captions:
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


# Scripts written without spaces, by the start of their characters' Unicode names.
UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


def word_spans(tokens: Sequence[str]) -> list[range]:
    """The positions of each word's pieces. Punctuation, and a piece of an unspaced script, stands alone."""
    starts = [
        position
        for position in range(len(tokens))
        # An empty piece is a byte of the character that a later piece completes.
        if position == 0
        or (tokens[position - 1] and not _same_word(tokens[position - 1], "".join(tokens[position:])))
    ]
    return [range(start, stop) for start, stop in itertools.pairwise([*starts, len(tokens)])]


def piece_labels(tokens: Sequence[str]) -> list[str]:
    """A visible label for each piece. A raised dot marks one that continues a word: skate, ·boarder."""
    starts = {span.start for span in word_spans(tokens)}
    return [
        ("" if position in starts else "·") + _visible(token.strip(" ") or token.replace(" ", "␣") or "…")
        for position, token in enumerate(tokens)
    ]


def find_word(tokens: Sequence[str], word: str) -> list[range]:
    """The pieces of every occurrence of `word`. Case is ignored only if nothing matches as typed.

    A match may cover several words, as "T-shirt" does, but never part of one.
    """

    def text(span: range) -> str:
        return "".join(tokens[span.start : span.stop]).strip()

    words = [span for span in word_spans(tokens) if text(span)]
    runs = [
        range(first.start, last.stop) for first, last in itertools.combinations_with_replacement(words, 2)
    ]
    spellings: list[Callable[[str], str]] = [str, str.casefold]
    for spell in spellings:
        if matches := [run for run in runs if spell(text(run)) == spell(word.strip())]:
            return matches
    choices = ", ".join(dict.fromkeys(repr(text(span)) for span in words))
    raise InputError(f"There is no word {word!r}. The words are {choices}.")


def _same_word(previous: str, token: str) -> bool:
    return _spells_words(previous[-1:]) and _spells_words(token[:1])


def _spells_words(character: str) -> bool:
    """Whether this is a letter, accent or digit of a script that puts spaces between words."""
    return (
        character != ""
        and unicodedata.category(character)[0] in "LMN"
        and not unicodedata.name(character, "").startswith(UNSPACED_SCRIPTS)
    )


def _visible(text: str) -> str:
    """Spell out control characters, which no font draws and SVG forbids."""
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cs") else character
        for character in text
    )
