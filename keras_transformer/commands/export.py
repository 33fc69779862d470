"""`keras-transformer export`: write a model for serving, and print where it is."""

import argparse
import logging
from pathlib import Path

from keras_transformer.commands.search_options import options_from
from keras_transformer.errors import InputError
from keras_transformer.storage.saved_model import check_destination
from keras_transformer.translator import Translator

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    options = options_from(arguments)
    if arguments.format == "savedmodel":
        if arguments.quantization is not None:
            raise InputError("--quantization needs --format ctranslate2: a SavedModel is always float32.")
        check_destination(Path(arguments.folder))
    translator = Translator.load(arguments.model, arguments.checkpoint, **options)
    logger.info(f"Exporting {arguments.model} to {arguments.folder}.")
    print(translator.export(arguments.folder, arguments.format, arguments.quantization))
