"""What a family of Hugging Face models must describe, and the conversions that all families share.

Each conversion stands beside its inverse, and both read the same table.
"""

import abc
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_transformer.convert.hub import HubFiles, JsonSettings, Tensors
from keras_transformer.convert.tasks import task_of
from keras_transformer.errors import InputError
from keras_transformer.model import Transformer
from keras_transformer.options.search import SearchOptions
from keras_transformer.text.tokenizer import Tokenizer


@dataclasses.dataclass
class HubModel:
    """A model on its way out, as the content of the files that `transformers` loads."""

    config: dict[str, Any]
    generation: dict[str, Any]
    tensors: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    tokenizer_files: dict[str, bytes | dict[str, Any]] = dataclasses.field(default_factory=dict)


class Family(abc.ABC):
    """How one of `transformers`' model classes maps to our `Transformer` and `Tokenizer`, in both directions.

    An import computes what `transformers` computes, or it is refused by the name of a setting or a tensor.
    """

    name: str
    model_types: tuple[str, ...]  # The values of `model_type` in config.json. An export gets the first.
    model_class: str
    length_penalty: float = SearchOptions.length_penalty

    @abc.abstractmethod
    def read_architecture(self, config: JsonSettings) -> dict[str, Any]:
        """The arguments of `Transformer`, except those that depend on the weights."""

    @abc.abstractmethod
    def write_architecture(self, architecture: Mapping[str, Any]) -> dict[str, Any]:
        """The nearest config.json. The export reads it back, and refuses a model that it does not give."""

    @abc.abstractmethod
    def read_model(self, tensors: Tensors, config: JsonSettings, architecture: dict[str, Any]) -> Transformer:
        """Every weight is set and every tensor is used, or the model is refused."""

    @abc.abstractmethod
    def write_model(self, model: Transformer, into: HubModel) -> None:
        """Add the tensors of a float32 model without LoRA, and the settings that say which are tied."""

    @abc.abstractmethod
    def read_tokenizer(self, files: HubFiles, config: JsonSettings, generation: JsonSettings) -> Tokenizer:
        """The vocabulary, with the tasks that the model lists."""

    @abc.abstractmethod
    def write_tokenizer(self, tokenizer: Tokenizer, into: HubModel) -> None:
        """Add the tokenizer's files, and the settings that list its tasks."""

    @abc.abstractmethod
    def has_tokenizer(self, tokenizer: Tokenizer) -> bool:
        """Whether the vocabulary is of the kind that `read_tokenizer` gives."""


# The weights of the encoder and the decoder. A family's table of names has patterns and their replacements,
# which in their order turn the path of one of our weights into the name of its tensor.


def read_stacks(tensors: Tensors, model: Transformer, names: Mapping[str, str]) -> None:
    """Set the weights, and refuse a tensor that is then left over."""
    for name, weight, is_transposed in _stack_weights(model, names):
        tensor = tensors.take(name, tuple(weight.shape)[:: -1 if is_transposed else 1])
        weight.assign(tensor.T if is_transposed else tensor)
    tensors.require_all_taken()


def write_stacks(model: Transformer, names: Mapping[str, str]) -> dict[str, np.ndarray]:
    return {
        name: weight.numpy().T if is_transposed else weight.numpy()
        for name, weight, is_transposed in _stack_weights(model, names)
    }


def _stack_weights(
    model: Transformer, names: Mapping[str, str]
) -> Iterator[tuple[str, keras.Variable, bool]]:
    """Each weight with the name of its tensor, and whether PyTorch keeps it transposed."""
    for path, weight in model.named_weights().items():
        if path.startswith(("encoder/", "decoder/")):
            name = path
            for pattern, replacement in names.items():
                name = re.sub(pattern, replacement, name)
            yield name, weight, path.endswith("/kernel")


# The settings for decoding.

# Those that we have under another name or the same, each with the value at which it does nothing.
_SEARCH_OPTIONS = {"num_beams": ("beam_size", None), "no_repeat_ngram_size": ("no_repeat_ngram_size", 0)}
# Those that act only with `do_sample`, each with the default of `transformers` and the value that is off.
_SAMPLING_OPTIONS = {"temperature": (1.0, None), "top_k": (50, 0), "top_p": (1.0, 1.0)}
# Those that change which token is chosen and that we lack, each with the values at which it does nothing.
_NEUTRAL_GENERATION: dict[str, tuple[Any, ...]] = {
    "begin_suppress_tokens": (None, []),
    "constraints": (None, []),
    "dola_layers": (None,),
    "encoder_no_repeat_ngram_size": (0,),
    "encoder_repetition_penalty": (1.0,),
    "exponential_decay_length_penalty": (None,),
    "force_words_ids": (None, []),
    "forced_decoder_ids": (None, []),
    "guidance_scale": (1.0,),
    "min_length": (0, 1),
    "min_new_tokens": (0,),
    "num_beam_groups": (1,),
    "penalty_alpha": (0.0,),
    "repetition_penalty": (1.0,),
    "sequence_bias": (None, []),
    "stop_strings": (None, []),
    "watermarking_config": (None,),
}
_NEUTRAL_SAMPLING = {"typical_p": 1.0, "min_p": 0.0, "top_h": None, "epsilon_cutoff": 0.0, "eta_cutoff": 0.0}
_USUAL_OUTPUT_TOKENS = 510  # Without a limit of its own, `transformers` stops after 20 tokens.


