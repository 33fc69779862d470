"""The checks of what `generate` is given, which are the same on every backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformer.errors import InputError, is_integer, require
from keras_transformer.tensors import Tensor, sizes

PROMPTS_RULE = "a list of lists of ids, none of them empty"


def require_lists_of_ids(prompts: Sequence[Any]) -> None:
    for prompt in prompts:
        is_ids = np.ndim(prompt) == 1 and len(prompt) > 0 and all(map(is_integer, prompt))
        require(is_ids, "prompts", PROMPTS_RULE, prompt)


def context_as_tensors(context: Any) -> Any:
    """A list is the rows of one array, whereas a tuple or a dictionary holds several arrays."""
    if isinstance(context, list):
        if len({np.shape(row) for row in context}) > 1:
            raise InputError("The rows of `context` differ in shape. Pad them as the model's masks expect.")
        context = np.asarray(context)
    return None if context is None else keras.tree.map_structure(ops.convert_to_tensor, context)


def conditions(
    vocabulary_size: int, max_length: int | None, context: Any, ids: Any, lengths: Any, max_new_tokens: Any
) -> dict[str, Tensor]:
    """What must hold if the model is to read the prompts, each under the message for when it does not."""
    found = {
        f"`prompts` has an id outside the model's vocabulary of {vocabulary_size} tokens.": (
            (ids >= 0) & (ids < vocabulary_size)
        ),
        f"`prompts` must be {PROMPTS_RULE}.": lengths > 0,
        "`max_new_tokens` must be positive.": max_new_tokens > 0,
    }
    if context is not None:
        prompts = "prompts" if ids.shape[0] is None else f"{ids.shape[0]} prompts"
        message = f"`context` must have one row for each of the {prompts}."
        found[message] = [sizes(part)[0] == sizes(ids)[0] for part in keras.tree.flatten(context)]
    if max_length is not None:  # The last new token is never read.
        message = (
            f"The model reads at most {max_length} tokens, so a prompt and `max_new_tokens` may together be "
            f"at most {max_length + 1}."
        )
        found[message] = lengths + max_new_tokens <= max_length + 1
    return found


def require_all(conditions: Mapping[str, Any]) -> None:
    for message, holds in conditions.items():
        if not np.all(holds):
            raise InputError(message)


def require_in_vocabulary(name: str, ids: Sequence[int], size: int) -> None:
    if not all(0 <= token < size for token in ids):
        raise InputError(f"`{name}` has an id outside the model's vocabulary of {size} tokens.")
