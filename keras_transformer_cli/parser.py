"""The commands and their flags, which are made from the option classes."""

import argparse
import dataclasses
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


_CORPUS = "one file of pairs, or two aligned files"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keras-transformer", description="Train, run and export Transformer translation models."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *aliases: str, takes_model: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, aliases=aliases, help=summary, description=summary, allow_abbrev=False
        )
        added.set_defaults(command=name)
        if takes_model:
            added.add_argument("model", metavar="MODEL", help="a folder, or a name on the Hugging Face Hub")
            added.add_argument("--checkpoint", help="of a training folder: best (default), last or average")
            added.add_argument(
                "--ensemble", nargs="+", default=[], metavar="MODEL", help="more models with its vocabulary"
            )
        return added

    train = command("train", "Train a model, or resume its run.", takes_model=False)
    train.epilog = (
        "The vocabulary's size and the dropout are also picked to suit the corpus. "
        "A preset, or the model of --init-from, comes before the defaults of the model and the optimizer."
    )
    train.add_argument("--config", metavar="FILE.toml", help="these flags as keys with underscores")
    for title, group in GROUPS.items():
        add_flags(train, title, group)

    translate = command("translate", "Translate lines of text, or a document that keeps its format.")
    translate.add_argument("--input", metavar="FILE", help="default: standard input")
    translate.add_argument("--output", metavar="FILE", help="default: standard output")
    translate.add_argument("--encoding", help="of the input, if it is not UTF-8 or UTF-16")
    translate.add_argument("--n-best", type=int, metavar="N", help="write the N best, as JSON Lines")
    translate.add_argument("--json", action="store_true", help="write JSON Lines with scores")
    translate.add_argument("--prefixes", metavar="FILE", help="for each line, how its translation begins")
    add_flags(translate, "documents", DocumentOptions)
    _add_search_options(translate, TextOptions)

    evaluate = command("evaluate", "Measure BLEU and chrF on a corpus, or tell which model is better.")
    evaluate.epilog = "MODEL and each SYSTEM may also be a file of translations, with one on each line."
    evaluate.add_argument("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    for flag, metavar, meaning in (
        ("--against", "SYSTEM", "other models to compare with MODEL, by the paired bootstrap"),
        ("--references", "FILE", "further references, with one on each line"),
        ("--output", "FILE", "keep the translations, in one file for each model"),
    ):
        evaluate.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=meaning)
    evaluate.add_argument("--ter", action="store_true", help="also measure the translation edit rate")
    evaluate.add_argument("--json", action="store_true", help="write one JSON object")
    _add_search_options(evaluate, SegmentOptions)
    _add_corpus_options(evaluate)

    score = command("score", "Write the log-probability of each pair of a corpus, as JSON Lines.")
    score.add_argument("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    score.add_argument("--output", metavar="FILE", help="default: standard output")
    add_flags(score, "batches", BatchOptions)
    _add_corpus_options(score)

    export = command("export", "Write a model for TF Serving, LiteRT or CTranslate2.")
    export.add_argument("folder", metavar="FOLDER", help="a SavedModel becomes its next numbered version")
    add_flags(export, "format", ExportOptions)
    _add_search_options(export, SearchOptions)

    shortlist = command("shortlist", "Learn which tokens a model's translations need, for --shortlist.")
    shortlist.add_argument("corpus", nargs="*", metavar="CORPUS", help=_CORPUS)
    shortlist.add_argument("--sources", metavar="FILE", help="in place of a corpus, lines to translate")
    shortlist.add_argument("--output", required=True, metavar="FILE.json")
    shortlist.add_argument("--size", type=int, metavar="N", help="default: a quarter of the vocabulary")
    add_flags(shortlist, "batches", BatchOptions)
    _add_corpus_options(shortlist)

    inspect = command(
        "inspect", "Show how a corpus is read, and what training would skip.", takes_model=False
    )
    inspect.add_argument("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    inspect.add_argument("--valid", nargs="+", metavar="CORPUS", help="a validation set to check for overlap")
    inspect.add_argument(
        "--max-length", type=int, default=RunOptions.max_length, metavar="N", help="as in train"
    )
    _add_corpus_options(inspect)

    clean = command("clean", "Drop the bad pairs of a corpus, and say why.", takes_model=False)
    clean.add_argument("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    clean.add_argument(
        "--output",
        nargs="+",
        required=True,
        metavar="FILE",
        help="the kept pairs: one .jsonl file, or two aligned text files",
    )
    clean.add_argument(
        "--dropped", metavar="FILE", help="default: the first output, with .dropped.jsonl added"
    )
    add_flags(clean, "cleaning", CleaningOptions)
    add_flags(clean, "overlap", ExclusionOptions)
    _add_corpus_options(clean)

    attention = command("attention", "Draw what the heads attend to in one sentence.")
    attention.add_argument("sentence", metavar="SENTENCE")
    attention.add_argument("--output", required=True, metavar="FILE", help="a .png, .svg or .html file")
    attention.add_argument("--kind", choices=("encoder", "decoder", "cross"), help="default: cross")
    attention.add_argument("--layer", type=int, metavar="N", help="counted from 1 (the last)")
    attention.add_argument("--word", help="draw lines from this word (in the encoder, without --kind)")

    importing = command("import", "Convert a T5 or a Marian model from Hugging Face.", takes_model=False)
    importing.set_defaults(command="import_model")
    importing.add_argument("name_or_folder", metavar="NAME_OR_FOLDER", help="such as google-t5/t5-small")
    importing.add_argument("output", metavar="OUTPUT", help="a new folder, which is then a MODEL")

    for each in (translate, export, attention, importing):
        add_flags(each, "task", TaskOptions)
    for each in (evaluate, score, shortlist, clean):  # Their corpus options have the languages.
        add_flags(each, "task", PrefixOptions)
    return parser


def _add_search_options(parser: argparse.ArgumentParser, group: type[Options]) -> None:
    add_flags(
        parser, "search", group, "The options that are stored with the model come before these defaults."
    )


def _add_corpus_options(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "corpus", CorpusOptions)
