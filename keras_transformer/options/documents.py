"""How `translate` takes a document."""

from keras_transformer.options.base import Options, option
from keras_transformer.options.training import CORPUS_PATHS


class DocumentOptions(Options):
    format: str | None = option(
        None,
        "The format of the input. By default its suffix chooses, and any other file is lines of text.",
        choices=("text", "po", "xliff", "srt", "vtt", "html", "markdown"),
    )
    memory: list[str] | None = option(
        None, "A corpus whose translations are used for exact matches, before the model.", rule=CORPUS_PATHS
    )
