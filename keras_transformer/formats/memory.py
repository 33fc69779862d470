"""A translation memory: what people have translated before, which is asked before the model."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from keras_transformer.formats.reading import Pair


class MemoryRecord(NamedTuple):
    """An entry of a catalog. It says more than a pair does: where its text is used, and who trusts it."""

    context: str | None
    source: str
    target: str
    state: str | None  # XLIFF's word for how far a person has approved it, or None if nobody has.


class Memory:
    """Of two pairs with one source, the last wins. Of two records that disagree, neither is approved."""

    def __init__(self, pairs: Iterable[Pair] = (), records: Iterable[MemoryRecord] = ()) -> None:
        self._targets = {_key(source): target.strip() for source, target in pairs if target.strip()}
        self._records: dict[tuple[str | None, str], MemoryRecord] = {}
        for record in records:
            earlier = self._records.get((record.context, record.source), record)
            is_trusted = earlier.target == record.target and earlier.state
            self._records[record.context, record.source] = (
                record if is_trusted else record._replace(state=None)
            )

    def record(self, source: str, context: str | None) -> MemoryRecord | None:
        """The entry that has exactly this text and this context."""
        return self._records.get((context, source))

    def suggestion(self, source: str) -> str | None:
        """A translation of this text, in whatever context, and however it is wrapped."""
        return self._targets.get(_key(source))


def _key(source: str) -> str:
    """The form in which sources are compared, with single spaces and composed accents."""
    return unicodedata.normalize("NFC", " ".join(source.split()))
