"""The commands and their flags, most of which are made from the option classes."""

import argparse
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from keras_transformer.options.base import Option, Options
from keras_transformer.options.corpora import (
    CleaningOptions,
    CorpusOptions,
    DocumentOptions,
    ExclusionOptions,
    PrefixOptions,
    TaskOptions,
)
from keras_transformer.options.search import (
    BatchOptions,
    ExportOptions,
    SearchOptions,
    SegmentOptions,
    TextOptions,
)
from keras_transformer.options.training import GROUPS, RunOptions

_LANGUAGES = ("source_language", "target_language")
_SEARCH = ("beam_size", "length_penalty", "glossary", "protect")
# These commands have many options, so their `--help` shows only the common ones, and `--help-all` the rest.
COMMON_OPTIONS = {
    "train": (
        *("train", "valid", "output", "init_from", "preset", "epochs", "steps", "seed"),
        *("batch_tokens", "max_length", *_LANGUAGES, "columns", "clean"),
        *("vocabulary_size", "dropout", "lora_rank", "learning_rate", "precision", "patience"),
    ),
    "translate": ("format", "memory", *_SEARCH, "join_lines", "split_sentences", *_LANGUAGES, "prefix"),
    "import": (*_SEARCH, *_LANGUAGES, "prefix"),
    "evaluate": (*_SEARCH, *_LANGUAGES, "columns", "prefix"),
    "engines": (*_SEARCH, "shortlist", *_LANGUAGES, "prefix"),
    "export": ("format", "quantization", *_SEARCH, "shortlist", "split_sentences", *_LANGUAGES, "prefix"),
}
_OFF = "off"  # In place of a number, it turns off a search option that is stored with the model.
_PLACEHOLDERS = {int: "N", float: "X", list[str]: "CORPUS"}
_CORPUS = "one file of pairs, or two aligned files"
WHICH_FORMAT = "`keras-transformer engines MODEL --input FILE` tells which format is fastest on this machine."
_SEARCH_TITLE = "search (what is stored with the model comes before these defaults)"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The arguments of one command. Their `command` names the function that runs it, as `module:name`."""
    parser = argparse.ArgumentParser(
        prog="keras-transformer", description="Train, run and export Transformer translation models."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (function, add_arguments, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(command=function)
        if name in COMMON_OPTIONS:
            command.add_argument("--help-all", action="help", help="show the less common options too")
        add_arguments(_Flags(command, None if "--help-all" in argv else COMMON_OPTIONS.get(name)))
    return parser.parse_args(argv)


def given_flags(arguments: argparse.Namespace, group: type[Options]) -> dict[str, Any]:
    """The flags of one group that were given, checked before any model is loaded."""
    values = {name: value for name, value in group.among(vars(arguments)).items() if value is not None}
    numbers = [name for name in values if group.declared()[name].kind in (int, float)]
    values |= {name: None for name in numbers if values[name] == _OFF}
    group(**values)
    return values


class _Flags:
    """Adds the arguments of one command. Its help shows the options in `shown`, or all if that is None."""

    def __init__(self, parser: argparse.ArgumentParser, shown: Sequence[str] | None) -> None:
        self.parser, self._shown = parser, shown
        self.add = parser.add_argument

    def usage(self, required: str) -> None:
        """Show only the required arguments in the usage line, where argparse would list every flag."""
        self.parser.usage = f"%(prog)s {required} [options]"

    def add_model(self, is_optional: bool = False) -> None:
        meaning = "a folder, or a name on the Hugging Face Hub"
        meaning += "; default: the OPUS-MT model of the two languages" * is_optional
        self.add("model", nargs="?" if is_optional else None, metavar="MODEL", help=meaning)
        self.add("--checkpoint", metavar="NAME", help="of a training folder: best (default), last or average")
        self.add("--ensemble", nargs="+", default=[], metavar="MODEL", help="more models with its vocabulary")

    def add_corpus(self, nargs: str = "+") -> None:
        self.add("corpus", nargs=nargs, metavar="CORPUS", help=_CORPUS)
        self.add_options("corpus", CorpusOptions)

    def add_options(self, title: str, group: type[Options]) -> None:
        section = self.parser.add_argument_group(title)
        for name, declared in group.flags().items():
            text = _help(declared) if self._shown is None or name in self._shown else argparse.SUPPRESS
            parsing = _parsing(declared) | (_turning_off(declared) if issubclass(group, BatchOptions) else {})
            section.add_argument(f"--{name.replace('_', '-')}", help=text, **parsing)


def _help(declared: Option) -> str:
    default = declared.default
    if isinstance(default, bool):
        default = "on" if default else "off"
    suffix = "" if default in (None, (), dataclasses.MISSING) else f" Default: {default}."
    return (declared.explanation + suffix).replace("%", "%%")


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


def _turning_off(declared: Option) -> dict[str, Any]:
    """How a flag turns off what is stored with a model: a number by `off`, and a list by having no items."""
    if declared.kind == tuple[str, ...]:
        return {"nargs": "*"}
    if not (declared.kind in (int, float) and declared.may_be_none):
        return {}

    def number(text: str) -> Any:
        return text if text == _OFF else declared.kind(text)

    return {"type": number, "metavar": f"{_PLACEHOLDERS[declared.kind]}|{_OFF}"}


def _train(flags: _Flags) -> None:
    flags.usage("--train CORPUS [CORPUS] --output FOLDER")
    flags.parser.epilog = (
        "The vocabulary's size and the dropout are also picked to suit the corpus. "
        "A preset, or the model of --init-from, comes before the defaults of the model and the optimizer."
    )
    flags.add("--config", metavar="FILE.toml", help="these flags as keys with underscores")
    for title, group in GROUPS.items():
        flags.add_options(title, group)


def _translate(flags: _Flags) -> None:
    flags.usage("[MODEL]")
    flags.add_model(is_optional=True)
    flags.add("--input", metavar="PATH", help="a file or a folder; default: standard input")
    flags.add("--output", metavar="PATH", help="a catalog that exists is updated; default: standard output")
    flags.add("--encoding", help="of the input, if it is not UTF-8 or UTF-16")
    flags.add("--n-best", type=int, metavar="N", help="write the N best, as JSON Lines")
    flags.add("--json", action="store_true", help="write JSON Lines with scores")
    flags.add("--prefixes", metavar="FILE", help="for each line, how its translation begins")
    flags.add_options("documents", DocumentOptions)
    flags.add_options(_SEARCH_TITLE, TextOptions)
    flags.add_options("task", TaskOptions)


def _evaluate(flags: _Flags) -> None:
    flags.usage("MODEL CORPUS [CORPUS]")
    flags.parser.epilog = "MODEL and each SYSTEM may also be a file of translations, with one on each line."
    flags.add_model()
    flags.add_corpus()
    for flag, metavar, meaning in (
        ("--against", "SYSTEM", "other models to compare with MODEL, by the paired bootstrap"),
        ("--references", "FILE", "further references, with one on each line"),
        ("--output", "FILE", "keep the translations, in one file for each model"),
    ):
        flags.add(flag, nargs="+", action="extend", default=[], metavar=metavar, help=meaning)
    flags.add("--ter", action="store_true", help="also measure the translation edit rate")
    flags.add("--json", action="store_true", help="write one JSON object")
    flags.add_options(_SEARCH_TITLE, SegmentOptions)
    flags.add_options("task", PrefixOptions)  # The languages are among the options of the corpus.


def _score(flags: _Flags) -> None:
    flags.usage("MODEL CORPUS [CORPUS]")
    flags.add_model()
    flags.add_corpus()
    flags.add("--output", metavar="FILE", help="default: standard output")
    flags.add_options("batches", BatchOptions)
    flags.add_options("task", PrefixOptions)


def _export(flags: _Flags) -> None:
    flags.usage("MODEL FOLDER")
    flags.parser.epilog = WHICH_FORMAT
    flags.add_model()
    flags.add("folder", metavar="FOLDER", help="a SavedModel becomes its next numbered version")
    flags.add_options("format", ExportOptions)
    flags.add_options(_SEARCH_TITLE, SearchOptions)
    flags.add_options("task", TaskOptions)


def _engines(flags: _Flags) -> None:
    flags.usage("MODEL --input FILE")
    flags.add_model()
    flags.add("--input", required=True, metavar="FILE", help="some of your sentences, one on each line")
    flags.add("--encoding", help="of the input, if it is not UTF-8 or UTF-16")
    flags.add("--lines", type=int, default=100, metavar="N", help="how many to sample; default: 100")
    flags.add("--rounds", type=int, default=3, metavar="N", help="timed for each engine; default: 3")
    kinds = ExportOptions.declared()["quantization"].choices
    flags.add("--quantization", choices=kinds, default="int8", help="of the exports; default: int8")
    flags.add("--json", action="store_true", help="write one JSON object")
    flags.add_options(_SEARCH_TITLE, TextOptions)
    flags.add_options("task", TaskOptions)


def _shortlist(flags: _Flags) -> None:
    flags.usage("MODEL [CORPUS [CORPUS]] --output FILE.json")
    flags.add_model()
    flags.add_corpus(nargs="*")
    flags.add("--sources", metavar="FILE", help="in place of a corpus, lines to translate")
    flags.add("--output", required=True, metavar="FILE.json")
    flags.add("--size", type=int, metavar="N", help="default: a quarter of the vocabulary")
    flags.add_options("batches", BatchOptions)
    flags.add_options("task", PrefixOptions)


def _inspect(flags: _Flags) -> None:
    flags.usage("CORPUS [CORPUS]")
    flags.add_corpus()
    flags.add("--valid", nargs="+", metavar="CORPUS", help="a validation set to check for overlap")
    flags.add("--max-length", type=int, default=RunOptions.max_length, metavar="N", help="as in train")


def _clean(flags: _Flags) -> None:
    flags.usage("CORPUS [CORPUS] --output FILE [FILE]")
    flags.add_corpus()
    kept = "the kept pairs: one .jsonl file, or two aligned text files"
    flags.add("--output", nargs="+", required=True, metavar="FILE", help=kept)
    flags.add("--dropped", metavar="FILE", help="default: the first output, with .dropped.jsonl added")
    flags.add_options("cleaning", CleaningOptions)
    flags.add_options("overlap", ExclusionOptions)
    flags.add_options("task", PrefixOptions)


def _attention(flags: _Flags) -> None:
    flags.usage("MODEL SENTENCE --output FILE")
    flags.add_model()
    flags.add("sentence", metavar="SENTENCE")
    flags.add("--output", required=True, metavar="FILE", help="a .png, .svg or .html file")
    flags.add("--kind", choices=("encoder", "decoder", "cross"), help="default: cross")
    flags.add("--layer", type=int, metavar="N", help="counted from 1; default: the last")
    flags.add("--word", help="draw lines from this word (in the encoder, without --kind)")
    flags.add_options("task", TaskOptions)


def _import(flags: _Flags) -> None:
    flags.usage("NAME_OR_FOLDER OUTPUT")
    flags.add("name_or_folder", metavar="NAME_OR_FOLDER", help="such as google-t5/t5-small")
    flags.add("output", metavar="OUTPUT", help="a new folder, which is then a MODEL")
    flags.add("--revision", help="a branch, a tag or a commit on the Hub; default: main")
    flags.add_options(_SEARCH_TITLE, SearchOptions)
    flags.add_options("task", TaskOptions)


# For each command: the function that runs it, the one that adds its arguments, and what it does. The first is
# given by name, because importing it loads TensorFlow.
COMMANDS: dict[str, tuple[str, Callable[[_Flags], None], str]] = {
    "train": ("models:train", _train, "Train a model, or resume its run."),
    "translate": ("translating:translate", _translate, "Translate lines, or a document in its own format."),
    "evaluate": ("evaluating:evaluate", _evaluate, "Measure BLEU and chrF, or tell which model is better."),
    "score": ("evaluating:score", _score, "Write the log-probability of each pair, as JSON Lines."),
    "export": ("models:export", _export, "Write a model for TF Serving, LiteRT or CTranslate2."),
    "engines": ("engines:engines", _engines, "Time a model in each installed engine, on your sentences."),
    "shortlist": ("models:shortlist", _shortlist, "Learn which tokens a model needs, for --shortlist."),
    "inspect": ("corpora:inspect", _inspect, "Show how a corpus is read, and what training would skip."),
    "clean": ("corpora:clean", _clean, "Drop the bad pairs of a corpus, and say why."),
    "attention": ("translating:attention", _attention, "Draw what the heads attend to in one sentence."),
    "import": ("models:import_model", _import, "Convert a pretrained model from Hugging Face."),
}
