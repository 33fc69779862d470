"""A Hugging Face model's files, tensors and generation settings. None of them is run as code."""

import dataclasses
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import safetensors
import safetensors.numpy

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, has_form_of_hub_name
from keras_transformer.model import Transformer
from keras_transformer.options.search import SearchOptions

_SAFETENSORS, _PYTORCH = "model*.safetensors", "pytorch_model*.bin"

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class JsonSettings:
    """One JSON file of a model, such as config.json. A null counts as an absent key."""

    path: Path
    values: dict[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.values.get(key) is None else self.values[key]

    def integer(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < least:
            self.refuse(key, f"it must be an integer of at least {least}")
        return value

    def rate(self, key: str, default: float) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 <= value < 1:
            self.refuse(key, "it must be at least 0 and below 1")
        return value

    def expect(self, key: str, *supported: Any) -> None:
        """Refuse any value but the `supported` ones, of which the first is the default."""
        if self.get(key, supported[0]) not in supported:
            self.refuse(key, f"only {json.dumps(supported[0])} is supported")

    def refuse(self, key: str, reason: str) -> NoReturn:
        value = json.dumps(self.values.get(key), ensure_ascii=False)
        raise InputError(f"Cannot import {key}={value:.200} from {self.path}: {reason}.")


class HubFiles:
    """The files of a Hugging Face model, in a folder or on the Hub.

    From the Hub, the weights are fetched last, so that a model is refused before its long download.
    """

    def __init__(self, name_or_folder: StrPath) -> None:
        self.folder = Path(name_or_folder).expanduser()
        self._hub_name: str | None = None
        if self.folder.is_dir():
            return
        if self.folder.exists():
            raise InputError(f"{self.folder} is a file. Give the folder that holds config.json.")
        if not has_form_of_hub_name(name_or_folder):
            raise InputError(
                f"{os.fspath(name_or_folder)} is neither a folder nor a name like google-t5/t5-small."
            )
        self._hub_name = str(name_or_folder)
        self._fetch("*config.json", "*tokens*.json", "vocab.json", "*.spm", "spiece.model")

    def read(self, name: str) -> bytes:
        if not (self.folder / name).is_file():
            raise InputError(f"{self.folder} has no {name}, which this kind of Hugging Face model needs.")
        return (self.folder / name).read_bytes()

    def settings(self, name: str, *, optional: bool = False) -> JsonSettings:
        path = self.folder / name
        content = b"{}" if optional and not path.exists() else self.read(name)
        try:
            values = json.loads(content)
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
        if not isinstance(values, dict):
            raise InputError(f"{path} does not hold a JSON object.")
        return JsonSettings(path, values)

    def tensors(self) -> dict[str, np.ndarray]:
        """The weights by name, from one file or from shards. Safetensors are preferred."""
        for pattern, read in ((_SAFETENSORS, _read_safetensors), (_PYTORCH, _read_pytorch)):
            self._fetch(pattern)
            single = self.folder.glob(pattern.replace("*", ""))
            if paths := list(single) or sorted(self.folder.glob(pattern.replace("*", "-*-of-*"))):
                return {name: tensor for path in paths for name, tensor in read(path).items()}
        raise InputError(f"{self.folder} has neither model.safetensors nor pytorch_model.bin.")

    def _fetch(self, *patterns: str) -> None:
        if self._hub_name is None:
            return
        import huggingface_hub  # Here, so that only a download waits for it.

        try:
            folder = huggingface_hub.snapshot_download(self._hub_name, allow_patterns=list(patterns))
        except Exception as error:  # The Hub's errors and its HTTP library's share no other base class.
            raise InputError(
                f"{self._hub_name} is not a folder, and could not be downloaded from Hugging Face: "
                f"{_download_problem(error)}"
            ) from error
        self.folder = Path(folder)


def _download_problem(error: Exception) -> str:
    from huggingface_hub.errors import LocalEntryNotFoundError

    # The client reports any failed request as a miss in its own cache, with the real error as the cause.
    cause = error.__cause__ or error if isinstance(error, LocalEntryNotFoundError) else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"it has no such model, or does not give you access to it (HTTP {status})."
    if status:
        return f"it answered HTTP {status}."
    if isinstance(error, LocalEntryNotFoundError):
        return "there is no network connection to it, and the model is not in the cache."
    return " ".join(str(error).split()) or type(error).__name__


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or holds a type that NumPy lacks: {error}") from error


def _read_pytorch(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError as error:
        raise InputError(
            f"This model has no safetensors, and reading {path} needs PyTorch: pip install 'torch>=2.6'"
        ) from error
    if torch.__version__ < "2.6":  # Before it, a crafted file could run code in spite of `weights_only`.
        raise InputError(f"Reading {path} safely needs a newer PyTorch: pip install 'torch>=2.6'")
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {
            name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()
            for name, tensor in tensors.items()
        }
    except Exception as error:  # Unpickling can raise anything.
        raise InputError(f"{path} is damaged, or holds more than named tensors.") from error


class Tensors:
    """A model's tensors, which a converter takes one by one. `unused` holds those that are left, by name."""

    def __init__(self, files: HubFiles, prefix: str = "") -> None:
        self.folder = files.folder
        self.unused = {name.removeprefix(prefix): value for name, value in files.tensors().items()}

    def take(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self.unused:
            raise InputError(f"The weights in {self.folder} lack {name}, which config.json calls for.")
        tensor = self.unused.pop(name).astype(np.float32, copy=False)
        if tensor.shape != shape:
            raise InputError(f"{name} in {self.folder} is {tensor.shape}, but config.json says {shape}.")
        if not np.isfinite(tensor).all():
            raise InputError(f"{name} in {self.folder} has values that are not finite.")
        return tensor

    def fill_tied(self, names: Sequence[str]) -> None:
        """A file may hold a tied matrix under only one of its names. Put it under the others too."""
        if present := [name for name in names if name in self.unused]:
            for name in names:
                self.unused.setdefault(name, self.unused[present[0]])

    def tie_output(self, output: str, embedding: str) -> None:
        """Use the embedding as the output matrix. Some published files hold another, untrained one."""
        if not {output, embedding} <= self.unused.keys():
            return
        if not np.array_equal(self.unused[output], self.unused[embedding]):
            logger.warning(
                f"{output} in {self.folder} differs from the embedding, although config.json ties the two. "
                "The embedding is used."
            )
        self.unused[output] = self.unused[embedding]

    def fill_stacks(self, model: Transformer, names: Mapping[str, str]) -> None:
        """Set the weights of the encoder and the decoder, and refuse a tensor that is then left over.

        Args:
            names: patterns and their replacements, which in this order turn our name into theirs.
        """
        for ours, weight in model.named_weights().items():
            if ours.startswith(("encoder/", "decoder/")):
                theirs = ours
                for pattern, replacement in names.items():
                    theirs = re.sub(pattern, replacement, theirs)
                if ours.endswith("/kernel"):  # PyTorch keeps these transposed.
                    weight.assign(self.take(theirs, tuple(weight.shape)[::-1]).T)
                else:
                    weight.assign(self.take(theirs, tuple(weight.shape)))
        if self.unused:
            raise InputError(
                f"The weights in {self.folder} hold {min(self.unused)}, which config.json lacks."
            )


# Settings that change which token is chosen, each with the values at which it does nothing.
_NEUTRAL_GENERATION: dict[str, tuple[Any, ...]] = {
    "begin_suppress_tokens": (None, []),
    "constraints": (None, []),
    "do_sample": (False,),
    "dola_layers": (None,),
    "encoder_no_repeat_ngram_size": (0,),
    "encoder_repetition_penalty": (1.0,),
    "exponential_decay_length_penalty": (None,),
    "force_words_ids": (None, []),
    "forced_bos_token_id": (None,),
    "forced_decoder_ids": (None, []),
    "guidance_scale": (1.0,),
    "min_length": (0, 1),
    "min_new_tokens": (0,),
    "no_repeat_ngram_size": (0,),
    "num_beam_groups": (1,),
    "penalty_alpha": (0.0,),
    "repetition_penalty": (1.0,),
    "sequence_bias": (None, []),
    "stop_strings": (None, []),
    "watermarking_config": (None,),
}


def read_generation(files: HubFiles, config: JsonSettings) -> JsonSettings:
    """The settings for decoding, which older models keep in config.json."""
    generation = files.settings("generation_config.json", optional=True)
    generation = generation if generation.values else config
    for key, values in _NEUTRAL_GENERATION.items():
        generation.expect(key, *values)
    return generation


def search_options(generation: JsonSettings) -> SearchOptions:
    """Our options for the model's own beam size and limit on the length."""
    options = {}
    if generation.get("num_beams") is not None:
        options["beam_size"] = generation.integer("num_beams")
    # Hugging Face's `max_length` counts the start token, and a forced end token takes the last place.
    forced_end = int(generation.get("forced_eos_token_id") is not None)
    for key, overhead in (("max_length", 1 + forced_end), ("max_new_tokens", forced_end)):
        if generation.get(key) is not None:
            options["max_output_tokens"] = generation.integer(key, least=overhead + 1) - overhead
    return SearchOptions().replace(**options)


def special_ids(
    config: JsonSettings,
    generation: JsonSettings,
    size: int,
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
    if start_id >= size:
        settings.refuse("decoder_start_token_id", "it is not in the vocabulary")
    return start_id, sorted({padding_id, *_banned_ids(generation, size, end_id)})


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
