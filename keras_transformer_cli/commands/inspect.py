"""`keras-transformer inspect`: show a corpus as training would read it."""

import argparse

from keras_transformer.data.inspection import inspect_corpus
from keras_transformer_cli.commands.shared import open_corpus


def run(arguments: argparse.Namespace) -> None:
    """Print the full report on `arguments.corpus`."""
    corpus = open_corpus(arguments.corpus, arguments)
    valid = open_corpus(arguments.valid, arguments) if arguments.valid else None
    print(inspect_corpus(corpus, valid=valid, max_length=arguments.max_length).full())
