"""Opening a command's MODEL."""

import argparse
import logging
from typing import Any

from keras_transformer.options.languages import LanguageOptions, TaskOptions
from keras_transformer.translator import Translator
from keras_transformer_cli.flags import given_flags

logger = logging.getLogger("keras_transformer")


def load_translator(arguments: argparse.Namespace, **options: Any) -> Translator:
    task = given_flags(arguments, TaskOptions)
    paths = [arguments.model, *arguments.ensemble] if arguments.ensemble else arguments.model
    translator = Translator.load(paths, arguments.checkpoint, **task, **options)
    if LanguageOptions.among(task) and "corpus" not in arguments and not translator.tokenizer.task_prefixes:
        logger.warning("This model lists no task prefixes, so the languages do not change how it translates.")
    return translator
