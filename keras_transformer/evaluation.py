"""How good translations are, by sacreBLEU's metrics, and which of several systems is better."""

import dataclasses
import logging
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import PairedTest

from keras_transformer.data.corpus import Corpus
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath
from keras_transformer.formats.recognition import FORMATS
from keras_transformer.formats.text import content_suffix, read_lines
from keras_transformer.machine import host
from keras_transformer.options.keywords import SearchKeywords
from keras_transformer.options.search import SamplingOptions, seed_of_row
from keras_transformer.text.vocabulary import checked_pair
from keras_transformer.translator import Translator, was_left_untranslated

TextsOrFile = Iterable[str] | StrPath  # A string for each pair, or a file with a line for each.
References = list[Sequence[str | None]]  # Whole sets of references, with None where a set lacks one.

METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER"}
_SIGNIFICANCE_LEVEL = 0.05
_FEW_SEGMENTS, _SEGMENTS_PER_PART = 100, 1000
_BYTES_PER_SEGMENT = 100_000  # sacreBLEU holds the counts of all 1,000 resamples at once.

logger = logging.getLogger(__name__)


# Scoring one system.


class Evaluation(NamedTuple):
    bleu: float
    chrf: float
    signature: str  # BLEU's, with the tokenizer that was chosen.
    translations: list[str]


def evaluate(
    translator: Translator,
    corpus: Iterable[tuple[str, str]],
    *,
    references: Sequence[TextsOrFile] = (),
    **options: Unpack[SearchKeywords],
) -> Evaluation:
    """Translate the sources, each as one sentence, and compare with the targets.

    Args:
        references: further sets of references. Each is a list with a string for each pair, or a file with a
            line for each. A blank one is not used.
        **options: search options.

    Example:
        ```python
        translator = Translator.load("savedmodels/multi30k-en-de")
        evaluate(translator, [("A dog runs through the snow.", "Ein Hund rennt durch den Schnee.")]).bleu
        ```
    """
    segments = EvaluationSet(corpus, references)
    warn_if_too_short(segments.targets)
    translations = translate_segments(translator, segments.sources, **options)
    return score_translations(translations, segments.targets, *segments.references[1:])


def translate_segments(
    translator: Translator,
    sources: Sequence[str],
    progress: Callable[[int], object] = lambda count: None,
    /,
    **options: Unpack[SearchKeywords],
) -> list[str]:
    """The segments of a test set are aligned as they are, so they are not split into sentences.

    `progress` is called with the number of segments in each part that is done.
    """
    options.setdefault("split_sentences", False)
    seed = SamplingOptions(seed=options.get("seed", translator.options.seed)).seed  # It refuses a bad one.
    translations: list[str] = []
    cut = untranslated = 0
    for start in range(0, len(sources), _SEGMENTS_PER_PART):
        part, options["seed"] = sources[start : start + _SEGMENTS_PER_PART], seed_of_row(seed, start)
        for source, (best,) in zip(
            part, translator.translate_nbest(part, 1, warn=False, **options), strict=True
        ):
            translations.append(best.translation)
            cut += best.truncated
            untranslated += was_left_untranslated(translator, source, best.translation)
        progress(len(part))
    if cut:
        logger.warning(f"{cut:,} of {len(sources):,} sentences or their translations were cut at a limit.")
    if untranslated:
        logger.warning(
            f"{untranslated:,} of {len(sources):,} sentences were left untranslated, because their "
            "translations seemed invented."
        )
    return translations


def score_translations(
    translations: list[str], references: Sequence[str], *further: Sequence[str | None]
) -> Evaluation:
    """Cased, corpus-level scores against one set of references or more."""
    if not references:
        raise InputError("There are no pairs to evaluate.")
    if len(translations) != len(references):  # sacreBLEU would score as many as the shorter list has.
        raise InputError(f"There are {len(translations):,} translations but {len(references):,} references.")
    metrics = metrics_for(references)
    bleu, chrf = (
        metric.corpus_score(translations, [references, *further]).score  # type: ignore[list-item]
        for metric in metrics.values()
    )
    return Evaluation(bleu, chrf, str(metrics["bleu"].get_signature()), translations)


