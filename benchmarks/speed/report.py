"""The results as tables, a chart and ratios."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed.contest import Rows, Settings
from benchmarks.speed.translation import ENGINES

TITLES = {
    "latency_t5": "t5-small, one at a time, sentences/s",
    "translate_t5": "t5-small, batches, sentences/s",
    "quality_t5": "t5-small at equal quality, sentences/s",
    "savedmodel_t5": "t5-small at equal quality in float32, sentences/s",
    "defaults_news": "t5-small on news, with and without text handling, sentences/s",
    "defaults_godot": "t5-small on the Godot editor's strings, with and without text handling, strings/s",
    "latency_tiny": "tiny, one at a time, sentences/s",
    "translate_tiny": "tiny, batches, sentences/s",
    "train_tiny": "Training tiny, target tokens/s",
    "train_base": "Training base, target tokens/s",
    "learn_multi30k": "From the command to 36 BLEU on Multi30k, minutes",
}
RATIOS = {  # The contest, and how the names of our contender and of the peers begin. The fastest peer counts.
    "latency_t5_int8": ("latency_t5", "our LiteRT", "CTranslate2"),
    "latency_tiny_int8": ("latency_tiny", "our LiteRT", "CTranslate2"),
    "translate_t5_int8": ("translate_t5", "our LiteRT", "CTranslate2"),
    "translate_t5_equal_quality": ("quality_t5", "our", "CTranslate2"),
    "translate_t5_equal_quality_vs_vmap": ("quality_t5", "our", "With our shortlist"),
    "savedmodel_t5_equal_quality": ("savedmodel_t5", "our SavedModel", "CTranslate2"),
    "translate_tiny_int8": ("translate_tiny", "our LiteRT", "CTranslate2 int8"),
    "translate_tiny_vs_ctranslate2": ("translate_tiny", "our Keras", "CTranslate2 float32"),
    "savedmodel_tiny_vs_ctranslate2": ("translate_tiny", "our SavedModel", "CTranslate2 float32"),
    "translator_ctranslate2_vs_bare": ("defaults_news", "our CTranslate2 int8 by default", "CTranslate2"),
    **{
        f"defaults_{engine}_{text}": (f"defaults_{text}", f"our {name} by default", f"our {name} without")
        for text in ("news", "godot")
        for engine, name in ENGINES.items()
    },
    "train_tiny_vs_pytorch": ("train_tiny", "ours", "PyTorch"),
    "train_base_vs_pytorch": ("train_base", "ours", "PyTorch"),
    "train_tiny_vs_stock_keras": ("train_tiny", "ours", "stock Keras"),
    # These two are ratios of times, so lower is better.
    "time_to_quality_vs_fb0feea": ("learn_multi30k", "ours", "fb0feea"),
    "time_to_quality_vs_joeynmt": ("learn_multi30k", "ours", "JoeyNMT"),
}
_SHOWN = {
    "beam_size": "beam",
    "beam_margin": "margin",
    "workers": "workers",
    "threads": "threads",
    "batch": "batch",
    "batch_size": "batch",
    "epochs": "epochs",
    "bleu": "BLEU",
}

Results = dict[str, Rows]


def ratios(results: Results) -> dict[str, float]:
    """Those whose contenders have run."""

    def fastest(name: str, prefix: str) -> float:
        return max(
            (row["median"] for row in results.get(name, ()) if row["name"].startswith(prefix)), default=0
        )

    found = {
        ratio: round(fastest(name, ours) / fastest(name, peer), 2)
        for ratio, (name, ours, peer) in RATIOS.items()
        if fastest(name, ours)
    }
    if found.keys() >= (own_engines := {"defaults_keras_news", "defaults_litert_news"}):
        found["defaults_vs_bare"] = min(found[name] for name in own_engines)
    return found


def table(name: str, rows: Rows) -> str:
    lines = [f"| {TITLES[name]} | Settings | Median | Range | Peak MB |", "|---" * 5 + "|"]
    for row in rows:
        spread = f"{_number(row['low'])} to {_number(row['high'])}"
        cells = row["name"], _described(row["settings"]), _number(row["median"]), spread
        peak = f"{row['peak_mb']:,.0f}" if "peak_mb" in row else ""
        lines.append(f"| {' | '.join(cells)} | {peak} |")
    return "\n".join(lines) + "\n"


def chart(rows: Rows, path: Path) -> None:
    """Speed against BLEU, for every search that the contest at equal quality tried."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for row, color, marker in zip(rows, ("#d1495b", "#52606d", "#9aa5b1"), "os^", strict=False):
        rates, scores = ([point[key] for point in row["curve"]] for key in ("rate", "bleu"))
        faces = ["none" if point["search"].get("shortlisted") else color for point in row["curve"]]
        axes.scatter(rates, scores, facecolors=faces, edgecolors=color, marker=marker, label=row["name"])
        for point, place in zip(row["curve"], zip(rates, scores, strict=True), strict=True):
            text = _described({**point["search"], "shortlisted": False})
            offset = (5, 3) if row is rows[0] else (5, -10)  # So our labels do not cover the peer's.
            axes.annotate(text, place, offset, textcoords="offset points", color=color, fontsize=8)
    axes.axhline(rows[0]["least_bleu"], color="#444444", linestyle=":", label="The bar for equal quality")
    axes.margins(0.15)
    axes.set(xlabel="Sentences a second", ylabel="BLEU on a sample of newstest2013", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, title="Hollow marks have a shortlist.")
    figure.savefig(path, dpi=110)


def _described(settings: Settings) -> str:
    parts = [f"{word} {settings[key]:g}" for key, word in _SHOWN.items() if settings.get(key)]
    parts += ["shortlist"] * settings.get("shortlisted", False)
    return ", ".join(parts + ["MKL"] * (settings.get("CT2_USE_MKL") == "1"))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
