"""`keras-transformer inspect`: show a corpus as training would read it."""

import argparse

from keras_transformer.commands.corpus_options import corpus_from
from keras_transformer.data.inspection import inspect_corpus


def run(arguments: argparse.Namespace) -> None:
    """Print the full report on `arguments.corpus`."""
    corpus = corpus_from(arguments.corpus, arguments)
    valid = corpus_from(arguments.valid, arguments) if arguments.valid else None
    print(inspect_corpus(corpus, valid=valid, max_length=arguments.max_length).full())
