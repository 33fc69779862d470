"""Run every contest, print a table, and end with one JSON object of the ratios, ours over theirs."""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.speed import report
from benchmarks.speed.contest import Contender, contest

CORES = len(os.sched_getaffinity(0))
TRAINING_STEPS = {"tiny": 12, "base": 2}
LATENCY_SENTENCES = 150  # `Translator` turns to XLA in the first round, and meets every shape in the second.
LEAST_AGREEMENT = 0.99
# CTranslate2 can multiply through oneDNN or MKL, and picks by the processor's make, not always well.
BACKENDS = ({"CT2_USE_MKL": "0"}, {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "1"})
ONE_THREAD_AN_OP = {"TF_NUM_INTRAOP_THREADS": "1"}  # TF Serving's --tensorflow_intra_op_parallelism=1.

Rows = list[dict[str, Any]]


def training(folder: str, size: str, rounds: int) -> Rows:
    work = {"folder": folder, "size": size, "steps": TRAINING_STEPS[size]}
    contenders = [
        Contender("ours", "ours.train", **work),
        Contender("PyTorch eager", "pytorch.train", **work, compiled=False),
        Contender("PyTorch compiled", "pytorch.train", **work, compiled=True),
    ]
    if size == "tiny":
        contenders += [
            Contender("our default recipe (Muon)", "ours.train", **work, recipe="small_corpus"),
            Contender("stock Keras graph", "stock_keras.train", **work, use_xla=False),
            Contender("stock Keras XLA", "stock_keras.train", **work, use_xla=True),
        ]
    return contest([*contenders, ceiling()], rounds)


def translation(folder: str, size: str, rounds: int) -> Rows:
    work = {"folder": folder, "size": size}
    layouts = [{"workers": CORES, "threads": 1}, {"workers": 1, "threads": CORES}]
    batches = [{"batch": batch} for batch in ((128, 64, 256) if size == "tiny" else (16, 32, 8))]
    contenders = [
        Contender("ours", "ours.translate", **work),
        Contender("our SavedModel", "ours.saved_model", **work),
        Contender("our SavedModel, a thread an op", "ours.saved_model", ONE_THREAD_AN_OP, **work),
        *best_ctranslate2(work, layouts, batches),
    ]
    return contest([*contenders, ceiling()], rounds)


def latency(folder: str, size: str, rounds: int) -> Rows:
    work = {"folder": folder, "size": size, "one_by_one": LATENCY_SENTENCES}
    layouts = [{"workers": 1, "threads": threads} for threads in (1, CORES)]
    contenders = [
        Contender("ours", "ours.translate", warm_ups=2, **work),
        *best_ctranslate2(work, layouts, [{"batch": 1}]),
    ]
    return contest(contenders, rounds)


def best_ctranslate2(work: dict[str, Any], *choices: list[dict[str, int]]) -> list[Contender]:
    """Tune one setting after another in float32, and for int8 the matrix library once more."""

    def start(precision: str, environment: dict[str, str], *settings: dict[str, int]) -> Contender:
        merged = {name: value for setting in settings for name, value in setting.items()}
        name = f"CTranslate2 {precision}"
        return Contender(name, "ctranslate.translate", environment, **work, precision=precision, **merged)

    best: list[Any] = [BACKENDS[0], *(options[0] for options in choices)]
    champion = start("float32", *best)
    for index, options in enumerate([BACKENDS, *choices]):
        for option in options[1:]:
            trial = [*best[:index], option, *best[index + 1 :]]
            challenger = start("float32", *trial)
            ratio = challenger.measure() / champion.measure()
            if 0.9 < ratio < 1.1:  # Too close for one round to tell.
                ratio *= challenger.measure() / champion.measure()
            if ratio > 1:
                best, champion, challenger = trial, challenger, champion
            challenger.close()
    int8 = sorted((start("int8", backend, *best[1:]) for backend in BACKENDS), key=Contender.measure)
    int8[0].close()
    return [champion, int8[-1]]


def ceiling() -> Contender:
    return Contender(report.CEILING, "ours.matrix_products")


def prepare(folder: str, arguments: argparse.Namespace) -> None:
    """Write the work to `folder`. This is not timed, so the two models go side by side."""
    Contender(
        "preparation", "preparation.text", folder=folder, multi30k=arguments.multi30k, news=arguments.news
    ).close()
    with ThreadPoolExecutor() as pool:
        tiny = pool.submit(
            Contender, "preparing tiny", "preparation.tiny", folder=folder, model=arguments.model
        )
        Contender("preparing base", "preparation.base", folder=folder).close()
        tiny.result().close()


JOBS = {"train": training, "translate": translation, "latency": latency}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--multi30k", help="a folder with Multi30k; the default downloads it")
    parser.add_argument("--news", nargs=2, help="newstest2014, English and German; the default downloads it")
    parser.add_argument("--model", default="savedmodels/multi30k-en-de", help="a trained `tiny`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=report.TITLES, default=report.TITLES)
    parser.add_argument("--output", type=Path, default=Path("runs/benchmark"), help="for the table and chart")
    arguments = parser.parse_args()

    arguments.output.mkdir(parents=True, exist_ok=True)
    results: report.Results = {}
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        prepare(folder, arguments)
        for name in arguments.only:
            job, size = name.split("_")
            results[name] = JOBS[job](folder, size, arguments.rounds)
            report.add_shares(folder, name, results[name])
            print(report.table({name: results[name]}), flush=True)
            (arguments.output / f"{name}.json").write_text(json.dumps(results[name], indent=1))

        from benchmarks.speed.ctranslate import greedy_agreement

        agreement = greedy_agreement(folder)
    print(f"Greedy output equals CTranslate2's on {agreement:.1%} of test2016.")
    report.chart(results, arguments.output / "speed.png")
    minutes = (time.perf_counter() - started) / 60
    print(
        f"It took {minutes:.0f} minutes. The results and a chart are in {arguments.output}.", file=sys.stderr
    )
    print(json.dumps(report.ratios(results)))
    if agreement < LEAST_AGREEMENT:
        raise SystemExit("The two engines translate differently, so their speeds cannot be compared.")


if __name__ == "__main__":
    main()
