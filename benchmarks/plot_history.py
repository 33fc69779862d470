"""Plot a run's validation BLEU against its minutes."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path, help="a training folder")
parser.add_argument("output", help="a picture's file name")
arguments = parser.parse_args()

rows = json.loads((arguments.run / "history.json").read_text())["validations"]
rows = [row for row in rows if not row["average_of"]]
figure = Figure(figsize=(7, 3.4), layout="constrained")
axes = figure.subplots()
axes.plot([row["minutes"] for row in rows], [row["bleu"] for row in rows], "o-", color="#d1495b")
axes.set(xlabel="Minutes", ylabel="Validation BLEU (cased, greedy)", xlim=(0, None))
axes.spines[["top", "right"]].set_visible(False)
axes.grid(alpha=0.3)
figure.savefig(arguments.output, dpi=110)
