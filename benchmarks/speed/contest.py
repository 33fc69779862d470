"""Timing contenders in turn. Each lives in a process of its own, which sleeps while another is timed.

Their rounds alternate, so a machine whose speed drifts treats them alike.
"""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from typing import Any

# Every contender gets the allocator that `keras_transformer.tune_process` sets up.
ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_ARENA_MAX": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


class Contender:
    """`function`, named as `module.function`, takes `settings` and returns a function that does one
    round of work and gives the amount of it. The first rounds warm up and compile."""

    def __init__(
        self,
        name: str,
        function: str,
        environment: dict[str, str] | None = None,
        warm_ups: int = 1,
        **settings: Any,
    ):
        self.name, self.settings = name, {**settings, **(environment or {})}
        self.rates: list[float] = []
        started = time.perf_counter()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, function, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **ENVIRONMENT, **(environment or {})},
            text=True,
        )
        self._reply()
        self.start_seconds = time.perf_counter() - started
        self._warm_ups = [self._round()["seconds"] for _ in range(warm_ups)]
        self._seconds: list[float] = []

    def measure(self) -> float:
        reply = self._round()
        self._seconds.append(reply["seconds"])
        self.rates.append(reply["amount"] / reply["seconds"])
        return self.rates[-1]

    def close(self) -> None:
        self._process.communicate()

    def summary(self) -> dict[str, Any]:
        usual = statistics.median(self._seconds)
        return {
            "name": self.name,
            "median": statistics.median(self.rates),
            "low": min(self.rates),
            "high": max(self.rates),
            "peak_mb": self._last["peak_mb"],
            "start_seconds": self.start_seconds,
            "compile_seconds": max(0, sum(seconds - usual for seconds in self._warm_ups)),
            "settings": self.settings,
        }

    def _round(self) -> dict[str, float]:
        print("go", file=self._process.stdin, flush=True)
        self._last = self._reply()
        return self._last

    def _reply(self) -> dict[str, float]:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"{self.name} failed; its error is above.")
        return json.loads(line)


def contest(contenders: list[Contender], rounds: int) -> list[dict[str, Any]]:
    """Time them in turn, and close them."""
    for contender in contenders:
        contender.rates.clear()
    for _ in range(rounds):
        for contender in contenders:
            contender.measure()
    for contender in contenders:
        contender.close()
    return [contender.summary() for contender in contenders]


def _serve(function: str, settings: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    module, name = function.split(".")
    work = getattr(importlib.import_module(f"{__package__}.{module}"), name)(**json.loads(settings))
    print("{}", file=replies, flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        amount = work()
        seconds = time.perf_counter() - started
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            json.dumps({"amount": amount, "seconds": seconds, "peak_mb": peak_mb}), file=replies, flush=True
        )


if __name__ == "__main__":
    _serve(*sys.argv[1:])