# Comparing several systems.


class MetricScore(NamedTuple):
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

    scores: dict[str, dict[str, MetricScore]]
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
    systems: Mapping[str, Translator | TextsOrFile],
    corpus: Iterable[tuple[str, str]],
    *,
    references: Sequence[TextsOrFile] = (),
    ter: bool = False,
    **options: Unpack[SearchKeywords],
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
    segments = EvaluationSet(corpus, references)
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


def require_resampling(segments: "EvaluationSet") -> None:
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
    translations: dict[str, list[str]], segments: "EvaluationSet", metrics: dict[str, Metric]
) -> Comparison:
    """Compare each system's translations with those of the first."""
    test = PairedTest(list(translations.items()), metrics, segments.references, "bs")  # type: ignore[arg-type]
    signatures, columns = test()
    scores: dict[str, dict[str, MetricScore]] = {system: {} for system in translations}
    for metric, key in zip(metrics, signatures, strict=True):
        results: list[Any] = columns[key]
        for index, (system, result) in enumerate(zip(translations, results, strict=True)):
            # sacreBLEU gives its lowest p-value to a system that equals the first in every resample.
            p_value = 1.0 if index and result.score == results[0].score else result.p_value
            scores[system][metric] = MetricScore(float(result.score), float(result.ci), p_value)
    return Comparison(scores, dict(zip(metrics, map(str, signatures.values()), strict=True)), translations)


# The test set.


class EvaluationSet:
    """The sources of a corpus, with its targets and any further references.

    Args:
        encoding: of the files, if they are not UTF-8 or UTF-16.
    """

    def __init__(
        self,
        corpus: Iterable[tuple[str, str]],
        references: Sequence[TextsOrFile] = (),
        encoding: str | None = None,
    ) -> None:
        require(isinstance(references, list | tuple), "references", "a list of files or of lists", references)
        pairs = [checked_pair(pair, index) for index, pair in enumerate(corpus)]
        if not pairs:
            raise InputError("There are no pairs to evaluate.")
        self.sources, self.targets = map(list, zip(*pairs, strict=True))
        self._encoding = encoding
        self._is_scored = self._scored_lines(corpus)
        further = [self.aligned(each, f"`references[{index}]`") for index, each in enumerate(references)]
        self.references: References = [self.targets, *([text or None for text in each] for each in further)]

    def aligned(self, column: TextsOrFile, name: str) -> list[str]:
        """One string for each pair, stripped and in NFC as the pairs of a corpus are."""
        if isinstance(column, str | os.PathLike):
            texts = self._from_file(Path(column))
        else:
            require(isinstance(column, Iterable), name.strip("`"), "a list of strings, or a file", column)
            texts = list(column)
            if len(texts) != len(self.sources) or not all(isinstance(text, str) for text in texts):
                raise InputError(
                    f"{name} must be one string for each of the {len(self.sources):,} pairs, "
                    f"but it has {len(texts):,} items: {texts!r:.60}"
                )
        return [unicodedata.normalize("NFC", text.strip()) for text in texts]

    def as_lines(self, translations: Iterable[str]) -> list[str]:
        """The lines of a file that `aligned` reads back. Those of pairs that were left out are blank."""
        texts = (" ".join(text.splitlines()) for text in translations)
        return [next(texts) if is_scored else "" for is_scored in self._is_scored]

    def _from_file(self, path: Path) -> list[str]:
        lines, count = self._read(path), len(self._is_scored)
        if lines and re.match(r'\{"(translations?|source)": ', lines[0]):
            raise InputError(f"{path}, line 1: this is JSON. Give plain text, with one segment on each line.")
        while len(lines) > count and not lines[-1].strip():
            lines.pop()
        # Only the lines of pairs that are not scored may be missing at the end.
        if len(lines) > count or any(self._is_scored[len(lines) :]):
            raise InputError(
                f"{path} has {len(lines):,} lines, but the corpus has {count:,}. "
                "Each segment needs its translation in the same place."
            )
        return [line for line, is_scored in zip(lines, self._is_scored, strict=False) if is_scored]

    def _read(self, path: Path) -> list[str]:
        for name, format in FORMATS.items():
            if content_suffix(path) in format.suffixes.split():
                if format.side is None:
                    raise InputError(
                        f"{path} is named as {name}. Give plain text, with one segment on each line."
                    )
                return list(format.side(path, self._encoding))
        return list(read_lines(path, self._encoding))

    def _scored_lines(self, corpus: Iterable[tuple[str, str]]) -> list[bool]:
        """For each line of the corpus's files, whether it holds a pair that is scored.

        A corpus leaves out the pairs with an empty side, but a file of translations still has their lines.
        """
        if isinstance(corpus, Corpus) and corpus.empty_pairs and len(corpus.paths) == 2:
            try:
                pairs = zip(*map(self._read, corpus.paths), strict=False)
                is_scored = [bool(source.strip() and target.strip()) for source, target in pairs]
            except InputError:  # The files are not lines, so no other file can run parallel to them.
                is_scored = []
            if sum(is_scored) == len(self.sources):
                return is_scored
        return [True] * len(self.sources)


