"""A cache that all the hypotheses of a sentence share, so that it is never reordered with the beam.

Each hypothesis has its own list of the columns' positions, in which the columns that are not its ancestors
are `HIDDEN`. The causal mask then hides those, and following a parent means copying only that short list.

A step writes each place's keys and values over a column from which no hypothesis descends. TensorFlow does
that in place, so the cache is copied only when it has to grow.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.layers.attention import as_bias
from keras_transformer.layers.cache import HIDDEN, AttentionInputs, Cache, KeysAndValues
from keras_transformer.search.step import Step

COLUMNS_PER_GROWTH = 12


class BeamTensors(NamedTuple):
    """What a search carries from step to step."""

    histories: tuple[KeysAndValues, ...]  # (batch, heads, columns, head_dim)
    positions: tf.Tensor  # (batch, beam_size, columns)
    memories: tuple[KeysAndValues, ...]  # (batch, heads, source_length, head_dim)


class BeamCache(Cache):
    """The cache of one step, in which the model gets one token for each live hypothesis.

    Args:
        prompts: the cache of the first call, which had one row for each sentence.
    """

    def __init__(self, prompts: Cache, step: Step, tensors: BeamTensors) -> None:
        super().__init__(ops=prompts.ops)
        self._rows = step.rows
        histories, self._positions = _with_room(
            tensors.histories, tf.gather(tensors.positions, step.parents, batch_dims=1)
        )
        # The column into which each place writes: (batch, beam_size).
        self._columns = tf.math.top_k(_is_free(self._positions), step.rows.beam_size).indices
        self._indices: dict[int, tf.Tensor] = {}
        self.histories, self.memories = list(histories), list(tensors.memories)
        self.constants = [step.rows_of(constant) for constant in prompts.constants]
        start = prompts.next_position
        start = start if start.shape[0] == 1 else step.rows_of(start)
        self.next_position = start + (step.index - 1)
        self._key_positions: dict[int, tf.Tensor] = {}

    def tensors(self) -> BeamTensors:
        return BeamTensors(tuple(self.histories), self._positions, tuple(self.memories))

    def key_positions(self, length: Any) -> tf.Tensor:
        key = id(self._is_real)  # Every layer asks for the same.
        if key not in self._key_positions:
            self._key_positions[key] = self._rows.from_places(self._extended_positions())
        return self._key_positions[key]

    def group_by_sentence(self, inputs: AttentionInputs) -> AttentionInputs:
        """Each hypothesis is a query of length 1, to which its sentence's keys and values are broadcast.

        TensorFlow takes up to four times as long for one product with the whole beam as for these.
        """
        queries, keys, values, mask, bias = inputs
        if queries.shape[2] != 1:  # It is part of a functional model's encoder, whose result is cached.
            keys, values = self._rows.from_sentences(keys), self._rows.from_sentences(values)
            return AttentionInputs(queries, keys, values, mask, bias)
        if (bias := mask_as_bias(mask, bias)) is not None:
            bias = tf.expand_dims(bias, 1) if bias.shape[0] == 1 else self._rows.to_places(bias)
        keys, values = tf.expand_dims(keys, 1), tf.expand_dims(values, 1)
        return AttentionInputs(self._rows.to_places(queries), keys, values, None, bias)

    def ungroup(self, heads: tf.Tensor) -> tf.Tensor:
        has_beam_axis = heads.shape.rank == 5
        return self._rows.from_places(heads) if has_beam_axis else heads

    def _append(self, history: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        """Write `(rows, heads, 1, head_dim)` into the columns that the places have in this step."""
        _, heads, _, head_dim = new.shape
        if heads not in self._indices:  # They are `(batch, beam_size, heads, 3)`, and the layers share them.
            columns = tf.tile(self._columns[:, :, None], (1, 1, heads))
            zeros, sentences = tf.zeros_like(columns), tf.range(tf.shape(columns)[0])[:, None, None]
            self._indices[heads] = tf.stack([zeros + sentences, zeros + tf.range(heads), columns], 3)
        places = self._rows.to_places(tf.reshape(new, (-1, heads, head_dim)))
        return tf.tensor_scatter_nd_update(history, self._indices[heads], places)

    def _advance(self) -> None:
        self._positions = self._extended_positions()

    def _extended_positions(self) -> tf.Tensor:
        """Among this step's columns, each hypothesis sees only its own."""
        own = (
            self.next_position
            if self._is_real is None
            else tf.where(self._is_real, self.next_position, HIDDEN)
        )
        own = own[None] if own.shape[0] == 1 else self._rows.to_places(own)
        is_own = tf.equal(tf.range(tf.shape(self._positions)[2]), self._columns[:, :, None])
        return tf.where(is_own, own, self._positions)


def mask_as_bias(mask: tf.Tensor | None, bias: tf.Tensor | None) -> tf.Tensor | None:
    """One bias that does the work of both, in fewer ops. It is enough where every query may see some key."""
    if mask is None:
        return bias
    return as_bias(mask) if bias is None else as_bias(mask) + tf.cast(bias, tf.float32)


def _is_free(positions: tf.Tensor) -> tf.Tensor:
    """`(batch, columns)`: 1 for a column from which no hypothesis descends, and otherwise 0."""
    return tf.cast(tf.reduce_min(positions, 1) >= HIDDEN, tf.int32)


def _with_room(histories: Any, positions: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """Add columns if a sentence has fewer free ones than places.

    A beam's hypotheses differ only in their last few tokens, so a step uses up little more than one column.
    """
    beam_size = positions.shape[1]

    def grown() -> Any:
        more = [(0, 0), (0, 0), (0, max(beam_size, COLUMNS_PER_GROWTH))]
        longer = tf.nest.map_structure(lambda history: tf.pad(history, [*more, (0, 0)]), histories)
        return longer, tf.pad(positions, more, constant_values=HIDDEN)

    is_full = tf.reduce_min(tf.reduce_sum(_is_free(positions), 1)) < beam_size
    return tf.cond(is_full, grown, lambda: (histories, positions))
