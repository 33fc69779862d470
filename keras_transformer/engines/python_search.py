"""The search of a job with a `PythonEngine`.

Python takes the likeliest continuations by itself. For a step in which a rule or a strategy has a say, it
asks the graph, so each of those exists only once.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.engines.batching import Plan
from keras_transformer.engines.engine import PythonEngine, Start
from keras_transformer.engines.text_graph import Found, Job, TextGraph
from keras_transformer.search.beam import Beam, Bounds, Branch, likeliest_tokens
from keras_transformer.search.rules import ends_in_loop, is_review_due
from keras_transformer.search.step import NO_TOKEN, Rows, Step
from keras_transformer.tensors import IMPOSSIBLE


class _Sentence(NamedTuple):
    number: int  # Its index in the job.
    source_ids: list[int]  # All that the encoder reads.
    is_steered: bool  # Rules or a strategy may choose any of its tokens.
    stops_loops: bool
    beam: Beam


class _Columns:
    """The tokens whose logits the steps of a batch give: all, or a shortlist and the sentences' own."""

    def __init__(self, banned_ids: list[int], shared: np.ndarray | None, is_own: np.ndarray | None) -> None:
        self.tokens, self.banned = None, np.array(banned_ids, int)
        if shared is not None and is_own is not None:
            others = np.setdiff1d(np.flatnonzero(is_own.any(0)), shared)
            self.tokens, self.banned = np.concatenate([shared, others]), shared.searchsorted(banned_ids)
            self._bias = np.where(is_own[:, others], 0, IMPOSSIBLE).astype(np.float32)
            self._shared_count, self._vocabulary_size = len(shared), is_own.shape[1]

    def mask(self, logits: np.ndarray, owners: list[int]) -> None:
        """Rule out, in each row, the tokens of the other sentences."""
        if self.tokens is not None:
            logits[:, self._shared_count :] += self._bias[owners]

    def ids(self, columns: np.ndarray) -> np.ndarray:
        return columns if self.tokens is None else self.tokens[columns]

    def widened(self, logits: np.ndarray) -> np.ndarray:
        if self.tokens is None:
            return logits
        wide = np.full((len(logits), self._vocabulary_size), IMPOSSIBLE, np.float32)
        wide[:, self.tokens] = logits
        return wide


