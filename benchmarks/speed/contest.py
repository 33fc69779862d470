"""Timing contenders in turn. Each lives in a process of its own, which sleeps while another is timed.

Their rounds alternate, so a machine whose speed drifts treats them alike.
"""

import copy
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

# Every contender gets the allocator that `keras_transformer.tune_process` sets up.
ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_ARENA_MAX": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}

Settings = dict[str, Any]
Rows = list[dict[str, Any]]


class Contender:
    """`function`, named as `module.function`, takes `settings` and returns a function that does one round.

    That gives the amount of work, or the translations. Whenever `settings` has changed, `function` is
    called again, and that is not timed.
    """

    def __init__(self, name: str, function: str, environment: Settings | None = None, **settings: Any):
        self.name, self.settings, self.environment = name, settings, environment or {}
        self.rates: list[float] = []
        self._peak_mb = 0.0
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, function],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **ENVIRONMENT, **self.environment},
            text=True,
        )

    def variant(self, name: str, **changes: Any) -> "Contender":
        """Another contender in the same process, with some other settings."""
        other = copy.copy(self)
        other.name, other.settings, other.rates = name, {**self.settings, **changes}, []
        return other

    def run(self, **changes: Any) -> dict[str, Any]:
        """One round, with some settings changed for it alone."""
        assert self._process.stdout is not None
        print(json.dumps({**self.settings, **changes}), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"{self.name} failed; its error is above.")
        reply = json.loads(line)
        self._peak_mb = self._peak_mb or reply["peak_mb"]
        if reply["rate"]:
            print(f"{self.name} {changes or ''}: {reply['rate']:.2f} a second", file=sys.stderr)
        return reply

    def best_rate(self, **changes: Any) -> float:
        """The better of two rounds, since the first has yet to get its memory."""
        return max(self.run(**changes)["rate"] for _ in range(2))

    def tune(self, choices: Sequence[Sequence[Settings]], **work: Any) -> None:
        """Keep the fastest of each list of `choices`, one list after another.

        A list begins with the setting that is in force.
        """
        best = self.best_rate(**work) if choices else 0
        for changes in (changes for alternatives in choices for changes in alternatives[1:]):
            if (rate := self.best_rate(**work, **changes)) > best:
                best, self.settings = rate, {**self.settings, **changes}

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate()

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "median": statistics.median(self.rates),
            "low": min(self.rates),
            "high": max(self.rates),
            "peak_mb": self._peak_mb,
            "settings": {**self.settings, **self.environment},
        }


def run_once(function: str, **settings: Any) -> dict[str, Any]:
    contender = Contender(function, function, **settings)
    reply = contender.run()
    contender.close()
    return reply


def contest(contenders: list[Contender], rounds: int) -> Rows:
    """Time them in turn, and close them."""
    for _ in range(rounds):
        for contender in contenders:
            contender.rates.append(contender.run()["rate"])
    for contender in contenders:
        contender.close()
    return [contender.summary() for contender in contenders]


def _serve(function: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    module, name = function.split(".")
    settings = None
    for line in sys.stdin:
        if line != settings:
            work = getattr(importlib.import_module(f"{__package__}.{module}"), name)(**json.loads(line))
            settings = line
        started, cpu_before = time.perf_counter(), time.process_time()
        done = work()
        cpu_seconds = time.process_time() - cpu_before
        rate = (len(done) if isinstance(done, list) else done) / (time.perf_counter() - started)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        reply = {"rate": rate, "cpu_seconds": cpu_seconds, "done": done, "peak_mb": peak_mb}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
