"""What exporting and serving cost, as CPU time over that of another checkout, such as the last release.

It prints a table, and ends with one JSON object of the ratios. Lower is better.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed.contest import Contender, run_once
from benchmarks.speed.translation import ONE_THREAD_PER_OP
from keras_transformer import load_multi30k
from tests.serving_session import Session, open_session

PARTS = {
    "export_tiny": "Exporting the shipped model",
    "export_t5": "Exporting t5-small",
    "load": "Loading the export and warming every signature",
    "served_sentence": "One served sentence",
    "served_batch": "One served batch of 64",
    "python_tag": "One sentence with a tag, in Python, once warm",
}
ONE_ROW = ["A dog runs."]
WARM_UP = {
    "serving_default": {"text": ONE_ROW},
    "translate": {"text": ONE_ROW},
    "translate_nbest": {"text": ONE_ROW},
    "translate_with_options": {"text": ONE_ROW, "options": ['{"prefix": "Ei", "beam_size": 1}']},
    "score": {"source": ONE_ROW, "target": ONE_ROW},
}
SINGLE_SENTENCES, BATCHES, BATCH_SIZE = 32, 4, 64  # In a round.


class Side(NamedTuple):
    """A checkout, the options of its translators, and a folder for its exports and its times."""

    checkout: Path
    options: dict[str, Any]
    folder: Path

    def settings(self) -> dict[str, Any]:
        return {"checkout": str(self.checkout), "options": self.options}

    def record(self, part: str, seconds: float) -> None:
        (self.folder / f"{part}.json").write_text(json.dumps(seconds))

    def recorded(self, part: str) -> float | None:
        path = self.folder / f"{part}.json"
        return json.loads(path.read_text()) if path.exists() else None


def export(side: Side, model: str) -> None:
    """Importing the package and loading the model are not counted. The export's own check is."""
    shutil.rmtree(side.folder / model, ignore_errors=True)
    reply = run_once("checkout.export", **side.settings(), model=model, output=str(side.folder / model))
    side.record(f"export_{model}", reply["cpu_seconds"])


def serve(sides: list[Side], parts: list[str], sentences: list[str], rounds: int) -> None:
    """The time of the whole process that runs the server's loader, with the same TensorFlow for each side."""
    with contextlib.ExitStack() as stack:
        sessions = []
        for side in sides:
            if not (version := side.folder / "tiny" / "1").exists():
                export(side, "tiny")
            sessions.append(stack.enter_context(open_session(version, environment=ONE_THREAD_PER_OP)))
            if "load" in parts:
                for signature, inputs in WARM_UP.items():
                    sessions[-1].run(signature, **inputs)
                side.record("load", sessions[-1].cpu_seconds())
        calls = {
            "served_sentence": [[sentence] for sentence in sentences[:SINGLE_SENTENCES]],
            "served_batch": [sentences[index * BATCH_SIZE :][:BATCH_SIZE] for index in range(BATCHES)],
        }
        for part in filter(calls.__contains__, parts):
            in_turn(part, sides, [serving(session, calls[part]) for session in sessions], rounds)


def serving(session: Session, calls: list[list[str]]) -> Callable[[], float]:
    def seconds_a_call() -> float:
        before = session.cpu_seconds()
        for rows in calls:
            session.run("translate", text=rows)
        return (session.cpu_seconds() - before) / len(calls)

    return seconds_a_call


def python_tag(sides: list[Side], sentences: list[str], rounds: int) -> None:
    texts = ["{} <b>{}</b> {}".format(*sentence.split(" ", 2)) for sentence in sentences[:SINGLE_SENTENCES]]
    workers = [
        Contender(side.folder.name, "checkout.translate_one_by_one", **side.settings(), texts=texts)
        for side in sides
    ]
    timers = [lambda worker=worker: worker.run()["cpu_seconds"] / len(texts) for worker in workers]
    in_turn("python_tag", sides, timers, rounds)
    for worker in workers:
        worker.close()


def in_turn(part: str, sides: list[Side], timers: list[Callable[[], float]], rounds: int) -> None:
    """Record each side's median. The sides' rounds alternate, after one that only warms them up."""
    times = [[timer() for timer in timers] for _ in range(1 + rounds)][1:]
    for side, own in zip(sides, zip(*times, strict=True), strict=True):
        side.record(part, statistics.median(own))


def report(ours: Side, theirs: Side) -> None:
    print("| CPU seconds | Ours | Theirs | Ratio |\n|---|---|---|---|")
    ratios = {}
    for part, title in PARTS.items():
        first, second = ours.recorded(part), theirs.recorded(part)
        if first and second:
            ratios[part] = round(first / second, 2)
        cells = [f"{value:.3g}" if value else "" for value in (first, second, ratios.get(part))]
        print(f"| {title} | {' | '.join(cells)} |")
    print(json.dumps(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The parts are {', '.join(PARTS)}.")
    parser.add_argument("checkout", type=Path, help="the other checkout, which runs in this environment")
    parser.add_argument("--multi30k", help="a folder with Multi30k; the default downloads it")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART")
    parser.add_argument("--side", choices=("ours", "theirs"), help="measure only one; use it with --keep")
    parser.add_argument("--keep", type=Path, help="a folder that keeps exports and times for later runs")
    parser.add_argument("--options", type=json.loads, default={}, help="search options for our side, as JSON")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).resolve()
        ours = Side(Path(__file__).resolve().parents[2], arguments.options, folder / "ours")
        theirs = Side(arguments.checkout.resolve(), {}, folder / "theirs")
        sides = [side for side in (ours, theirs) if arguments.side in (None, side.folder.name)]
        sentences = [source for source, _ in load_multi30k(arguments.multi30k).test]
        for side in sides:
            side.folder.mkdir(parents=True, exist_ok=True)
            for model in ("tiny", "t5"):
                if f"export_{model}" in arguments.only:
                    export(side, model)
        if {"load", "served_sentence", "served_batch"} & set(arguments.only):
            serve(sides, arguments.only, sentences, arguments.rounds)
        if "python_tag" in arguments.only:
            python_tag(sides, sentences, arguments.rounds)
        report(ours, theirs)


if __name__ == "__main__":
    main()
