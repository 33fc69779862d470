"""Freezing a model's layers by their paths."""

import fnmatch
from collections.abc import Iterable

from keras_transformer.errors import InputError
from keras_transformer.model import Transformer


def freeze(model: Transformer, patterns: Iterable[str]) -> None:
    """A pattern is the beginning of weights' paths, in whole names, and may have wildcards."""
    weights = model.named_weights()
    for pattern in patterns:
        paths = fnmatch.filter((f"{path}/" for path in weights), f"{pattern.rstrip('/')}/*")
        if not paths:
            tops = ", ".join(dict.fromkeys(path.split("/")[0] for path in weights))
            raise InputError(
                f"`freeze` names {pattern!r}, but the model has no such layer. Its paths begin with one of "
                f"{tops}, and go on as in {max(weights, key=len)}."
            )
        for path in paths:
            weights[path.removesuffix("/")].trainable = False
    if not model.trainable_weights:
        raise InputError("`freeze` leaves no weight to train. Name fewer layers.")
