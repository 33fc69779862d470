"""Putting the steps of a `TextGraph` together, as one graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.engines.batching import Plan, map_batches
from keras_transformer.engines.engine import PythonEngine
from keras_transformer.engines.python_search import PythonSearch
from keras_transformer.engines.row_options import RowOptions
from keras_transformer.engines.text_graph import FOUND_DTYPES, Found, Job, Scores, TextGraph, Translations
from keras_transformer.tensors import traced_on_first_call

_KEPT_TRACES = 3  # Of each step. That of a search takes tens of megabytes.


class Form(NamedTuple):
    """All that a trace depends on. Every other option is data."""

    beam_size: int  # The widest that a row may ask for.
    n: int
    splits_sentences: bool


class Runner:
    """An export is a trace of this class's methods. `Executor` replaces those that say how steps run."""

    def __init__(self, graph: TextGraph) -> None:
        self.graph = graph
        self._traces: dict[str, Callable[..., Callable[..., Any]]] = {}

    def translate(
        self, texts: tf.Tensor, options: RowOptions, form: Form, owners: tf.Tensor | None = None
    ) -> Translations:
        """The best translations of `(batch,)` strings. Those of one owner are parts of one row."""
        graph, owners = self.graph, tf.range(tf.size(texts)) if owners is None else owners
        job = self._step(graph.prepare, splits_sentences=form.splits_sentences)(texts, options, owners)
        return self._step(graph.assemble, n=form.n)(job, *self._search(job, form))

    def score(self, sources: tf.Tensor, targets: tf.Tensor, options: RowOptions) -> Scores:
        """How likely the model finds each target, given its source."""
        pairs, plan = self._step(self.graph.prepare_pairs)(sources, targets, options)
        indices, *found = self._map(self._step(self.graph.score_batch), (pairs,), plan, (tf.float32,))
        return self._step(self.graph.assemble_scores)(pairs, indices, tuple(found))

    def expected_counts(self, sources: tf.Tensor, targets: tf.Tensor, options: RowOptions) -> tf.Tensor:
        """The sum of `TextGraph.count_batch` over the pairs."""
        pairs, plan = self._step(self.graph.prepare_pairs)(sources, targets, options)
        _, counts = self._map(self._step(self.graph.count_batch), (pairs,), plan, (tf.float32,))
        return tf.reduce_sum(tf.reshape(counts, (-1, self.graph.tokenizer.vocabulary_size)), 0)

    def _search(self, job: Job, form: Form) -> tuple[tf.Tensor, Found]:
        """The indices of the sentences in the order of the results, and the results."""
        graph = self.graph
        if isinstance(graph.engine, PythonEngine):
            return PythonSearch(graph, graph.engine, self._step)(job, form.beam_size, form.n, self._for_each)
        plan = self._step(graph.plan, beam_size=form.beam_size)(job)
        translate_batch = self._step(graph.translate_batch, beam_size=form.beam_size)
        arguments = job, tf.constant(form.n), graph.search.prepare()
        indices, *found = self._map(translate_batch, arguments, plan, FOUND_DTYPES)
        return indices, Found(*found)

    def _step(self, method: Callable[..., Any], **fixed: Any) -> Callable[..., Any]:
        """One of the graph's steps with some arguments fixed. The latest few forms of each are kept."""
        if method.__name__ not in self._traces:
            self._traces[method.__name__] = functools.lru_cache(_KEPT_TRACES)(
                lambda **fixed: self._traced(functools.partial(method, **fixed))
            )
        return self._traces[method.__name__](**fixed)

    def _traced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # Inlined, the search would be optimised once for each lane as an export is loaded.
        return traced_on_first_call(function, inline=False)

    def _for_each(self, function: Callable[[Any], None], batches: Sequence[Any]) -> None:
        """Run the batches of a search that Python drives."""
        self.graph.engine.expect(1)
        for batch in batches:
            function(batch)

    def _map(
        self, function: Callable[..., Any], arguments: tuple, plan: Plan, dtypes: Sequence[tf.DType]
    ) -> list[tf.Tensor]:
        """The indices of the items in the order of the results, and each result, joined over the batches."""
        lanes = self.graph.machine.decoding_lanes
        return map_batches(lambda chosen: function(chosen, *arguments), plan, lanes, dtypes)
