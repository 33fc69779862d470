"""`keras-transformer clean`: write the good pairs of a corpus, and the reason for each of the others."""

import argparse
import contextlib
import itertools
import logging
from pathlib import Path

from keras_transformer.cleaning import clean_corpus
from keras_transformer.data.corpus import corpus_from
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
from keras_transformer_cli.commands.shared import json_line, open_corpus, open_output
from keras_transformer_cli.parser import given_flags

logger = logging.getLogger("keras_transformer")


def run(arguments: argparse.Namespace) -> None:
    options, reading = given_flags(arguments, CleaningOptions), given_flags(arguments, CorpusOptions)
    tests = as_tables("exclude", arguments.exclude) if arguments.exclude else []
    outputs = _outputs(arguments, [*arguments.corpus, *(path for table in tests for path in table["files"])])
    corpus = open_corpus(arguments.corpus, arguments)
    excluded = [corpus_from(t["files"], CorpusOptions(**reading | CorpusOptions.among(t))) for t in tests]
    scorer = None
    if arguments.score_model is not None:
        scorer = Translator.load(arguments.score_model, **given_flags(arguments, TaskOptions))

    with contextlib.ExitStack() as stack:
        *kept, dropped = (stack.enter_context(open_output(path)) for path in outputs)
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
    taken = {Path(path).resolve() for path in inputs}
    for path in outputs:
        if path == "-" or Path(path).resolve() in taken:
            raise InputError(f"Cannot write {path}: each output needs a file of its own, which is no input.")
        taken.add(Path(path).resolve())
    return outputs
