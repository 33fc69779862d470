"""From a `Configuration` to a compiled model, for a new, a fine-tuned or a resumed run."""

import fnmatch
import logging
import os
from collections.abc import Iterable
from pathlib import Path

import keras

from keras_transformer.errors import InputError
from keras_transformer.layers.base import stored_values
from keras_transformer.losses import SmoothedCrossEntropy
from keras_transformer.model import Transformer
from keras_transformer.model.copies import Description, assign_weights, plain_weights
from keras_transformer.optimizers import Recipe, recipe_for
from keras_transformer.options.model import PRESETS, ModelOptions, preset_options
from keras_transformer.options.search import BeamOptions, SearchOptions
from keras_transformer.options.training import (
    OPTIONS,
    CheckpointOptions,
    Configuration,
    HardwareOptions,
    RunOptions,
)
from keras_transformer.storage.model_folder import Stored
from keras_transformer.storage.training_folder import TrainingFolder
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training.identity import changed_run


def freeze(model: Transformer, patterns: Iterable[str]) -> None:
    """A pattern is the beginning of weights' paths, in whole names, and may have wildcards."""
    weights = model.named_weights()
    for pattern in patterns:
        paths = fnmatch.filter((f"{path}/" for path in weights), f"{pattern.rstrip('/')}/*")
        if not paths:
            tops = ", ".join(dict.fromkeys(path.split("/")[0] for path in weights))
            raise InputError(
                f"`freeze` names {pattern!r}, but the model has no such layer. Its paths begin with one of "
                f"{tops}, and go on as in {max(weights, key=len)}."
            )
        for path in paths:
            weights[path.removesuffix("/")].trainable = False
    if not model.trainable_weights:
        raise InputError("`freeze` leaves no weight to train. Name fewer layers.")


RESOLVED = "resolved.toml"

logger = logging.getLogger(__name__)


def save(options: Configuration, folder: TrainingFolder) -> None:
    options.write(folder.path / RESOLVED)


def continued(given: Configuration, folder: TrainingFolder) -> Configuration:
    """In a run that has begun, an option that is left out keeps its value, even one that was picked."""
    if not folder.checkpoints() or not (folder.path / RESOLVED).exists():
        return given
    saved = Configuration.read(folder.path / RESOLVED)
    for name, value in given.given().items():
        if name in ModelOptions.declared() and name not in saved.given():
            continue  # The run is older than the option, or left it unset. Its checkpoint has the answer.
        if name in ("init_from", "sentencepiece_model") and _has_moved(name, saved, given):
            continue
        if (before := saved.given().get(name, OPTIONS[name].default)) != value:
            change = f"`{name}` was {'not set' if before is None else before} and is now {value}"
            if not OPTIONS[name].may_change:
                raise changed_run(folder.path, change)
            scope = "checkpoints that are still to come" if name in BeamOptions.declared() else "this run"
            logger.info(f"For {scope}, {change}.")
    return given.filled(saved.given())


def _has_moved(name: str, saved: Configuration, given: Configuration) -> bool:
    """Whether a path names what it did before: it moved with the run, or is gone and has kept its name."""
    before, now = getattr(saved, name), getattr(given, name)
    if not (before and saved.output and Path(before).is_absolute() and Path(now).is_absolute()):
        return False
    if os.path.relpath(before, saved.output) == os.path.relpath(now, given.output):
        return True
    if Path(before).exists():
        return Path(before).resolve() == Path(now).resolve()
    return Path(before).name == Path(now).name


def with_defaults(options: Configuration) -> Configuration:
    """Fill in the defaults that depend on neither the corpus nor the model."""
    return options.filled(RunOptions.defaults() | HardwareOptions.defaults() | CheckpointOptions.defaults())


def completed(options: Configuration, start: Stored | None) -> Configuration:
    """Spell out the architecture, the recipe and the search, from the model to start from or the preset."""
    given = options.given(ModelOptions)
    if options.lora_rank and not options.init_from:
        raise InputError("`lora_rank` freezes the weights, so it needs a trained model from `init_from`.")
    if options.sentencepiece_model and (options.init_from or options.vocabulary_size):
        other = "init_from" if options.init_from else "vocabulary_size"
        raise InputError(f"`sentencepiece_model` and `{other}` both decide the vocabulary. Leave one out.")
    if start is None:
        if options.freeze:  # A frozen sublayer that started at zero would never do anything.
            given = {"zero_init_output": False, **given}
        model = ModelOptions(**{"vocabulary_size": 1, **preset_options(options.preset, given)})
    else:
        if options.init_from:
            _require_same_architecture(options, start.model)
        # A new run that starts from a LoRA model merges its update, and has LoRA only if it asks for it.
        model = start.model.options.replace(**{"lora_rank": None, **given})
    recipe = recipe_for(model, is_fine_tuning=bool(options.init_from))
    search = start.options if start else SearchOptions()
    return options.filled(_model_values(model) | recipe.values() | search.values(BeamOptions))


def new_model(options: Configuration, tokenizer: Tokenizer, start: Stored | None) -> Transformer:
    """`options` are `completed`. Call this in the scope of the strategy."""
    keras.utils.set_random_seed(options.seed)
    basis = Description.of(start.model) if start else Description(PRESETS[options.preset])
    architecture = {
        **basis.architecture,
        **options.given(ModelOptions),
        "vocabulary_size": tokenizer.vocabulary_size,
        "padding_id": tokenizer.padding_id,
        "lora_rank": options.lora_rank,
    }
    model = basis._replace(architecture=architecture).build(dtype=options.precision)
    if start and options.init_from:
        assign_weights(model, plain_weights(start.model))
    freeze(model, options.freeze or ())
    return model


def compile_model(model: Transformer, options: Configuration) -> None:
    model.compile(
        options.select(Recipe).make_optimizer(model.hidden_dim),
        SmoothedCrossEntropy(options.label_smoothing, model.padding_id),
        jit_compile=options.xla,
        accumulation_steps=options.accumulation_steps,
    )


def _model_values(model: ModelOptions) -> dict[str, object]:
    """The vocabulary's size is left out, because a small corpus gives fewer tokens than were asked for."""
    return stored_values(model.spelled_out()) | {"vocabulary_size": None}


def _require_same_architecture(options: Configuration, model: Transformer) -> None:
    architecture = model.architecture()
    for name, value in {"preset": options.preset, **options.given(ModelOptions)}.items():
        if not OPTIONS[name].may_change and name != "lora_rank" and value != architecture.get(name):
            raise InputError(
                f"`init_from` keeps its model's vocabulary and architecture, so leave `{name}` out."
            )
