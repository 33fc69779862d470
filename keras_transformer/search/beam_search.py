"""Beam search (section 6.1) over a step function."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.search.rows import Rows
from keras_transformer.search.step import NO_TOKEN, Continuations, Step
from keras_transformer.tensors import IMPOSSIBLE, growing_shape, sizes

# From a step and a cache to the next token's logits, `(rows, vocabulary_size)`, and the new cache.
# The cache is any nest of tensors with the batch first. Only their axis 2 may change its size.
StepFunction = Callable[[Step, Any], tuple[tf.Tensor, Any]]
# From logits, the log-probabilities of the hypotheses so far, and the step.
Choice = Callable[[tf.Tensor, tf.Tensor, Step], Continuations]

LOOKAHEAD = 16


class Bounds(NamedTuple):
    """How each sentence is searched. Each field is `(batch,)`."""

    limits: tf.Tensor  # The most tokens that a hypothesis may have.
    expected_lengths: tf.Tensor  # A hypothesis is expected to end within LOOKAHEAD of this, or of its length.
    length_penalties: tf.Tensor
    widths: tf.Tensor  # How many places of the beam are used.
    margins: tf.Tensor  # A hypothesis whose log-probability is further behind its beam's best is dropped.


class Finished(NamedTuple):
    """The best hypotheses that have ended, best first."""

    ids: tf.Tensor  # (batch, beam_size, length), with the end token unless cut, then NO_TOKEN.
    scores: tf.Tensor  # (batch, beam_size)


class State(NamedTuple):
    """The search of each sentence that is still in the batch. Every tensor has the batch first."""

    sentences: tf.Tensor  # (batch,): each sentence's index in the batch with which the search began.
    tokens: tf.Tensor  # (batch, beam_size): each hypothesis's latest token.
    parents: tf.Tensor  # (batch, beam_size): the place that it had in the beam before that token.
    log_probabilities: tf.Tensor  # (batch, beam_size): IMPOSSIBLE once it has ended or cannot win.
    ids: tf.Tensor  # (batch, beam_size, length)
    bounds: Bounds  # As columns, (batch, 1).
    finished: Finished
    cache: Any

    @property
    def is_live(self) -> tf.Tensor:
        return self.log_probabilities > IMPOSSIBLE / 2

    @property
    def is_open(self) -> tf.Tensor:
        """`(batch,)`: whether a live hypothesis could still be among the results."""
        return tf.reduce_any(self.is_live, axis=1)


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    """Each step keeps the `beam_size` continuations that `choose` picks, and sets aside those that end.

    A sentence is done only when no live hypothesis can beat the finished ones by ending as expected. So a
    beam of 1 is greedy decoding, and a wide enough one is exhaustive search.

    The caller has already run its model on each prompt, which may be just a start token. So a search begins
    from the prompts' `cache`, and the `logits` of the first new token, `(batch, vocabulary_size)`.
    """

    step_function: StepFunction
    choose: Choice
    end_id: int | tf.Tensor
    beam_size: int
    sources: tf.Tensor  # (batch, source_length), padded with NO_TOKEN. Only rules read them.
    # From each sentence's likeliest hypothesis and the step, to whether its search ends now, as at its limit.
    gives_up: Callable[[tf.Tensor, Step], tf.Tensor] | None = None

    def run(self, logits: tf.Tensor, cache: Any, bounds: Bounds, num_results: tf.Tensor | int) -> Finished:
        """Search for live hypotheses only, and drop sentences as they are done.

        Only the first `num_results` hypotheses of a sentence are final.
        """
        state = self._begin(cache, bounds)
        state = self._extend(state, self._step(tf.constant(0), state), logits, num_results)
        state_shapes = tf.nest.map_structure(growing_shape, state)

        def advance(index: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
            step = self._step(index, state)
            logits, cache = self.step_function(step, state.cache)
            return index + 1, self._extend(state._replace(cache=cache), step, logits, num_results)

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
            results = results._replace(ids=_lengthened(results.ids, index - tf.shape(results.ids)[2]))
            results = tf.nest.map_structure(
                lambda old, new: tf.tensor_scatter_nd_update(old, places, new), results, state.finished
            )
            results = tf.nest.map_structure(tf.ensure_shape, results, state_shapes.finished)
            return index, tf.nest.map_structure(lambda tensor: tf.gather(tensor, still_open), state), results

        return tf.while_loop(
            lambda index, state, results: tf.size(state.sentences) > 0,
            until_some_are_done,
            (tf.constant(1), state, state.finished),
            shape_invariants=(tf.TensorShape(()), state_shapes, state_shapes.finished),
            parallel_iterations=1,
        )[2]

    def _begin(self, cache: Any, bounds: Bounds) -> State:
        shape = (sizes(bounds.limits)[0], self.beam_size)
        no_ids, zeros = tf.fill((*shape, 0), NO_TOKEN), tf.fill(shape, 0)
        # All hypotheses start alike, so only the first may be continued.
        only_first = tf.one_hot(tf.zeros_like(bounds.limits), self.beam_size, 0.0, IMPOSSIBLE)
        finished = Finished(no_ids, tf.fill(shape, IMPOSSIBLE))
        columns = Bounds(*(field[:, None] for field in bounds))
        return State(tf.range(shape[0]), zeros, zeros, only_first, no_ids, columns, finished, cache)

    def _step(self, index: tf.Tensor, state: State) -> Step:
        rows = Rows.of(state.is_live)
        return Step(index, state.sentences, state.tokens, state.parents, rows, state.ids, self.sources)

    def _extend(self, state: State, step: Step, logits: tf.Tensor, num_results: Any) -> State:
        """Add one token to every hypothesis."""
        best, bounds = self.choose(logits, state.log_probabilities, step), state.bounds
        ids, totals, length = best.histories(step), best.log_probabilities, step.index + 1
        floor = tf.maximum(tf.reduce_max(totals, 1, keepdims=True) - bounds.margins, IMPOSSIBLE / 2)
        is_kept = (totals >= floor) & (tf.range(self.beam_size) < bounds.widths)

        def penalty(lengths: tf.Tensor) -> tf.Tensor:
            return length_penalty(tf.cast(lengths, tf.float32), bounds.length_penalties)

        has_ended = tf.equal(best.tokens, self.end_id) | (length >= bounds.limits)
        if self.gives_up:
            has_ended |= self.gives_up(ids[:, 0], step)[:, None]
        scores = tf.where(has_ended & is_kept, totals / penalty(length), IMPOSSIBLE)
        scores, order = tf.math.top_k(tf.concat([state.finished.scores, scores], 1), self.beam_size)
        candidates = tf.concat([_lengthened(state.finished.ids, 1), ids], 1)
        finished = Finished(tf.gather(candidates, order, batch_dims=1), scores)

        # A hypothesis's log-probability can only fall, so it does best by ending as late as it may at no
        # cost. If even that score loses, the hypothesis is dropped. Under a strong length penalty any
        # hypothesis could win at a far limit, so it is given only until it is expected to end.
        latest_end = tf.minimum(bounds.limits, tf.maximum(length, bounds.expected_lengths) + LOOKAHEAD)
        can_win = totals / penalty(latest_end) > tf.gather(scores, [num_results - 1], axis=1)
        live = tf.where(is_kept & can_win & ~has_ended, totals, IMPOSSIBLE)
        return state._replace(
            tokens=best.tokens, parents=best.parents, log_probabilities=live, ids=ids, finished=finished
        )


def length_penalty(length: Any, alpha: Any) -> Any:
    """That of Wu et al. (2016), which the paper uses."""
    return ((5 + length) / 6) ** alpha


def _lengthened(ids: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    padded = tf.pad(ids, [(0, 0), (0, 0), (0, count)], constant_values=NO_TOKEN)
    padded.set_shape(growing_shape(ids))
    return padded
