"""The files of a Hugging Face model, from a folder or from the Hub. None of them is run as code."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import safetensors
import safetensors.numpy

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath
from keras_transformer.hub_names import has_form_of_hub_name

_SAFETENSORS, _PYTORCH = "model*.safetensors", "pytorch_model*.bin"


@dataclasses.dataclass(frozen=True)
class Settings:
    """One JSON file. A null counts as an absent key."""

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


class Checkpoint:
    """From the Hub the weights are fetched last, so that a model is refused before its long download."""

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

    def settings(self, name: str, *, optional: bool = False) -> Settings:
        path = self.folder / name
        content = b"{}" if optional and not path.exists() else self.read(name)
        try:
            values = json.loads(content)
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
        if not isinstance(values, dict):
            raise InputError(f"{path} does not hold a JSON object.")
        return Settings(path, values)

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
