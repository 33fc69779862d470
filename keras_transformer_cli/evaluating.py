"""The commands `evaluate` and `score`, which judge translations."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from sacrebleu.metrics.base import Metric

from keras_transformer.errors import InputError
from keras_transformer.evaluation import (
    METRIC_NAMES,
    Comparison,
    EvaluationSet,
    bootstrap,
    metrics_for,
    require_resampling,
    translate_segments,
    warn_if_too_short,
)
from keras_transformer.files import is_hub_name
from keras_transformer.options.search import BatchOptions, SearchOptions
from keras_transformer_cli.common import (
    count_pairs,
    in_parts,
    json_line,
    load_translator,
    open_corpus,
    open_output,
    progress_bar,
    require_separate_files,
)
from keras_transformer_cli.parser import given_flags


def evaluate(arguments: argparse.Namespace) -> None:
    """Print the scores of models or of files of translations, alone or side by side."""
    options = given_flags(arguments, SearchOptions)
    corpus = open_corpus(arguments.corpus, arguments)
    count_pairs(corpus)
    segments = EvaluationSet(corpus, arguments.references, arguments.encoding)
    metrics = metrics_for(segments.targets, arguments.ter)
    systems = _systems(arguments)
    files = {name: system.model for name, system in systems.items() if _is_file(system.model)}
    translations = {name: segments.aligned(path, name) for name, path in files.items()}
    models = {name: system for name, system in systems.items() if name not in files}
    _check_models(models, arguments, options)
    require_separate_files(arguments.output, [*arguments.corpus, *arguments.references, *files.values()])
    if arguments.against:
        require_resampling(segments)
    warn_if_too_short(segments.targets)

    paths = dict(zip(models, arguments.output, strict=False))
    for name, system in models.items():
        with open_output(paths[name]) if paths else contextlib.nullcontext() as output:
            translations[name] = _translate(system, segments, options)
            if output:
                output.writelines(f"{line}\n" for line in segments.as_lines(translations[name]))

    if arguments.against:
        comparison = bootstrap({name: translations[name] for name in systems}, segments, metrics)
        print(_as_json(comparison) if arguments.json else comparison)
    else:
        _print_scores(translations.popitem()[1], segments, metrics, arguments.json)


def score(arguments: argparse.Namespace) -> None:
    """Write the log-probability of each pair of a corpus, for filtering it."""
    corpus = open_corpus(arguments.corpus, arguments)
    total = count_pairs(corpus)
    with open_output(arguments.output) as output:
        translator = load_translator(arguments, **given_flags(arguments, BatchOptions))
        with progress_bar(total, "pairs", output) as progress:
            for sources, targets in in_parts(corpus):
                scores = translator.score(sources, targets)
                for source, target, score in zip(sources, targets, scores, strict=True):
                    print(json_line(source=source, target=target, **score._asdict()), file=output)
                output.flush()
                progress.update(len(sources))


def _systems(arguments: argparse.Namespace) -> dict[str, argparse.Namespace]:
    """The arguments that open each system, by its name. Only MODEL has a checkpoint or an ensemble."""
    systems = {arguments.model + (f" ({arguments.checkpoint})" if arguments.checkpoint else ""): arguments}
    for model in arguments.against:
        if model in systems:
            raise InputError(f"{model} is given twice.")
        if not Path(model).exists() and not is_hub_name(model):
            raise InputError(f"{model} does not exist.")
        systems[model] = argparse.Namespace(
            **{**vars(arguments), "model": model, "checkpoint": None, "ensemble": []}
        )
    return systems


def _is_file(system: str) -> bool:
    return Path(system).exists() and not Path(system).is_dir()


def _check_models(models: dict[str, Any], arguments: argparse.Namespace, options: dict[str, Any]) -> None:
    if _is_file(arguments.model) and (arguments.checkpoint or arguments.ensemble):
        raise InputError(f"{arguments.model} is a file of translations, so it has no checkpoint or ensemble.")
    if options and not models:
        raise InputError(f"--{min(options).replace('_', '-')} needs a model, but only files were given.")
    if arguments.output and len(arguments.output) != len(models):
        raise InputError(
            f"--output takes one file for each model: {len(models)} here, not {len(arguments.output)}."
        )


def _translate(system: argparse.Namespace, segments: EvaluationSet, options: dict[str, Any]) -> list[str]:
    translator = load_translator(system, **options)
    with progress_bar(len(segments.sources), "pairs") as progress:
        return translate_segments(translator, segments.sources, progress.update)


def _print_scores(
    translations: list[str], segments: EvaluationSet, metrics: dict[str, Metric], as_json: bool
) -> None:
    references: Any = segments.references
    scores = {name: metric.corpus_score(translations, references).score for name, metric in metrics.items()}
    signature = str(metrics["bleu"].get_signature())
    if as_json:
        print(json_line(**scores, signature=signature))
    else:
        lines = [f"{METRIC_NAMES[name]} {score:.2f}" for name, score in scores.items()]
        print(*lines, f"Signature {signature}", sep="\n")


def _as_json(comparison: Comparison) -> str:
    systems = [
        {"name": name, **{metric: score._asdict() for metric, score in scores.items()}}
        for name, scores in comparison.scores.items()
    ]
    return json_line(systems=systems, signatures=comparison.signatures)
