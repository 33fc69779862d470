"""What the machine offers, the choices that follow from it, and the settings of a whole process."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_transformer.errors import InputError

# The choices for two cores are measured. The others scale those by rule, and have not been timed.

GIB = 2**30


class Machine(NamedTuple):
    """The cores and the bytes of memory that this process may use."""

    cores: int
    memory: int
    gpus: int = 0
    gpu_memory: int = 0  # Of the smallest GPU.

    @property
    def device_memory(self) -> int:
        """The memory of the device that a model runs on."""
        return self.gpu_memory if self.gpus else self.memory

    @property
    def decoding_lanes(self) -> int:
        """How many batches run at the same time.

        One batch's many small ops keep only about one core busy, but each lane adds to the graph. A GPU
        runs one op at a time, so it gets one lane with large batches.
        """
        return 1 if self.gpus else min(self.cores, 8)

    @property
    def threads_per_lane(self) -> int:
        return self.cores // self.decoding_lanes

    @property
    def decoding_hypotheses(self) -> int:
        """The most hypotheses in a batch, live or not. More would no longer speed up the products."""
        wanted = 128 * self.gpu_memory // GIB if self.gpus else 256 * self.threads_per_lane
        return min(max(wanted, 256), 4096)

    @property
    def decoding_cache_bytes(self) -> int:
        """What the keys and values of one batch may take at its length limit."""
        affordable = self.device_memory // 8 // self.decoding_lanes
        return min(affordable, 2**20 * self.decoding_hypotheses * (2 if self.gpus else 1))

    def scoring_tokens(self, vocabulary_size: int, most_logits: int | None = None) -> int:
        """The most target tokens in a batch that is scored. Each has a logit for the whole vocabulary."""
        logits = self.decoding_cache_bytes // 16
        logits = min(logits, most_logits or logits)
        return max(1, min(logits // vocabulary_size, 8 * self.decoding_hypotheses))

    @property
    def malloc_arenas(self) -> int:
        """One arena reuses freed memory best, but many threads would queue for its lock."""
        return min(max(1, self.cores // 4), 8)

    def training_batch_tokens(self, on_cpu: int, corpus_words: int) -> int:
        """The batch of each replica, given the one that suits a CPU.

        A GPU gets up to four times as much, as long as one update has no more than the paper's 25,000
        tokens and an epoch keeps a few hundred updates. Accumulation makes any batch fit into memory.
        """
        if not self.gpus:
            return on_cpu
        per_update = min(25_000, corpus_words // 400)
        return max(on_cpu, min(4 * on_cpu, per_update // self.gpus) // 100 * 100)


# An export runs on a machine that is not known yet, so it gets the choices of a small one.
SMALL_MACHINE = Machine(cores=2, memory=4 * GIB)


def host(root: Path = Path("/")) -> Machine:
    """The cores and the memory within the limits of a container. It does not look for a GPU."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for group in _control_groups(root, "cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    for group in _control_groups(root, "memory"):
        memory = min([memory, *_numbers(group, "memory.max", "memory.limit_in_bytes")])
    return Machine(cores, memory)


def this_machine() -> Machine:
    """The host with the GPUs and the threads that TensorFlow may use. On a GPU, this starts its runtime."""
    import tensorflow as tf  # The allocator is tuned before TensorFlow is loaded.

    machine = host()
    if threads := tf.config.threading.get_intra_op_parallelism_threads():
        machine = machine._replace(cores=threads)
    if not tf.config.get_visible_devices("GPU"):
        return machine
    # Only a session tells how much memory a device has.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        limits = [each.memory_limit_bytes for each in session.list_devices() if each.device_type == "GPU"]
    return machine._replace(gpus=len(limits), gpu_memory=min(limits, default=0))


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's Linux control groups and of their parents, whose limits all hold."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # Version 2 names no controller.
            mount, group = root / "sys/fs/cgroup" / (controllers and controller), Path(name.lstrip("/"))
            yield from (mount / each for each in (group, *group.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """The numbers in those files that exist. "max" and -1 mean that there is no limit, and are left out."""
    return [int(word) for file in files for word in _read(group / file).split() if word.isdecimal()]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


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
    """Return freed memory to the system, after a phase such as compiling whose memory will not be reused."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def note_runtime_start() -> None:
    """Call this before TensorFlow's first op, so that `refuse_forked_child` can tell a later fork."""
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
