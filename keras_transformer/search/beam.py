"""Beam search (section 6.1) over a step function.

`BeamSearch` is the loop, as a graph, and `Steering` chooses its continuations in each step. The same
search in plain Python is in `python_beam.py`.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.graphs import growing_shape, traced_on_first_call
from keras_transformer.search.rules import BannedTokens, Rule
from keras_transformer.search.scoring import LOOKAHEAD, Bounds, length_penalty
from keras_transformer.search.step import NO_TOKEN, Continuations, Rows, Step
from keras_transformer.search.strategies import Strategy
from keras_transformer.tensors import IMPOSSIBLE, sizes

# From a step and a cache to the next token's logits, `(rows, vocabulary_size)`, and the new cache.
# The cache is any nest of tensors with the batch first. Only their axis 2 may change its size.
StepFunction = Callable[[Step, Any], tuple[tf.Tensor, Any]]
# From logits, the log-probabilities of the hypotheses so far, and the step.
Choice = Callable[[tf.Tensor, tf.Tensor, Step], Continuations]
# From each sentence's likeliest hypothesis and the step, to whether its search ends now, as at its limit.
GivesUp = Callable[[tf.Tensor, Step], tf.Tensor]

CHUNK = 64  # `best_continuations` ranks the vocabulary in chunks of about this many tokens.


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
    gives_up: GivesUp | None = None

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


def _lengthened(ids: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    padded = tf.pad(ids, [(0, 0), (0, 0), (0, count)], constant_values=NO_TOKEN)
    padded.set_shape(growing_shape(ids))
    return padded


class Steering:
    """Finds the likeliest continuations quickly, and does the step again in full if anything interferes.

    Args:
        banned_ids: tokens that only the first rule can force. They keep their share of the probability.
        rules: where they conflict, the earlier one holds.
        shortlist: the tokens that the logits are of, if not all. Its shared ones include `banned_ids`.
    """

    def __init__(
        self,
        banned_ids: Sequence[int],
        rules: Sequence[Rule],
        strategy: Strategy,
        shortlist: "Shortlist | None" = None,
    ) -> None:
        self._banned_ids, self._rules, self._strategy = banned_ids, rules, strategy
        self._shortlist = shortlist
        # Inlined, each of its ops would take time even in the steps that skip it.
        self._in_full = traced_on_first_call(self._choose_in_full, inline=False)

    def __call__(self, logits: tf.Tensor, totals: tf.Tensor, step: Step) -> Continuations:
        """`logits` are `(rows, tokens)`, and `totals` the log-probabilities of the hypotheses."""
        if (shortlist := self._shortlist) is None:
            likeliest = best_continuations(logits, totals, self._banned_ids, step)
        else:
            logits = shortlist.masked(logits, step)
            banned_columns = shortlist.shared.searchsorted(self._banned_ids).tolist()
            best, parents, columns = best_continuations(logits, totals, banned_columns, step)
            likeliest = Continuations(best, parents, tf.gather(shortlist.tokens, columns))
        doubts = [rule.interferes(step, likeliest) for rule in self._rules]
        doubts.append(self._strategy.interferes(step, likeliest))
        return tf.cond(
            tf.convert_to_tensor(functools.reduce(tf.logical_or, doubts)),
            lambda: self._in_full(logits, totals, step),
            lambda: likeliest,
        )

    def _choose_in_full(self, logits: tf.Tensor, totals: tf.Tensor, step: Step) -> Continuations:
        log_probabilities = tf.nn.log_softmax(self._shortlist.widened(logits) if self._shortlist else logits)
        for rule in (*self._rules[:1], BannedTokens(self._banned_ids), *self._rules[1:]):
            log_probabilities = _under(rule, log_probabilities, step)
        chosen = self._strategy(log_probabilities, totals, step)
        chosen = chosen._replace(log_probabilities=tf.maximum(chosen.log_probabilities, IMPOSSIBLE))
        return Continuations(*(tf.ensure_shape(field, totals.shape) for field in chosen))


def _under(rule: Rule, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
    """The log-probabilities after `rule`. A row in which it would leave no token stays as it was."""

    def ruled() -> tf.Tensor:
        changed = tf.ensure_shape(rule(log_probabilities, step), log_probabilities.shape)
        is_stuck = tf.reduce_max(changed, 1, keepdims=True) < IMPOSSIBLE / 2
        return tf.cond(
            tf.reduce_any(is_stuck), lambda: tf.where(is_stuck, log_probabilities, changed), lambda: changed
        )

    applies = rule.applies(step)
    return (
        ruled()
        if applies is True
        else tf.cond(tf.convert_to_tensor(applies), ruled, lambda: log_probabilities)
    )


def best_continuations(
    logits: tf.Tensor, log_probabilities: tf.Tensor, banned_ids: Sequence[int], step: Step
) -> Continuations:
    """The top `beam_size` of `log_probabilities[..., None] + log_softmax(logits)`, found in two stages.

    The best k entries lie in the k chunks of the vocabulary with the best maxima. So only the maxima and
    those few chunks are ranked, and only they are ever normalised. The result is exact.

    Args:
        logits: `(rows, vocabulary_size)`. A size that is not known while tracing is a multiple of `CHUNK`.
        log_probabilities: `(batch, beam_size)`, of the hypotheses so far.
        banned_ids: tokens that are never chosen. They keep their share of the probability.
        step: says which hypotheses have a row of logits. The others must be IMPOSSIBLE.
    """
    rows = step.rows
    beam_size, vocabulary_size = log_probabilities.shape[1], sizes(logits)[1]
    is_known = isinstance(vocabulary_size, int)
    chunk = chunk_size(vocabulary_size) if is_known else CHUNK
    num_chunks = -(-vocabulary_size // chunk)
    if is_known and (padding := num_chunks * chunk - vocabulary_size):
        banned_ids = [*banned_ids, *range(vocabulary_size, vocabulary_size + padding)]
        logits = tf.pad(logits, [(0, 0), (0, padding)], constant_values=IMPOSSIBLE)
    chunks = tf.reshape(logits, (-1, chunk))
    maxima = tf.reshape(tf.reduce_max(chunks, -1), (-1, num_chunks))
    highest = tf.reduce_max(maxima, -1, keepdims=True)
    log_total = highest + tf.math.log(tf.reduce_sum(tf.exp(logits - highest), -1, keepdims=True))
    offsets = log_probabilities[:, :, None] - rows.to_places(log_total)

    # A chunk's maximum may be a banned token, so one more chunk is kept for each chunk that holds one.
    spare = len({token // chunk for token in banned_ids})
    count = beam_size * (min if is_known else tf.minimum)(1 + spare, num_chunks)
    ranks = tf.reshape(rows.to_places(maxima) + offsets, (-1, beam_size * num_chunks))
    kept = tf.math.top_k(ranks, count).indices
    kept_parents, kept_chunks = kept // num_chunks, kept % num_chunks
    kept_rows = tf.gather(rows.row_of_place, kept_parents, batch_dims=1)

    # The last row of this table bans nothing, and stands for all later chunks.
    bans = np.zeros((max(banned_ids, default=0) // chunk + 2, chunk), np.float32)
    bans.put(banned_ids, 4 * IMPOSSIBLE)
    candidates = (
        tf.gather(chunks, kept_rows * num_chunks + kept_chunks)
        + tf.gather(offsets, kept_parents, batch_dims=1)
        + tf.gather(bans, tf.minimum(kept_chunks, len(bans) - 1))
    )
    best, places = tf.math.top_k(tf.reshape(candidates, (-1, count * chunk)), beam_size)
    chosen = tf.gather(kept, places // chunk, batch_dims=1)
    tokens = chosen % num_chunks * chunk + places % chunk
    return Continuations(best, chosen // num_chunks, tokens)


def chunk_size(vocabulary_size: int) -> int:
    """About `CHUNK`; if possible a divisor of the vocabulary's size, so that the logits need no padding."""
    return min(range(32, 129), key=lambda size: (vocabulary_size % size > 0, size % 8 > 0, abs(size - CHUNK)))


