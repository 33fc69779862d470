"""From a command's search flags to the options of a `Translator`."""

import argparse
import dataclasses
from typing import Any

from keras_transformer.decoding.options import SearchOptions


def options_from(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, checked before any model is loaded. The others stay the model's own."""
    flags = {field.name: getattr(arguments, field.name, None) for field in dataclasses.fields(SearchOptions)}
    options = {name: value for name, value in flags.items() if value is not None}
    SearchOptions(**options)
    return options
