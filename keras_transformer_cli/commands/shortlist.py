"""`keras-transformer shortlist`: learn which tokens a model's translations need."""

import argparse
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from keras_transformer.errors import InputError, require
from keras_transformer.formats.text import read_line_batches
from keras_transformer.options.search import BatchOptions
from keras_transformer.text.shortlists import shortlist_json
from keras_transformer_cli.commands.shared import (
    count_pairs,
    load_translator,
    open_corpus,
    open_output,
    progress_bar,
)
from keras_transformer_cli.parser import given_flags

logger = logging.getLogger("keras_transformer")


def run(arguments: argparse.Namespace) -> None:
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
