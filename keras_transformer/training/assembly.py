"""From a `Configuration` to a compiled model, for a new, a fine-tuned or a resumed run."""

import dataclasses
import inspect
import logging
from typing import Any

import keras

from keras_transformer.data.tokenizer import Tokenizer
from keras_transformer.decoding.options import SearchOptions
from keras_transformer.errors import InputError, require
from keras_transformer.losses import SmoothedCrossEntropy
from keras_transformer.model import Transformer
from keras_transformer.presets import PRESETS, RECIPES, Recipe
from keras_transformer.storage.model_folder import Stored
from keras_transformer.storage.training_folder import TrainingFolder
from keras_transformer.training.configuration import SIZES, Configuration
from keras_transformer.training.identity import changed_run

RESOLVED = "resolved.toml"
_RECIPE = tuple(field.name for field in dataclasses.fields(Recipe))
_SEARCH = ("beam_size", "length_penalty")
_DROPOUTS = ("dropout", "token_dropout")
_FIXED_FOR_A_RUN = (
    *("init_from", "preset", "vocabulary_size", *SIZES),
    *("seed", "batch_tokens", "max_length", "optimizer", "precision", "monitor"),
)

logger = logging.getLogger(__name__)


def save(options: Configuration, folder: TrainingFolder) -> None:
    options.write(folder.path / RESOLVED)


def continued(given: Configuration, folder: TrainingFolder) -> Configuration:
    """In a run that has begun, an option that is left out keeps its value, even one that was picked."""
    if not folder.checkpoints() or not (folder.path / RESOLVED).exists():
        return given
    saved = Configuration.read(folder.path / RESOLVED)
    for name, value in given.given().items():
        if (before := getattr(saved, name)) != value:
            change = f"`{name}` was {'not set' if before is None else before} and is now {value}"
            if name in _FIXED_FOR_A_RUN:
                raise changed_run(folder.path, change)
            scope = "checkpoints that are still to come" if name in _SEARCH else "this run"
            logger.info(f"For {scope}, {change}.")
    return given.filled(saved.given())


def completed(options: Configuration, start: Stored | None) -> Configuration:
    """Spell out the architecture and the recipe, from the model to start from or else from the preset."""
    if start is None:
        parameters = inspect.signature(Transformer).parameters
        architecture = {
            **{name: value.default for name, value in parameters.items()},
            **PRESETS[options.preset or ""],
        }
        architecture["num_decoder_layers"] = options.num_layers or architecture["num_layers"]
    else:
        architecture = start.model.architecture()
    if options.init_from:
        for name, value in options.given("preset", "vocabulary_size", *SIZES).items():
            if value != architecture.get(name):
                raise InputError(
                    f"`init_from` keeps its model's vocabulary and architecture, so leave `{name}` out."
                )
    recipe = RECIPES["fine_tuning" if options.init_from else architecture["recipe"]]
    search = (start.options if start else SearchOptions()).replace(**options.given(*_SEARCH))
    options = options.filled(
        {
            **{name: architecture[name] for name in (*SIZES, *_DROPOUTS)},
            **dataclasses.asdict(recipe),
            "beam_size": search.beam_size,
            "length_penalty": search.length_penalty,
        }
    )
    width, heads = options.given("hidden_dim", "num_heads").values()
    require(width % heads == 0, "num_heads", f"a divisor of hidden_dim={width}", heads)
    return options


def compiled_model(options: Any, tokenizer: Tokenizer, start: Stored | None) -> Transformer:
    """`options` are `completed`. Call this in the scope of the strategy."""
    keras.utils.set_random_seed(options.seed)
    basis = start.model.architecture() if start else PRESETS[options.preset]
    architecture = {
        **basis,
        **options.given(*SIZES, *_DROPOUTS),
        "vocabulary_size": tokenizer.vocabulary_size,
    }
    model = Transformer(**architecture, dtype=options.precision)
    if start and options.init_from:
        model.set_weights(start.model.get_weights())
    model.compile(
        Recipe(**options.given(*_RECIPE)).make_optimizer(model.hidden_dim),
        SmoothedCrossEntropy(options.label_smoothing, model.padding_id),
        **options.given("accumulation_steps"),
    )
    return model
