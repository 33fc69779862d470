"""`keras-transformer evaluate`: BLEU and chrF on a corpus."""

import argparse

from keras_transformer.evaluation import compare, translate_segments
from keras_transformer.options.search import SearchOptions
from keras_transformer_cli.commands.models import load_translator
from keras_transformer_cli.commands.output import json_line, progress_bar
from keras_transformer_cli.commands.pairs import count_pairs, in_parts, open_corpus
from keras_transformer_cli.flags import given_flags


def run(arguments: argparse.Namespace) -> None:
    options = given_flags(arguments, SearchOptions)
    corpus = open_corpus(arguments.corpus, arguments)
    total = count_pairs(corpus)
    translator = load_translator(arguments, **options)
    translations: list[str] = []
    references: list[str] = []
    with progress_bar(total, "pairs") as progress:
        for sources, targets in in_parts(corpus):
            translations += translate_segments(translator, sources)
            references += targets
            progress.update(len(sources))

    result = compare(translations, references)
    if arguments.json:
        print(json_line(bleu=result.bleu, chrf=result.chrf, signature=result.signature))
    else:
        print(f"BLEU {result.bleu:.2f}\nchrF {result.chrf:.2f}\nSignature {result.signature}")
