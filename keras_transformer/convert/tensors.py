"""Putting the tensors of a Hugging Face model into a `Transformer`. Every one must be used, and fit."""

import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np

from keras_transformer.convert.hub import Checkpoint
from keras_transformer.errors import InputError
from keras_transformer.model import Transformer

logger = logging.getLogger(__name__)


class Tensors:
    """The tensors that have not been used yet, by name."""

    def __init__(self, checkpoint: Checkpoint, prefix: str = "") -> None:
        self.folder = checkpoint.folder
        self.unused = {name.removeprefix(prefix): value for name, value in checkpoint.tensors().items()}

    def take(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self.unused:
            raise InputError(f"The weights in {self.folder} lack {name}, which config.json calls for.")
        tensor = self.unused.pop(name).astype(np.float32, copy=False)
        if tensor.shape != shape:
            raise InputError(f"{name} in {self.folder} is {tensor.shape}, but config.json says {shape}.")
        if not np.isfinite(tensor).all():
            raise InputError(f"{name} in {self.folder} has values that are not finite.")
        return tensor

    def fill_tied(self, names: Sequence[str]) -> None:
        """A file may hold a tied matrix under only one of its names. Put it under the others too."""
        if present := [name for name in names if name in self.unused]:
            for name in names:
                self.unused.setdefault(name, self.unused[present[0]])

    def tie_output(self, output: str, embedding: str) -> None:
        """Some published files hold an output matrix that their model was never trained with."""
        if not {output, embedding} <= self.unused.keys():
            return
        if not np.array_equal(self.unused[output], self.unused[embedding]):
            logger.warning(
                f"{output} in {self.folder} differs from the embedding, although config.json ties the two. "
                "The embedding is used."
            )
        self.unused[output] = self.unused[embedding]

    def fill_stacks(self, model: Transformer, names: Mapping[str, str]) -> None:
        """Set the weights of the encoder and the decoder, and refuse a tensor that is then left over.

        Args:
            names: patterns and their replacements, which in this order turn our name into theirs.
        """
        for ours, weight in model.named_weights().items():
            if ours.startswith(("encoder/", "decoder/")):
                theirs = ours
                for pattern, replacement in names.items():
                    theirs = re.sub(pattern, replacement, theirs)
                if ours.endswith("/kernel"):  # PyTorch keeps these transposed.
                    weight.assign(self.take(theirs, tuple(weight.shape)[::-1]).T)
                else:
                    weight.assign(self.take(theirs, tuple(weight.shape)))
        if self.unused:
            raise InputError(
                f"The weights in {self.folder} hold {min(self.unused)}, which config.json lacks."
            )
