"""Subword pieces as a reader sees them: grouped into words, labelled and looked up."""

import itertools
import unicodedata
from collections.abc import Callable, Sequence

from keras_transformer.errors import InputError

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
