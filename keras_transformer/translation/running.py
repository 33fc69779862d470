"""How the steps of a translation run: in batches side by side, op by op or traced, in Python or an export."""

import collections
import concurrent.futures
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from keras_transformer.engines.engine import Engine
from keras_transformer.graphs import growing_specs, open_shapes, traced_on_first_call
from keras_transformer.keras_internals import call_unchecked, traced_as_written
from keras_transformer.machine import Machine

Result = TypeVar("Result")

# Tracing takes seconds, so Python runs a step op by op until that has taken about as long as a trace would.
_EAGER_CHARACTERS = 400  # For the search, this is so much text.
_CHARACTERS_PER_TEXT = 25  # What a text costs besides its length.
_EAGER_CALLS = 20  # For a step of protection, it is so many calls.
_CALLS_PER_REQUEST = 5  # The first call in a request counts as several, since more requests will follow.
_KEPT_TRACES = 3  # Of each step. That of a search takes tens of megabytes.


class Plan(NamedTuple):
    """Items in batches of similar length, which give each lane about the same work."""

    order: tf.Tensor  # The items' indices, longest first.
    bounds: tf.Tensor  # Where each batch starts in that order, and where the last one ends.
    lanes: tf.Tensor  # The lane of each batch.

    def batches(self) -> list[np.ndarray]:
        """In Python, the indices of each batch."""
        order = self.order.numpy()
        return [order[start:end] for start, end in itertools.pairwise(self.bounds.numpy())]


