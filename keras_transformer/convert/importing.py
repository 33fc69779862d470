"""Opening whatever a user gives as a MODEL, and choosing its task.

A MODEL is one of our own folders, or the name of a model on the Hugging Face Hub. The latter goes through the
converter of its family.
"""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from keras_transformer.convert.hub import HubFiles
from keras_transformer.convert.marian import convert_marian
from keras_transformer.convert.t5 import convert_t5
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath, has_form_of_hub_name, is_hub_name, publish, staging_folder
from keras_transformer.formats.languages import is_same_language, tag_or_name
from keras_transformer.options.corpora import TaskOptions
from keras_transformer.storage import exports, model_folder, training_folder
from keras_transformer.storage.model_folder import Stored, save_model_folder
from keras_transformer.text.tokenizer import Tokenizer

# The converter for each `model_type` of config.json.
FAMILIES = {"marian": convert_marian, "t5": convert_t5, "mt5": convert_t5}
_PAIRS_SHOWN = 8

logger = logging.getLogger(__name__)


def open_model(model: StrPath, checkpoint: str | None = None) -> Stored:
    """Open a MODEL. A name on the Hub is imported the first time, and read from the cache ever after.

    `checkpoint` chooses among the models of a training folder, whose best is the default.
    """
    if not is_hub_name(model):
        if has_form_of_hub_name(model) and not Path(model).exists():
            raise InputError(
                f"{model} does not exist. It was taken for a path, since it resembles one. "
                "If it is a model on the Hugging Face Hub, use `keras-transformer import`."
            )
        return _open_folder(model, checkpoint)
    folder = _cache_folder() / str(model).replace("/", "--")
    if folder.is_dir() or checkpoint is not None:
        return _open_folder(folder, checkpoint)
    stored = convert_pretrained(model)
    with staging_folder(folder.parent) as staging:
        save_model_folder(staging, stored)
        try:
            publish(staging, folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another process has just imported it too.
                raise
    logger.info(f"Imported {model} into {folder}.")
    return stored


def open_ensemble(models: Sequence[StrPath], checkpoint: str | None = None) -> Stored:
    """Open one MODEL or several as one, with the options of the first."""
    require(models, "path", "a MODEL, or a list of them", models)
    first, *others = (open_model(model, checkpoint) for model in models)
    for name, other in zip(models[1:], others, strict=True):
        if other.tokenizer.files() != first.tokenizer.files():
            raise InputError(
                f"{name} has another vocabulary than {models[0]}, so they cannot form an ensemble."
            )
    return first._replace(others=(*first.others, *(model for other in others for model in other.models)))


def _open_folder(path: StrPath, checkpoint: str | None) -> Stored:
    """Open a training folder, a model folder, an export, or one version of an export."""
    folder = Path(path)
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    if training_folder.is_training_folder(folder):
        return training_folder.TrainingFolder(folder).load(checkpoint or "best")
    if checkpoint is not None:
        raise InputError(f"{folder} is not a training folder, so it has no checkpoint {checkpoint!r}.")
    if exports.is_litert_folder(folder):
        raise InputError(f"{folder} is a LiteRT export. {exports.LIMITS}")
    if (folder / model_folder.MANIFEST).exists() or (folder / model_folder.WEIGHTS).exists():
        return model_folder.load_model_folder(folder)
    if exports.is_version(folder):
        return exports.load_export(folder)
    if versions := exports.versions(folder):
        return exports.load_export(versions[max(versions)])
    raise InputError(f"{folder} holds no model: it is neither a training folder nor an export.")


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras_transformer")


def convert_pretrained(name_or_folder: StrPath) -> Stored:
    """Convert a Hugging Face model of any of the `FAMILIES`."""
    files = HubFiles(name_or_folder)
    config = files.settings("config.json")
    if str(config.get("model_type")) not in FAMILIES:
        config.refuse("model_type", f"the supported ones are {', '.join(FAMILIES)}")
    config.expect("is_encoder_decoder", True)
    config.expect("quantization_config", None)
    config.expect("auto_map", None)
    return FAMILIES[config.get("model_type")](files, config)


def for_task(tokenizer: Tokenizer, task: TaskOptions) -> Tokenizer:
    """The tokenizer with the prefix that `task` gives or chooses, or else with the one that it has."""
    return tokenizer.with_prefix(_prefix_for(tokenizer, task))


def _prefix_for(tokenizer: Tokenizer, task: TaskOptions) -> str | None:
    """The languages choose among the prefixes that the model lists.

    For T5, `target_language="de"` gives "translate English to German: ". An exact match of the target,
    such as "pt-BR", wins over a looser one, such as "pt". Among several that fit, the stored prefix wins.
    """
    if task.prefix is not None:
        return task.prefix
    pairs, stored = tokenizer.task_prefixes, tokenizer.prefix
    listed_forms = {prefix.strip(): prefix for _, _, prefix in pairs}
    if stored == "" and pairs and task.target_language:
        stored = None
    if not pairs or (stored is not None and stored.strip() not in listed_forms):
        if pairs and task.target_language:  # Nothing says which languages the user's own prefix means.
            logger.warning(f"The model keeps its own prefix, {stored!r}. Only --prefix replaces that.")
        return stored
    stored = stored and listed_forms[stored.strip()]
    matches = {
        prefix: target
        for source, target, prefix in pairs
        if _fits(task.source_language, source) and _fits(task.target_language, target)
    }
    wanted = tag_or_name(task.target_language or "")
    exact = [prefix for prefix, target in matches.items() if tag_or_name(target) == wanted]
    if stored in (exact or matches):
        return stored
    if len(exact or matches) == 1:
        return next(iter(exact or matches))

    listed = ", ".join(f"{source or 'any'} to {target}" for source, target, _ in pairs[:_PAIRS_SHOWN])
    asked = f"{task.source_language or 'any'} to {task.target_language or 'any'}"
    problem = "translates several language pairs" if matches else f"has no prefix for {asked}"
    raise InputError(
        f"This model {problem}. Choose with --source-language and --target-language among {listed}"
        f"{' and more' if len(pairs) > _PAIRS_SHOWN else ''}, or give the prefix itself with --prefix."
    )


def _fits(asked: str | None, offered: str) -> bool:
    """A language that the user or the model leaves out fits any other."""
    return not asked or not offered or is_same_language(asked, offered)
