"""Work for the package of any checkout. It uses only names that every release has."""

import importlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HOME

from benchmarks.speed.workloads import MODELS

TASKS = {"tiny": {}, "t5": {"source_language": "en", "target_language": "de"}}


def export(checkout: str, model: str, options: dict, output: str) -> Callable[[], int]:
    translator = _load(checkout, model, options)
    return lambda: int(translator.export(output).name)


def translate_one_by_one(checkout: str, options: dict, texts: list[str]) -> Callable[[], list[str]]:
    translator = _load(checkout, "tiny", options)
    return lambda: [translation for text in texts for translation in translator.translate([text])]


def _load(checkout: str, model: str, options: dict) -> Any:
    sys.path.insert(0, checkout)
    package = importlib.import_module("keras_transformer")
    if Path(package.__path__[0]).parent != Path(checkout):
        raise SystemExit(f"{checkout} is no checkout of this project.")
    package.tune_process()
    path = Path(checkout, MODELS[model]) if model == "tiny" else MODELS[model]
    with tempfile.TemporaryDirectory() as cache:  # A checkout may refuse what a later one has imported.
        os.environ.update(XDG_CACHE_HOME=cache, HF_HOME=HF_HOME)
        return package.Translator.load(path, **TASKS[model], **options)
