"""Reading a file again for each pass over its pairs."""

import functools
from collections.abc import Callable, Iterator

from keras_transformer.data.readers.options import Pair


class Passes:
    """An iterable that calls `read(*arguments)` each time that it is iterated."""

    def __init__(self, read: Callable[..., Iterator[Pair]], *arguments: object) -> None:
        self._read = functools.partial(read, *arguments)

    def __iter__(self) -> Iterator[Pair]:
        return self._read()
