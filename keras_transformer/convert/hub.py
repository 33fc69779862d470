"""A Hugging Face model's files and tensors, from a folder or the Hub. None of them is run as code."""

import dataclasses
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import safetensors
import safetensors.numpy

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, has_form_of_hub_name
from keras_transformer.manifests import write_versioned

_SAFETENSORS, _PYTORCH = "model*.safetensors", "pytorch_model*.bin"
_SMALL_FILES = ("*config.json", "*tokens*.json", "tokenizer.json", "vocab.json", "*.spm", "*.model")
# In earlier versions a crafted file can run code in spite of `weights_only` (CVE-2026-24747).
_SAFE_PYTORCH = (2, 10)
ORIGIN, _ORIGIN_VERSION = "origin.json", 1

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

    From the Hub, the weights are fetched last, so that a model is refused before its long download. They come
    from the same commit as the other files, even if the branch has moved on meanwhile.

    Args:
        revision: a branch, a tag or a commit on the Hub. The default is the main branch.
    """

    def __init__(self, name_or_folder: StrPath, revision: str | None = None) -> None:
        self.folder = Path(name_or_folder).expanduser()
        self._hub_name: str | None = None
        self._revision = revision
        if self.folder.is_dir():
            if revision is not None:
                raise InputError(f"{self.folder} is a folder, and only a model on the Hub has a `revision`.")
            return
        if self.folder.exists():
            raise InputError(f"{self.folder} is a file. Give the folder that holds config.json.")
        if not has_form_of_hub_name(name_or_folder):
            raise InputError(
                f"{os.fspath(name_or_folder)} is neither a folder nor a name like google-t5/t5-small."
            )
        self._hub_name = str(name_or_folder)
        self._fetch(*_SMALL_FILES)

    def record_origin(self, folder: Path) -> None:
        """Note in an imported model's folder which commit on the Hub it came from."""
        if self._hub_name is not None:
            write_versioned(
                folder, ORIGIN, _ORIGIN_VERSION, {"name": self._hub_name, "commit": self._revision}
            )

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def read(self, name: str) -> bytes:
        if not self.has(name):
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
        if paths := self._weight_files(_SAFETENSORS):
            return {name: tensor for path in paths for name, tensor in _read_safetensors(path).items()}
        if self._hub_name is not None:
            _import_pytorch(self._hub_name)  # Without it, the download would be in vain.
        if paths := self._weight_files(_PYTORCH):
            return {name: tensor for path in paths for name, tensor in _read_pytorch(path).items()}
        raise InputError(f"{self.folder} has neither model.safetensors nor pytorch_model.bin.")

    def _weight_files(self, pattern: str) -> list[Path]:
        self._fetch(pattern)
        single = self.folder.glob(pattern.replace("*", ""))
        return list(single) or sorted(self.folder.glob(pattern.replace("*", "-*-of-*")))

    def _fetch(self, *patterns: str) -> None:
        if self._hub_name is None:
            return
        import huggingface_hub  # Here, so that only a download waits for it.

        try:
            folder = huggingface_hub.snapshot_download(
                self._hub_name, revision=self._revision, allow_patterns=list(patterns)
            )
        except Exception as error:  # The Hub's errors and its HTTP library's share no other base class.
            raise InputError(
                f"{self._hub_name} is not a folder, and could not be downloaded from Hugging Face: "
                f"{_download_problem(error)}"
            ) from error
        self.folder = Path(folder)
        self._revision = self.folder.name  # The client names each snapshot after its commit.


def _download_problem(error: Exception) -> str:
    from huggingface_hub.errors import LocalEntryNotFoundError, RevisionNotFoundError

    if isinstance(error, RevisionNotFoundError):
        return "the model has no such revision."
    # The client reports any failed request as a miss in its own cache, with the real error as the cause.
    cause = error.__cause__ or error if isinstance(error, LocalEntryNotFoundError) else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"it has no such model or revision, or does not give you access to it (HTTP {status})."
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


def _import_pytorch(model: object) -> ModuleType:
    least = ".".join(map(str, _SAFE_PYTORCH))
    problem = (
        f"{model} has no safetensors. Reading a pytorch_model.bin safely needs PyTorch {least} or later: "
        f"pip install 'torch>={least}'"
    )
    try:
        import torch
    except ImportError as error:
        raise InputError(problem) from error
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _SAFE_PYTORCH:
        raise InputError(problem)
    return torch


def _read_pytorch(path: Path) -> dict[str, np.ndarray]:
    torch = _import_pytorch(path.parent)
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

    def __init__(self, files: HubFiles) -> None:
        self.folder = files.folder
        self.unused = {name.removeprefix("model."): value for name, value in files.tensors().items()}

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

    def require_all_taken(self) -> None:
        if self.unused:
            raise InputError(
                f"The weights in {self.folder} hold {min(self.unused)}, which config.json lacks."
            )
