"""Opening whatever a user gives as a MODEL.

A MODEL is one of our own folders, or the name of a model on the Hugging Face Hub. The latter goes through the
converter of its family.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from keras_transformer.convert.family import Family, read_generation, search_options
from keras_transformer.convert.hub import ORIGIN, HubFiles, Tensors
from keras_transformer.convert.m2m100 import M2M100
from keras_transformer.convert.marian import Marian
from keras_transformer.convert.t5 import T5
from keras_transformer.convert.tasks import lists_instructions, with_task
from keras_transformer.errors import InputError, require
from keras_transformer.files import (
    StrPath,
    cache_folder,
    has_form_of_hub_name,
    is_hub_name,
    publish,
    staging_folder,
)
from keras_transformer.options.corpora import TaskOptions
from keras_transformer.storage import exports, model_folder, training_folder
from keras_transformer.storage.model_folder import Stored, save_model_folder

FAMILIES: tuple[Family, ...] = (T5(), Marian(), M2M100())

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
    folder = cache_folder() / str(model).replace("/", "--")
    if folder.is_dir() or checkpoint is not None:
        stored = _open_folder(folder, checkpoint)
        # A copy without an origin is from an earlier release, whose imports never came with a chosen task.
        return (
            stored
            if (folder / ORIGIN).exists()
            else stored._replace(tokenizer=stored.tokenizer.with_prefix(None))
        )
    stored = convert_pretrained(files := HubFiles(model))
    with staging_folder(folder.parent) as staging:
        save_model_folder(staging, stored)
        files.record_origin(staging)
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
    if engine := exports.engine_of(folder):
        raise InputError(f"{folder} is a {engine} export. {exports.LIMITS}")
    if (folder / model_folder.MANIFEST).exists() or (folder / model_folder.WEIGHTS).exists():
        return model_folder.load_model_folder(folder)
    if exports.is_version(folder):
        return exports.load_export(folder)
    if versions := exports.versions(folder):
        return exports.load_export(versions[max(versions)])
    raise InputError(f"{folder} holds no model: it is neither a training folder nor an export.")


def convert_pretrained(files: HubFiles, asked: TaskOptions | None = None, task: str | None = None) -> Stored:
    """Convert a Hugging Face model of any of the `FAMILIES`, and set it up as `asked`, if at all.

    The settings, the tokenizer and the task are all checked before the weights are downloaded.
    """
    config = files.settings("config.json")
    by_type = {model_type: family for family in FAMILIES for model_type in family.model_types}
    if (family := by_type.get(str(config.get("model_type")))) is None:
        config.refuse("model_type", f"the supported ones are {', '.join(by_type)}")
    config.expect("is_encoder_decoder", True)
    config.expect("quantization_config", None)
    config.expect("auto_map", None)

    architecture = family.read_architecture(config)
    generation = read_generation(files, config)
    tokenizer = family.read_tokenizer(files, config, generation)
    if config.get("prefix") and not tokenizer.language_tokens:
        tokenizer = tokenizer.with_prefix(str(config.get("prefix")))
    options = search_options(generation, tokenizer).replace(length_penalty=family.length_penalty)
    if tokenizer.prefix is None and lists_instructions(tokenizer) and architecture.get("gated"):
        # Flan-T5, which has the gated form, lists the original T5's pairs but follows any instruction.
        options = options.replace(task="text")
    if asked is not None:
        # For a model that lists no pairs, naming a language is the user's word that it translates.
        is_named = asked.target_language and asked.prefix is None and not tokenizer.task_prefixes
        tokenizer, options = with_task(
            tokenizer, options, asked, task or ("translation" if is_named else None)
        )
    return Stored(family.read_model(Tensors(files), config, architecture), tokenizer, options)
