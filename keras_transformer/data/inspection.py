"""What a corpus holds, and what training would skip, found in one pass before any long work."""

import dataclasses
import itertools
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from keras_transformer.errors import require
from keras_transformer.formats.reading import Pair
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.text.vocabulary import split_tag

_BATCH_PAIRS = 2000
_SHOWN_CHARACTERS = 200
_SHOWN_UNKNOWN_CHARACTERS = 12
# Rules of thumb for a subword vocabulary, for use before one is trained.
_TOKENS_PER_WORD = 1.3
_CHARACTERS_PER_TOKEN = 6
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)
# Control characters, line separators, and the marks that reorder what a terminal shows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclasses.dataclass
class CorpusReport:
    """The findings of `inspect_corpus`. Every count but `empty_pairs` is among the `pairs`."""

    max_length: int
    pairs: int = 0
    words: int = 0  # On both sides. In a script without spaces, two characters count as a word.
    first_pairs: list[Pair] = dataclasses.field(default_factory=list)
    source_lengths: Counter[int] = dataclasses.field(default_factory=Counter)
    target_lengths: Counter[int] = dataclasses.field(default_factory=Counter)
    empty_pairs: int = 0
    long_pairs: int = 0
    duplicate_pairs: int = 0
    repeated_sources: int = 0
    untranslated_pairs: int = 0
    valid_pairs: int | None = None
    valid_sources_seen: int = 0
    valid_pairs_seen: int = 0

    def short(self) -> str:
        """A few lines: the size, the first pair, and only those findings that are not zero."""
        lines = [self._size(), *self._examples(1)]
        findings = self._skipped() + self._repeats()[:1] + self._overlap()[:1]
        return "\n".join(lines + [text for count, text in findings if count])

    def full(self) -> str:
        """The whole report."""
        sections = {
            "First pairs, as read": self._examples(len(self.first_pairs)),
            "Length in words": self._length_table(),
            "Skipped in training": [f"  {text}" for _, text in self._skipped()],
            "Kept, but worth a look": [f"  {text}" for _, text in self._repeats()],
            "Overlap with the validation set": [f"  {text}" for _, text in self._overlap()],
        }
        blocks = ["\n".join([title, *lines]) for title, lines in sections.items() if lines]
        return "\n\n".join([self._size(), *blocks])

    def _size(self) -> str:
        valid = "" if self.valid_pairs is None else f"; {_pairs(self.valid_pairs)} for validation"
        return f"{_pairs(self.pairs)}, about {self.words:,} words{valid}"

    def _examples(self, count: int) -> list[str]:
        return [
            line
            for number, (source, target) in enumerate(self.first_pairs[:count], 1)
            for line in (f"  {number} source: {_shown(source)}", f"    target: {_shown(target)}")
        ]

    def _length_table(self) -> list[str]:
        if not self.pairs:
            return []
        lines = [" " * 8 + "".join(f"{title:>10}" for title in ("shortest", "median", "99%", "longest"))]
        for side, lengths in (("source", self.source_lengths), ("target", self.target_lengths)):
            values = (_quantile(lengths, share) for share in (0, 0.5, 0.99, 1))
            lines.append(f"  {side}" + "".join(f"{value:>10,}" for value in values))
        return lines

    def _skipped(self) -> list[tuple[int, str]]:
        too_long = f"with a side over {self.max_length} tokens (an estimate)"
        return [
            (self.empty_pairs, f"{_pairs(self.empty_pairs)} skipped, with an empty side"),
            (self.long_pairs, f"{_pairs(self.long_pairs)} skipped, {too_long}"),
        ]

    def _repeats(self) -> list[tuple[int, str]]:
        findings = [
            (self.duplicate_pairs, "duplicating an earlier pair"),
            (self.repeated_sources, "with the source of an earlier pair and another target"),
            (self.untranslated_pairs, "with the same text on both sides"),
        ]
        return [(count, f"{_pairs(count)} {text}") for count, text in findings]

    def _overlap(self) -> list[tuple[int, str]]:
        if self.valid_pairs is None:
            return []
        findings = [(self.valid_sources_seen, "their source"), (self.valid_pairs_seen, "both sides")]
        return [
            (count, f"{count:,} of {self.valid_pairs:,} validation pairs share {part} with a training pair")
            for count, part in findings
        ]


