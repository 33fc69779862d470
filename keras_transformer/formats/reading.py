"""What every corpus reader shares: its options, its notices and its passes over a file."""

import functools
import importlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from keras_transformer.errors import InputError

Pair = tuple[str, str]


class ReadOptions(NamedTuple):
    """The options that every reader takes. A column is a name, or a number from 1."""

    source_language: str | None = None
    target_language: str | None = None
    columns: tuple[int | str, int | str] | None = None
    encoding: str | None = None
    format: str | None = None


@functools.lru_cache(maxsize=256)
def notice_once(message: str) -> None:
    """Log a warning the first time only, since a corpus is read many times."""
    logging.getLogger(__name__).warning("%s", message)


class Passes:
    """An iterable that calls `read(*arguments)` each time that it is iterated."""

    def __init__(self, read: Callable[..., Iterator[Pair]], *arguments: object) -> None:
        self._read = functools.partial(read, *arguments)

    def __iter__(self) -> Iterator[Pair]:
        return self._read()


def import_extra(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'Reading {path} needs {module.partition(".")[0]}: pip install "keras-transformer-mt[{extra}]"'
        ) from None
