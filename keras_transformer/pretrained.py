"""From a Hugging Face name or folder to a `Translator`."""

from keras_transformer.convert.hub import Checkpoint
from keras_transformer.convert.marian import convert_marian
from keras_transformer.files import StrPath, atomic_folder
from keras_transformer.translator import Translator


def import_marian(name_or_folder: StrPath, output: StrPath | None = None) -> Translator:
    """Convert a Marian model. It computes what Hugging Face's does, or it is refused.

    Args:
        name_or_folder: a name on the Hugging Face Hub, such as "Helsinki-NLP/opus-mt-en-de", or a folder
            with the same files.
        output: a new folder to save the result in, for `Translator.load` and the command line.
    """
    if output is None:
        return _convert(name_or_folder)
    with atomic_folder(output) as staging:  # A taken name is refused before the download.
        translator = _convert(name_or_folder)
        translator.save(staging)
    return translator


def _convert(name_or_folder: StrPath) -> Translator:
    model, tokenizer, options = convert_marian(Checkpoint(name_or_folder))
    return Translator(model, tokenizer, **options.values())
