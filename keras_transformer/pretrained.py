"""From a Hugging Face name or folder to a `Translator`."""

import contextlib
import logging
from typing import Unpack

from keras_transformer.convert.hub import HubFiles
from keras_transformer.convert.importing import convert_pretrained
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.layers.base import require_tensorflow_backend
from keras_transformer.options.corpora import TaskOptions
from keras_transformer.options.keywords import SearchKeywords
from keras_transformer.options.search import SearchOptions
from keras_transformer.storage.model_folder import with_files_read
from keras_transformer.translator import Translator

logger = logging.getLogger(__name__)


def import_pretrained(
    name_or_folder: StrPath,
    output: StrPath | None = None,
    *,
    source_language: str | None = None,
    target_language: str | None = None,
    prefix: str | None = None,
    revision: str | None = None,
    **options: Unpack[SearchKeywords],
) -> Translator:
    """Convert a T5, Marian, M2M-100 or NLLB model. It computes what Hugging Face's does, or it is refused.

    Args:
        name_or_folder: a name on the Hugging Face Hub, or a folder with the same files.
        output: a new folder to save the result in, for `Translator.load` and the command line.
        source_language: with `target_language`, chooses the task of a model that has several.
        target_language: a code or a name, such as "de" or "German".
        prefix: the task prefix itself, which is put before every sentence.
        revision: a branch, a tag or a commit on the Hub. `output` records the commit in `origin.json`.
        **options: `task`, `beam_size` and the other search options, in place of the model's own.

    Example:
        ```python
        translator = import_pretrained("google-t5/t5-small", source_language="en", target_language="de")
        translator.translate(["The talks will resume on Monday."])
        ```
    """
    require_tensorflow_backend("`import_pretrained`")
    asked = TaskOptions(source_language=source_language, target_language=target_language, prefix=prefix)
    # An unknown option, and an `output` that already exists, are refused before the download.
    SearchOptions().replace(**{"temperature": 1.0, **options})  # The model may bring its own temperature.
    with contextlib.nullcontext() if output is None else atomic_folder(output) as staging:
        stored = convert_pretrained(
            files := HubFiles(name_or_folder, revision), asked, options.pop("task", None)
        )
        if (source_language or target_language) and prefix is None and not stored.tokenizer.task_prefixes:
            logger.warning(
                "This model lists no task prefixes, so the languages choose nothing. See --prefix."
            )
        chosen = with_files_read(stored.options.replace(**options), source_language, target_language)
        translator = Translator(stored.model, stored.tokenizer, **chosen.values())
        if chosen.task == "text":
            logger.info("The task is text, not translation: each input is read whole. See --task.")
        if staging is not None:
            translator.save(staging)
            files.record_origin(staging)
    return translator
