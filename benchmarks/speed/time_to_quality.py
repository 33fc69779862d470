"""The wall time from a training command to its first validation with 36 greedy BLEU on Multi30k."""

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from benchmarks.speed.contest import ENVIRONMENT, Rows
from benchmarks.speed.workloads import Plan

TARGET_BLEU = 36
FIRST_RELEASE = "fb0feea"
# Our learning rate falls towards the end of a run, so each version gets the shortest run that is enough.
EPOCHS = {"ours": 3, FIRST_RELEASE: 6}
PATIENCE = 4  # Another contender is stopped once it has taken this many times as long as ours.

_PROJECT = Path(__file__).parents[2]
_OUR_SCORE = r"Validation at step [\d,]+: BLEU ([\d.]+)"
_JOEYNMT_SCORE = r"Evaluation result \(greedy\): bleu: +([\d.]+)"


def race(plan: Plan, corpus: str) -> Rows:
    """Each contender runs once, alone, in a new folder."""
    joeynmt = _PROJECT / ".venv-joeynmt" / "bin" / "python"
    if not joeynmt.exists():
        raise SystemExit(f"{joeynmt} is missing. `make benchmark` installs JoeyNMT there.")
    data = Path(plan.prepare("plain_multi30k", multi30k=plan.multi30k))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=_PROJECT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder / FIRST_RELEASE, filter="data")
        shutil.copytree(data, folder / "joeynmt")

        ours = _run("ours", _train(data, folder / "new", EPOCHS["ours"]), _PROJECT, _OUR_SCORE, 3600)
        if ours["settings"]["bleu"] < TARGET_BLEU:
            raise SystemExit(f"Our run ended at {ours['settings']['bleu']} BLEU, short of {TARGET_BLEU}.")
        limit = PATIENCE * 60 * ours["median"]
        command = _train(data, folder / "old", EPOCHS[FIRST_RELEASE])
        released = _run(FIRST_RELEASE, command, folder / FIRST_RELEASE, _OUR_SCORE, limit)
        command = [joeynmt, "-m", "joeynmt", "train", Path(__file__).with_name("joeynmt.yaml"), "--skip-test"]
        return [ours, released, _run("JoeyNMT", command, folder / "joeynmt", _JOEYNMT_SCORE, limit)]


def _train(data: Path, output: Path, epochs: int) -> list[Any]:
    """Every other option has its default, but nothing is validated before the run's end."""
    return [
        *(sys.executable, "-m", "keras_transformer", "train", "--output", output),
        *("--train", data / "train.en", data / "train.de", "--valid", data / "val.en", data / "val.de"),
        *("--epochs", str(epochs), "--validate-every", "1000000"),
    ]


def _run(name: str, command: list[Any], folder: Path, score: str, seconds: float) -> dict[str, Any]:
    """The minutes until a line matches `score` with enough BLEU, or until the command ends or is stopped."""
    started, best = time.perf_counter(), 0.0
    environment = {**os.environ, **ENVIRONMENT, "PYTHONPATH": str(folder)}
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.stdout is not None
    deadline = threading.Timer(seconds, process.kill)
    deadline.start()
    try:
        for line in process.stdout:
            print(f"{name}, {time.perf_counter() - started:.0f} s: {line}", end="", file=sys.stderr)
            if (found := re.search(score, line)) and (best := max(best, float(found[1]))) >= TARGET_BLEU:
                break
        else:
            if process.wait() > 0:
                raise SystemExit(f"{name} failed; its error is above.")
        minutes = (time.perf_counter() - started) / 60
    finally:
        deadline.cancel()
        process.kill()
        process.wait()
    return {
        "name": name if best >= TARGET_BLEU else f"{name}, which had not got there",
        **dict.fromkeys(("median", "low", "high"), minutes),
        "settings": {"epochs": EPOCHS.get(name), "bleu": best},
    }
