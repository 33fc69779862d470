"""Turning a group of options into the arguments of a constructor."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from keras_transformer.options.base import Options


def takes_options(group: type[Options], *positional: str) -> Callable[..., Callable[..., None]]:
    """Decorate `__init__(self, options, ...)`, so that callers give each option as an argument of its own.

    The constructor gets a real signature, which `help`, editors and Keras read.

    Args:
        group: the class of `options`.
        *positional: the options and other arguments that may be given by position, in their order.
    """

    def decorate(constructor: Callable[..., None]) -> Callable[..., None]:
        self, _options, *own, keywords = inspect.signature(constructor).parameters.values()
        parameters = {parameter.name: parameter for parameter in own}
        for name, declared in group.declared().items():
            default = Parameter.empty if declared.default is dataclasses.MISSING else declared.default
            parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=default)
        leading = [parameters.pop(name).replace(kind=Parameter.POSITIONAL_OR_KEYWORD) for name in positional]
        signature = inspect.Signature([self, *leading, *parameters.values(), keywords])

        @functools.wraps(constructor)
        def construct(*args: Any, **kwargs: Any) -> None:
            given = signature.bind(*args, **kwargs).arguments
            others = given.pop(keywords.name, {})
            options = group(**{name: given.pop(name) for name in group.among(given)})
            constructor(options=options, **given, **others)

        construct.__signature__ = signature  # type: ignore[attr-defined]
        del construct.__wrapped__  # Tools that follow it would show the signature with `options`.
        return construct

    return decorate
