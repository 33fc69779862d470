"""Running the text graph from Python: each step is traced, and threads take the batches one by one."""

import collections
import concurrent.futures
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.engines.alignment import Aligner
from keras_transformer.engines.batching import Plan
from keras_transformer.engines.restorer import Restorer
from keras_transformer.engines.runner import Runner
from keras_transformer.engines.text_graph import TextGraph
from keras_transformer.tensors import growing_specs

_EAGER_CHARACTERS = 400  # About this much text, op by op, takes as long as tracing does.
_CHARACTERS_PER_TEXT = 25  # What a text costs besides its length.


class Executor(Runner):
    """Python regains control after each batch, so Ctrl-C waits only for those that are running."""

    def __init__(self, graph: TextGraph) -> None:
        super().__init__(graph)
        self.restorer = Restorer(Aligner(graph))
        self._characters = 0

    def runner_for(self, texts: Sequence[str], engine: str | None) -> Runner:
        """This executor, or for the first few short texts a runner that need not wait for a trace."""
        self._characters += sum(len(text) + _CHARACTERS_PER_TEXT for text in texts)
        is_short_start = self._characters < _EAGER_CHARACTERS
        return Runner(self.graph) if engine == "eager" or (engine is None and is_short_start) else self

    def _traced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _Trace(function)

    def _map(
        self, function: Any, arguments: tuple, plan: Plan, dtypes: Sequence[tf.DType]
    ) -> list[tf.Tensor]:
        machine = self.graph.machine
        batches = plan.batches(machine.decoding_lanes)
        if not batches:
            return [tf.zeros((0,), dtype) for dtype in (tf.int32, *dtypes)]
        self.graph.engine.expect(len(batches))
        threads = None if machine.gpus else machine.threads_per_lane
        results = function.map([(chosen, *arguments) for chosen in batches], machine.decoding_lanes, threads)
        return [tf.concat(parts, 0) for parts in zip(*results, strict=True)]


class _Trace:
    """A function that is traced once, for tensors of any length."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._concrete: Any = None
        self._results: Any = None
        self._waiting: collections.deque[list[tf.Tensor]] = collections.deque()

    def __call__(self, *arguments: Any) -> Any:
        with self._lock:
            if self._concrete is None:
                function = tf.function(lambda *arguments: self._function(*arguments), autograph=False)
                self._concrete = function.get_concrete_function(*growing_specs(arguments))
        return self._concrete(*arguments)

    def map(self, calls: list[tuple], lanes: int, threads: int | None) -> list[tuple[tf.Tensor, ...]]:
        """For each call, in any order, its first argument and its results."""
        with self._lock:
            if self._results is None:
                self._results = _served_by_dataset(self._function, calls[0], self._waiting, threads)
            self._waiting.clear()  # An interrupt may have left some.
            self._waiting.extend(map(tf.nest.flatten, calls))
            if len(calls) == 1:
                return [next(self._results)]
            pool = concurrent.futures.ThreadPoolExecutor(lanes)
            try:
                return list(pool.map(lambda _: next(self._results), calls))
            finally:
                pool.shutdown(cancel_futures=True)


def _served_by_dataset(
    function: Callable[..., Any], example: tuple, waiting: collections.deque, threads: int | None
) -> Any:
    """An iterator that calls `function` on the next of the `waiting` arguments, with `threads` for each op.

    If every small op is spread over all the cores, the lanes spend half of their time waiting for each
    other. TensorFlow's own setting holds for the whole process, and would slow training down. Only tf.data
    can set it for one function, so the function runs as the map of a dataset that is fed by its caller.
    """
    specs = growing_specs(example)
    flat_specs = tf.nest.flatten(specs)

    @tf.autograph.experimental.do_not_convert
    def call(_: tf.Tensor) -> Any:
        tensors = tf.py_function(lambda: waiting.popleft(), [], [spec.dtype for spec in flat_specs])
        shaped = [
            tf.ensure_shape(tensor, spec.shape) for tensor, spec in zip(tensors, flat_specs, strict=True)
        ]
        arguments = tf.nest.pack_sequence_as(specs, shaped)
        return arguments[0], *function(*arguments)

    if threads is None:  # A dataset's map runs on the CPU only.
        return iter(functools.partial(tf.function(call, autograph=False), 0), None)
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = threads
    # Nothing may run ahead of the caller.
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    return iter(tf.data.Dataset.from_tensors(0).repeat().map(call).with_options(options))
