"""Flags made from the option classes. Each is None unless it is given, so that other values can fill in."""

import argparse
import dataclasses
from typing import Any

from keras_transformer.options.base import Option, Options

_PLACEHOLDERS = {int: "N", float: "X", list[str]: "CORPUS"}


def add_flags(
    parser: argparse.ArgumentParser, title: str, group: type[Options], note: str | None = None
) -> None:
    section = parser.add_argument_group(title, note)
    for name, declared in group.flags().items():
        section.add_argument(f"--{name.replace('_', '-')}", help=_help(declared), **_parsing(declared))


def given_flags(arguments: argparse.Namespace, group: type[Options]) -> dict[str, Any]:
    """The flags of one group that were given, checked before any model is loaded."""
    values = {name: value for name, value in group.among(vars(arguments)).items() if value is not None}
    group(**values)
    return values


def _parsing(declared: Option) -> dict[str, Any]:
    if declared.kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if declared.kind == list[dict]:
        return {"action": "append", "nargs": "+", "metavar": declared.metavar}
    return {
        "type": declared.kind if declared.kind in (int, float) else str,
        "nargs": "+" if declared.kind in (list[str], tuple[str, ...]) else None,
        "metavar": declared.metavar or "|".join(declared.choices) or _PLACEHOLDERS.get(declared.kind, "TEXT"),
    }


def _help(declared: Option) -> str:
    default = (
        {True: "on", False: "off"}[declared.default] if type(declared.default) is bool else declared.default
    )
    text = declared.explanation + (
        "" if default in (None, (), dataclasses.MISSING) else f" Default: {default}."
    )
    return text.replace("%", "%%")
