"""An export in a process of its own. KERAS_TRANSFORMER_SERVING_PYTHON may list other interpreters for it."""

import contextlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

OTHER_PYTHON = os.environ.get("KERAS_TRANSFORMER_SERVING_PYTHON")
PYTHONS = [Path(path).absolute() for path in (OTHER_PYTHON or sys.executable).split(os.pathsep)]


class Session:
    """Calls the methods of `session_runner.Runner`."""

    def __init__(self, process):
        self.process = process
        self.python = process.args[0]

    def call(self, method, *arguments):
        pickle.dump((method, arguments), self.process.stdin)
        self.process.stdin.flush()
        error, result = pickle.load(self.process.stdout)
        if error:
            raise RuntimeError(error)
        return result

    def run(self, signature, **inputs):
        """The outputs by name, as lists. Decoding the strings proves that they are valid UTF-8."""
        return {name: decoded(values) for name, values in self.call("run", signature, inputs).items()}


def decoded(value):
    if isinstance(value, list):
        return [decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


@contextlib.contextmanager
def open_session(version, python=PYTHONS[0]):
    command = [str(python), Path(__file__).parent / "serving" / "session_runner.py", version]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Session(process)
        finally:
            process.kill()
