"""`keras-transformer import`: convert a T5 or a Marian model into a model folder."""

import argparse

from keras_transformer.options.corpora import TaskOptions
from keras_transformer.pretrained import import_pretrained
from keras_transformer_cli.parser import given_flags


def run(arguments: argparse.Namespace) -> None:
    import_pretrained(arguments.name_or_folder, arguments.output, **given_flags(arguments, TaskOptions))
    print(arguments.output)
