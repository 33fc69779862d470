"""The error for a user's mistake, and the checks that raise it."""

import numbers


class InputError(ValueError):
    """A bad argument or file. The command line prints the message alone and exits with status 2.

    Example:
        ```python
        try:
            Translator.load("no-such-folder")
        except InputError as error:
            print(error)
        ```
    """


def require(condition: object, argument: str, rule: str, value: object) -> None:
    """Raise an `InputError` that gives the argument, its rule and the value received."""
    if not condition:
        raise InputError(f"`{argument}` must be {rule}. Received: {argument}={value!r}")


def is_integer(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def require_positive(**arguments: object) -> None:
    for name, value in arguments.items():
        require(is_integer(value) and value > 0, name, "a positive integer", value)  # type: ignore[operator]


def require_rate(**arguments: object) -> None:
    for name, value in arguments.items():
        require(isinstance(value, int | float) and 0 <= value < 1, name, "at least 0 and below 1", value)
