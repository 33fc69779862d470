"""glibc's allocator, the one process-wide thing that speed depends on. Importing never touches it."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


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
    mallopt = ctypes.CDLL(None).mallopt
    settings = ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1))
    return all(mallopt(name, value) for name, value in settings)


def release_freed_memory() -> None:
    """Give it back once, at the end of a phase, such as compiling, whose gaps the next phase cannot use."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
