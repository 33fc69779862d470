"""The commands that make a model or prepare it for use: `train`, `import`, `shortlist` and `export`."""

import argparse
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_transformer.convert.saved_model import check_destination
from keras_transformer.errors import InputError, require
from keras_transformer.formats.text import read_line_batches
from keras_transformer.options.corpora import TaskOptions
from keras_transformer.options.search import BatchOptions, ExportOptions, SearchOptions
from keras_transformer.options.training import OPTIONS, Configuration
from keras_transformer.pretrained import import_pretrained
from keras_transformer.text.shortlists import shortlist_json
from keras_transformer.training.run import run_training
from keras_transformer_cli.common import count_pairs, load_translator, open_corpus, open_output, progress_bar
from keras_transformer_cli.parser import WHICH_FORMAT, given_flags

logger = logging.getLogger("keras_transformer")


def train(arguments: argparse.Namespace) -> None:
    """Train or resume, and print which model is the best."""
    given = Configuration(**{name: getattr(arguments, name) for name in OPTIONS})
    _, result = run_training(given, arguments.config)
    if result is not None:
        print(result)


def import_model(arguments: argparse.Namespace) -> None:
    """Convert a pretrained model into a model folder, and print where it is."""
    options = given_flags(arguments, TaskOptions) | given_flags(arguments, SearchOptions)
    import_pretrained(arguments.name_or_folder, arguments.output, revision=arguments.revision, **options)
    print(arguments.output)


def shortlist(arguments: argparse.Namespace) -> None:
    """Learn which tokens a model's translations need."""
    if bool(arguments.corpus) == bool(arguments.sources):
        raise InputError("Give either a CORPUS, or with --sources a file for the model to translate.")
    require(arguments.output.endswith(".json"), "output", "a name that ends in .json", arguments.output)
    examples: Iterable[Any]
    if arguments.sources:
        batches = read_line_batches(arguments.sources, encoding=arguments.encoding)
        examples = [line for lines in batches for line in lines if line.strip()]
        total = len(examples)
    else:
        examples = open_corpus(arguments.corpus, arguments)
        total = count_pairs(examples)

    with open_output(arguments.output) as output, progress_bar(total, "sentences") as progress:

        def counted() -> Iterator[Any]:
            for example in examples:
                yield example
                progress.update()

        translator = load_translator(arguments, **given_flags(arguments, BatchOptions))
        pieces = translator.learn_shortlist(counted(), arguments.size)
        output.write(shortlist_json(pieces))
    logger.info(f"The shortlist has {len(pieces):,} of {translator.tokenizer.vocabulary_size:,} tokens.")


def export(arguments: argparse.Namespace) -> None:
    """Write a model for serving, and print where it is."""
    options = given_flags(arguments, SearchOptions)
    chosen = ExportOptions(**given_flags(arguments, ExportOptions))
    if chosen.format == "savedmodel":
        check_destination(Path(arguments.folder))
    translator = load_translator(arguments, **options)
    logger.info(f"Exporting {arguments.model} to {arguments.folder}.")
    print(translator.export(arguments.folder, chosen.format, chosen.quantization))
    if chosen.format != "huggingface":
        logger.info(WHICH_FORMAT)
