"""Drawing tokens as typed: no TeX, and fallback fonts for the glyphs that the default font lacks."""

import contextlib
import functools
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from matplotlib import font_manager
from matplotlib.textpath import text_to_path

from keras_transformer.plots.view import TEXT_COLOR

# The first comes with matplotlib. After these, every other installed font is tried.
PREFERRED_FAMILIES = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")
CJK_SCRIPTS = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL", "IDEOGRAPHIC", "FULLWIDTH"}
POINTS_PER_INCH = 72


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
