"""What holds for a whole process: glibc's allocator and TensorFlow's runtime. Importing touches neither."""

import ctypes
import os
import platform

from keras_transformer.errors import InputError
from keras_transformer.machine import host

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8

_runtime_owner: int | None = None  # The id of the process in which TensorFlow has started its threads.


def tune_process() -> bool:
    """Make glibc keep the memory that is freed, and return whether it could. Call it early in a script.

    By default each large buffer goes back to the system at once, and every training or decoding step
    pays to fault it in again. The command line calls this by itself. Elsewhere than on Linux it does nothing.

    Example:
        ```python
        tune_process()  # Before the first model is built.
        ```
    """
    if not _has_glibc():
        return False
    settings = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1}
    if "MALLOC_ARENA_MAX" not in os.environ:
        settings[_M_ARENA_MAX] = host().malloc_arenas
    mallopt = ctypes.CDLL(None).mallopt
    return all(mallopt(name, value) for name, value in settings.items())


def release_freed_memory() -> None:
    """Give it back once, at the end of a phase, such as compiling, whose gaps the next phase cannot use."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def note_runtime_start() -> None:
    """Call this before TensorFlow's first op, so that a process that is forked later is known for one."""
    global _runtime_owner
    _runtime_owner = _runtime_owner or os.getpid()


def refuse_forked_child() -> None:
    """Call this before ops that use TensorFlow's threads. It also does `note_runtime_start`.

    A fork copies no threads, so such an op in the child would wait for them for ever.
    """
    note_runtime_start()
    if _runtime_owner != os.getpid():
        raise InputError(
            "This process was forked from one that already had a model or a tokenizer, and TensorFlow would "
            'hang in it. Start the workers with multiprocessing.get_context("spawn"), or before anything is '
            "loaded. One process can also use all the cores, if it is given many texts in each call."
        )


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
