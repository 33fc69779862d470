"""The `keras-transformer` command. It loads TensorFlow only after it has parsed its arguments."""

import argparse
import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence

from keras_transformer import InputError, tune_process
from keras_transformer_cli.console import notices_on_stderr, quick_imports, quiet_start, share_gpus
from keras_transformer_cli.parser import parse

USER_ERROR, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    try:
        with notices_on_stderr():
            return _run(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


def _start(command: str) -> Callable[[argparse.Namespace], None]:
    """Prepare this process, load TensorFlow quietly, and give the function that `command` names."""
    share_gpus()
    with quiet_start():
        with quick_imports():
            tune_process()
            importlib.import_module("keras_transformer.model")
        return pkgutil.resolve_name(f"keras_transformer_cli.{command}")


def start_worker(command: str) -> None:
    """Prepare a process that a command has started. It is quiet, whatever it inherits from its parent."""
    os.environ.pop("TF_CPP_MIN_LOG_LEVEL", None)
    _start(command)


def _run(arguments: argparse.Namespace) -> int:
    command = _start(arguments.command)
    try:
        command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on its way out, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, OSError) as error:
        print(f"keras-transformer: error: {error}", file=sys.stderr)
        return USER_ERROR
    return 0