def plan_batches(lengths: tf.Tensor, batch_sizes: tf.Tensor, lanes: int, exponent: float = 1) -> Plan:
    """Divide items into batches, and the batches among lanes, which run side by side.

    Items of length 0 are left out. Each item's batch size holds for a batch in which it is the longest.
    The work on an item is taken to grow as its length to the power of `exponent`.
    """
    descending, order = tf.math.top_k(lengths, tf.size(lengths))
    work = tf.cast(descending, tf.float64) ** exponent
    work_before = tf.pad(tf.cumsum(work), [(1, 0)])

    def add_batch(bounds: tf.Tensor, chosen_lanes: tf.Tensor, loads: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Give the next batch to the least busy lane."""
        start, lane = bounds[-1], tf.argmin(loads, output_type=tf.int32)
        open_loads = tf.gather_nd(loads, tf.where(loads < np.inf))
        work_left = work_before[-1] - work_before[start]
        share = tf.reduce_mean(open_loads) + work_left / tf.cast(tf.size(open_loads), tf.float64)
        # An item still belongs to the lane's share if half of it fits.
        fills_lane = _count(work_before[:-1] + work / 2 < work_before[start] + share - loads[lane])
        # A much shorter item waits for a later batch, so that it is not padded to this one's length.
        alike = _count(descending > tf.maximum(descending[start] // 2 - 8, 0))
        end = tf.maximum(tf.reduce_min([fills_lane, alike, start + batch_sizes[order[start]]]), start + 1)
        # The load of a lane that is now full is set to infinity, so that `argmin` skips it.
        added = tf.where(end < fills_lane, work_before[end] - work_before[start], np.float64(np.inf))
        loads += tf.one_hot(lane, lanes, added)
        return tf.concat([bounds, [end]], 0), tf.concat([chosen_lanes, [lane]], 0), loads

    count = _count(descending > 0)
    first = tf.zeros(1, tf.int32), tf.zeros_like(order[:0]), tf.zeros(lanes, tf.float64)
    shapes = (tf.TensorShape([None]),) * 3
    bounds, chosen_lanes, _ = tf.while_loop(lambda bounds, *_: bounds[-1] < count, add_batch, first, shapes)
    return Plan(order, bounds, chosen_lanes)


def map_batches(
    function: Callable[[tf.Tensor], Sequence[tf.Tensor]], plan: Plan, lanes: int, dtypes: Sequence[tf.DType]
) -> list[tf.Tensor]:
    """Call `function` on the indices of each batch, and concatenate each of its flat results.

    Returns:
        The indices, in the order of the results, and then the results, which have `dtypes`.
    """

    def run_lane(lane: int) -> list[tf.Tensor]:
        batches = tf.where(tf.equal(plan.lanes, lane))[:, 0]

        def run_batch(index: tf.Tensor, results: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            chosen = plan.order[plan.bounds[batches[index]] : plan.bounds[batches[index] + 1]]
            return index + 1, _concatenate(results, [chosen, *function(chosen)])

        # Grappler would take an empty constant for the loop's result, so its size is left unknown.
        nothing = [tf.zeros(tf.shape(plan.order[:0]), dtype) for dtype in (tf.int32, *dtypes)]
        shapes = (tf.TensorShape(()), [tf.TensorShape([None])] * len(nothing))
        return tf.while_loop(
            lambda index, _: index < tf.size(batches), run_batch, (0, nothing), shapes, 1, name="lane"
        )[1]

    # TensorFlow never overlaps the iterations of a loop that reads variables, so each lane has its own loop.
    return _concatenate(*map(run_lane, range(lanes)))


def in_input_order(indices: tf.Tensor, values: tf.Tensor, count: tf.Tensor, default: tf.Tensor) -> tf.Tensor:
    """Put results back in the order of the `count` items, with `default` for those that were left out."""
    values = tf.concat([default[None], tf.reshape(values, tf.concat([[-1], tf.shape(default)], 0))], 0)
    return tf.gather(values, tf.math.unsorted_segment_sum(tf.range(tf.size(indices)) + 1, indices, count))


def _count(is_true: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(is_true, tf.int32))


def _concatenate(*results: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.concat(parts, 0) for parts in zip(*results, strict=True)]


class Runner:
    """Runs each step as it stands: op by op, or as a part of the caller's trace, which is how an export does.

    A step is a function of nests of tensors. Its keywords are hashable values, which a trace has built in.
    """

    def __init__(self, engine: Engine, machine: Machine) -> None:
        self.engine, self.machine = engine, machine
        self._shared: dict[tuple, Callable[..., Any]] = {}

    def run(self, step: Callable[..., Result], *tensors: Any, **fixed: Any) -> Result:
        return step(*tensors, **fixed)

    def run_protection(self, step: Callable[..., Result], *tensors: Any, **fixed: Any) -> Result:
        """Run a step of protection. Many texts need few of those, so Python traces them later."""
        return step(*tensors, **fixed)

    def run_batches(
        self, step: Callable[..., Any], plan: Plan, dtypes: Sequence[tf.DType], *tensors: Any, **fixed: Any
    ) -> list[tf.Tensor]:
        """Call `step(indices, *tensors, **fixed)` on each batch. The result is that of `map_batches`."""
        # A graph holds the step once, however many lanes and other steps call it.
        traced = traced_on_first_call(functools.partial(step, **fixed), inline=False)
        shared = self._shared.setdefault((step, *fixed.items()), traced)
        return map_batches(lambda chosen: shared(chosen, *tensors), plan, self.machine.decoding_lanes, dtypes)

    def run_python_batches(
        self, function: Callable[[np.ndarray], Sequence[Any]], plan: Plan, dtypes: Sequence[tf.DType]
    ) -> list[tf.Tensor]:
        """Like `run_batches`, for a function that cannot be traced."""
        self.engine.expect(1)
        return _joined([(chosen, *function(chosen)) for chosen in plan.batches()], dtypes)


class Traces:
    """The traces of one model's steps, which a `Translator` keeps from call to call."""

    def __init__(self, engine: Engine, machine: Machine) -> None:
        self.engine, self.machine = engine, machine
        self.protection_calls: collections.Counter[Callable[..., Any]] = collections.Counter()
        # Requests take turns, since each has all the cores, and each running batch needs its own memory.
        self.turn = threading.Lock()
        self._characters = 0
        self._latest: dict[Callable[..., Any], Callable[..., _Trace]] = {}

    def runner_for(self, texts: Sequence[str], engine_option: str | None) -> Runner:
        """The runner for one request."""
        if engine_option == "eager":
            return Runner(self.engine, self.machine)
        self._characters += sum(len(text) + _CHARACTERS_PER_TEXT for text in texts)
        if engine_option is None and self._characters < _EAGER_CHARACTERS:
            return _HeadStartRunner(self, traces_at_once=False)
        return _TracingRunner(self, traces_at_once=engine_option == "graph")

    def of(self, step: Callable[..., Any], **fixed: Any) -> "_Trace":
        """The trace of a step with these keywords. Only the latest few of each step are kept."""
        if step not in self._latest:
            cached = functools.lru_cache(_KEPT_TRACES)
            self._latest[step] = cached(lambda **fixed: _Trace(functools.partial(step, **fixed)))
        return self._latest[step](**fixed)


class _PythonRunner(Runner):
    """A runner for one request in Python. It traces each step of protection once that step is busy."""

    def __init__(self, traces: Traces, traces_at_once: bool) -> None:
        super().__init__(traces.engine, traces.machine)
        self._traces, self._traces_at_once = traces, traces_at_once
        self._used: set[Callable[..., Any]] = set()

    def run_protection(self, step: Callable[..., Result], *tensors: Any, **fixed: Any) -> Result:
        calls = self._traces.protection_calls
        calls[step] += 1 if step in self._used else _CALLS_PER_REQUEST
        self._used.add(step)
        if self._traces_at_once or calls[step] > _EAGER_CALLS:
            # Eager and traced runs must give equal results, because a step changes from one to the other.
            return self._traces.of(step, **fixed).call(tensors, as_written=True)
        return step(*tensors, **fixed)


class _HeadStartRunner(_PythonRunner):
    """Searches op by op, but with a trace's batches and threads, so that on a CPU it gives the same bits."""

    def run_batches(
        self, step: Callable[..., Any], plan: Plan, dtypes: Sequence[tf.DType], *tensors: Any, **fixed: Any
    ) -> list[tf.Tensor]:
        def run_batch(chosen: np.ndarray) -> Sequence[tf.Tensor]:
            call = functools.partial(step, tf.constant(chosen), *tensors, **fixed)
            return _eager_call(call, _threads_per_op(self.machine))

        return self.run_python_batches(run_batch, plan, dtypes)


class _TracingRunner(_PythonRunner):
    """Traces each step of the search, and runs the batches in threads."""

    _most_batches = 0

    def run(self, step: Callable[..., Result], *tensors: Any, **fixed: Any) -> Result:
        return self._traces.of(step, **fixed).call(tensors)

    def run_batches(
        self, step: Callable[..., Any], plan: Plan, dtypes: Sequence[tf.DType], *tensors: Any, **fixed: Any
    ) -> list[tf.Tensor]:
        calls = [(tf.constant(chosen), *tensors) for chosen in plan.batches()]
        with self._traces.turn:
            self._announce(len(calls))
            results = self._traces.of(step, **fixed).map(calls, self.machine) if calls else []
        return _joined(results, dtypes)

    def run_python_batches(
        self, function: Callable[[np.ndarray], Sequence[Any]], plan: Plan, dtypes: Sequence[tf.DType]
    ) -> list[tf.Tensor]:
        batches = plan.batches()
        with self._traces.turn:
            self._announce(len(batches))
            results = _in_lanes(lambda chosen: (chosen, *function(chosen)), batches, self.machine)
        return _joined(results, dtypes)

    def _announce(self, batches: int) -> None:
        """The lone retry of a large request stays in a lane, which saves the engine a copy of its weights."""
        self._most_batches = max(self._most_batches, batches)
        self.engine.expect(self._most_batches)


class _Trace:
    """A function that is traced on its first call, for tensors of any length."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._traced: Any = None
        self._results: Any = None
        self._waiting: collections.deque[list[tf.Tensor]] = collections.deque()

    def call(self, arguments: tuple, as_written: bool = False) -> Any:
        """With `as_written`, the graph's optimiser leaves the arithmetic alone."""
        with self._lock:
            if self._traced is None:
                specs = tf.nest.map_structure(
                    lambda tensor, shape: tf.TensorSpec(shape, tensor.dtype),
                    arguments,
                    open_shapes(arguments),
                )
                function = traced_as_written(self._function, specs) if as_written else self._function
                traced = tf.function(lambda *arguments: function(*arguments), autograph=False)
                self._traced = traced.get_concrete_function(*specs)
        return call_unchecked(self._traced, arguments)

    def map(self, calls: list[tuple], machine: Machine) -> list[tuple[tf.Tensor, ...]]:
        """For each call, in any order, its first argument and its results."""
        with self._lock:
            if self._results is None:
                call = functools.partial(
                    _call_on_next, self._function, growing_specs(calls[0]), self._waiting
                )
                self._results = _graph_calls(call, _threads_per_op(machine))
            self._waiting.clear()  # An interrupt may have left some.
            self._waiting.extend(map(tf.nest.flatten, calls))
            return _in_lanes(lambda _: next(self._results), calls, machine)


def _call_on_next(function: Callable[..., Any], specs: tuple, waiting: collections.deque) -> Any:
    """Within a trace, fetch the next of the `waiting` arguments from Python."""
    flat_specs = tf.nest.flatten(specs)
    tensors = tf.py_function(lambda: waiting.popleft(), [], [spec.dtype for spec in flat_specs])
    shaped = [tf.ensure_shape(tensor, spec.shape) for tensor, spec in zip(tensors, flat_specs, strict=True)]
    arguments = tf.nest.pack_sequence_as(specs, shaped)
    return arguments[0], *traced_as_written(function, specs)(*arguments)


def _joined(results: Sequence[Sequence[Any]], dtypes: Sequence[tf.DType]) -> list[tf.Tensor]:
    """The indices and each result of some batches, or of none, concatenated."""
    if len(results) == 1:
        return [each if isinstance(each, tf.Tensor) else tf.constant(each) for each in results[0]]
    return _concatenate([tf.zeros((0,), dtype) for dtype in (tf.int32, *dtypes)], *results)


def _in_lanes(function: Callable[[Any], Any], batches: Sequence[Any], machine: Machine) -> list[Any]:
    """Threads take the batches one by one. Ctrl-C waits only for those that are running."""
    if len(batches) == 1:
        return [function(batches[0])]
    pool = concurrent.futures.ThreadPoolExecutor(machine.decoding_lanes)
    try:
        return list(pool.map(function, batches))
    finally:
        pool.shutdown(cancel_futures=True)


# If every small op is spread over all the cores, batches that run side by side spend half of their time
# waiting for each other. TensorFlow's own setting holds for the whole process, and would slow training down.
# Only tf.data can set it for one function, so the function runs as the map of an endless dataset.


def _threads_per_op(machine: Machine) -> int | None:
    return None if machine.gpus else machine.threads_per_lane


def _graph_calls(function: Callable[[], Any], threads: int | None) -> Iterator[Any]:
    """Trace `function`. Each item is the result of a new call, and several threads may ask at once."""
    if threads is None:  # A dataset's map runs on the CPU only.
        return iter(tf.function(lambda: function(), autograph=False), None)
    return _calls(function, threads, tf.data.Options())


def _eager_call(function: Callable[[], Result], threads: int | None) -> Result:
    """Run `function` op by op, in another thread that has the caller's context variables."""
    if threads is None:
        return function()
    outcome: concurrent.futures.Future[Result] = concurrent.futures.Future()
    context = contextvars.copy_context()

    def run() -> bool:
        try:
            outcome.set_result(context.run(function))
        except BaseException as error:  # TensorFlow would turn it into an error of its own.
            outcome.set_exception(error)
        return True

    options = tf.data.Options()
    options.threading.private_threadpool_size = 1  # It must not hold a thread that its own ops wait for.
    next(_calls(lambda: tf.numpy_function(run, [], tf.bool), threads, options))
    return outcome.result()


def _calls(function: Callable[[], Any], threads: int, options: tf.data.Options) -> Iterator[Any]:
    options.threading.max_intra_op_parallelism = threads
    # Nothing may run ahead of the caller.
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    call = tf.autograph.experimental.do_not_convert(lambda _: function())
    return iter(tf.data.Dataset.from_tensors(0).repeat().map(call).with_options(options))