# The metrics, which depend on the script of the references.

_HAN = re.compile("[\u3400-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")
_HANGUL = re.compile("[\u1100-\u11ff\uac00-\ud7af]")
_THAI_LAO_TIBETAN_BURMESE_KHMER = re.compile("[\u0e00-\u109f\u1780-\u17ff]")
_LONGEST_NGRAM = 4


def metrics_for(references: Sequence[str], ter: bool = False) -> dict[str, Metric]:
    """BLEU, chrF and perhaps TER, by their names in lower case. All are cased, and none needs a download."""
    script = _script_of(references)
    # Korean has spaces, but its particles join the word before them, so whole words rarely match.
    tokenizer = {"spaced": "13a", "chinese": "zh"}.get(script, "char")
    metrics: dict[str, Metric] = {"bleu": BLEU(tokenize=tokenizer, force=True), "chrf": CHRF()}
    if ter:
        if script == "unspaced":
            raise InputError(
                "TER counts edits of words, but the references are in a script that puts no spaces between "
                "them. Leave TER out, and go by chrF."
            )
        is_split = script in ("chinese", "japanese")
        metrics["ter"] = TER(case_sensitive=True, normalized=is_split, asian_support=is_split)
    return metrics


def too_short_for_bleu(references: Sequence[str]) -> bool:
    """Whether a third of the references or more lack the four tokens in a row that BLEU looks for."""
    tokenize = metrics_for(references)["bleu"].tokenizer  # type: ignore[attr-defined]
    lengths = [len(tokenize(reference).split()) for reference in _sample(references)]
    return 3 * sum(length < _LONGEST_NGRAM for length in lengths) >= max(1, len(lengths))


def warn_if_too_short(references: Sequence[str]) -> None:
    if too_short_for_bleu(references):
        logger.warning(
            f"These segments are too short for BLEU: many references have fewer than {_LONGEST_NGRAM} "
            "tokens, and even a perfect translation of those alone scores 0. Go by chrF."
        )


def _script_of(references: Sequence[str]) -> str:
    """One of "spaced", "chinese", "japanese", "korean" and "unspaced".

    A fifth of the letters are enough for an Asian script, since Latin names take many letters.
    """
    letters = "".join(filter(str.isalpha, "".join(_sample(references))))
    han, kana, hangul, unspaced = (
        len(pattern.findall(letters)) for pattern in (_HAN, _KANA, _HANGUL, _THAI_LAO_TIBETAN_BURMESE_KHMER)
    )
    if han + kana + hangul + unspaced < 0.2 * max(1, len(letters)):
        return "spaced"
    if max(hangul, unspaced) > han + kana:
        return "korean" if hangul > unspaced else "unspaced"
    return "japanese" if kana > 0.2 * han else "chinese"


def _sample(references: Sequence[str]) -> Sequence[str]:
    return references[:: len(references) // 1000 + 1]
