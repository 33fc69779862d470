"""The direction of translation, which both a corpus and a multilingual model may need to be told."""

import re

from keras_transformer.errors import require
from keras_transformer.options.base import Options, option

LANGUAGE_TAG = r">>[\w-]{1,20}<<"  # Bounded, because it is repeated.


def full_tag(tag: object) -> str:
    """`>>de<<` for either that or `de`, which needs no quotes in a shell."""
    full = tag if str(tag).startswith(">>") else f">>{tag}<<"
    is_valid = isinstance(tag, str) and re.fullmatch(LANGUAGE_TAG, str(full), re.ASCII)
    require(is_valid, "tag", "up to 20 ASCII letters, digits, - or _, as in de or >>de<<", tag)
    return str(full)


class LanguageOptions(Options):
    source_language: str | None = option(
        None,
        "The source's language, such as en. It chooses a corpus's column, and a model's task prefix.",
        may_change=True,
    )
    target_language: str | None = option(None, "The target's language, likewise.", may_change=True)


class PrefixOptions(Options):
    prefix: str | None = option(
        None, "What the model reads before every sentence, if the languages do not choose that."
    )


class TaskOptions(PrefixOptions, LanguageOptions):
    """The two ways to choose a task prefix."""
