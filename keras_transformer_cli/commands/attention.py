"""`keras-transformer attention`: translate one sentence and draw what the heads attend to."""

import argparse

from keras_transformer.plots.attention import picture_format
from keras_transformer_cli.commands.shared import load_translator


def run(arguments: argparse.Namespace) -> None:
    picture_format(arguments.output)  # A wrong suffix is refused before the model takes time to load.

    attention = load_translator(arguments).attention(arguments.sentence)
    attention.save(arguments.output, kind=arguments.kind, layer=arguments.layer, word=arguments.word)
    print(attention.translation)
