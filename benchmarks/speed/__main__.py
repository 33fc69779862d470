"""Run the contests, print their tables, and end with one JSON object of the ratios, ours over theirs."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import report, time_to_quality, training, translation
from benchmarks.speed.workloads import Plan

JOBS = {
    "train": training.train,
    "learn": time_to_quality.race,
    "latency": translation.latency,
    "translate": translation.translate,
    "quality": translation.quality,
    "defaults": translation.defaults,
    "savedmodel": translation.savedmodel,
}
# These two take long for one ratio each, so they run only when they are named.
USUAL_PARTS = [name for name in report.TITLES if name not in ("learn_multi30k", "savedmodel_t5")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--multi30k", help="a folder with Multi30k; the default downloads it")
    parser.add_argument(
        "--news",
        nargs=4,
        help="newstest2013 and 2014, each in English and German; the default downloads them",
    )
    parser.add_argument("--godot", help="the Godot editor's German catalog, which defaults_godot needs")
    engines = list(translation.ENGINES)
    parser.add_argument(
        "--engines", nargs="+", choices=engines, default=engines, help="in the parts defaults_*"
    )
    parser.add_argument("--only", nargs="+", choices=report.TITLES, default=USUAL_PARTS, metavar="PART")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--sentences", type=int, default=64, help="in a round of t5; tiny gets 8 times as many"
    )
    parser.add_argument("--validation", type=int, default=500, help="the sentences on which BLEU is measured")
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps exports, translations and tuning for later runs"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("runs/benchmark"), help="for results and the chart"
    )
    parser.epilog = f"The parts are {', '.join(report.TITLES)}."
    arguments = parser.parse_args()

    if "defaults_godot" in arguments.only and not arguments.godot:
        print("The part defaults_godot is left out, because it needs --godot.", file=sys.stderr)
        arguments.only = [name for name in arguments.only if name != "defaults_godot"]
    arguments.output.mkdir(parents=True, exist_ok=True)
    results: report.Results = {}
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        plan = Plan(str(folder), *(getattr(arguments, name) for name in Plan._fields[1:]))
        if "quality_t5" in arguments.only and "translate_tiny" in arguments.only:
            translation.export_all(plan)
        for name in arguments.only:
            job, model = name.split("_")
            results[name] = JOBS[job](plan, model)
            print(f"{(time.perf_counter() - started) / 60:.1f} minutes so far.", file=sys.stderr)
            print(report.table(name, results[name]), flush=True)
            (arguments.output / f"{name}.json").write_text(json.dumps(results[name], indent=1))
    if "quality_t5" in results:
        report.chart(results["quality_t5"], arguments.output / "speed.png")
    minutes = (time.perf_counter() - started) / 60
    print(f"It took {minutes:.0f} minutes. The results are in {arguments.output}.", file=sys.stderr)
    print(json.dumps(report.ratios(results)))


if __name__ == "__main__":
    main()
