"""The allocator settings, seen in a new process's resident memory."""

import platform
import subprocess
import sys

import pytest

from keras_transformer import process

SCRIPT = """
import ctypes, runpy, sys
process = runpy.run_path(sys.argv[1])
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p

def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * libc.getpagesize() >> 20

def kept_of_200_megabytes():
    before, block = megabytes(), libc.malloc(200 << 20)
    ctypes.memset(block, 1, 200 << 20)
    libc.free(ctypes.c_void_p(block))
    return megabytes() - before

start = megabytes()
print(kept_of_200_megabytes())
assert process["tune_process"]()
print(kept_of_200_megabytes())
process["release_freed_memory"]()
print(megabytes() - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="These are settings of glibc.")
def test_freed_memory_is_kept_once_tuned_and_until_released():
    command = [sys.executable, "-c", SCRIPT, process.__file__]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    assert list(map(int, output.split())) == pytest.approx([0, 200, 0], abs=10)
