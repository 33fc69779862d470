"""Tags such as `>>de<<`, which begin a source and tell the model what to do with it."""

import re

from keras_transformer.options.languages import LANGUAGE_TAG

_LEADING_TAG = re.compile(f"({LANGUAGE_TAG}) *", re.ASCII)


def split_tag(source: str) -> tuple[str | None, str]:
    """The tag with which a source begins, if any, and the rest."""
    match = _LEADING_TAG.match(source)
    return (match[1], source[match.end() :]) if match else (None, source)


def with_tag(tag: str | None, source: str) -> str:
    """An empty source stays empty, so that training still skips it."""
    return f"{tag} {source}" if tag and source.strip() else source
