"""A translation memory: what people have translated before, which is asked before the model."""

import unicodedata
from collections.abc import Iterable

from keras_transformer.formats.reading import Pair


class Memory:
    """Of two pairs with one source, the last wins."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self._targets = {_key(source): target.strip() for source, target in pairs if target.strip()}

    def suggestion(self, source: str, context: str | None = None) -> str | None:
        """The translation of this text, however it is wrapped."""
        return self._targets.get(_key(source))


def _key(source: str) -> str:
    """The form in which sources are compared, with single spaces and composed accents."""
    return unicodedata.normalize("NFC", " ".join(source.split()))
