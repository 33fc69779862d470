"""The files of a Hugging Face model, from a folder or from the Hub. None of them is run as code."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import safetensors
import safetensors.numpy

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath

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
        if not (isinstance(name_or_folder, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name_or_folder)):
            raise InputError(
                f"{os.fspath(name_or_folder)} is neither a folder nor a name like Helsinki-NLP/opus-mt-en-de."
            )
        self._hub_name = name_or_folder
        self._fetch("*.json", "*.spm")

    def read(self, name: str) -> bytes:
        if not (self.folder / name).is_file():
            raise InputError(f"{self.folder} has no {name}, so it is not a Hugging Face Marian model.")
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
        try:
            import huggingface_hub
        except ImportError as error:
            raise InputError(
                f"{self._hub_name} is not a folder, and downloading it needs the `marian` extra: "
                "pip install huggingface_hub"
            ) from error
        try:
            folder = huggingface_hub.snapshot_download(self._hub_name, allow_patterns=list(patterns))
        except Exception as error:  # The Hub's errors and its HTTP library's share no other base class.
            reason = " ".join(str(error).split()) or type(error).__name__
            raise InputError(
                f"{self._hub_name} is not a folder, and could not be downloaded from Hugging Face: {reason}"
            ) from error
        self.folder = Path(folder)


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
