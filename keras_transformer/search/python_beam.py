"""The search of `beam.py` in plain Python and NumPy, for models that run outside TensorFlow.

A step of the graph has hundreds of small ops, which take longer than a small model's own work. The tests hold
both searches to the same results.
"""

import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_transformer.search.scoring import LOOKAHEAD, Bounds, length_penalty
from keras_transformer.tensors import IMPOSSIBLE

_first = operator.itemgetter(0)


class Branch(NamedTuple):
    """A hypothesis at one place of a beam."""

    log_probability: float
    parent: int  # The place of the hypothesis that it continues.
    ids: tuple[int, ...]


class Beam:
    """The search of one sentence. The fields of `bounds` are numbers.

    Attributes:
        branches: the hypothesis at each place, live or not.
        live: the places whose hypotheses could still be among the results. Without any, the search is done.
        finished: the score and the ids of the best hypotheses that have ended, best first.
    """

    def __init__(self, bounds: Bounds, beam_size: int, end_id: int, num_results: int) -> None:
        self._bounds, self._end_id = bounds, end_id
        self.branches, self.live = [Branch(0.0, 0, ())] * beam_size, [0]
        self.finished: list[tuple[float, tuple[int, ...]]] = [(IMPOSSIBLE, ())] * num_results

    def likeliest(self, rows: Iterator[tuple[list[float], list[int]]]) -> list[Branch]:
        """The best continuations. Each live hypothesis consumes one row of `likeliest_tokens`."""
        branches = self.branches
        candidates = [
            (branches[place].log_probability + log_probability, place, token)
            for place in self.live
            for log_probability, token in zip(*next(rows), strict=True)
        ]
        candidates.sort(key=_first, reverse=True)
        return [self.continued(*candidate) for candidate in candidates[: len(branches)]]

    def continued(self, log_probability: float, parent: int, token: int) -> Branch:
        return Branch(log_probability, parent, (*self.branches[parent].ids, token))

    def extend(self, branches: list[Branch], gives_up: bool = False) -> None:
        """Set aside the continuations that end, and go on with those that can still win."""
        limit, expected_length, alpha, width, margin = self._bounds
        length, going_on = len(branches[0].ids), []
        floor = max(max(map(_first, branches)) - margin, IMPOSSIBLE / 2)
        for place, (total, _, ids) in enumerate(branches[:width]):
            if not total >= floor:
                continue
            if ids[-1] == self._end_id or length >= limit or gives_up:
                ended = total / length_penalty(length, alpha), ids
                self.finished = sorted([*self.finished, ended], key=_first, reverse=True)[:-1]
            else:
                going_on.append(place)
        latest_end = min(limit, max(length, expected_length) + LOOKAHEAD)
        least_total = self.finished[-1][0] * length_penalty(latest_end, alpha)
        self.branches = branches
        self.live = [place for place in going_on if branches[place].log_probability > least_total]


def likeliest_tokens(logits: np.ndarray, banned: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The log-probabilities and the columns of each row's `count` best logits. Both are `(rows, count)`.

    The `banned` columns keep their share of the probability, but are never chosen.
    """
    shifted = logits - logits.max(1, keepdims=True)
    log_total = np.log(np.einsum("ij->i", np.exp(shifted)))
    shifted[:, banned] = IMPOSSIBLE
    rows = np.arange(len(logits))
    best, columns = np.empty((count, len(rows)), np.float32), np.empty((count, len(rows)), np.intp)
    for rank in range(count):  # A few passes for the maximum are much quicker than a partial sort.
        chosen = rows, shifted.argmax(1, columns[rank])
        best[rank], shifted[chosen] = shifted[chosen], IMPOSSIBLE
    return (best - log_total).T, columns.T
