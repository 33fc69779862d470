import pkgutil
import re

import pytest

from keras_transformer.options.training import OPTIONS
from keras_transformer_cli.parser import COMMANDS, COMMON_OPTIONS, parse


@pytest.fixture
def shown(capsys, monkeypatch):
    """The options that a command line's help lists, by their names in Python."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*argv):
        with pytest.raises(SystemExit, match=r"^0$"):
            parse(argv)
        flags = re.findall(r"^  --([\w-]+)", capsys.readouterr().out, re.MULTILINE)
        return {flag.replace("-", "_") for flag in flags}

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_its_function_and_a_short_help(command, shown):
    assert callable(pkgutil.resolve_name(f"keras_transformer_cli.{COMMANDS[command][0]}"))
    assert 0 < len(shown(command, "--help")) <= 25


@pytest.mark.parametrize("command", COMMON_OPTIONS)
def test_the_less_common_options_are_shown_on_request(command, shown):
    assert {*COMMON_OPTIONS[command], "help_all"} <= shown(command, "--help") < shown(command, "--help-all")


def test_the_full_help_of_train_has_every_option(shown):
    assert shown("train", "--help-all") == {*OPTIONS, "config", "help_all"}


def test_an_option_that_the_short_help_leaves_out_still_works():
    arguments = parse(["train", "--rotary-base", "500", "--no-xla"])
    assert (arguments.rotary_base, arguments.xla) == (500, False)
