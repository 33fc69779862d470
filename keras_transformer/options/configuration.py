"""The options that a user has given to `train`, as keywords, as flags or in a flat TOML file."""

import difflib
import json
import operator
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_file
from keras_transformer.hub_names import is_hub_name
from keras_transformer.options.base import Group, Options
from keras_transformer.options.model import ModelOptions
from keras_transformer.options.search import BeamOptions
from keras_transformer.options.training import (
    CheckpointOptions,
    CorpusOptions,
    HardwareOptions,
    OptimizerOptions,
    RunOptions,
)

GROUPS: dict[str, type[Options]] = {
    "run": RunOptions,
    "corpus": CorpusOptions,
    "model": ModelOptions,
    "optimizer": OptimizerOptions,
    "hardware": HardwareOptions,
    "checkpoints and validation": CheckpointOptions,
    "search, stored with the model": BeamOptions,
}
OPTIONS = {name: declared for group in GROUPS.values() for name, declared in group.flags().items()}
_CORPORA = ("train", "valid")


class Configuration:
    """Some of the `OPTIONS`, each checked. One that has not been given reads as None.

    A run fills in the rest from several places in turn, so defaults apply only when a group is selected.
    """

    def __init__(self, **values: Any) -> None:
        for name in values.keys() - OPTIONS.keys():
            (nearest,) = difflib.get_close_matches(name.lower(), OPTIONS, 1, cutoff=0)
            raise InputError(f"There is an unknown key {name!r}. Did you mean {nearest!r}?")
        self._values = {name: _plain(name, values[name]) for name in OPTIONS if values.get(name) is not None}
        for name, value in self._values.items():
            OPTIONS[name].check(value)
        if self.epochs and self.steps:
            raise InputError("Give the length of the run as `epochs` or as `steps`, not both.")

    def __getattr__(self, name: str) -> Any:
        if name not in OPTIONS:
            raise AttributeError(name)
        return self._values.get(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Configuration) and self._values == other._values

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
        try:
            return cls(**values)
        except InputError as error:
            raise InputError(f"In {path}: {error}") from error

    def write(self, path: StrPath) -> None:
        # JSON's strings, numbers and lists are TOML's too.
        lines = [
            f"{name} = {json.dumps(value, ensure_ascii=False, default=operator.methodcaller('item'))}\n"
            for name, value in self._values.items()
        ]
        with atomic_file(path) as temporary:
            temporary.write_text("".join(lines), encoding="utf-8", errors="replace")

    def given(self, group: type[Options] | None = None) -> dict[str, Any]:
        """The options that have a value: all of them, or those of one group."""
        return dict(self._values) if group is None else group.among(self._values)

    def select(self, group: type[Group]) -> Group:
        """One typed group, with its defaults for whatever has no value."""
        return group(**self.given(group))

    def filled(self, defaults: Mapping[str, Any]) -> "Configuration":
        """A copy that takes what it lacks from `defaults`. Either of `epochs` and `steps` displaces both."""
        displaced = ("epochs", "steps") if self.epochs or self.steps else ()
        kept = {name: value for name, value in defaults.items() if name in OPTIONS and name not in displaced}
        return Configuration(**{**kept, **self._values})

    def with_absolute_paths(self) -> "Configuration":
        values = self.given()
        for name in values.keys() & _CORPORA:
            values[name] = [_absolute(path) for path in values[name]]
        if self.output:
            values["output"] = _absolute(self.output)
        if self.init_from and not is_hub_name(self.init_from):
            values["init_from"] = _absolute(self.init_from)
        return Configuration(**values)


def _plain(name: str, value: Any) -> Any:
    """Paths become strings, a corpus of one file becomes a list of one, and two columns become `A,B`."""
    if name == "columns" and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if name in _CORPORA:
        return [_plain("", path) for path in (value if isinstance(value, list | tuple) else [value])]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())
