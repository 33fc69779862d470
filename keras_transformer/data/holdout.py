"""Splitting a validation set off a corpus that has none."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator

from keras_transformer.data.mixture import Mixture
from keras_transformer.errors import InputError, require
from keras_transformer.formats.reading import Pair
from keras_transformer.text.vocabulary import split_tag

DEFAULT_SHARE = 0.05
MAX_DEFAULT_SIZE = 1000


class Remainder:
    """The pairs of a corpus that are not held out. It streams and is iterable many times."""

    def __init__(self, pairs: Iterable[Pair], held_out: Iterable[str], *, either_side: bool = False) -> None:
        self._pairs, self._held_out, self._either_side = pairs, frozenset(held_out), either_side

    def __iter__(self) -> Iterator[Pair]:
        for pair in self._pairs:
            sentences = (split_tag(pair[0])[1], pair[1]) if self._either_side else pair[:1]
            if self._held_out.isdisjoint(sentences):
                yield pair

    @property
    def empty_pairs(self) -> int:
        """How many pairs the corpus dropped because a side was empty."""
        return getattr(self._pairs, "empty_pairs", 0)


def hold_out(
    pairs: Iterable[Pair], *, size: int | None = None, seed: int = 0
) -> tuple[Remainder | Mixture, list[Pair]]:
    """Split `pairs` in one pass into `(train, valid)`, which share no source sentence.

    Args:
        pairs: The corpus. An iterator, which can be read only once, is first loaded into memory.
            A mixture keeps its weights, and loses every pair that has a held-out sentence on either side.
        size: The most pairs to hold out. By default 5% of the corpus, at least 1 and at most 1,000.
            All translations of a source go to the same side, so `valid` can be a little smaller.
        seed: Chooses the sources. The choice does not depend on the order of the corpus.

    Example:
        ```python
        train_pairs, valid_pairs = hold_out(generated_corpus(1000), size=50)
        ```
    """
    require(size is None or (isinstance(size, int) and size > 0), "size", "a positive integer", size)
    if isinstance(pairs, Iterator):
        pairs = list(pairs)
    total, groups = _draw_sources(pairs, size or MAX_DEFAULT_SIZE, seed)
    if len(groups) < 2:
        raise InputError(
            "Holding out a validation set takes at least 2 different source sentences, and the corpus "
            f"has {len(groups)}. Give a larger corpus, or a validation corpus with --valid."
        )
    require(size is None or size < total, "size", f"less than the corpus's {total} pairs", size)
    size = size or max(1, min(round(DEFAULT_SHARE * total), MAX_DEFAULT_SIZE))

    valid: list[Pair] = []
    for group in groups:
        if len(valid) + len(group) <= size:
            valid += group
    valid = valid or groups[0][:size]  # Every source drawn has more translations than `size`.
    if isinstance(pairs, Mixture):
        return _mixture_without(pairs, valid), valid
    return Remainder(pairs, (source for source, _ in valid)), valid


def _mixture_without(mixture: Mixture, valid: list[Pair]) -> Mixture:
    """Another corpus of the mixture may have the same pair the other way round, or under another tag."""
    sentences = {split_tag(text)[1] for pair in valid for text in pair}
    return Mixture(
        [part._replace(pairs=Remainder(part.pairs, sentences, either_side=True)) for part in mixture.parts]
    )


def _draw_sources(pairs: Iterable[Pair], size: int, seed: int) -> tuple[int, list[list[Pair]]]:
    """Count the pairs, and collect those of the sources whose seeded hashes are highest.

    Twice `size` sources are drawn, so that one with too many translations can be passed over.
    """
    lowest_first: list[tuple[bytes, str]] = []
    groups: dict[str, list[Pair]] = {}
    total = 0
    for source, target in pairs:
        total += 1
        if source in groups:
            if len(groups[source]) <= size:
                groups[source].append((source, target))
            continue
        entry = hashlib.blake2b(f"{seed} {source}".encode(), digest_size=8).digest(), source
        if len(groups) < 2 * size:
            heapq.heappush(lowest_first, entry)
        elif entry > lowest_first[0]:
            del groups[heapq.heapreplace(lowest_first, entry)[1]]
        else:
            continue
        groups[source] = [(source, target)]
    return total, [groups[source] for _, source in sorted(lowest_first, reverse=True)]
