"""Preparing the next items while the present one is in use."""

import collections
import contextlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def look_ahead(items: Iterator[Item], count: int) -> Iterator[Item]:
    """The same items, none of which may be None. Another thread makes up to `count` of them in advance.

    Python waits for that thread before it exits. The thread of `Dataset.prefetch` is unknown to Python, and
    a program hangs if it ends while that one is inside a generator.
    """
    pool = ThreadPoolExecutor(1)
    pending: collections.deque[Future[Item | None]] = collections.deque()
    try:
        while True:
            with contextlib.suppress(RuntimeError):  # A pool takes no work once the main thread has ended.
                while len(pending) <= count:
                    pending.append(pool.submit(next, items, None))
            if (item := pending.popleft().result() if pending else next(items, None)) is None:
                return
            yield item
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
