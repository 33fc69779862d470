"""An export in TF Serving's own C++ loader, in a process without Python. It needs Linux and g++.

    with open_session("savedmodels/en-de/1") as session:
        session.run("translate", text=["A dog runs."])["translation"]

`serving/loader.cc` is built on first use, once for each TensorFlow, and kept in `build/`.
"""

import contextlib
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from filelock import FileLock
from tensorflow.core.framework.tensor_pb2 import TensorProto

SOURCE = Path(__file__).parent / "serving" / "loader.cc"
BUILD = Path(__file__).parents[1] / "build"
# The interpreters whose TensorFlow and tensorflow-text are the runtime of a release of TF Serving.
SERVING_PYTHONS = [
    Path(path).absolute()
    for path in os.environ.get("KERAS_TRANSFORMER_SERVING_PYTHON", "").split(os.pathsep)
    if path
]
# The libraries were built with these definitions, which decide how their classes are laid out.
COMPILING = ["-std=c++17", "-O0", "-w", "-fPIC", "-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=64"]
# The linker would spend half a minute on TensorFlow's symbols, so they are found when the program starts.
LINKING = ["-pthread", "-pie", "-rdynamic", "-Wl,--unresolved-symbols=ignore-all"]


class Session:
    def __init__(self, process, python):
        self.process, self.python = process, python
        self.tensorflow_version = self._read().decode()

    def run(self, signature, **inputs):
        """The outputs by name, as lists. Decoding the strings proves that they are valid UTF-8."""
        (outputs,) = self.run_in_threads([(signature, inputs)], 1)
        return outputs

    def run_in_threads(self, calls, threads):
        """The outputs of each `(signature, inputs)`. The calls run at the same time, in `threads` threads."""
        fields = [threads, len(calls)]
        for signature, inputs in calls:
            fields += [signature, len(inputs)]
            for name, rows in inputs.items():
                fields += [name, tf.make_tensor_proto(np.array(rows, object), tf.string).SerializeToString()]
        for field in fields:
            content = field if isinstance(field, bytes) else str(field).encode()
            self.process.stdin.write(b"%d\n%b" % (len(content), content))
        self.process.stdin.flush()

        answers = [(self._read().decode(), self._read_tensors()) for _ in calls]
        if errors := [error for error, _ in answers if error]:
            raise RuntimeError(errors[0])
        return [{name: decoded(values) for name, values in outputs.items()} for _, outputs in answers]

    def about_process(self, name):
        return Path("/proc", str(self.process.pid), name).read_text()

    def peak_memory(self):
        return int(self.about_process("status").split("VmHWM:")[1].split()[0]) * 1024

    def cpu_seconds(self):
        user, system = self.about_process("stat").rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def _read_tensors(self):
        return {
            self._read().decode(): tf.make_ndarray(TensorProto.FromString(self._read())).tolist()
            for _ in range(int(self._read()))
        }

    def _read(self):
        if not (size := self.process.stdout.readline()):
            raise RuntimeError(f"The loader ended with status {self.process.wait()}; see its standard error.")
        return self.process.stdout.read(int(size))


def decoded(value):
    if isinstance(value, list):
        return [decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def site_packages(python):
    command = [python, "-c", "import sysconfig; print(sysconfig.get_path('platlib'), end='')"]
    return Path(subprocess.check_output(command, text=True))


def built_loader(wheel):
    """The program, compiled with the headers in TensorFlow's folder `wheel`."""
    command = ["g++", *COMPILING, *LINKING, f"-I{wheel}/include", "-xc++", "-"]
    source, library_size = SOURCE.read_bytes(), (wheel / "libtensorflow_cc.so.2").stat().st_size
    digest = hashlib.sha256(repr((command, source, library_size)).encode()).hexdigest()
    program = BUILD / f"loader-{digest[:12]}"
    BUILD.mkdir(exist_ok=True)
    with FileLock(program.with_suffix(".lock")):
        if not program.exists():
            subprocess.run([*command, "-o", program.with_suffix(".partial")], input=source, check=True)
            program.with_suffix(".partial").rename(program)
    return program


@contextlib.contextmanager
def open_session(version, python=None, environment=()):
    """Load the folder `version` with the libraries of `python`: by default a server's, or else our own."""
    python = python or [*SERVING_PYTHONS, Path(sys.executable)][0]
    packages = site_packages(python)
    wheel, text_ops = packages / "tensorflow", packages / "tensorflow_text" / "python" / "ops"
    # The server has these kernels of tensorflow-text built in.
    names = ["sentencepiece_tokenizer", "normalize_ops", "regex_split_ops", "wordpiece_tokenizer"]
    kernels = [text_ops / f"_{name}.so" for name in names]
    command = [built_loader(wheel), version, *kernels]
    libraries = {"LD_LIBRARY_PATH": str(wheel), "LD_PRELOAD": "libtensorflow_cc.so.2"}
    environment = {**os.environ, **libraries, **dict(environment)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        try:
            yield Session(process, python)
        finally:
            process.kill()
