"""The commands and their flags. Each command is `run` in the module of its name in `commands/`."""

import argparse

from keras_transformer_cli.train_options import add_train_options

_CORPUS = "one file of pairs, or two aligned files"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keras-transformer", description="Train, run and export Transformer translation models."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, takes_model: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(command=name.replace("-", "_"))
        if takes_model:
            added.add_argument("model", metavar="MODEL", help="a training folder, an export or one version")
            added.add_argument("--checkpoint", help="of a training folder: best (default), last or average")
        return added

    train = command("train", "Train a model, or resume its run.", takes_model=False)
    add_train_options(train)
    _add_corpus_options(train)

    translate = command("translate", "Translate text, one line out for each line in.")
    translate.add_argument("--input", metavar="FILE", help="default: standard input")
    translate.add_argument("--output", metavar="FILE", help="default: standard output")
    translate.add_argument("--encoding", help="of the input, if it is not UTF-8 or UTF-16")
    translate.add_argument("--n-best", type=int, metavar="N", help="write the N best, as JSON Lines")
    translate.add_argument("--json", action="store_true", help="write JSON Lines with scores")
    _add_search_options(translate, splitting=True)

    evaluate = command("evaluate", "Measure BLEU and chrF on a corpus.")
    evaluate.add_argument("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    evaluate.add_argument("--json", action="store_true", help="write one JSON object")
    _add_search_options(evaluate)
    _add_corpus_options(evaluate)

    score = command("score", "Write the log-probability of each pair of a corpus, as JSON Lines.")
    score.add_argument("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    score.add_argument("--output", metavar="FILE", help="default: standard output")
    _add_corpus_options(score)

    export = command("export", "Write a model for TF Serving or CTranslate2.")
    export.add_argument("folder", metavar="FOLDER", help="a SavedModel becomes its next numbered version")
    export.add_argument("--format", choices=("savedmodel", "ctranslate2"), default="savedmodel")
    export.add_argument("--quantization", choices=("float32", "int8"), help="for CTranslate2")
    export.add_argument("--max-row-tokens", type=int, metavar="N", help="in all of a served row (4096)")
    _add_search_options(export, splitting=True)

    inspect = command(
        "inspect", "Show how a corpus is read, and what training would skip.", takes_model=False
    )
    inspect.add_argument("corpus", nargs="+", metavar="CORPUS", help=_CORPUS)
    inspect.add_argument("--valid", nargs="+", metavar="CORPUS", help="a validation set to check for overlap")
    inspect.add_argument("--max-length", type=int, default=256, metavar="N", help="in tokens (256)")
    _add_corpus_options(inspect)

    attention = command("attention", "Draw what the heads attend to in one sentence.")
    attention.add_argument("sentence", metavar="SENTENCE")
    attention.add_argument("--output", required=True, metavar="FILE", help="a .png, .svg or .html file")
    attention.add_argument("--kind", choices=("encoder", "decoder", "cross"), help="default: cross")
    attention.add_argument("--layer", type=int, metavar="N", help="counted from 1 (the last)")
    attention.add_argument("--word", help="draw lines from this word (in the encoder, without --kind)")

    marian = command("import-marian", "Convert an OPUS-MT model from Hugging Face.", takes_model=False)
    marian.add_argument("name_or_folder", metavar="NAME_OR_FOLDER", help="such as Helsinki-NLP/opus-mt-en-de")
    marian.add_argument("output", metavar="OUTPUT", help="a new folder, which is then a MODEL")
    return parser


def _add_search_options(parser: argparse.ArgumentParser, splitting: bool = False) -> None:
    group = parser.add_argument_group("search", "The defaults are the model's own, or else those shown.")
    group.add_argument("--beam-size", type=int, metavar="N", help="1 is greedy (4)")
    group.add_argument("--length-penalty", type=float, metavar="ALPHA", help="higher gives longer text (0.6)")
    group.add_argument("--max-extra-tokens", type=int, metavar="N", help="beyond the source's length (50)")
    group.add_argument("--max-source-tokens", type=int, metavar="N", help="a longer sentence is cut (1024)")
    group.add_argument("--max-output-tokens", type=int, metavar="N", help="for each sentence (no limit)")
    if splitting:
        group.add_argument(
            "--split-sentences",
            action=argparse.BooleanOptionalAction,
            help="translate the sentences of a line one by one (on)",
        )


def _add_corpus_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("corpus")
    group.add_argument("--source-language", metavar="CODE", help="chooses a column, key or TMX variant")
    group.add_argument("--target-language", metavar="CODE")
    group.add_argument("--columns", metavar="A,B", help="source and target, by number from 1 or by name")
    group.add_argument("--reverse", action="store_true", default=None, help="swap source and target")
    group.add_argument(
        "--corpus-format", metavar="NAME", help="text, tsv, csv, jsonl, tmx, sgml, xml or tags"
    )
    group.add_argument("--encoding", help="if the files are not UTF-8 or UTF-16")
