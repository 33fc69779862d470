"""The command `engines`, which times a model in each installed engine on the user's own sentences."""

import argparse
import concurrent.futures
import logging
import multiprocessing
import random
import re
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from sacrebleu.metrics import CHRF

from keras_transformer.errors import InputError, require_positive
from keras_transformer.formats.text import read_line_batches
from keras_transformer.options.search import SearchOptions
from keras_transformer.storage.exports import ConvertedModel
from keras_transformer.translator import Translator
from keras_transformer_cli import start_worker
from keras_transformer_cli.common import json_line, load_translator
from keras_transformer_cli.parser import given_flags

FORMATS = {"LiteRT": "litert", "CTranslate2": "ctranslate2"}
_SINGLE_TEXTS = 20  # So many are also translated one at a time.

logger = logging.getLogger("keras_transformer")


class Trial(NamedTuple):
    translations: list[str]
    texts_per_second: float
    milliseconds_for_one: float
    peak_mb: float


def engines(arguments: argparse.Namespace) -> None:
    """Print each engine's speed, its memory and its agreement with the Keras model, and name the fastest."""
    options = {"engine": "graph", **given_flags(arguments, SearchOptions)}
    require_positive(lines=arguments.lines, rounds=arguments.rounds)
    texts = _sample(arguments.input, arguments.encoding, arguments.lines)
    translator = load_translator(arguments, **options)
    if isinstance(translator.model, ConvertedModel):
        raise InputError(
            f"{arguments.model} is already made for one engine. Give the model that was exported."
        )

    logger.info(f"Timing the Keras model on {len(texts):,} lines.")
    trials = {"Keras": _in_new_process(arguments, options, texts)}
    left_out = {}
    for name, format in FORMATS.items():
        logger.info(f"Exporting to {name}, and timing that.")
        with tempfile.TemporaryDirectory() as temporary:
            try:
                folder = translator.export(Path(temporary, format), format, arguments.quantization)
                exported = argparse.Namespace(
                    model=folder, checkpoint=None, ensemble=[], rounds=arguments.rounds
                )
                trials[name] = _in_new_process(exported, {}, texts)
            except InputError as error:  # It is not installed, or it cannot run this model.
                left_out[name] = str(error)

    rows = [_row(name, trial, trials["Keras"], arguments.quantization) for name, trial in trials.items()]
    if arguments.json:
        print(json_line(lines=len(texts), engines=rows, left_out=left_out))
    else:
        reasons = [f"{name} is left out. {reason}" for name, reason in left_out.items()]
        print(*_table(rows), "", *reasons, *_advice(rows), sep="\n")


def _sample(path: str, encoding: str | None, count: int) -> list[str]:
    """Lines from the whole file, which are the same in every run."""
    lines = [line for batch in read_line_batches(path, encoding=encoding) for line in batch if line.strip()]
    if not lines:
        raise InputError(f"{path} has no text. Give a file with some of your sentences, one on each line.")
    return random.Random(0).sample(lines, min(count, len(lines)))


def _in_new_process(arguments: argparse.Namespace, options: dict[str, Any], texts: list[str]) -> Trial:
    """A process of its own shows how much memory an engine needs."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, start_worker, ("engines:engines",)) as pool:
        return pool.submit(_trial, arguments, options, texts).result()


def _trial(arguments: argparse.Namespace, options: dict[str, Any], texts: list[str]) -> Trial:
    logger.setLevel(logging.ERROR)  # Every round would repeat the same warnings.
    translator = load_translator(arguments, **options)
    translations = translator.translate(texts)  # This round traces, so it is not timed.
    seconds = statistics.median(_seconds(translator, texts) for _ in range(arguments.rounds))
    for_one = statistics.median(_seconds(translator, [text]) for text in texts[:_SINGLE_TEXTS])
    return Trial(translations, len(texts) / seconds, 1000 * for_one, _peak_bytes() / 2**20)


def _seconds(translator: Translator, texts: list[str]) -> float:
    started = time.perf_counter()
    translator.translate(texts)
    return time.perf_counter() - started


def _peak_bytes() -> int:
    """On Linux, `getrusage` would count the memory of the process that started this one too."""
    if sys.platform == "linux":
        return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _row(name: str, trial: Trial, keras: Trial, quantization: str) -> dict[str, Any]:
    return {
        "engine": name,
        "quantization": quantization if name in FORMATS else None,
        "lines_per_second": trial.texts_per_second,
        "milliseconds_for_one": trial.milliseconds_for_one,
        "peak_mb": trial.peak_mb,
        "share_equal": statistics.fmean(map(str.__eq__, trial.translations, keras.translations)),
        "chrf": CHRF().corpus_score(trial.translations, [keras.translations]).score,
    }


def _table(rows: list[dict[str, Any]]) -> list[str]:
    header = "Engine                Lines/s   One line   Peak MB   Same as Keras   chrF against Keras"
    line = (
        "{name:20}{lines_per_second:9,.1f}{milliseconds_for_one:8,.0f} ms{peak_mb:10,.0f}"
        "{share_equal:16.0%}{chrf:21.1f}"
    )
    return [
        header,
        *(line.format(name=f"{row['engine']} {row['quantization'] or ''}", **row) for row in rows),
    ]


def _advice(rows: list[dict[str, Any]]) -> list[str]:
    def remedy(row: dict[str, Any]) -> str:
        if row["engine"] not in FORMATS:
            return "the Keras model, which needs no export"
        return f"export with --format {FORMATS[row['engine']]} --quantization {row['quantization']}"

    return [
        f"Fastest for many lines: {remedy(max(rows, key=lambda row: row['lines_per_second']))}",
        f"Fastest for one line:   {remedy(min(rows, key=lambda row: row['milliseconds_for_one']))}",
    ]
