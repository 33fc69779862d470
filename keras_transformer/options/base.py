"""How an option is declared and checked, and what a group of options can do."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeVar

from keras_transformer.errors import InputError, is_integer, is_number, require

Group = TypeVar("Group", bound="Options")


class Constraint(NamedTuple):
    """The values that an option allows. `words` completes the sentence "It must be ..."."""

    words: str
    allows: Callable[[Any], object]
    bounds: tuple[float, float] | None = None  # The lowest and the highest value, if it is a range.


def between(least: float, most: float) -> Constraint:
    return Constraint(f"from {least:,} to {most:,}", lambda value: least <= value <= most, (least, most))


POSITIVE = Constraint("positive", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Constraint("at least 0", lambda value: 0 <= value < math.inf)
RATE = Constraint("at least 0 and below 1", lambda value: 0 <= value < 1)
SEED = between(0, 2**32 - 1)

_TYPE_CONSTRAINTS: dict[Any, Constraint] = {
    int: Constraint("an integer", is_integer),
    float: Constraint("a number", is_number),
    bool: Constraint("true or false", lambda value: value in (True, False)),
    str: Constraint("a string", lambda value: isinstance(value, str)),
}


@dataclasses.dataclass(frozen=True)
class Option:
    """One declared option. The function `option` explains the fields from `description` on."""

    name: str
    kind: Any  # The annotated type, without its `| None`.
    may_be_none: bool
    default: Any
    description: str
    choices: tuple[str, ...] = ()
    allowed: Constraint | None = None
    is_flag: bool = True
    may_change: bool = False
    metavar: str | None = None

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.allowed and self.allowed.bounds

    @property
    def explanation(self) -> str:
        """The description, and the range if there is one."""
        return (
            f"{self.description} {self.allowed.words.capitalize()}."
            if self.allowed and self.bounds
            else self.description
        )

    def check(self, value: Any) -> None:
        if value is None and self.may_be_none:
            return
        usual = POSITIVE if self.kind in (int, float) else None
        constraints = [_TYPE_CONSTRAINTS.get(self.kind), self.allowed or usual]
        if self.choices:
            constraints.append(Constraint(f"one of {', '.join(self.choices)}", self.choices.__contains__))
        for constraint in filter(None, constraints):
            require(constraint.allows(value), self.name, constraint.words, value)


def option(default: Any, description: str, **details: Any) -> Any:
    """Declare a field of an `Options` class.

    Args:
        default: the default value, or `dataclasses.MISSING` for a required option.
        description: whole sentences, which `--help` and the manual show.
        **details: `choices` lists the allowed strings. `allowed` limits other values; a number without
            one must be positive. `is_flag=False` keeps an option off the command line, and `metavar` names
            its value there. `may_change=True` lets a training run resume with another value.
    """
    return dataclasses.field(default=default, metadata={"description": description, **details})


@typing.dataclass_transform(kw_only_default=True, frozen_default=True)
class Options:
    """A frozen group of options, which are checked as it is made. A subclass has its parents' options too."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            declared.check(getattr(self, name))

    @classmethod
    @functools.cache
    def declared(cls) -> dict[str, Option]:
        """The options of this class by name, with the inherited ones first."""
        found = {}
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            kinds = typing.get_args(field.type) if isinstance(field.type, types.UnionType) else [field.type]
            found[field.name] = Option(field.name, kinds[0], len(kinds) > 1, field.default, **field.metadata)
        return found

    @classmethod
    def flags(cls) -> dict[str, Option]:
        """Those of the options that the command line has too."""
        return {name: declared for name, declared in cls.declared().items() if declared.is_flag}

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        values = {name: declared.default for name, declared in cls.declared().items()}
        return {name: value for name, value in values.items() if value is not dataclasses.MISSING}

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that are options of this class."""
        return {name: values[name] for name in cls.declared() if name in values}

    @classmethod
    def split(cls, keywords: Mapping[str, Any], /, **named: Any) -> tuple[Self, dict[str, Any]]:
        """The options among a call's `keywords` and `named` arguments, and the keywords that are left."""
        others = {name: value for name, value in keywords.items() if name not in cls.declared()}
        return cls(**cls.among(keywords), **named), others

    def values(self, group: type[Group] | None = None, **changes: Any) -> dict[str, Any]:
        """The options as keywords, to hand on to a layer or to store. `group` picks those of one class."""
        return {**(group or self).among(vars(self)), **changes}

    def replace(self, **changes: Any) -> Self:
        """A checked copy with other values. An unknown name is the user's mistake, and gets a message."""
        if unknown := changes.keys() - self.declared():
            names = ", ".join(self.declared())
            raise InputError(f"There is no option {min(unknown)!r}. The options are {names}.")
        return type(self)(**self.values(**changes)) if changes else self
