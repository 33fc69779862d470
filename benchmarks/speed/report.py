"""The results as a table, a chart and ratios."""

import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.speed import workloads

CEILING = "matrix products alone"
TITLES = {
    "train_tiny": "Training tiny, target tokens/s",
    "train_base": "Training base, target tokens/s",
    "translate_tiny": "Translating with tiny, sentences/s",
    "translate_base": "Translating with base, sentences/s",
    "latency_tiny": "One sentence at a time, sentences/s",
}
RATIOS = {  # The contest, our contender, and how the names of the peers begin. The fastest peer counts.
    "train_tiny_vs_pytorch": ("train_tiny", "ours", "PyTorch"),
    "train_base_vs_pytorch": ("train_base", "ours", "PyTorch"),
    "train_tiny_vs_stock_keras": ("train_tiny", "ours", "stock Keras"),
    "translate_tiny_vs_ctranslate2": ("translate_tiny", "ours", "CTranslate2 float32"),
    "translate_base_vs_ctranslate2": ("translate_base", "ours", "CTranslate2 float32"),
    "latency_tiny_vs_ctranslate2": ("latency_tiny", "ours", "CTranslate2 float32"),
    "savedmodel_tiny_vs_ctranslate2": ("translate_tiny", "our SavedModel", "CTranslate2 float32"),
    "savedmodel_base_vs_ctranslate2": ("translate_base", "our SavedModel", "CTranslate2 float32"),
    "translate_tiny_vs_ctranslate2_int8": ("translate_tiny", "ours", "CTranslate2 int8"),
    "translate_base_vs_ctranslate2_int8": ("translate_base", "ours", "CTranslate2 int8"),
}

Results = dict[str, list[dict[str, Any]]]


def add_shares(folder: str, name: str, rows: list[dict[str, Any]]) -> None:
    """Replace a contest's ceiling by the share of it that each contender's useful products reach."""
    if rows[-1]["name"] != CEILING:
        return
    ceiling = rows.pop()["median"]
    operations = _operations(folder, *name.split("_"))
    for row in rows:
        row["ceiling"] = ceiling
        if "int8" not in row["name"]:
            row["share"] = row["median"] * operations / ceiling


def _operations(folder: str, job: str, size: str) -> float:
    """For one target token in training (three passes' worth), or for one sentence with a beam of four."""
    if job == "train":
        sources, targets, _ = workloads.load(folder, "ids")
        source, target = (statistics.fmean(map(len, side)) + 1 for side in (sources, targets))
        return 3 * workloads.forward_operations(size, workloads.VOCABULARY_SIZE, source / target, 1)
    facts: Any = workloads.load(folder, f"{size}-facts")
    lengths = facts["source_tokens"], 4 * facts["target_tokens"]
    return workloads.forward_operations(size, facts["vocabulary_size"], *lengths)


def ratios(results: Results) -> dict[str, float]:
    def fastest(name: str, prefix: str) -> float:
        return max(row["median"] for row in results[name] if row["name"].startswith(prefix))

    return {
        ratio: round(fastest(name, ours) / fastest(name, peer), 2)
        for ratio, (name, ours, peer) in RATIOS.items()
        if name in results
    }


def table(results: Results) -> str:
    lines = []
    for name, rows in results.items():
        ceiling = f"Share of {rows[0]['ceiling'] / 1e9:.0f} GFLOP/s" if "ceiling" in rows[0] else "Share"
        lines += [
            f"| {TITLES[name]} | Median | Range | {ceiling} | Peak MB | Start s | Compile s |",
            "|---" * 7 + "|",
        ]
        for row in rows:
            tuned = [
                f"{key} {row['settings'][key]}"
                for key in ("workers", "threads", "batch")
                if key in row["settings"]
            ]
            tuned += ["MKL"] * (row["settings"].get("CT2_USE_MKL") == "1")
            cells = (
                row["name"] + (f" ({', '.join(tuned)})" if tuned else ""),
                _number(row["median"]),
                f"{_number(row['low'])} to {_number(row['high'])}",
                f"{row['share']:.0%}" if "share" in row else "",
                f"{row['peak_mb']:,.0f}",
                f"{row['start_seconds']:.1f}",
                f"{row['compile_seconds']:.1f}",
            )
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def chart(results: Results, path: Path) -> None:
    heights = [len(rows) + 0.4 for rows in results.values()]
    figure = Figure(figsize=(8, 0.42 * sum(heights) + 0.6), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (name, rows) in zip(panels, results.items(), strict=True):
        spread = [[row["median"] - row["low"] for row in rows], [row["high"] - row["median"] for row in rows]]
        bars = axes.barh(
            [row["name"] for row in rows],
            [row["median"] for row in rows],
            xerr=spread,
            color=["#d1495b" if row["name"].startswith("our") else "#9aa5b1" for row in rows],
            ecolor="#444444",
        )
        axes.bar_label(bars, [_number(row["median"]) for row in rows], padding=4)
        axes.set_title(TITLES[name], loc="left", fontweight="bold", fontsize=10)
        axes.set(xticks=[], xlim=(0, 1.12 * max(row["high"] for row in rows)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
