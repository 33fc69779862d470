"""The error for a user's mistake."""


class InputError(ValueError):
    """A bad argument or file. The command line prints the message alone and exits with status 2."""


def require(condition: object, argument: str, rule: str, value: object) -> None:
    """Raise an `InputError` that gives the argument, its rule and the value received."""
    if not condition:
        raise InputError(f"`{argument}` must be {rule}. Received: {argument}={value!r}")
