"""`keras-transformer import-marian`: convert an OPUS-MT model into a model folder."""

import argparse

from keras_transformer.pretrained import import_marian


def run(arguments: argparse.Namespace) -> None:
    import_marian(arguments.name_or_folder, arguments.output)
    print(arguments.output)
