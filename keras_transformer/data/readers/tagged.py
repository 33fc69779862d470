"""One side of IWSLT's `train.tags.*`: plain lines mixed with lines of metadata about each talk."""

import re
from collections.abc import Iterator
from pathlib import Path

from keras_transformer.data.readers.text import read_lines

_METADATA = re.compile(
    r"\s*</?(?:doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript)[\s/>]"
)


def read_tagged(path: Path, encoding: str | None) -> Iterator[str]:
    """Iterate over the lines that are not metadata."""
    return (line for line in read_lines(path, encoding) if not _METADATA.match(line))
