"""How a hypothesis is scored and how long it may grow, for the search in a graph and for that in Python."""

from typing import Any, NamedTuple

LOOKAHEAD = 16
NO_TOKEN = -1  # It pads lists of ids, and is the end token of a search that has none.


class Bounds(NamedTuple):
    """How each sentence is searched. Each field is `(batch,)`, or a number for one sentence."""

    limits: Any  # The most tokens that a hypothesis may have.
    expected_lengths: Any  # A hypothesis is expected to end within LOOKAHEAD of this, or of its length.
    length_penalties: Any
    widths: Any  # How many places of the beam are used.
    margins: Any  # A hypothesis whose log-probability is further behind its beam's best is dropped.


def length_penalty(length: Any, alpha: Any) -> Any:
    """That of Wu et al. (2016), which the paper uses."""
    return ((5 + length) / 6) ** alpha
