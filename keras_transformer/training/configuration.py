"""The options of `keras-transformer train`, checked once, from flags and a flat TOML file."""

import dataclasses
import difflib
import json
import math
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath, atomic_file
from keras_transformer.presets import OPTIMIZERS, PRESETS, SCHEDULES
from keras_transformer.training.validation import MONITORS

SIZES = (
    "num_layers",
    "num_decoder_layers",
    "hidden_dim",
    "num_heads",
    "intermediate_dim",
    "normalize_first",
    "tie_embeddings",
)
_CHOICES = {
    "preset": tuple(PRESETS),
    "optimizer": OPTIMIZERS,
    "schedule": SCHEDULES,
    "monitor": MONITORS,
    "precision": ("float32", "mixed_bfloat16", "mixed_float16"),
    "distribution": ("auto", "none", "mirrored", "multi_worker"),
}
_SHARES = ("dropout", "token_dropout", "label_smoothing")
_MAY_BE_ZERO = ("patience", "weight_decay", "clip_norm", "length_penalty")
_TYPE_NAMES = {int: "an integer", float: "a number", bool: "true or false", str: "a string"}


@dataclasses.dataclass(frozen=True)
class Configuration:
    """None means that an option was not given. docs/training.md describes each."""

    train: list[str] | None = None
    valid: list[str] | None = None
    output: str | None = None
    init_from: str | None = None
    epochs: int | None = None
    steps: int | None = None
    seed: int | None = None

    source_language: str | None = None
    target_language: str | None = None
    columns: str | None = None
    reverse: bool | None = None
    corpus_format: str | None = None
    encoding: str | None = None
    vocabulary_size: int | None = None
    batch_tokens: int | None = None
    max_length: int | None = None

    preset: str | None = None
    num_layers: int | None = None
    num_decoder_layers: int | None = None
    hidden_dim: int | None = None
    num_heads: int | None = None
    intermediate_dim: int | None = None
    normalize_first: bool | None = None
    tie_embeddings: bool | None = None
    dropout: float | None = None
    token_dropout: float | None = None

    optimizer: str | None = None
    schedule: str | None = None
    learning_rate: float | None = None
    warmup_steps: int | None = None
    weight_decay: float | None = None
    clip_norm: float | None = None
    label_smoothing: float | None = None

    accumulation_steps: int | None = None
    precision: str | None = None
    distribution: str | None = None

    checkpoint_every: int | None = None
    keep_checkpoints: int | None = None
    average_checkpoints: int | None = None
    validate_every: int | None = None
    monitor: str | None = None
    patience: int | None = None

    beam_size: int | None = None
    length_penalty: float | None = None

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(Configuration)
        for name, value in self.given().items():
            _check(name, value, typing.get_args(hints[name])[0])
        if self.epochs and self.steps:
            raise InputError("Give the length of the run as `epochs` or as `steps`, not both.")

    @classmethod
    def read(cls, path: StrPath) -> "Configuration":
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            raise InputError(f"{path} does not exist.") from None
        except ValueError as error:
            raise InputError(f"{path} is not a TOML file: {error}") from error
        for key, value in values.items():
            if isinstance(value, dict):
                raise InputError(f"{path} has a table [{key}]. Write every key at the top level.")
            if key not in OPTIONS:
                (nearest,) = difflib.get_close_matches(key.lower(), OPTIONS, 1, cutoff=0)
                raise InputError(f"{path} has an unknown key {key!r}. Did you mean {nearest!r}?")
            if key in ("train", "valid") and isinstance(value, str):
                values[key] = [value]
        try:
            return cls(**values)
        except InputError as error:
            raise InputError(f"In {path}: {error}") from error

    def write(self, path: StrPath) -> None:
        # JSON's strings, numbers and lists are TOML's too.
        lines = [
            f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in self.given().items()
        ]
        with atomic_file(path) as temporary:
            temporary.write_text("".join(lines), encoding="utf-8", errors="replace")

    def given(self, *names: str) -> dict[str, Any]:
        """The options that have a value, of `names` or of all."""
        return {name: value for name in names or OPTIONS if (value := getattr(self, name)) is not None}

    def filled(self, defaults: Mapping[str, Any]) -> "Configuration":
        """A copy that takes what it lacks from `defaults`. Either of `epochs` and `steps` displaces both."""
        displaced = ("epochs", "steps") if self.epochs or self.steps else ()
        kept = {name: value for name, value in defaults.items() if name not in displaced}
        return Configuration(**{**kept, **self.given()})

    def with_absolute_paths(self) -> "Configuration":
        paths: dict[str, Any] = {}
        for name, value in self.given("train", "valid", "output", "init_from").items():
            paths[name] = [_absolute(path) for path in value] if isinstance(value, list) else _absolute(value)
        return dataclasses.replace(self, **paths)


OPTIONS = tuple(field.name for field in dataclasses.fields(Configuration))


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _check(name: str, value: Any, kind: Any) -> None:
    if kind not in _TYPE_NAMES:
        is_paths = isinstance(value, list) and all(isinstance(path, str) for path in value)
        require(is_paths and len(value) in (1, 2), name, "one file of pairs, or two aligned files", value)
        return
    require(type(value) is kind or (kind is float and type(value) is int), name, _TYPE_NAMES[kind], value)
    if name in _CHOICES:
        require(value in _CHOICES[name], name, f"one of {', '.join(_CHOICES[name])}", value)
    elif name in _SHARES:
        require(0 <= value < 1, name, "at least 0 and below 1", value)
    elif name == "seed":
        require(0 <= value < 2**32, name, "from 0 to 4294967295", value)
    elif name in _MAY_BE_ZERO:
        require(0 <= value < math.inf, name, "at least 0", value)
    elif kind in (int, float):
        require(0 < value < math.inf, name, "positive", value)
