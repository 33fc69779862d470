"""Kill one training run again and again with SIGKILL, and compare its end with an unbroken run's.

    python benchmarks/kill_and_resume.py [--kills 20] [--seed 0] [--mixture]

Every other kill comes while a checkpoint is being written. The rest come at a random time after a random
step. The model is a toy, with dropout, Muon and XLA, on a generated corpus. It exits with 1 on a difference.
With --mixture it trains both directions, weighted, cleaned and augmented, in rows of two widths.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

STEPS_A_KILL, CHECKPOINT_EVERY = 30, 7
OPTIONS = (
    "--preset tiny --num-layers 1 --hidden-dim 32 --intermediate-dim 64 --dropout 0.2 --vocabulary-size 500 "
    f"--batch-tokens 300 --checkpoint-every {CHECKPOINT_EVERY} --validate-every 150 --average-checkpoints 4"
)
MIXTURE = (
    "--corpus train.tsv weight=2 tag=de --corpus train.tsv weight=1 tag=en reverse=true --row-widths 2 "
    "--valid-set valid.tsv name=de tag=de --valid-set valid.tsv name=en tag=en reverse=true --clean "
    "--subword-dropout 0.05 --upper-case 0.02 --title-case 0.02 --copy-strings 0.1"
)


def write_corpora(folder: Path) -> None:
    from keras_transformer import generated_corpus

    pairs = generated_corpus(503)
    pairs[0] = tuple(" ".join(side) for side in zip(*pairs[:8], strict=True))  # It needs a wide row.
    lines = [f"{source}\t{target}\n" for source, target in pairs]
    (folder / "train.tsv").write_text("".join(lines[:500]), encoding="utf-8")
    (folder / "valid.tsv").write_text("".join(lines[500:]), encoding="utf-8")


def train(run: Path, flags: str) -> None:
    from keras_transformer_cli import main

    with run.with_suffix(".log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.chdir(run.parent)
    sys.exit(main(["train", "--output", run.name, *flags.split(), *OPTIONS.split()]))


def start(function: Callable[..., None], *arguments: object) -> multiprocessing.process.BaseProcess:
    """A process of its own. It is forked from one that has imported TensorFlow but never run it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["keras_transformer_cli.models"])
    process = context.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def finish(run: Path, flags: str) -> None:
    process = start(train, run, flags)
    process.join()
    if process.exitcode:
        sys.exit(run.with_suffix(".log").read_text())


def saved_step(run: Path) -> int:
    return max((int(path.name[-8:]) for path in run.glob("checkpoints/step-*")), default=0)


def is_saving(run: Path) -> bool:
    """Whether there is a checkpoint that is half written, or half removed."""
    return any(run.glob("checkpoints/.partial-*"))


def kill_once(run: Path, flags: str, after_step: int, in_a_save: bool, delay: float) -> None:
    process = start(train, run, flags)

    def wait_until(condition: Callable[[], bool], pause: float) -> None:
        while not condition():
            if not process.is_alive():
                sys.exit(f"The run ended before its kill.\n{run.with_suffix('.log').read_text()}")
            time.sleep(pause)

    wait_until(lambda: saved_step(run) > after_step, 0.02)
    if in_a_save:
        wait_until(lambda: is_saving(run), 0.001)
    time.sleep(delay)
    process.kill()
    process.join()


def outcome(run: Path) -> dict[str, object]:
    """The bytes of every checkpoint's weights and optimizer, and the validations without their times."""
    files = {
        str(path.relative_to(run)): path.read_bytes() for path in run.glob("checkpoints/*/*.safetensors")
    }
    rows = json.loads((run / "history.json").read_text())["validations"]
    return {**files, "history": [{**row, "minutes": None} for row in rows]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mixture", action="store_true")
    arguments = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    generator = random.Random(arguments.seed)
    steps = STEPS_A_KILL * (arguments.kills + 5)
    flags = f"--steps {steps} {MIXTURE if arguments.mixture else '--train train.tsv --valid valid.tsv'}"
    moments = sorted(generator.sample(range(STEPS_A_KILL * arguments.kills), arguments.kills))

    with tempfile.TemporaryDirectory() as folder:
        killed, unbroken = Path(folder, "killed"), Path(folder, "unbroken")
        start(write_corpora, Path(folder)).join()
        finish(unbroken, flags)
        for number, moment in enumerate(moments, 1):
            in_a_save = number % 2 == 0
            delay = generator.uniform(0, 0.005 if in_a_save else 0.15)
            kill_once(killed, flags, max(moment, saved_step(killed)), in_a_save, delay)
            where = "in the middle of a save" if is_saving(killed) else "between saves"
            print(f"Kill {number}: after the checkpoint of step {saved_step(killed)}, {where}", flush=True)
        finish(killed, flags)
        resumes = len(re.findall(r"Resumed from step \d+\n", killed.with_suffix(".log").read_text()))
        expected, found = outcome(unbroken), outcome(killed)

    different = sorted(name for name in {*expected, *found} if expected.get(name) != found.get(name))
    verdict = (
        f"DIFFERENT: {', '.join(different)}" if different else "equal to the unbroken run's, bit for bit"
    )
    print(f"{resumes} resumes in {steps} steps. {len(expected) - 1} files and the history: {verdict}.")
    return int(bool(different) or resumes != arguments.kills)


if __name__ == "__main__":
    sys.exit(main())