def inspect_corpus(
    pairs: Iterable[Pair], *, valid: Iterable[Pair] | None = None, max_length: int = 256
) -> CorpusReport:
    """Read `pairs` once and report on them. Of each pair only two 64-bit hashes stay in memory.

    Args:
        pairs: The training corpus.
        valid: A validation corpus, to check for overlap.
        max_length: The most tokens that a side may have in training. Tokens are estimated from words.

    Example:
        ```python
        print(inspect_corpus(generated_corpus(100)).full())
        ```
    """
    require(max_length > 0, "max_length", "positive", max_length)
    report = CorpusReport(max_length)
    source_hashes, pair_hashes = array("q"), array("q")
    remaining = ((source, target) for source, target in pairs)
    while batch := list(itertools.islice(remaining, _BATCH_PAIRS)):
        kept = [(source, target) for source, target in batch if source.strip() and target.strip()]
        report.empty_pairs += len(batch) - len(kept)
        _measure(kept, report)
        source_hashes.extend(hash(source) for source, _ in kept)
        pair_hashes.extend(map(hash, kept))
    report.empty_pairs += getattr(pairs, "empty_pairs", 0)

    sorted_sources, sorted_pairs = np.sort(source_hashes), np.sort(pair_hashes)
    report.duplicate_pairs = _count_repeats(sorted_pairs)
    report.repeated_sources = _count_repeats(sorted_sources) - report.duplicate_pairs
    if valid is not None:
        hashes = [(hash(source), hash((source, target))) for source, target in valid]
        report.valid_pairs = len(hashes)
        report.valid_sources_seen = _count_among([source for source, _ in hashes], sorted_sources)
        report.valid_pairs_seen = _count_among([pair for _, pair in hashes], sorted_pairs)
    return report


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on instead of showing."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _measure(batch: list[Pair], report: CorpusReport) -> None:
    report.pairs += len(batch)
    report.first_pairs = (report.first_pairs + batch)[:5]
    report.untranslated_pairs += sum(source == target for source, target in batch)
    is_long = np.zeros(len(batch), bool)
    for side, lengths in enumerate((report.source_lengths, report.target_lengths)):
        texts = [pair[side] for pair in batch]
        words = _count_words(texts)
        report.words += sum(words)
        lengths.update(words)
        characters = np.array([len(text) for text in texts])
        tokens = np.maximum(np.array(words) * _TOKENS_PER_WORD, characters / _CHARACTERS_PER_TOKEN)
        is_long |= tokens > report.max_length
    report.long_pairs += int(is_long.sum())


def _count_words(texts: list[str]) -> list[int]:
    counts = []
    for text in texts:
        spaced, unspaced_characters = (text, 0) if text.isascii() else _UNSPACED.subn("", text)
        counts.append(len(spaced.split()) + (unspaced_characters + 1) // 2)
    return counts


def _count_repeats(sorted_hashes: np.ndarray) -> int:
    return int(np.count_nonzero(sorted_hashes[1:] == sorted_hashes[:-1]))


def _count_among(hashes: Sequence[int], sorted_hashes: np.ndarray) -> int:
    first, after_last = (np.searchsorted(sorted_hashes, hashes, side) for side in ("left", "right"))
    return int(np.count_nonzero(after_last > first))


def _quantile(lengths: Counter[int], share: float) -> int:
    values = sorted(lengths)
    counts_so_far = np.cumsum([lengths[value] for value in values])
    return values[int(np.searchsorted(counts_so_far, share * lengths.total()))]


def _shown(text: str) -> str:
    return printable(text[:_SHOWN_CHARACTERS]) + ("…" if len(text) > _SHOWN_CHARACTERS else "")


def _pairs(count: int) -> str:
    return f"{count:,} pair{'' if count == 1 else 's'}"


class UnknownCharacters(NamedTuple):
    """The characters of a corpus that become the unknown token."""

    pairs_by_character: Counter[str]
    affected_pairs: int
    total_pairs: int


def count_unknown_characters(pairs: Iterable[Pair], tokenizer: Tokenizer) -> UnknownCharacters:
    lacking: Counter[str] = Counter()
    total = affected = 0
    remaining = ([unicodedata.normalize("NFC", text) for text in pair] for pair in pairs)
    while chunk := list(itertools.islice(remaining, _BATCH_PAIRS)):
        sources, targets = zip(*chunk, strict=True)
        in_sources, in_targets = _unknown(sources, tokenizer, False), _unknown(targets, tokenizer, True)
        for source, target in chunk:
            if found := in_sources.intersection(split_tag(source)[1]) | in_targets.intersection(target):
                lacking.update(sorted(found))
                affected += 1
        total += len(chunk)
    return UnknownCharacters(lacking, affected, total)


def describe_unknown_characters(pairs: Iterable[Pair], tokenizer: Tokenizer) -> str | None:
    """A sentence about the characters that become the unknown token, or None if there are none."""
    lacking, affected, total = count_unknown_characters(pairs, tokenizer)
    if not affected:
        return None
    shown = " ".join(printable(character) for character, _ in lacking.most_common(_SHOWN_UNKNOWN_CHARACTERS))
    return (
        f"The vocabulary cannot spell {affected:,} of {total:,} pairs ({affected / total:.1%}). "
        f"The model can neither read nor write {len(lacking):,} of their characters, most often: {shown}"
    )


def _unknown(texts: Iterable[str], tokenizer: Tokenizer, target: bool) -> set[str]:
    characters = sorted(set("".join(texts)))
    spellings = tokenizer.encode(characters, target=target)
    return {each for each, ids in zip(characters, spellings, strict=True) if tokenizer.unknown_id in ids}
