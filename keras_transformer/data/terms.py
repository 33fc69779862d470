"""Reading a glossary from a file of pairs."""

import os

from keras_transformer.data.corpus import read_corpus
from keras_transformer.errors import InputError
from keras_transformer.options.search import SearchOptions


def with_terms_read(
    options: SearchOptions, source_language: str | None = None, target_language: str | None = None
) -> SearchOptions:
    """The options with the terms in place of the path of a glossary, so that they can be stored."""
    if not isinstance(options.glossary, str | os.PathLike):
        return options
    terms: dict[str, str] = {}
    path = options.glossary
    for source, target in read_corpus(path, source_language=source_language, target_language=target_language):
        if terms.setdefault(source, target) != target:
            raise InputError(
                f"{path} translates {source!r} both as {terms[source]!r} and as {target!r}. Keep one."
            )
    return options.replace(glossary=terms)
