"""Batches as people make them: in a tuple or a dictionary, padded or ragged, and of any length."""

from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError

# The keys of a dictionary of inputs, in the order of the tuple. After ours come those of the translation
# example on keras.io, of KerasHub, and of Hugging Face.
INPUT_NAMES = (
    ("source_ids", "target_ids"),
    ("source_ids", "target_ids", "source_segments", "target_segments"),
    ("encoder_inputs", "decoder_inputs"),
    ("encoder_token_ids", "decoder_token_ids"),
    ("input_ids", "decoder_input_ids"),
)


def ordered_names(names: Collection[str]) -> tuple[str, ...]:
    """The keys of a dictionary of inputs, with the source's first."""
    for known in INPUT_NAMES:
        if set(known) == set(names):
            return known
    raise InputError(
        f"It is not clear which of the inputs {sorted(names)} is the source and which is the target. Name "
        "them 'source_ids' and 'target_ids', with no others, or give them as a tuple in that order."
    )


def dense_inputs(inputs: Any, padding_id: int) -> tuple[Any, ...]:
    """A model's inputs as `(source_ids, target_ids, ...)`, in which ragged rows are padded on the right."""
    if isinstance(inputs, Mapping):
        inputs = [inputs[name] for name in ordered_names(inputs)]
    if not isinstance(inputs, tuple | list):
        raise InputError(
            f"`inputs` must be (source_ids, target_ids), or a dictionary of them. Received one "
            f"{type(inputs).__name__}. A dataset must give ((source_ids, target_ids), labels)."
        )
    return tuple(_dense(part, padding_id if index < 2 else 0) for index, part in enumerate(inputs))


def dense_batch(data: Any, padding_id: int) -> Any:
    """Keras's `(x, y, sample_weight)`, or the start of it, with nothing ragged and with `x` as a tuple."""
    inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
    parts = dense_inputs(inputs, padding_id), _dense(labels, padding_id), _dense(weights, 0)
    return parts[: 1 if labels is None else 2 if weights is None else 3]


def is_ragged(rows: Any) -> bool:
    """Whether `rows` is a `tf.RaggedTensor`. Telling that does not import TensorFlow."""
    return hasattr(rows, "flat_values")


def _dense(rows: Any, padding: int) -> Any:
    if not is_ragged(rows):
        return rows
    require_numbers(rows.dtype.is_numeric or rows.dtype.is_bool)
    return rows.to_tensor(rows.dtype.as_numpy_dtype(padding))


def require_ids(name: str, ids: np.ndarray, vocabulary_size: int, ignored: Collection[int] = ()) -> None:
    """Refuse an id outside the vocabulary. In a compiled step, XLA would silently read another row."""
    require_numbers(ids.dtype.kind not in "OSU")
    outside = set(np.unique(ids[(ids < 0) | (ids >= vocabulary_size)]).tolist()) - set(ignored)
    if outside:
        raise InputError(
            f"`{name}` has the id {max(outside)}, but its vocabulary has {vocabulary_size} tokens, with ids "
            f"from 0 to {vocabulary_size - 1}. Build the model with the size of the data's vocabulary."
        )


def require_right_padding(name: str, ids: np.ndarray, padding_id: int, allowed: int = 0) -> None:
    """Refuse a row that has more than the `allowed` number of padding ids before its first token."""
    is_real = ids != padding_id
    if (~is_real[:, : allowed + 1].any(1) & is_real.any(1)).any():
        raise InputError(
            f"`{name}` is padded on the left, with the padding id {padding_id}, but a translation reads and "
            'writes from the first position. Pad on the right, as `pad_sequences` does with padding="post". '
            f"If {padding_id} is a token of your vocabulary, build the model with its real `padding_id`."
        )


def require_numbers(are_numbers: bool) -> None:
    if not are_numbers:
        raise InputError("The model takes token ids, but was given text. Tokenise the text first.")
