"""Beam search (section 6.1) over a step function."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.search.rows import Rows
from keras_transformer.search.selection import Continuations, Step, best_continuations
from keras_transformer.tensors import IMPOSSIBLE, sizes

NO_TOKEN = -1

# From a step and a cache to the next token's logits, `(rows, vocabulary_size)`, and the new cache.
# The cache is any nest of tensors with the batch first. Only their axis 2 may change its size.
StepFunction = Callable[[Step, Any], tuple[tf.Tensor, Any]]
Choice = Callable[[tf.Tensor, tf.Tensor, Sequence[int], Step], Continuations]


class Finished(NamedTuple):
    """The best hypotheses that have ended, best first."""

    ids: tf.Tensor  # (batch, beam_size, max_length), with the end token unless cut, then NO_TOKEN.
    scores: tf.Tensor  # (batch, beam_size)


class State(NamedTuple):
    """The search of each sentence that is still in the batch. Every tensor has the batch first."""

    sentences: tf.Tensor  # (batch,): each sentence's index in the batch with which the search began.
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
    def is_open(self) -> tf.Tensor:
        """`(batch,)`: whether a live hypothesis could still be among the results."""
        return tf.reduce_any(self.is_live, axis=1)

    def step(self, index: tf.Tensor, rows: Rows) -> Step:
        return Step(index, self.sentences, self.tokens, self.parents, rows)


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    """Each step keeps `beam_size` continuations, by default the likeliest, and sets aside those that end.

    A sentence is done only when no live hypothesis can beat the finished ones, whatever follows. So a
    beam of 1 is greedy decoding, and a wide enough one is exhaustive search.

    The caller has already run its model on each prompt, which may be just a start token. So a search begins
    from the prompts' `cache`, and the `logits` of the first new token, `(batch, vocabulary_size)`.
    """

    step_function: StepFunction
    end_id: int | tf.Tensor
    banned_ids: Sequence[int]
    beam_size: int
    length_penalty: float | tf.Tensor
    choose: Choice = best_continuations

    def run(self, logits: tf.Tensor, cache: Any, limits: tf.Tensor, num_results: tf.Tensor | int) -> Finished:
        """Search with dynamic shapes, for live hypotheses only, and drop sentences as they are done.

        Only the first `num_results` hypotheses of a sentence are final.
        """
        state = self._begin(cache, limits, tf.reduce_max(limits))
        state = self._extend(state, state.step(tf.constant(0), Rows.of(state.is_live)), logits, num_results)
        state_shapes = _growing_shapes(state)

        def advance(index: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
            return self._advance(index, state, Rows.of(state.is_live), num_results)

        def until_some_are_done(index: tf.Tensor, state: State, results: Finished) -> Any:
            # Dropping sentences copies the cache, so it waits until a quarter of them can go.
            max_open = tf.size(state.sentences) * 3 // 4
            index, state = tf.while_loop(
                lambda index, state: tf.reduce_sum(tf.cast(state.is_open, tf.int32)) > max_open,
                advance,
                (index, state),
                shape_invariants=(tf.TensorShape(()), state_shapes),
                parallel_iterations=1,
            )
            places, still_open = state.sentences[:, None], tf.where(state.is_open)[:, 0]
            results = tf.nest.map_structure(
                lambda old, new: tf.tensor_scatter_nd_update(old, places, new), results, state.finished
            )
            return index, tf.nest.map_structure(lambda tensor: tf.gather(tensor, still_open), state), results

        return tf.while_loop(
            lambda index, state, results: tf.size(state.sentences) > 0,
            until_some_are_done,
            (tf.constant(1), state, state.finished),
            shape_invariants=(tf.TensorShape(()), state_shapes, state_shapes.finished),
            parallel_iterations=1,
        )[2]

    def run_static(
        self, logits: tf.Tensor, cache: Any, limits: tf.Tensor, steps: int
    ) -> tuple[Finished, tf.Tensor]:
        """Search for the best hypothesis in fixed shapes, for XLA. The cache must have room for `steps`.

        Also returns which sentences are still open because that was not enough.
        """
        state, rows = self._begin(cache, limits, steps), Rows(self.beam_size)
        state = self._extend(state, state.step(tf.constant(0), rows), rows.from_sentences(logits), 1)
        _, state = tf.while_loop(
            lambda index, state: tf.reduce_any(state.is_open) & (index < steps),
            lambda index, state: self._advance(index, state, rows, 1),
            (tf.constant(1), state),
        )
        return state.finished, state.is_open

    def _begin(self, cache: Any, limits: tf.Tensor, max_length: tf.Tensor | int) -> State:
        shape = (sizes(limits)[0], self.beam_size)
        no_ids, zeros = tf.fill((*shape, max_length), NO_TOKEN), tf.fill(shape, 0)
        # All hypotheses start alike, so only the first may be continued.
        only_first = tf.one_hot(tf.zeros_like(limits), self.beam_size, 0.0, IMPOSSIBLE)
        finished = Finished(no_ids, tf.fill(shape, IMPOSSIBLE))
        return State(tf.range(shape[0]), zeros, zeros, only_first, no_ids, limits[:, None], finished, cache)

    def _advance(
        self, index: tf.Tensor, state: State, rows: Rows, num_results: Any
    ) -> tuple[tf.Tensor, State]:
        step = state.step(index, rows)
        logits, cache = self.step_function(step, state.cache)
        return index + 1, self._extend(state._replace(cache=cache), step, logits, num_results)

    def _extend(self, state: State, step: Step, logits: tf.Tensor, num_results: Any) -> State:
        """Add one token to every hypothesis."""
        best = self.choose(logits, state.log_probabilities, self.banned_ids, step)
        is_new_column = tf.equal(tf.range(sizes(state.ids)[2]), step.index)
        ids = tf.where(is_new_column, best.tokens[:, :, None], _take(state.ids, best.parents))

        length = step.index + 1
        has_ended = tf.equal(best.tokens, self.end_id) | (length >= state.limits)
        is_result = has_ended & (best.log_probabilities > IMPOSSIBLE / 2)
        scores = tf.where(is_result, best.log_probabilities / self._penalty(length), IMPOSSIBLE)
        scores, order = tf.math.top_k(tf.concat([state.finished.scores, scores], 1), self.beam_size)
        finished = Finished(_take(tf.concat([state.finished.ids, ids], 1), order), scores)

        # A hypothesis's log-probability can only fall, and the length penalty helps it most at the limit.
        # If even that score loses, the hypothesis is dropped. This changes no result, because the
        # hypotheses that get its places in later steps are less likely still.
        best_case = best.log_probabilities / self._penalty(state.limits)
        can_win = best_case > tf.gather(scores, [num_results - 1], axis=1)
        live = tf.where(can_win & ~has_ended, best.log_probabilities, IMPOSSIBLE)
        return state._replace(
            tokens=best.tokens, parents=best.parents, log_probabilities=live, ids=ids, finished=finished
        )

    def _penalty(self, length: tf.Tensor) -> tf.Tensor:
        """The length penalty of Wu et al. (2016), which the paper uses."""
        return ((5 + tf.cast(length, tf.float32)) / 6) ** self.length_penalty


def _take(hypotheses: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(hypotheses, places, batch_dims=1)


def _growing_shapes(state: State) -> State:
    """The shapes of a state whose batch may shrink and whose axis 2, time or length, may grow."""

    def shape_of(tensor: tf.Tensor) -> tf.TensorShape:
        return tf.TensorShape([None if axis in (0, 2) else size for axis, size in enumerate(tensor.shape)])

    return tf.nest.map_structure(shape_of, state)