class PythonSearch:
    """The methods whose docstrings say "In the graph" are TensorFlow's ops. They run through `traced`."""

    def __init__(self, graph: TextGraph, engine: PythonEngine, traced: Callable[..., Any]) -> None:
        self._graph, self._engine, self._traced = graph, engine, traced
        self._search, self._tokenizer = graph.search, graph.tokenizer

    def __call__(self, job: Job, beam_size: int, n: int, for_each: Callable[..., None]) -> tuple[Any, Found]:
        """The indices of the sentences in the order of the results, and the results.

        `for_each(function, batches)` calls the function on each batch, perhaps in threads.
        """
        plan, sentences = self._read(job, beam_size, n)
        batches = [[sentences[number] for number in batch] for batch in plan.batches()]
        for_each(lambda batch: self._run(job, batch, beam_size), batches)
        return self._found(list(itertools.chain(*batches)))

    def _read(self, job: Job, beam_size: int, n: int) -> tuple[Plan, list[_Sentence]]:
        plan, bounds, *flags = self._traced(self._describe, beam_size=beam_size, n=n)(job)
        ids, *columns = (column.numpy().tolist() for column in (*job.sources, *flags, *bounds))
        prefix_ids, end_id, sentences = self._tokenizer.prefix_ids, self._tokenizer.end_id, []
        for number, (start, length, is_steered, stops_loops, *own) in enumerate(zip(*columns, strict=True)):
            source_ids = [*prefix_ids, *ids[start : start + length], end_id]
            beam = Beam(Bounds(*own), beam_size, end_id, n)
            sentences.append(_Sentence(number, source_ids, is_steered, stops_loops, beam))
        return plan, sentences

    def _run(self, job: Job, batch: list[_Sentence], beam_size: int) -> None:
        """Search until every beam of the batch is done."""
        tokenizer, shared = self._tokenizer, self._search.shortlist
        is_own = None if shared is None else self._traced(self._own_tokens)(_numbers(batch), job).numpy()
        columns = _Columns(tokenizer.banned_ids, shared, is_own)
        longest = max(len(each.source_ids) for each in batch)
        source_ids = np.full((len(batch), longest), tokenizer.padding_id, np.int32)
        for row, sentence in zip(source_ids, batch, strict=True):
            row[: len(sentence.source_ids)] = sentence.source_ids
        start_ids = np.full((len(batch), 1), tokenizer.start_id)

        with self._engine.session() as session:
            logits = session.start(Start(source_ids, start_ids, beam_size, columns.tokens))
            held = is_open = list(range(len(batch)))
            for index in itertools.count(1):
                columns.mask(logits, [each for each in is_open for _ in batch[each].beam.live])
                self._extend(job, [batch[each] for each in is_open], logits, columns)
                if not (is_open := [each for each in is_open if batch[each].beam.live]):
                    return
                # Dropping sentences copies the cache, so it waits until a quarter of them can go.
                held = is_open if len(is_open) <= len(held) * 3 // 4 else held
                beams = [batch[each].beam for each in held]
                logits = session.step(index, np.array(held), *_tokens_and_parents(beams))

    def _extend(self, job: Job, sentences: list[_Sentence], logits: np.ndarray, columns: _Columns) -> None:
        """Add a token to the hypotheses of some sentences. `logits` has a row for each that is live."""
        branches = sentences[0].beam.branches
        is_review = is_review_due(len(branches[0].ids))
        best, best_columns = likeliest_tokens(logits, columns.banned, len(branches))
        rows = zip(best.tolist(), columns.ids(best_columns).tolist(), strict=True)
        doubtful, is_doubtful_row = [], []
        for sentence in sentences:
            likeliest = sentence.beam.likeliest(rows)
            is_doubtful = sentence.is_steered or (
                sentence.stops_loops and (is_review or any(ends_in_loop(each.ids) for each in likeliest))
            )
            is_doubtful_row += [is_doubtful] * len(sentence.beam.live)
            if is_doubtful:
                doubtful.append(sentence)
            else:
                sentence.beam.extend(likeliest)
        if doubtful:
            self._extend_in_graph(job, doubtful, columns.widened(logits[is_doubtful_row]))

    def _extend_in_graph(self, job: Job, sentences: list[_Sentence], logits: np.ndarray) -> None:
        beams = [sentence.beam for sentence in sentences]
        tokens, parents = _tokens_and_parents(beams)
        totals = np.array([[each.log_probability for each in beam.branches] for beam in beams], np.float32)
        histories = np.array([[each.ids for each in beam.branches] for beam in beams], np.int32)
        is_live = np.array([[place in beam.live for place in range(len(beam.branches))] for beam in beams])
        arrays = logits, np.where(is_live, totals, np.float32(IMPOSSIBLE)), tokens, parents, histories
        steer = self._traced(self._steer, beam_size=tokens.shape[1])
        results = steer(_numbers(sentences), job, *map(tf.constant, arrays))
        for beam, *chosen, gives_up in zip(beams, *(each.numpy().tolist() for each in results), strict=True):
            beam.extend([beam.continued(*fields) for fields in zip(*chosen, strict=True)], gives_up)

    def _found(self, sentences: list[_Sentence]) -> tuple[Any, Found]:
        end_id = self._tokenizer.end_id
        finished = [pair for sentence in sentences for pair in sentence.beam.finished]
        texts = [[token for token in ids if token != end_id] for _, ids in finished]
        found = Found(
            np.array(list(itertools.chain(*texts)), np.int32),
            np.array([len(ids) for ids in texts], np.int32),
            np.array([score for score, _ in finished], np.float32),
            np.array([end_id not in sentence.beam.finished[0][1] for sentence in sentences], bool),
        )
        return _numbers(sentences), Found(*map(tf.constant, found))

    def _describe(self, job: Job, *, beam_size: int, n: int) -> tuple[Plan, Bounds, tf.Tensor, tf.Tensor]:
        """In the graph: the batches, and for each sentence its bounds and the flags of a `_Sentence`."""
        is_steered = self._search.is_steered(job.options) | (job.prefixes.tokens.lengths > 0)
        bounds = self._search.bounds(job.lengths, job.options, n)
        stops_loops = job.options.number("stop_loops", tf.bool)
        return self._graph.plan(job, beam_size=beam_size), bounds, is_steered, stops_loops

    def _own_tokens(self, chosen: tf.Tensor, job: Job) -> tf.Tensor:
        """In the graph: `(batch, vocabulary_size)`."""
        return self._search.own_tokens(self._graph.batch(chosen, job))

    def _steer(self, chosen: tf.Tensor, job: Job, *arrays: tf.Tensor, beam_size: int) -> tuple:
        """In the graph: the fields of some sentences' `Continuations`, and whether each gives up."""
        logits, totals, tokens, parents, histories = arrays
        batch, rows = self._graph.batch(chosen, job), Rows.of(totals > IMPOSSIBLE / 2)
        choose, gives_up = self._search.steering(batch)
        index, sentences = tf.shape(histories)[2], tf.range(tf.size(chosen))
        # As in the graph's search, every place holds a valid id, so that a rule can look it up.
        step = Step(index, sentences, tf.maximum(tokens, 0), parents, rows, histories, batch.text_ids)
        best = choose(logits, totals, step)
        return *best, gives_up(best.histories(step)[:, 0], step)


def _numbers(sentences: list[_Sentence]) -> tf.Tensor:
    return tf.constant(np.array([sentence.number for sentence in sentences], np.int32))


def _tokens_and_parents(beams: list[Beam]) -> tuple[np.ndarray, np.ndarray]:
    """Each is `(batch, beam_size)`. A place has a token only if it is live and has begun."""

    def token(beam: Beam, place: int, branch: Branch) -> int:
        return branch.ids[-1] if branch.ids and place in beam.live else NO_TOKEN

    tokens = [[token(beam, *each) for each in enumerate(beam.branches)] for beam in beams]
    parents = [[branch.parent for branch in beam.branches] for beam in beams]
    return np.array(tokens, np.int32), np.array(parents, np.int32)
