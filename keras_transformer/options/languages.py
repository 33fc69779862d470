"""The direction of translation, which both a corpus and a multilingual model may need to be told."""

from keras_transformer.options.base import Options, option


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
