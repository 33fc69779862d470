"""The search options that may be given as paths."""

from keras_transformer.data.terms import with_terms_read
from keras_transformer.options.search import SearchOptions
from keras_transformer.storage.shortlist_file import with_shortlist_read


def with_files_read(
    options: SearchOptions, source_language: str | None = None, target_language: str | None = None
) -> SearchOptions:
    """The options with each file's content in place of its path. The languages pick a glossary's columns."""
    return with_shortlist_read(with_terms_read(options, source_language, target_language))
