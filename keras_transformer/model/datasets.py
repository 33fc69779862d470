"""Reshaping the batches of a user's `tf.data.Dataset`, which can feed any backend."""

from typing import Any

import tensorflow as tf

from keras_transformer.model.inputs import dense_batch, require_numbers

# The lengths to which batches are padded: 16, 32, 48, 64, 96, 128, 192 and so on. XLA compiles a step for
# each shape, so there are few of them. Above 32, padding adds less than half to a batch's length.
_PADDED_LENGTHS = [16, *(size * 2**power for power in range(20) for size in (32, 48))]


def without_ragged_rows(dataset: tf.data.Dataset, padding_id: int) -> tf.data.Dataset:
    """Only TensorFlow's own steps can be handed ragged tensors."""
    return dataset.map(tf.autograph.experimental.do_not_convert(lambda *data: dense_batch(data, padding_id)))


def with_rows_for_devices(dataset: tf.data.Dataset, padding_id: int, devices: int) -> tf.data.Dataset:
    """Add empty rows, which weigh nothing, until each batch can be shared equally among the devices."""

    def filled(rows: tf.Tensor, value: int) -> tf.Tensor:
        paddings = [[0, -tf.shape(rows)[0] % devices]] + [[0, 0]] * (rows.shape.rank - 1)
        return tf.pad(rows, paddings, constant_values=tf.cast(value, rows.dtype))

    def fill_batch(*data: Any) -> Any:
        inputs, *targets = dense_batch(data, padding_id)
        inputs = tuple(filled(part, padding_id if index < 2 else 0) for index, part in enumerate(inputs))
        return inputs, *map(filled, targets, (padding_id, 0))

    return dataset.map(tf.autograph.experimental.do_not_convert(fill_batch))


def with_few_lengths(dataset: tf.data.Dataset, padding_id: int, max_length: int | None) -> tf.data.Dataset:
    """Pad each batch whose length varies to the next of a few lengths, but never beyond `max_length`."""

    def shortfall(ids: tf.Tensor) -> Any:
        """How many columns the ids lack. It is 0 if the dataset gives them the same length in every batch."""
        require_numbers(ids.dtype.is_numeric)
        if ids.shape.rank not in (2, None) or (ids.shape.rank and ids.shape[1]):
            return 0
        length = tf.shape(tf.ensure_shape(ids, (None, None)))[1]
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
