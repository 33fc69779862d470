"""`keras-transformer export`: write a model for serving, and print where it is."""

import argparse
import logging
from pathlib import Path

from keras_transformer.convert.saved_model import check_destination
from keras_transformer.options.search import ExportOptions, SearchOptions
from keras_transformer_cli.commands.shared import load_translator
from keras_transformer_cli.parser import given_flags

logger = logging.getLogger("keras_transformer")


def run(arguments: argparse.Namespace) -> None:
    options = given_flags(arguments, SearchOptions)
    chosen = ExportOptions(**given_flags(arguments, ExportOptions))
    if chosen.format == "savedmodel":
        check_destination(Path(arguments.folder))
    translator = load_translator(arguments, **options)
    logger.info(f"Exporting {arguments.model} to {arguments.folder}.")
    print(translator.export(arguments.folder, chosen.format, chosen.quantization))
