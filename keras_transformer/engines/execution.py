"""Running the text graph from Python."""

import collections
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.engines.alignment import Aligner
from keras_transformer.engines.batching import Plan, eager_call, graph_calls, in_lanes
from keras_transformer.engines.restorer import Restorer
from keras_transformer.engines.runner import Runner
from keras_transformer.engines.text_graph import TextGraph
from keras_transformer.keras_internals import call_unchecked, traced_as_written
from keras_transformer.machine import Machine
from keras_transformer.tensors import growing_specs

_EAGER_CHARACTERS = 400  # About this much text, op by op, takes as long as tracing does.
_CHARACTERS_PER_TEXT = 25  # What a text costs besides its length.


class Executor(Runner):
    """Each step is traced, and Python runs the batches in threads."""

    def __init__(self, graph: TextGraph) -> None:
        super().__init__(graph)
        self.restorer = Restorer(Aligner(graph))
        self._characters = 0
        self._searching = threading.Lock()

    def runner_for(self, texts: Sequence[str], engine: str | None) -> Runner:
        """The runner for `engine`. Without one, a few short texts need not wait for a trace."""
        if engine == "eager":
            return Runner(self.graph)
        self._characters += sum(len(text) + _CHARACTERS_PER_TEXT for text in texts)
        return _HeadStart(self.graph) if engine is None and self._characters < _EAGER_CHARACTERS else self

    def _traced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _Trace(function)

    def _for_each(self, function: Callable[[Any], None], batches: Sequence[Any]) -> None:
        """Requests take turns, since each has all the cores, and each running batch needs its own memory."""
        with self._searching:
            self.graph.engine.expect(len(batches))
            in_lanes(function, batches, self.graph.machine.decoding_lanes)

    def _map(
        self, function: Any, arguments: tuple, plan: Plan, dtypes: Sequence[tf.DType]
    ) -> list[tf.Tensor]:
        machine = self.graph.machine
        batches = plan.batches()
        if not batches:
            return [tf.zeros((0,), dtype) for dtype in (tf.int32, *dtypes)]
        self.graph.engine.expect(len(batches))
        results = function.map([(tf.constant(chosen), *arguments) for chosen in batches], machine)
        return [tf.concat(parts, 0) for parts in zip(*results, strict=True)]


class _HeadStart(Runner):
    """Runs op by op with an executor's batches and threads, so that on a CPU it gives the same bits."""

    def _map(
        self, function: Any, arguments: tuple, plan: Plan, dtypes: Sequence[tf.DType]
    ) -> list[tf.Tensor]:
        def limited(*given: Any) -> Any:
            return eager_call(lambda: function(*given), _threads_per_op(self.graph.machine))

        return super()._map(limited, arguments, plan, dtypes)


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
        return call_unchecked(self._concrete, arguments)

    def map(self, calls: list[tuple], machine: Machine) -> list[tuple[tf.Tensor, ...]]:
        """For each call, in any order, its first argument and its results."""
        with self._lock:
            if self._results is None:
                specs = growing_specs(calls[0])
                call = functools.partial(_call_on_next, self._function, specs, self._waiting)
                self._results = graph_calls(call, _threads_per_op(machine))
            self._waiting.clear()  # An interrupt may have left some.
            self._waiting.extend(map(tf.nest.flatten, calls))
            return in_lanes(lambda _: next(self._results), calls, machine.decoding_lanes)


def _call_on_next(function: Callable[..., Any], specs: tuple, waiting: collections.deque) -> Any:
    """Within a trace, fetch the next of the `waiting` arguments from Python."""
    flat_specs = tf.nest.flatten(specs)
    tensors = tf.py_function(lambda: waiting.popleft(), [], [spec.dtype for spec in flat_specs])
    shaped = [tf.ensure_shape(tensor, spec.shape) for tensor, spec in zip(tensors, flat_specs, strict=True)]
    arguments = tf.nest.pack_sequence_as(specs, shaped)
    return arguments[0], *traced_as_written(function, specs)(*arguments)


def _threads_per_op(machine: Machine) -> int | None:
    return None if machine.gpus else machine.threads_per_lane
