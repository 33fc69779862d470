"""What a search tells its model, its rules and its strategy at each step, and what it gets back."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.search.scoring import NO_TOKEN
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


class Step(NamedTuple):
    """Where a search stands when it asks for the next token. Each live hypothesis is one row.

    A rule needs only `index`, `ids`, `source_ids` and `rows_of`.
    """

    index: tf.Tensor  # The number of tokens that each hypothesis has so far.
    sentences: tf.Tensor  # (batch,): each sentence's index in `sources`.
    tokens: tf.Tensor  # (batch, beam_size): each hypothesis's latest token.
    parents: tf.Tensor  # (batch, beam_size): the place that it had in the beam before that token.
    rows: Rows
    histories: tf.Tensor = None  # (batch, beam_size, index)
    sources: tf.Tensor = None  # It may still hold those of sentences that have left the batch.

    @property
    def ids(self) -> tf.Tensor:
        """The tokens of each row so far: `(rows, index)`."""
        return self.rows.from_places(self.histories)

    @property
    def source_ids(self) -> tf.Tensor:
        """The tokens of each row's source, padded with -1: `(rows, source_length)`."""
        return self.rows_of(self.sources)

    def rows_of(self, by_sentence: tf.Tensor) -> tf.Tensor:
        """For each row, its sentence's part of a tensor that has the same sentences as `sources`.

        A scalar holds for every sentence.
        """
        by_sentence = tf.convert_to_tensor(by_sentence)
        if by_sentence.shape.rank == 0:
            return tf.fill(tf.shape(self.rows.place_of_row), by_sentence)
        return tf.gather(by_sentence, self.rows.from_sentences(self.sentences))


class Continuations(NamedTuple):
    """The next hypotheses of each beam. Each field is `(batch, beam_size)`."""

    log_probabilities: tf.Tensor  # Of the whole hypothesis, with its new token.
    parents: tf.Tensor  # The place in the beam of the hypothesis that is continued.
    tokens: tf.Tensor

    def histories(self, step: Step) -> tf.Tensor:
        """Their tokens: `(batch, beam_size, step.index + 1)`."""
        return tf.concat([tf.gather(step.histories, self.parents, batch_dims=1), self.tokens[:, :, None]], 2)


def token_mask(ids: tf.Tensor, vocabulary_size: int) -> tf.Tensor:
    """`(batch, vocabulary_size)`: whether each row of `ids`, which is padded with -1, has each token."""
    counts = tf.math.bincount(ids - NO_TOKEN, minlength=vocabulary_size + 1, axis=-1)
    return tf.ensure_shape(counts[:, 1:] > 0, (None, vocabulary_size))
