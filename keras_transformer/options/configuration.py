"""The options that a user has given to `train`, as keywords, as flags or in a TOML file."""

import json
import operator
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.files import StrPath, atomic_file
from keras_transformer.hub_names import is_hub_name
from keras_transformer.options.base import Group, Options
from keras_transformer.options.corpora import (
    TABLES,
    CorpusOptions,
    RunCleaningOptions,
    plain_value,
    require_known_key,
)
from keras_transformer.options.model import ModelOptions
from keras_transformer.options.search import BeamOptions
from keras_transformer.options.training import (
    AugmentationOptions,
    CheckpointOptions,
    HardwareOptions,
    OptimizerOptions,
    RunOptions,
)

GROUPS: dict[str, type[Options]] = {
    "run": RunOptions,
    "corpus": CorpusOptions,
    "cleaning": RunCleaningOptions,
    "augmentation": AugmentationOptions,
    "model": ModelOptions,
    "optimizer": OptimizerOptions,
    "hardware": HardwareOptions,
    "checkpoints and validation": CheckpointOptions,
    "search, stored with the model": BeamOptions,
}
OPTIONS = {name: declared for group in GROUPS.values() for name, declared in group.flags().items()}
# A run has at most one option of each pair, and either displaces both from a file or from an earlier command.
_ALTERNATIVES = {
    "the length of the run": ("epochs", "steps"),
    "the training pairs": ("train", "corpus"),
    "the validation pairs": ("valid", "valid_set"),
}


class Configuration:
    """Some of the `OPTIONS`, each checked. One that has not been given reads as None.

    A run fills in the rest from several places in turn, so defaults apply only when a group is selected.
    """

    def __init__(self, **values: Any) -> None:
        for name in values:
            require_known_key(name, OPTIONS)
        self._values = {
            name: plain_value(name, values[name]) for name in OPTIONS if values.get(name) is not None
        }
        for name, value in self._values.items():
            OPTIONS[name].check(value)
        for subject, (one, other) in _ALTERNATIVES.items():
            if one in self._values and other in self._values:
                raise InputError(f"Give {subject} as `{one}` or as `{other}`, not both.")
        self.select(AugmentationOptions)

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
                remedy = (
                    f"Write [[{key}]] above each one" if key in TABLES else "Write every key at the top level"
                )
                raise InputError(f"{path} has a table [{key}]. {remedy}.")
        try:
            return cls(**values)
        except InputError as error:
            raise InputError(f"In {path}: {error}") from error

    def write(self, path: StrPath) -> None:
        lines = [f"{name} = {_toml(value)}\n" for name, value in self._values.items()]
        with atomic_file(path) as temporary:
            temporary.write_text("".join(lines), encoding="utf-8", errors="replace")

    def given(self, group: type[Options] | None = None) -> dict[str, Any]:
        """The options that have a value: all of them, or those of one group."""
        return dict(self._values) if group is None else group.among(self._values)

    def select(self, group: type[Group]) -> Group:
        """One typed group, with its defaults for whatever has no value."""
        return group(**self.given(group))

    def filled(self, defaults: Mapping[str, Any]) -> "Configuration":
        """A copy that takes what it lacks from `defaults`."""
        displaced = [name for pair in _ALTERNATIVES.values() if self._values.keys() & pair for name in pair]
        kept = {name: value for name, value in defaults.items() if name in OPTIONS and name not in displaced}
        return Configuration(**{**kept, **self._values})

    def with_absolute_paths(self) -> "Configuration":
        return Configuration(**_absolute("", self._values))


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name} = {_toml(each)}' for name, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    # JSON's strings and numbers are TOML's too.
    return json.dumps(value, ensure_ascii=False, default=operator.methodcaller("item"))


def _absolute(name: str, value: Any) -> Any:
    """The value of an option, with every path in it made absolute."""
    if isinstance(value, dict):
        return {key: _absolute(key, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_absolute(name, each) for each in value]
    is_model = name in ("init_from", "score_model") and not is_hub_name(value)
    is_path = is_model or name in ("train", "valid", "files", "output", "sentencepiece_model")
    return str(Path(value).expanduser().absolute()) if is_path and value else value
