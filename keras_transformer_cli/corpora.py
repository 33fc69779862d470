"""The commands `inspect` and `clean`, which prepare a corpus for training."""

import argparse
import itertools
import logging
from pathlib import Path

from keras_transformer.cleaning import clean_corpus
from keras_transformer.data.corpus import corpus_from
from keras_transformer.data.inspection import inspect_corpus
from keras_transformer.errors import InputError
from keras_transformer.formats.text import content_suffix
from keras_transformer.options.corpora import (
    CleaningChoice,
    CleaningOptions,
    CorpusOptions,
    TaskOptions,
    as_tables,
)
from keras_transformer.translator import Translator
from keras_transformer_cli.common import json_line, open_corpus, open_outputs, require_separate_files
from keras_transformer_cli.parser import given_flags

logger = logging.getLogger("keras_transformer")


def inspect(arguments: argparse.Namespace) -> None:
    """Show a corpus as training would read it."""
    corpus = open_corpus(arguments.corpus, arguments)
    valid = open_corpus(arguments.valid, arguments) if arguments.valid else None
    print(inspect_corpus(corpus, valid=valid, max_length=arguments.max_length).full())


def clean(arguments: argparse.Namespace) -> None:
    """Write the good pairs of a corpus, and the reason for dropping each of the others."""
    options, reading = given_flags(arguments, CleaningOptions), given_flags(arguments, CorpusOptions)
    tests = as_tables("exclude", arguments.exclude) if arguments.exclude else []
    outputs = _outputs(arguments, [*arguments.corpus, *(path for table in tests for path in table["files"])])
    corpus = open_corpus(arguments.corpus, arguments)
    excluded = [corpus_from(t["files"], CorpusOptions(**reading | CorpusOptions.among(t))) for t in tests]
    scorer = None
    if arguments.score_model is not None:
        scorer = Translator.load(arguments.score_model, **given_flags(arguments, TaskOptions))

    with open_outputs(outputs) as (*kept, dropped):
        cleaned = clean_corpus(corpus, exclude=itertools.chain(*excluded), translator=scorer, **options)
        for number, ((source, target), reason) in enumerate(cleaned.verdicts(), 1):
            if reason:
                print(json_line(pair=number, reason=reason, source=source, target=target), file=dropped)
            elif len(kept) == 1:
                print(json_line(source=source, target=target), file=kept[0])
            else:
                for file, text in zip(kept, (source, target), strict=True):
                    print(" ".join(text.splitlines()), file=file)
    print(f"{cleaned.summary()} The reasons are in {outputs[-1]}.")
    if cleaned.dropped_share > CleaningChoice.max_dropped:
        logger.warning(
            "WARNING: most pairs were dropped. Check with `inspect` that the corpus is read rightly."
        )


def _outputs(arguments: argparse.Namespace, inputs: list[str]) -> list[str]:
    """The file or files of the kept pairs, and then that of the dropped ones."""
    first = arguments.output[0]
    if len(arguments.output) != (1 if content_suffix(Path(first)) == ".jsonl" else 2):
        raise InputError(
            "Give --output as one .jsonl file, or as two text files for the source and the target."
        )
    outputs = [*arguments.output, arguments.dropped or f"{first}.dropped.jsonl"]
    if "-" in outputs:
        raise InputError("Cannot write to standard output: each output needs a file of its own.")
    require_separate_files(outputs, inputs)
    return outputs
