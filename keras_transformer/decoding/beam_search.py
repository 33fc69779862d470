"""Beam search (section 6.1) over a step function. It knows no model."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.selection import IMPOSSIBLE, best_continuations
from keras_transformer.layers.base import sizes
from keras_transformer.layers.cache import Rows

NO_TOKEN = -1

# (tokens, parents, rows, position, cache) to (logits, cache). The parents are places in the last step's beam,
# and the logits are `(rows, vocabulary_size)`. The cache is any nest of tensors with the batch first.
StepFunction = Callable[[tf.Tensor, tf.Tensor, Rows, tf.Tensor, Any], tuple[tf.Tensor, Any]]


class Finished(NamedTuple):
    """The best hypotheses that have ended, best first."""

    ids: tf.Tensor  # (batch, beam_size, max_length), with the end token unless cut, then NO_TOKEN.
    scores: tf.Tensor  # (batch, beam_size)


class State(NamedTuple):
    """The search of each sentence. Every tensor has the batch first."""

    tokens: tf.Tensor  # (batch, beam_size): each hypothesis's latest token.
    parents: tf.Tensor  # (batch, beam_size): the place that it had in the beam before that token.
    log_probabilities: tf.Tensor  # (batch, beam_size): IMPOSSIBLE once it has ended or cannot win.
    ids: tf.Tensor  # (batch, beam_size, max_length)
    limits: tf.Tensor  # (batch, 1): the most tokens that a hypothesis may have.
    finished: Finished
    cache: Any

    @property
    def is_live(self) -> tf.Tensor:
        return self.log_probabilities > IMPOSSIBLE / 2

    @property
    def open(self) -> tf.Tensor:
        """`(batch,)`: whether a hypothesis could still be among the results."""
        return tf.reduce_any(self.is_live, axis=1)


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    """Each step keeps the `beam_size` likeliest continuations, and sets aside those that have ended.

    A sentence is done only when no live hypothesis can beat the finished ones, whatever follows. So a
    beam of 1 is greedy decoding, and a wide enough one is exhaustive search.
    """

    step: StepFunction
    start_id: int
    end_id: int
    banned_ids: Sequence[int]
    beam_size: int
    length_penalty: float

    def run(self, cache: Any, limits: tf.Tensor, num_results: tf.Tensor | int) -> Finished:
        """Search with dynamic shapes, for live hypotheses only, and drop sentences as they are done.

        Only the first `num_results` hypotheses of a sentence are final. The cache may grow.
        """
        state = self._begin(cache, limits, tf.reduce_max(limits))
        loosen = _loose_shapes(state)

        def step(position: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
            return position + 1, self._step(position, state, Rows.of(state.is_live), num_results)

        def until_some_are_done(position: tf.Tensor, state: State, left: tf.Tensor, results: Finished) -> Any:
            # Dropping sentences copies the cache, so it waits until a quarter of them can go.
            max_open = tf.size(left) * 3 // 4
            position, state = tf.while_loop(
                lambda position, state: tf.reduce_sum(tf.cast(state.open, tf.int32)) > max_open,
                step,
                (position, state),
                shape_invariants=(tf.TensorShape(()), loosen),
                parallel_iterations=1,
            )
            results = tf.nest.map_structure(
                lambda old, new: tf.tensor_scatter_nd_update(old, left[:, None], new), results, state.finished
            )
            still_open = tf.where(state.open)[:, 0]
            state, left = tf.nest.map_structure(lambda x: tf.gather(x, still_open), (state, left))
            return position, state, left, results

        return tf.while_loop(
            lambda position, state, left, results: tf.size(left) > 0,
            until_some_are_done,
            (tf.constant(0), state, tf.range(tf.size(limits)), state.finished),
            shape_invariants=(tf.TensorShape(()), loosen, tf.TensorShape([None]), loosen.finished),
            parallel_iterations=1,
        )[3]

    def run_static(self, cache: Any, limits: tf.Tensor, steps: int) -> tuple[Finished, tf.Tensor]:
        """Search for the best hypothesis in fixed shapes, for XLA. The cache must have room for `steps`.

        Also gives which sentences are still open, for want of room.
        """
        _, state = tf.while_loop(
            lambda position, state: tf.reduce_any(state.open) & (position < steps),
            lambda position, state: (position + 1, self._step(position, state, Rows(self.beam_size), 1)),
            (tf.constant(0), self._begin(cache, limits, steps)),
        )
        return state.finished, state.open

    def _begin(self, cache: Any, limits: tf.Tensor, max_length: tf.Tensor | int) -> State:
        shape = (sizes(limits)[0], self.beam_size)
        nothing = tf.fill((*shape, max_length), NO_TOKEN)
        # All hypotheses start alike, so only the first may be continued.
        only_first = tf.one_hot(tf.zeros_like(limits), self.beam_size, 0.0, IMPOSSIBLE)
        finished = Finished(nothing, tf.fill(shape, IMPOSSIBLE))
        tokens, parents = tf.fill(shape, self.start_id), tf.fill(shape, 0)
        return State(tokens, parents, only_first, nothing, limits[:, None], finished, cache)

    def _step(self, position: tf.Tensor, state: State, rows: Rows, num_results: Any) -> State:
        logits, cache = self.step(state.tokens, state.parents, rows, position, state.cache)
        best = best_continuations(logits, state.log_probabilities, self.banned_ids, rows)
        is_now = tf.equal(tf.range(sizes(state.ids)[2]), position)
        ids = tf.where(is_now, best.tokens[:, :, None], _choose(state.ids, best.parents))

        length = position + 1
        ended = tf.equal(best.tokens, self.end_id) | (length >= state.limits)
        counts = ended & (best.log_probabilities > IMPOSSIBLE / 2)
        scores = tf.where(counts, best.log_probabilities / self._penalty(length), IMPOSSIBLE)
        scores, order = tf.math.top_k(tf.concat([state.finished.scores, scores], 1), self.beam_size)
        finished = Finished(_choose(tf.concat([state.finished.ids, ids], 1), order), scores)

        # Log-probabilities only fall, and the penalty is kindest at the length limit. Whatever takes the
        # place of a hopeless hypothesis's continuations is less likely still, so no result depends on them.
        best_case = best.log_probabilities / self._penalty(state.limits)
        has_hope = best_case > tf.gather(scores, [num_results - 1], axis=1)
        live = tf.where(has_hope & ~ended, best.log_probabilities, IMPOSSIBLE)
        return State(best.tokens, best.parents, live, ids, state.limits, finished, cache)

    def _penalty(self, length: tf.Tensor) -> tf.Tensor:
        """The length penalty of Wu et al. (2016), which the paper uses."""
        return ((5 + tf.cast(length, tf.float32)) / 6) ** self.length_penalty


def _choose(hypotheses: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(hypotheses, places, batch_dims=1)


def _loose_shapes(state: State) -> State:
    """The shapes of a state whose batch may shrink and whose axis 2, time or length, may grow."""

    def loosen(tensor: tf.Tensor) -> tf.TensorShape:
        return tf.TensorShape([None if axis in (0, 2) else size for axis, size in enumerate(tensor.shape)])

    return tf.nest.map_structure(loosen, state)