def read_generation(files: HubFiles, config: JsonSettings) -> JsonSettings:
    """The settings for decoding, which older models keep in config.json."""
    generation = files.settings("generation_config.json", optional=True)
    generation = generation if generation.values else config
    for key, values in _NEUTRAL_GENERATION.items():
        generation.expect(key, *values)
    return generation


def search_options(generation: JsonSettings, tokenizer: Tokenizer) -> SearchOptions:
    """Our options for the model's own settings."""
    if not tokenizer.language_tokens:
        generation.expect("forced_bos_token_id", None)
    chosen = {key: (name, generation.get(key, off)) for key, (name, off) in _SEARCH_OPTIONS.items()}
    if generation.get("do_sample"):
        for key, neutral in _NEUTRAL_SAMPLING.items():
            generation.expect(key, neutral)
        for key, (default, off) in _SAMPLING_OPTIONS.items():
            chosen[key] = key, None if generation.get(key, default) == off else generation.get(key, default)
    # A forced language token or end token takes one of the places, and `max_length` counts the start too.
    forced = bool(tokenizer.language_tokens) + (generation.get("forced_eos_token_id") is not None)
    for key, overhead in (("max_length", 1 + forced), ("max_new_tokens", forced)):
        if generation.get(key) is not None:
            chosen[key] = "max_output_tokens", generation.integer(key, least=overhead + 1) - overhead

    options = SearchOptions(task=task_of(tokenizer))
    for key, (name, value) in chosen.items():
        try:
            options = options if value is None else options.replace(**{name: value})
        except InputError as error:
            generation.refuse(key, str(error).rstrip("."))
    return options


def generation_settings(options: SearchOptions, tokenizer: Tokenizer) -> dict[str, Any]:
    """The inverse of `search_options` and `special_ids`."""
    settings = {key: getattr(options, name) for key, (name, _) in _SEARCH_OPTIONS.items()}
    if options.temperature is not None:
        settings |= {key: getattr(options, key) or off for key, (_, off) in _SAMPLING_OPTIONS.items()}
        settings |= {"do_sample": True, "num_beams": 1}
    return {
        **settings,
        "max_length": (options.max_output_tokens or _USUAL_OUTPUT_TOKENS) + len(tokenizer.start_ids),
        "bad_words_ids": [[token] for token in tokenizer.banned_ids if token != tokenizer.end_id],
        **special_id_settings(tokenizer),
    }


def special_ids(
    config: JsonSettings,
    generation: JsonSettings,
    padding_id: int,
    end_id: int,
    default_start_id: int | None = None,
) -> tuple[int, list[int]]:
    """The start token and the banned ones. The settings must agree on the padding and the end token."""
    for settings in (config, generation):
        settings.expect("pad_token_id", padding_id)
        settings.expect("eos_token_id", end_id, [end_id])
        settings.expect("forced_eos_token_id", end_id, [end_id])
    settings = config if generation.get("decoder_start_token_id") is None else generation
    start_id = settings.integer("decoder_start_token_id", default_start_id, least=0)
    if start_id >= (size := config.integer("vocab_size")):
        settings.refuse("decoder_start_token_id", "it is not in the vocabulary")
    return start_id, sorted({padding_id, *_banned_ids(generation, size, end_id)})


def special_id_settings(tokenizer: Tokenizer) -> dict[str, int]:
    return {
        "pad_token_id": tokenizer.padding_id,
        "eos_token_id": tokenizer.end_id,
        "decoder_start_token_id": tokenizer.start_id,
    }


def _banned_ids(generation: JsonSettings, size: int, end_id: int) -> list[int]:
    def are_ids(tokens: Any) -> bool:
        return isinstance(tokens, list) and all(type(token) is int and 0 <= token < size for token in tokens)

    words, suppressed = generation.get("bad_words_ids", []), generation.get("suppress_tokens", [])
    if not (isinstance(words, list) and all(are_ids(word) and len(word) == 1 for word in words)):
        generation.refuse("bad_words_ids", "only single tokens of the vocabulary can be banned")
    if not are_ids(suppressed):
        generation.refuse("suppress_tokens", "it must list ids of the vocabulary")
    # Hugging Face does not take the end token for a bad word.
    return [*(token for (token,) in words if token != end_id), *suppressed]
