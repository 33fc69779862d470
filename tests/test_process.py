"""The allocator settings, seen in a new process's resident memory, and the guard against forks."""

import multiprocessing
import platform
import subprocess
import sys

import pytest

from keras_transformer import InputError, Translator, generate, make_dataset

SCRIPT = """
import ctypes
import keras_transformer_cli  # It keeps the package from loading TensorFlow.
from keras_transformer import machine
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
assert machine.tune_process()
print(kept_of_200_megabytes())
machine.release_freed_memory()
print(megabytes() - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="These are settings of glibc.")
def test_freed_memory_is_kept_once_tuned_and_until_released():
    command = [sys.executable, "-c", SCRIPT]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    assert list(map(int, output.split())) == pytest.approx([0, 200, 0], abs=10)


FORKS = """
import multiprocessing
import keras_transformer_cli
from keras_transformer.machine import refuse_forked_child

for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply(refuse_forked_child))
        except ValueError as error:
            print(error)
    refuse_forked_child()
"""


def test_only_a_process_that_was_forked_after_the_first_use_is_refused():
    command = [sys.executable, "-c", FORKS]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    before, after = output.splitlines()
    assert before == "None"
    assert 'get_context("spawn")' in after


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_answer_or_a_message_and_never_hangs(translator, model_folder, tmp_path):
    model, tokenizer = translator.model, translator.tokenizer
    refused = [
        lambda: Translator.load(model_folder),
        lambda: translator.translate(["Red dog runs."]),
        lambda: translator.score(["Red dog."], ["Rot hund."]),
        lambda: translator.attention("Red dog."),
        lambda: translator.export(tmp_path),
        lambda: translator.save(tmp_path),
        lambda: model.fit([]),
        lambda: model.predict([]),
        lambda: make_dataset([("Dog.", "Hund.")], tokenizer),
        lambda: generate(model, [[2]], 3, context=[[5, 3]]),
        lambda: tokenizer.encode(["Red dog."] * 500),
        lambda: tokenizer.decode([[5, 6]] * 500),
    ]

    def in_child():
        assert tokenizer.decode(tokenizer.encode("Red dog.")) == "Red dog."
        for call in refused:
            with pytest.raises(InputError, match="was forked"):
                call()

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_pool_that_is_sent_a_translator_or_a_tokenizer_reports_the_fork(translator):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for method in (translator.translate, translator.tokenizer.encode):
            with pytest.raises(InputError, match="was forked"):
                pool.apply_async(method, (["Red dog."] * 500,)).get(60)
