"""Importing the large libraries that only one format needs."""

import importlib
from pathlib import Path
from types import ModuleType

from keras_transformer.errors import InputError


def import_extra(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'Reading {path} needs {module.partition(".")[0]}: pip install "keras-transformer-mt[{extra}]"'
        ) from None
