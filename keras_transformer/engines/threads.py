"""Limiting the threads of each op, for one function alone.

If every small op is spread over all the cores, batches that run side by side spend half of their time waiting
for each other. TensorFlow's own setting holds for the whole process, and would slow training down. Only
tf.data can set it for one function, so the function runs as the map of an endless dataset.
"""

import concurrent.futures
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tensorflow as tf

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
