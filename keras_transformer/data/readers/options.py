"""What a user can say about how to read a corpus."""

from typing import NamedTuple

Pair = tuple[str, str]


class ReadOptions(NamedTuple):
    """The options that every reader takes. A column is a name, or a number from 1."""

    source_language: str | None = None
    target_language: str | None = None
    columns: tuple[int | str, int | str] | None = None
    encoding: str | None = None
    format: str | None = None
