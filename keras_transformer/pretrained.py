"""From a Hugging Face name or folder to a `Translator`."""

import contextlib
import logging

from keras_transformer.convert.importing import convert_pretrained, for_task
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.options.corpora import TaskOptions
from keras_transformer.translator import Translator

logger = logging.getLogger(__name__)


def import_pretrained(
    name_or_folder: StrPath,
    output: StrPath | None = None,
    *,
    source_language: str | None = None,
    target_language: str | None = None,
    prefix: str | None = None,
) -> Translator:
    """Convert a T5 or a Marian model. It computes what Hugging Face's does, or it is refused.

    Args:
        name_or_folder: a name on the Hugging Face Hub, or a folder with the same files.
        output: a new folder to save the result in, for `Translator.load` and the command line.
        source_language: with `target_language`, chooses the task prefix of a model that has several.
        target_language: a code or a name, such as "de" or "German".
        prefix: the task prefix itself, which is put before every sentence.

    Example:
        ```python
        translator = import_pretrained("google-t5/t5-small", source_language="en", target_language="de")
        translator.translate(["The talks will resume on Monday."])
        ```
    """
    task = TaskOptions(source_language=source_language, target_language=target_language, prefix=prefix)
    # An `output` that already exists is refused before the download.
    with contextlib.nullcontext() if output is None else atomic_folder(output) as staging:
        model, tokenizer, options, _ = convert_pretrained(name_or_folder)
        tokenizer = for_task(tokenizer, task)
        if (source_language or target_language) and tokenizer.prefix is None:
            logger.warning(
                "This model lists no task prefixes, so the languages choose nothing. See --prefix."
            )
        translator = Translator(model, tokenizer, **options.values())
        if staging is not None:
            translator.save(staging)
    return translator
