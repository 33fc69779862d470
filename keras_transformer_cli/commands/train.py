"""`keras-transformer train`: train or resume, and print which model is the best."""

import argparse

from keras_transformer.options.training import OPTIONS, Configuration
from keras_transformer.training.run import run_training


def run(arguments: argparse.Namespace) -> None:
    given = Configuration(**{name: getattr(arguments, name) for name in OPTIONS})
    _, result = run_training(given, arguments.config)
    if result is not None:
        print(result)