class Shortlist:
    """The tokens among which a batch is searched: those that every sentence may use, and each one's own.

    A sentence never gets another's tokens, so its result does not depend on its batch.

    Args:
        shared: the ids that every sentence may use, in ascending order.
        is_own: `(batch, vocabulary_size)`, true for the tokens of a sentence's source and of its prefix.

    Attributes:
        tokens: the id of each column of the logits. The shared ones come first.
    """

    def __init__(self, shared: np.ndarray, is_own: tf.Tensor) -> None:
        self.shared, self._vocabulary_size = shared, is_own.shape[1]
        is_shared = np.isin(np.arange(self._vocabulary_size), shared)
        others = tf.cast(tf.where(tf.reduce_any(is_own, 0) & ~is_shared)[:, 0], tf.int32)
        self._listed = tf.concat([shared, others], 0)
        padding = CHUNK - tf.size(self._listed) % CHUNK
        self.tokens = tf.pad(self._listed, [(0, padding)])

        bias = tf.pad(
            tf.where(tf.gather(is_own, others, axis=1), 0.0, IMPOSSIBLE), [(0, 0), (len(shared), 0)]
        )
        self._bias = tf.pad(bias, [(0, 0), (0, padding)], constant_values=IMPOSSIBLE)

    def masked(self, logits: tf.Tensor, step: Step) -> tf.Tensor:
        """Rule out, in each row, the padding and the tokens of other sentences."""
        return logits + step.rows_of(self._bias)

    def widened(self, logits: tf.Tensor) -> tf.Tensor:
        """Masked logits as `(rows, vocabulary_size)`, in which a token that is not listed is impossible."""
        # Such a token reads the last column, which is always padding.
        last = sizes(logits)[1] - 1
        offsets = tf.range(tf.size(self._listed)) - last
        columns = last + tf.math.unsorted_segment_sum(offsets, self._listed, self._vocabulary_size)
        return tf.gather(logits, tf.ensure_shape(columns, (self._vocabulary_size,)), axis=1)
