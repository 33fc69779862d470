"""Several systems side by side, with sacreBLEU's paired bootstrap (Koehn, 2004)."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sacrebleu.metrics.base import Metric
from sacrebleu.significance import PairedTest

from keras_transformer.errors import InputError, require
from keras_transformer.evaluation.metrics import metrics_for, warn_if_too_short
from keras_transformer.evaluation.scoring import translate_segments
from keras_transformer.evaluation.segments import Column, Segments
from keras_transformer.machine import host
from keras_transformer.translator import Translator

METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER"}
_SIGNIFICANCE_LEVEL = 0.05
_FEW_SEGMENTS = 100
_BYTES_PER_SEGMENT = 100_000  # sacreBLEU holds the counts of all 1,000 resamples at once.

logger = logging.getLogger(__name__)


class Score(NamedTuple):
    value: float
    margin: float  # Half the width of the 95% confidence interval.
    p_value: float | None  # Of the difference from the first system, which has None.

    def __str__(self) -> str:
        test = "" if self.p_value is None else f" (p = {self.p_value:.3f})"
        return f"{self.value:.2f} ± {self.margin:.2f}{test}"


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare_systems` found. Printing it gives a table, and a sentence on each system.

    Attributes:
        scores: `scores[system][metric]` has a `value`, the `margin` of its 95% confidence interval, and the
            `p_value` of its difference from the first system. The metrics are "bleu", "chrf" and "ter".
        signatures: sacreBLEU's, for each metric.
        translations: those of each system.
    """

    scores: dict[str, dict[str, Score]]
    signatures: dict[str, str]
    translations: dict[str, list[str]] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        rows = [["System", *map(METRIC_NAMES.__getitem__, self.signatures)]]
        rows += [[system, *map(str, scores.values())] for system, scores in self.scores.items()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        verdicts = [self._verdict(system) for system in list(self.scores)[1:]]
        signatures = [f"{METRIC_NAMES[name]} signature {text}" for name, text in self.signatures.items()]
        return "\n\n".join("\n".join(lines) for lines in (table, verdicts, signatures) if lines)

    def _verdict(self, system: str) -> str:
        baseline = next(iter(self.scores))
        findings: dict[str, list[str]] = {}
        for metric, score in self.scores[system].items():
            gain = (score.value - self.scores[baseline][metric].value) * (-1 if metric == "ter" else 1)
            is_clear = score.p_value is not None and score.p_value < _SIGNIFICANCE_LEVEL
            finding = "not clearly different" if not is_clear else "better" if gain > 0 else "worse"
            findings.setdefault(finding, []).append(METRIC_NAMES[metric])
        parts = [f"{finding} by {' and '.join(metrics)}" for finding, metrics in findings.items()]
        return f"Against {baseline}, {system} is {', and '.join(parts)}."


def compare_systems(
    systems: Mapping[str, Translator | Column],
    corpus: Iterable[tuple[str, str]],
    *,
    references: Sequence[Column] = (),
    ter: bool = False,
    **options: Any,
) -> Comparison:
    """Score systems on one test set, and test whether each differs from the first by more than chance.

    Args:
        systems: by name. Each is a `Translator`, a list with a translation for each pair, or a file with a
            line for each.
        references: further sets of references, as in `evaluate`.
        ter: also measure the translation edit rate, for which lower is better.
        **options: search options, for every `Translator`.

    Example:
        ```python
        pairs = [("A dog runs through the snow.", "Ein Hund rennt durch den Schnee.")]
        systems = {"old": ["Ein Hund läuft im Schnee."], "new": ["Ein Hund läuft durch den Schnee."]}
        print(compare_systems(systems, pairs, ter=True))
        ```
    """
    require(isinstance(systems, Mapping) and systems, "systems", "a dictionary of systems by name", systems)
    translators = {name: system for name, system in systems.items() if isinstance(system, Translator)}
    if options and not translators:
        raise InputError(f"`{min(options)}` is not used, since no system is a `Translator`.")
    segments = Segments(corpus, references)
    # Whatever is wrong with the input shows before any time goes into translating.
    metrics = metrics_for(segments.targets, ter)
    require_resampling(segments)
    warn_if_too_short(segments.targets)
    found = {
        name: segments.aligned(system, f"`systems[{name!r}]`")
        for name, system in systems.items()
        if not isinstance(system, Translator)
    }
    found |= {
        name: translate_segments(each, segments.sources, **options) for name, each in translators.items()
    }
    return bootstrap({str(name): found[name] for name in systems}, segments, metrics)


def require_resampling(segments: Segments) -> None:
    """Refuse a test set that is too large to resample, and warn of one that is too small."""
    count, most = len(segments.sources), host().memory // 2 // _BYTES_PER_SEGMENT
    if count > most:
        raise InputError(
            f"Resampling {count:,} segments needs too much of this machine's memory. "
            f"Compare on at most {most:,}; a few thousand are usual."
        )
    if count < _FEW_SEGMENTS:
        logger.warning(
            f"Intervals and p-values are unreliable with fewer than {_FEW_SEGMENTS} segments, "
            f"and this test set has {count}."
        )


def bootstrap(
    translations: dict[str, list[str]], segments: Segments, metrics: dict[str, Metric]
) -> Comparison:
    """Compare each system's translations with those of the first."""
    test = PairedTest(list(translations.items()), metrics, segments.references, "bs")  # type: ignore[arg-type]
    signatures, columns = test()
    scores: dict[str, dict[str, Score]] = {system: {} for system in translations}
    for metric, key in zip(metrics, signatures, strict=True):
        results: list[Any] = columns[key]
        for index, (system, result) in enumerate(zip(translations, results, strict=True)):
            # sacreBLEU gives its lowest p-value to a system that equals the first in every resample.
            p_value = 1.0 if index and result.score == results[0].score else result.p_value
            scores[system][metric] = Score(float(result.score), float(result.ci), p_value)
    return Comparison(scores, dict(zip(metrics, map(str, signatures.values()), strict=True)), translations)
