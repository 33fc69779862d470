"""Working through sentences in batches of similar length, side by side on several cores."""

import concurrent.futures
import contextvars
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf


class Sentences(NamedTuple):
    """Token ids, flat. Unlike a `RaggedTensor`, this adds no checks to the graph."""

    ids: tf.Tensor
    starts: tf.Tensor
    lengths: tf.Tensor

    @classmethod
    def of(cls, ragged: tf.RaggedTensor) -> "Sentences":
        splits = tf.cast(ragged.row_splits, tf.int32)
        # A spare id lets `padded` gather even where there is no token at all.
        return cls(tf.concat([ragged.values, [0]], 0), splits[:-1], splits[1:] - splits[:-1])

    def padded(self, chosen: tf.Tensor, end_id: int, padding_id: int) -> tf.Tensor:
        """Some of the sentences, each followed by the end token: `(chosen, longest + 1)`."""
        lengths = tf.gather(self.lengths, chosen)[:, None]
        places = tf.range(tf.reduce_max(lengths) + 1)
        ids = tf.gather(self.ids, tf.gather(self.starts, chosen)[:, None] + tf.minimum(places, lengths))
        return tf.where(places < lengths, ids, tf.where(tf.equal(places, lengths), end_id, padding_id))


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
    """Items of length 0 are left out. Each item's batch size holds for a batch in which it is the longest.

    The work on an item is taken to grow as its length to the power of `exponent`.
    """
    descending, order = tf.math.top_k(lengths, tf.size(lengths))
    work = tf.cast(descending, tf.float64) ** exponent
    work_before = tf.pad(tf.cumsum(work), [(1, 0)])

    def add_batch(bounds: tf.Tensor, chosen_lanes: tf.Tensor, loads: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The least busy lane gets it. A lane that has had its share has an infinite load."""
        start, lane = bounds[-1], tf.argmin(loads, output_type=tf.int32)
        open_loads = tf.gather_nd(loads, tf.where(loads < np.inf))
        work_left = work_before[-1] - work_before[start]
        share = tf.reduce_mean(open_loads) + work_left / tf.cast(tf.size(open_loads), tf.float64)
        # An item still belongs to the lane's share if half of it fits.
        fills_lane = _count(work_before[:-1] + work / 2 < work_before[start] + share - loads[lane])
        # A much shorter item waits for a later batch, so that it is not padded to this one's length.
        alike = _count(descending > tf.maximum(descending[start] // 2 - 8, 0))
        end = tf.maximum(tf.reduce_min([fills_lane, alike, start + batch_sizes[order[start]]]), start + 1)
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


def in_lanes(function: Callable[[Any], Any], batches: Sequence[Any], lanes: int) -> list[Any]:
    """In Python, threads take the batches one by one. Ctrl-C waits only for those that are running."""
    if len(batches) == 1:
        return [function(batches[0])]
    pool = concurrent.futures.ThreadPoolExecutor(lanes)
    try:
        return list(pool.map(function, batches))
    finally:
        pool.shutdown(cancel_futures=True)


def in_input_order(indices: tf.Tensor, values: tf.Tensor, count: tf.Tensor, default: tf.Tensor) -> tf.Tensor:
    """Put results back in the order of the `count` items, with `default` for those that were left out."""
    values = tf.concat([default[None], tf.reshape(values, (-1, *default.shape))], 0)
    return tf.gather(values, tf.math.unsorted_segment_sum(tf.range(tf.size(indices)) + 1, indices, count))


def _count(is_true: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(is_true, tf.int32))


def _concatenate(*results: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.concat(parts, 0) for parts in zip(*results, strict=True)]


# If every small op is spread over all the cores, batches that run side by side spend half of their time
# waiting for each other. TensorFlow's own setting holds for the whole process, and would slow training down.
# Only tf.data can set it for one function, so the function runs as the map of an endless dataset.

Result = TypeVar("Result")


def graph_calls(function: Callable[[], Any], threads: int | None) -> Iterator[Any]:
    """Trace `function`. Each item is the result of a new call, and several threads may ask at once."""
    if threads is None:  # A dataset's map runs on the CPU only.
        return iter(tf.function(lambda: function(), autograph=False), None)
    return _calls(function, threads, tf.data.Options())


def eager_call(function: Callable[[], Result], threads: int | None) -> Result:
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
