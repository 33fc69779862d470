"""Beam search (section 6.1) over a step function. It knows no model."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.decoding.selection import IMPOSSIBLE, best_continuations
from keras_transformer.layers.base import sizes

NO_TOKEN = -1

# (tokens, position, ancestry, cache) to (logits, cache). The logits are `(batch * beam_size,
# vocabulary_size)`. The cache is any nest of tensors with the batch first, and is never reordered.
StepFunction = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, Any], tuple[tf.Tensor, Any]]


class Finished(NamedTuple):
    """The best hypotheses that have ended, best first."""

    ids: tf.Tensor  # (batch, beam_size, max_length), with the end token unless cut, then NO_TOKEN.
    scores: tf.Tensor  # (batch, beam_size)


class State(NamedTuple):
    """The search of each sentence. Every tensor has the batch first."""

    tokens: tf.Tensor  # (batch, beam_size): each live hypothesis's latest token.
    log_probabilities: tf.Tensor  # (batch, beam_size)
    ids: tf.Tensor  # (batch, beam_size, max_length)
    ancestry: tf.Tensor  # Like `ids`: the place in the beam that its ancestor had at each step.
    limits: tf.Tensor  # (batch, 1): the most tokens that a hypothesis may have.
    open: tf.Tensor  # (batch,): whether a live hypothesis could still be among the results.
    finished: Finished
    cache: Any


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
        """Search with dynamic shapes, and drop sentences from the batch as they are done.

        Only the first `num_results` hypotheses of a sentence are final. The cache may grow.
        """
        state = self._begin(cache, limits, tf.reduce_max(limits))
        loosen = _loose_shapes(state)

        def until_some_are_done(position: tf.Tensor, state: State, rows: tf.Tensor, results: Finished) -> Any:
            # Dropping rows copies the cache, so it waits until an eighth of them can go.
            max_open = tf.size(rows) * 7 // 8
            position, state = tf.while_loop(
                lambda position, state: tf.reduce_sum(tf.cast(state.open, tf.int32)) > max_open,
                lambda position, state: (position + 1, self._step(position, state, num_results)),
                (position, state),
                shape_invariants=(tf.TensorShape(()), loosen),
                parallel_iterations=1,
            )
            results = tf.nest.map_structure(
                lambda old, new: tf.tensor_scatter_nd_update(old, rows[:, None], new), results, state.finished
            )
            still_open = tf.where(state.open)[:, 0]
            state, rows = tf.nest.map_structure(lambda x: tf.gather(x, still_open), (state, rows))
            return position, state, rows, results

        return tf.while_loop(
            lambda position, state, rows, results: tf.size(rows) > 0,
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
            lambda position, state: (position + 1, self._step(position, state, 1)),
            (tf.constant(0), self._begin(cache, limits, steps)),
        )
        return state.finished, state.open

    def _begin(self, cache: Any, limits: tf.Tensor, max_length: tf.Tensor | int) -> State:
        shape = (sizes(limits)[0], self.beam_size)
        nothing = tf.fill((*shape, max_length), NO_TOKEN)
        # All hypotheses start alike, so only the first may be continued.
        only_first = tf.one_hot(tf.zeros_like(limits), self.beam_size, 0.0, IMPOSSIBLE)
        finished = Finished(nothing, tf.fill(shape, IMPOSSIBLE))
        tokens = tf.fill(shape, self.start_id)
        return State(tokens, only_first, nothing, nothing, limits[:, None], limits > 0, finished, cache)

    def _step(self, position: tf.Tensor, state: State, num_results: Any) -> State:
        is_now = tf.equal(tf.range(sizes(state.ids)[2]), position)
        ancestry = tf.where(is_now, tf.range(self.beam_size)[:, None], state.ancestry)
        logits, cache = self.step(state.tokens, position, ancestry, state.cache)
        best = best_continuations(logits, state.log_probabilities, self.banned_ids)
        ids = tf.where(is_now, best.tokens[:, :, None], _choose(state.ids, best.parents))

        length = position + 1
        ended = tf.equal(best.tokens, self.end_id) | (length >= state.limits)
        counts = ended & (best.log_probabilities > IMPOSSIBLE / 2)
        scores = tf.where(counts, best.log_probabilities / self._penalty(length), IMPOSSIBLE)
        scores, order = tf.math.top_k(tf.concat([state.finished.scores, scores], 1), self.beam_size)
        finished = Finished(_choose(tf.concat([state.finished.ids, ids], 1), order), scores)

        live = tf.where(ended, IMPOSSIBLE, best.log_probabilities)
        # Log-probabilities only fall, and the penalty is kindest at the length limit.
        hope = live / self._penalty(state.limits) > tf.gather(scores, [num_results - 1], axis=1)
        is_open = tf.reduce_any(hope & (live > IMPOSSIBLE / 2), axis=1)
        ancestry = _choose(ancestry, best.parents)
        return State(best.tokens, live, ids, ancestry, state.limits, is_open, finished, cache)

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
