"""`keras-transformer score`: the log-probability of each pair of a corpus, for filtering it."""

import argparse

from keras_transformer.options.search import BatchOptions
from keras_transformer_cli.commands.shared import (
    count_pairs,
    in_parts,
    json_line,
    load_translator,
    open_corpus,
    open_output,
    progress_bar,
)
from keras_transformer_cli.parser import given_flags


def run(arguments: argparse.Namespace) -> None:
    corpus = open_corpus(arguments.corpus, arguments)
    total = count_pairs(corpus)
    with open_output(arguments.output) as output:
        translator = load_translator(arguments, **given_flags(arguments, BatchOptions))
        with progress_bar(total, "pairs", output) as progress:
            for sources, targets in in_parts(corpus):
                scores = translator.score(sources, targets)
                for source, target, score in zip(sources, targets, scores, strict=True):
                    print(json_line(source=source, target=target, **score._asdict()), file=output)
                output.flush()
                progress.update(len(sources))
