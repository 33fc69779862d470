"""Opening a command's corpus, and working through it in parts."""

import argparse
import itertools
import logging
from collections.abc import Iterable, Iterator

from keras_transformer.data.corpus import Corpus, corpus_from
from keras_transformer.options.corpora import CorpusOptions
from keras_transformer_cli.flags import given_flags

PAIRS_PER_PART = 1000

logger = logging.getLogger("keras_transformer")


def open_corpus(paths: list[str], arguments: argparse.Namespace) -> Corpus:
    return corpus_from(paths, CorpusOptions(**given_flags(arguments, CorpusOptions)))


def count_pairs(corpus: Corpus) -> int:
    """Read the corpus through, so that whatever is wrong with it shows before any work is done."""
    count = sum(1 for _ in corpus)
    if corpus.empty_pairs:
        logger.warning(f"Pairs with an empty side are left out: {corpus.empty_pairs:,}.")
    return count


def in_parts(corpus: Iterable[tuple[str, str]]) -> Iterator[tuple[list[str], list[str]]]:
    """The sources and the targets of one part after another."""
    pairs = iter(corpus)
    while part := list(itertools.islice(pairs, PAIRS_PER_PART)):
        yield [source for source, _ in part], [target for _, target in part]
