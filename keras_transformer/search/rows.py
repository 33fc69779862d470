"""The mapping between the places of the beams and the rows that a decoding step computes."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.tensors import sizes


class Rows(NamedTuple):
    """A beam has `beam_size` places, but only the hypotheses that are still live get a row in a step."""

    beam_size: int
    # (rows,), as indices into the flattened beams. None means that every place has a row, in order.
    place_of_row: tf.Tensor | None = None
    # (batch, beam_size). A place without a row reuses the first row of its beam, and the result is ignored.
    row_of_place: tf.Tensor | None = None

    @classmethod
    def of(cls, is_live: tf.Tensor) -> "Rows":
        """A row for each true place of `(batch, beam_size)`. There must be at least one."""
        flat, beam_size = tf.reshape(is_live, (-1,)), is_live.shape[1]
        places = tf.reshape(tf.where(flat), (-1,))
        rows = tf.reshape(tf.cumsum(tf.cast(flat, tf.int32), exclusive=True), (-1, beam_size))
        # A NaN in another sentence's row would survive masking, so a beam reuses its own row if it has one.
        reused = tf.minimum(rows[:, :1], tf.size(places) - 1)
        return cls(beam_size, places, tf.where(is_live, rows, reused))

    def indices(self, places: tf.Tensor) -> tf.Tensor:
        """The row of each place. `places` is any `(batch, beam_size)` tensor, and gives only the shape."""
        return self.to_places(tf.range(tf.size(places))) if self.row_of_place is None else self.row_of_place

    def from_places(self, places: tf.Tensor) -> tf.Tensor:
        """`(batch, beam_size, ...)` to `(rows, ...)`."""
        flat = tf.reshape(places, (-1, *sizes(places)[2:]))
        return flat if self.place_of_row is None else tf.gather(flat, self.place_of_row)

    def from_sentences(self, sentences: tf.Tensor) -> tf.Tensor:
        """`(batch, ...)` to `(rows, ...)`, in which each row has its sentence's value."""
        if self.place_of_row is None:
            return tf.repeat(sentences, self.beam_size, 0)
        return tf.gather(sentences, self.place_of_row // self.beam_size)

    def to_places(self, rows: tf.Tensor) -> tf.Tensor:
        """`(rows, ...)` to `(batch, beam_size, ...)`."""
        if self.row_of_place is None:
            return tf.reshape(rows, (-1, self.beam_size, *sizes(rows)[1:]))
        return tf.gather(rows, self.row_of_place)
