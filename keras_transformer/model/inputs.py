"""Batches as people make them: in a tuple or a dictionary, padded or ragged, and of any length."""

from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.tensors import sizes

# The keys of a dictionary of inputs, in the order of the tuple. After ours come those of the translation
# example on keras.io, of KerasHub, and of Hugging Face.
INPUT_NAMES = (
    ("source_ids", "target_ids"),
    ("source_ids", "target_ids", "source_segments", "target_segments"),
    ("encoder_inputs", "decoder_inputs"),
    ("encoder_token_ids", "decoder_token_ids"),
    ("input_ids", "decoder_input_ids"),
)

# The lengths to which batches are padded: 16, 32, 48, 64, 96, 128, 192 and so on. XLA compiles a step for
# each shape, so there are few of them. Above 32, padding adds less than half to a batch's length.
_PADDED_LENGTHS = [16, *(size * 2**power for power in range(20) for size in (32, 48))]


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


def _dense(rows: Any, padding: int) -> Any:
    if not isinstance(rows, tf.RaggedTensor):
        return rows
    _require_numbers(rows.dtype.is_numeric or rows.dtype.is_bool)
    return rows.to_tensor(tf.cast(padding, rows.dtype))


def with_few_lengths(dataset: tf.data.Dataset, padding_id: int, max_length: int | None) -> tf.data.Dataset:
    """Pad each batch whose length varies to the next of a few lengths, but never beyond `max_length`."""

    def shortfall(ids: tf.Tensor) -> Any:
        """How many columns the ids lack. It is 0 if the dataset gives them the same length in every batch."""
        _require_numbers(ids.dtype.is_numeric)
        if ids.shape.rank not in (2, None) or (ids.shape.rank and ids.shape[1]):
            return 0
        length = sizes(tf.ensure_shape(ids, (None, None)))[1]
        wanted = tf.gather(_PADDED_LENGTHS, tf.searchsorted(_PADDED_LENGTHS, [length])[0])
        return tf.maximum(tf.minimum(wanted, max_length or wanted) - length, 0)

    def padded(rows: tf.Tensor, columns: Any, value: int) -> tf.Tensor:
        if isinstance(columns, int):
            return rows
        # Weights may have one entry for each row, and so no axis to pad.
        paddings = tf.stack([[0, 0], [0, columns]])[: rows.shape.rank or tf.rank(rows)]
        return tf.pad(rows, paddings, constant_values=tf.cast(value, rows.dtype))

    def pad_batch(*data: Any) -> Any:
        inputs, *targets = dense_batch(data, padding_id)
        if len(inputs) not in (2, 4):  # Only a subclass can know what these inputs are.
            return inputs, *targets
        source, target = map(shortfall, inputs[:2])
        inputs = tuple(map(padded, inputs, (source, target) * 2, (padding_id, padding_id, 0, 0)))
        return inputs, *map(padded, targets, (target, target), (padding_id, 0))

    return dataset.map(tf.autograph.experimental.do_not_convert(pad_batch)).prefetch(1)


def require_ids(name: str, ids: np.ndarray, vocabulary_size: int, ignored: Collection[int] = ()) -> None:
    """Refuse an id outside the vocabulary. In a compiled step, XLA would silently read another row."""
    _require_numbers(ids.dtype.kind not in "OSU")
    outside = set(np.unique(ids[(ids < 0) | (ids >= vocabulary_size)]).tolist()) - set(ignored)
    if outside:
        raise InputError(
            f"`{name}` has the id {max(outside)}, but its vocabulary has {vocabulary_size} tokens, with ids "
            f"from 0 to {vocabulary_size - 1}. Build the model with the size of the data's vocabulary."
        )


def require_right_padding(target_ids: np.ndarray, padding_id: int) -> None:
    """A search begins at the first position. One padding id there is allowed, as it is T5's start token."""
    is_real = target_ids != padding_id
    if (~is_real[:, :3].any(1) & is_real.any(1)).any():
        raise InputError(
            "`target_ids` is padded on the left, but the model must learn to begin at the first position. "
            'Pad on the right, as `pad_sequences` does with padding="post".'
        )


def _require_numbers(are_numbers: bool) -> None:
    if not are_numbers:
        raise InputError("The model takes token ids, but was given text. Tokenise the text first.")
