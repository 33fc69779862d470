"""Choosing how to run the text graph. Tracing and compiling take seconds, which only a long job wins back."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.engines.alignment import Aligner
from keras_transformer.engines.batching import LANES
from keras_transformer.engines.restorer import Restorer
from keras_transformer.engines.single import SingleSentence
from keras_transformer.engines.text_graph import Scores, TextGraph, Translations
from keras_transformer.text.tokenizer import as_strings

_EAGER_CHARACTERS = 400  # Running about this much text op by op takes as long as tracing does.
_CHARACTERS_PER_CALL = 50  # What a call costs besides its text.
_LONG_SENTENCE = 1000  # In characters.
_CALLS_BEFORE_XLA = 100  # Calls with one text each. Compiling takes as long as a few hundred such calls.
_STRINGS = tf.TensorSpec((None,), tf.string)


class Executor:
    """Runs a `TextGraph` op by op at first. Once there has been enough work, it traces a graph for lists
    of texts. Once many texts have come one at a time, it has XLA compile the search for those.

    The three ways round differently. With `warm=True` it traces and compiles from the first call on, so that
    equal calls give equal results.
    """

    def __init__(self, graph: TextGraph, warm: bool = False) -> None:
        self.graph = graph
        self._single = SingleSentence(graph)
        self._characters = _EAGER_CHARACTERS + 1 if warm else 0
        self._single_calls = _CALLS_BEFORE_XLA if warm else 0
        self._traces: dict[object, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def translate(self, texts: Sequence[str], n: int) -> Translations:
        function = functools.partial(self.graph.translate, n=n)
        with self._lock:
            if not self._is_warm(texts):
                return function(as_strings(texts))
            if len(texts) == n == 1:
                self._single_calls += 1
                if self._single_calls > _CALLS_BEFORE_XLA and (
                    result := self._single.translate(as_strings(texts))
                ):
                    return result
            return self._traced(n, function, texts)

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> Scores:
        with self._lock:
            if not self._is_warm(sources):
                return self.graph.score(as_strings(sources), as_strings(targets))
            return self._traced("score", self.graph.score, sources, targets)

    @functools.cached_property
    def restorer(self) -> Restorer:
        return Restorer(Aligner(self.graph))

    def _is_warm(self, texts: Sequence[str]) -> bool:
        before, size = self._characters, sum(map(len, texts))
        self._characters += size + _CHARACTERS_PER_CALL
        # A single sentence never triggers tracing by its own length. Only the work before it counts.
        is_one_sentence = len(texts) == 1 and size < _LONG_SENTENCE
        return (before if is_one_sentence else self._characters) > _EAGER_CHARACTERS

    def _traced(self, key: object, function: Callable[..., Any], *columns: Sequence[str]) -> Any:
        if key not in self._traces:
            traced = tf.function(function, [_STRINGS] * len(columns), autograph=False)
            on_cpu = "CPU" in self.graph.model.weights[0].value.device
            self._traces[key] = _with_limited_threads(traced, len(columns)) if on_cpu else traced
        return self._traces[key](*map(as_strings, columns))


def _with_limited_threads(function: Callable[..., Any], num_arguments: int) -> Callable[..., Any]:
    """`function` of string tensors, with each op confined to one lane's share of the cores.

    If every small op is spread over all the cores, the lanes spend half of their time waiting for each
    other. TensorFlow's own setting holds for the whole process, and would slow training down. Only tf.data
    can set it for one function, so the function runs as the map of a dataset that is fed by its caller.
    """
    arguments: list[np.ndarray] = []

    @tf.autograph.experimental.do_not_convert
    def call(_: tf.Tensor) -> Any:
        tensors = tf.numpy_function(lambda: list(arguments), [], [tf.string] * num_arguments)
        return function(*(tf.reshape(tensor, (-1,)) for tensor in tf.nest.flatten(tensors)))

    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = max(1, _cores() // LANES)
    # Nothing may run ahead of the caller.
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    results = iter(tf.data.Dataset.from_tensors(0).repeat().map(call).with_options(options))

    def run(*tensors: tf.Tensor) -> Any:
        arguments[:] = [tensor.numpy() for tensor in tensors]
        return next(results)

    return run


def _cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return tf.config.threading.get_intra_op_parallelism_threads() or available
