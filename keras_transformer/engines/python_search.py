"""Beam search in Python, for an engine whose decoding steps run outside TensorFlow.

Python takes the likeliest continuations by itself. For a step in which a rule or a strategy has a say, it
asks the graph, so each of those exists only once.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from keras_transformer.engines.engine import Hypotheses, RulesInGraph, SearchSettings, SourceBatch, Start
from keras_transformer.search.python_beam import Beam, likeliest_tokens
from keras_transformer.search.rules import is_review_due, loop_at_end
from keras_transformer.search.scoring import Bounds
from keras_transformer.search.step import NO_TOKEN
from keras_transformer.tensors import IMPOSSIBLE


class Steps(Protocol):
    """Decodes one batch at a time. `start` and `step` give the logits of every place that has a token.

    The arrays may be views of the runtime's memory, which the caller must let go before the next step.
    """

    def start(self, batch: Start) -> np.ndarray: ...

    def step(self, index: int, sentences: np.ndarray, tokens: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """The arguments are those of a search's `Step`. A place that is not live has `NO_TOKEN`."""

    def likeliest(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The log-probabilities and ids of the best tokens in each row of the logits, if they are known."""


class _Sentence(NamedTuple):
    place: int  # In the batch.
    is_steered: bool
    stops_loops: bool
    beam: Beam


def search_in_python(
    steps: Steps, batch: SourceBatch, settings: SearchSettings, rules: RulesInGraph
) -> Hypotheses:
    """Search until every beam of the batch is done."""
    n, fields = int(batch.n), (rules.is_steered, rules.stops_loops, *batch.bounds)
    sentences = [
        _Sentence(place, is_steered, stops_loops, Beam(Bounds(*own), settings.beam_size, settings.end_id, n))
        for place, (is_steered, stops_loops, *own) in enumerate(zip(*map(_as_list, fields), strict=True))
    ]
    is_own = None if batch.own_tokens is None else batch.own_tokens.numpy()
    columns = _Columns(settings.banned_ids, settings.shortlist, is_own)
    start_ids = np.tile(settings.start_ids, (len(sentences), 1))
    start = Start(batch.source_ids.numpy(), start_ids, settings.beam_size, columns.tokens)
    _extend(sentences, steps.start(start), steps, columns, rules)

    held = unfinished = sentences
    for index in itertools.count(1):
        if not (unfinished := [each for each in unfinished if each.beam.live]):
            break
        # Dropping sentences copies the cache, so it waits until a quarter of them can go.
        held = unfinished if len(unfinished) <= len(held) * 3 // 4 else held
        tokens, parents = _tokens_and_parents([each.beam for each in held])
        _extend(unfinished, steps.step(index, _places(held), tokens, parents), steps, columns, rules)
    return _hypotheses([sentence.beam for sentence in sentences], settings.end_id)


class _Columns:
    """The tokens whose logits the steps of a batch give: all, or a shortlist and the sentences' own."""

    def __init__(self, banned_ids: list[int], shared: np.ndarray | None, is_own: np.ndarray | None) -> None:
        self.tokens, self._banned, self._banned_ids = None, np.array(banned_ids, int), set(banned_ids)
        if shared is not None and is_own is not None:
            others = np.setdiff1d(np.flatnonzero(is_own.any(0)), shared)
            self.tokens, self._banned = np.concatenate([shared, others]), shared.searchsorted(banned_ids)
            self._bias = np.where(is_own[:, others], 0, IMPOSSIBLE).astype(np.float32)
            self._shared_count, self._vocabulary_size = len(shared), is_own.shape[1]

    def mask(self, logits: np.ndarray, sentences: list[_Sentence]) -> None:
        """Rule out, in each row, the tokens of the other sentences."""
        if self.tokens is not None:
            owners = [each.place for each in sentences for _ in each.beam.live]
            logits[:, self._shared_count :] += self._bias[owners]

    def likeliest(self, logits: np.ndarray, steps: Steps, count: int) -> Iterator[tuple[list, list]]:
        """Rows for `Beam.likeliest`. The model's own serve, unless they are short or have a banned token."""
        if ranked := steps.likeliest():
            best, ids = ranked[0].tolist(), ranked[1].tolist()
            if len(ids[0]) == count and all(map(self._banned_ids.isdisjoint, ids)):
                return zip(best, ids, strict=True)
        best, columns = likeliest_tokens(logits, self._banned, count)
        ids = columns if self.tokens is None else self.tokens[columns]
        return zip(best.tolist(), ids.tolist(), strict=True)

    def widened(self, logits: np.ndarray) -> np.ndarray:
        if self.tokens is None:
            return logits
        wide = np.full((len(logits), self._vocabulary_size), IMPOSSIBLE, np.float32)
        wide[:, self.tokens] = logits
        return wide


def _extend(
    sentences: list[_Sentence], logits: np.ndarray, steps: Steps, columns: _Columns, rules: RulesInGraph
) -> None:
    """Add a token to the hypotheses of some sentences. `logits` has a row for each that is live."""
    branches = sentences[0].beam.branches
    is_review = is_review_due(len(branches[0].ids))
    columns.mask(logits, sentences)
    rows = columns.likeliest(logits, steps, len(branches))
    doubtful, is_doubtful_row = [], []
    for sentence in sentences:
        likeliest = sentence.beam.likeliest(rows)
        is_doubtful = sentence.is_steered or (
            sentence.stops_loops and (is_review or any(loop_at_end(each.ids) for each in likeliest))
        )
        is_doubtful_row += [is_doubtful] * len(sentence.beam.live)
        if is_doubtful:
            doubtful.append(sentence)
        else:
            sentence.beam.extend(likeliest)
    if doubtful:
        _extend_in_graph(doubtful, columns.widened(logits[is_doubtful_row]), rules)


def _extend_in_graph(sentences: list[_Sentence], logits: np.ndarray, rules: RulesInGraph) -> None:
    beams = [sentence.beam for sentence in sentences]
    tokens, parents = _tokens_and_parents(beams)
    totals = np.array([[each.log_probability for each in beam.branches] for beam in beams], np.float32)
    histories = np.array([[each.ids for each in beam.branches] for beam in beams], np.int32)
    is_live = np.array([[place in beam.live for place in range(len(beam.branches))] for beam in beams])
    totals = np.where(is_live, totals, np.float32(IMPOSSIBLE))
    results = rules.ask(_places(sentences), logits, totals, tokens, parents, histories)
    for beam, *chosen, gives_up in zip(beams, *map(_as_list, results), strict=True):
        beam.extend([beam.continued(*fields) for fields in zip(*chosen, strict=True)], gives_up)


def _hypotheses(beams: list[Beam], end_id: int) -> Hypotheses:
    finished = [pair for beam in beams for pair in beam.finished]
    texts = [[token for token in ids if token != end_id] for _, ids in finished]
    return Hypotheses(
        np.array(list(itertools.chain(*texts)), np.int32),
        np.array([len(ids) for ids in texts], np.int32),
        np.array([score for score, _ in finished], np.float32),
        np.array([end_id not in beam.finished[0][1] for beam in beams], bool),
    )


def _as_list(tensor: tf.Tensor) -> list:
    return tensor.numpy().tolist()


def _places(sentences: list[_Sentence]) -> np.ndarray:
    return np.array([sentence.place for sentence in sentences], np.int32)


def _tokens_and_parents(beams: list[Beam]) -> tuple[np.ndarray, np.ndarray]:
    """Each is `(batch, beam_size)`. A place has a token only if it is live and has begun."""
    tokens = [[NO_TOKEN] * len(beam.branches) for beam in beams]
    for own, beam in zip(tokens, beams, strict=True):
        for place in beam.live if beam.branches[0].ids else ():
            own[place] = beam.branches[place].ids[-1]
    parents = [[branch.parent for branch in beam.branches] for beam in beams]
    return np.array(tokens, np.int32), np.array(parents, np.int32)
