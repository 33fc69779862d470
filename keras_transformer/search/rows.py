"""The mapping between the places of the beams and the rows that a decoding step computes."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.tensors import sizes


class Rows(NamedTuple):
    """A beam has `beam_size` places, but only the hypotheses that are still live get a row in a step."""

    place_of_row: tf.Tensor  # (rows,), as indices into the flattened beams.
    # (batch, beam_size). A place without a row reuses the first row of its beam, and the result is ignored.
    row_of_place: tf.Tensor

    @classmethod
    def of(cls, is_live: tf.Tensor) -> "Rows":
        """A row for each true place of `(batch, beam_size)`. There must be at least one."""
        flat, beam_size = tf.reshape(is_live, (-1,)), sizes(is_live)[1]
        places = tf.reshape(tf.where(flat), (-1,))
        rows = tf.reshape(tf.cumsum(tf.cast(flat, tf.int32), exclusive=True), (-1, beam_size))
        # A NaN in another sentence's row would survive masking, so a beam reuses its own row if it has one.
        reused = tf.minimum(rows[:, :1], tf.size(places) - 1)
        return cls(places, tf.where(is_live, rows, reused))

    @property
    def beam_size(self) -> int:
        return self.row_of_place.shape[1]

    def from_places(self, places: tf.Tensor) -> tf.Tensor:
        """`(batch, beam_size, ...)` to `(rows, ...)`."""
        batch, _, *others = sizes(places)
        # The size of an empty history cannot be inferred, so it is spelt out.
        count = -1 if all(isinstance(size, int) and size for size in others) else batch * self.beam_size
        return tf.gather(tf.reshape(places, (count, *others)), self.place_of_row)

    def from_sentences(self, sentences: tf.Tensor) -> tf.Tensor:
        """`(batch, ...)` to `(rows, ...)`, in which each row has its sentence's value."""
        return tf.gather(sentences, self.place_of_row // self.beam_size)

    def to_places(self, rows: tf.Tensor) -> tf.Tensor:
        """`(rows, ...)` to `(batch, beam_size, ...)`."""
        return tf.gather(rows, self.row_of_place)
