"""From a command's CORPUS argument and corpus flags to a `Corpus`."""

from collections.abc import Sequence
from typing import Any

from keras_transformer.data.corpus import Corpus, read_corpus
from keras_transformer.errors import InputError


def corpus_from(paths: Sequence[str], options: Any) -> Corpus:
    """Open one file or two aligned files.

    `options` has the attributes `source_language`, `target_language`, `columns` (`"A,B"` or None),
    `reverse`, `corpus_format` and `encoding`.
    """
    if len(paths) not in (1, 2):
        raise InputError(
            f"A corpus is one file with both languages, or two aligned files. Received {len(paths)}: "
            f"{', '.join(map(str, paths)) or 'none'}"
        )
    return read_corpus(
        *paths,
        source_language=options.source_language,
        target_language=options.target_language,
        columns=None if options.columns is None else options.columns.split(","),
        reverse=options.reverse,
        format=options.corpus_format,
        encoding=options.encoding,
    )
