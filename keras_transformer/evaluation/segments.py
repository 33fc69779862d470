"""A test set, and the lists or files of translations and references that run parallel to it."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_transformer.data.corpus import Corpus
from keras_transformer.data.readers.compression import content_suffix
from keras_transformer.data.readers.formats import FORMATS
from keras_transformer.data.readers.text import read_lines
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath
from keras_transformer.text.vocabulary import checked_pair

Column = Iterable[str] | StrPath  # A string for each pair, or a file with a line for each.
References = list[Sequence[str | None]]  # Whole sets of references, with None where a set lacks one.


class Segments:
    """The sources of a corpus, with its targets and any further references.

    Args:
        encoding: of the files, if they are not UTF-8 or UTF-16.
    """

    def __init__(
        self,
        corpus: Iterable[tuple[str, str]],
        references: Sequence[Column] = (),
        encoding: str | None = None,
    ) -> None:
        require(isinstance(references, list | tuple), "references", "a list of files or of lists", references)
        pairs = [checked_pair(pair, index) for index, pair in enumerate(corpus)]
        if not pairs:
            raise InputError("There are no pairs to evaluate.")
        self.sources, self.targets = map(list, zip(*pairs, strict=True))
        self._encoding = encoding
        self._is_scored = self._scored_lines(corpus)
        further = [self.aligned(each, f"`references[{index}]`") for index, each in enumerate(references)]
        self.references: References = [self.targets, *([text or None for text in each] for each in further)]

    def aligned(self, column: Column, name: str) -> list[str]:
        """One string for each pair, stripped and in NFC as the pairs of a corpus are."""
        if isinstance(column, str | os.PathLike):
            texts = self._from_file(Path(column))
        else:
            require(isinstance(column, Iterable), name.strip("`"), "a list of strings, or a file", column)
            texts = list(column)
            if len(texts) != len(self.sources) or not all(isinstance(text, str) for text in texts):
                raise InputError(
                    f"{name} must be one string for each of the {len(self.sources):,} pairs, "
                    f"but it has {len(texts):,} items: {texts!r:.60}"
                )
        return [unicodedata.normalize("NFC", text.strip()) for text in texts]

    def as_lines(self, translations: Iterable[str]) -> list[str]:
        """The lines of a file that `aligned` reads back. Those of pairs that were left out are blank."""
        texts = (" ".join(text.splitlines()) for text in translations)
        return [next(texts) if is_scored else "" for is_scored in self._is_scored]

    def _from_file(self, path: Path) -> list[str]:
        lines, count = self._read(path), len(self._is_scored)
        if lines and re.match(r'\{"(translations?|source)": ', lines[0]):
            raise InputError(f"{path}, line 1: this is JSON. Give plain text, with one segment on each line.")
        while len(lines) > count and not lines[-1].strip():
            lines.pop()
        # Only the lines of pairs that are not scored may be missing at the end.
        if len(lines) > count or any(self._is_scored[len(lines) :]):
            raise InputError(
                f"{path} has {len(lines):,} lines, but the corpus has {count:,}. "
                "Each segment needs its translation in the same place."
            )
        return [line for line, is_scored in zip(lines, self._is_scored, strict=False) if is_scored]

    def _read(self, path: Path) -> list[str]:
        for name, format in FORMATS.items():
            if content_suffix(path) in format.suffixes.split():
                if format.side is None:
                    raise InputError(
                        f"{path} is named as {name}. Give plain text, with one segment on each line."
                    )
                return list(format.side(path, self._encoding))
        return list(read_lines(path, self._encoding))

    def _scored_lines(self, corpus: Iterable[tuple[str, str]]) -> list[bool]:
        """A corpus leaves out pairs with an empty side, but a file beside its two files has their lines."""
        if isinstance(corpus, Corpus) and corpus.empty_pairs and len(corpus.paths) == 2:
            try:
                pairs = zip(*map(self._read, corpus.paths), strict=False)
                is_scored = [bool(source.strip() and target.strip()) for source, target in pairs]
            except InputError:  # The files are not lines, so no other file can run parallel to them.
                is_scored = []
            if sum(is_scored) == len(self.sources):
                return is_scored
        return [True] * len(self.sources)
