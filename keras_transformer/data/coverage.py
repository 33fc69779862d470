"""How much of a corpus a pretrained vocabulary cannot spell."""

import collections
import itertools
from collections.abc import Iterable

from keras_transformer.data.inspection import printable
from keras_transformer.data.readers.options import Pair
from keras_transformer.text.tokenizer import Tokenizer

_PAIRS_PER_CHUNK = 10_000
_CHARACTERS_SHOWN = 12


def describe_unknown_characters(pairs: Iterable[Pair], tokenizer: Tokenizer) -> str | None:
    """A sentence about the characters that become the unknown token, or None if there are none."""
    lacking: collections.Counter[str] = collections.Counter()
    total = affected = 0
    remaining = iter(pairs)
    while chunk := list(itertools.islice(remaining, _PAIRS_PER_CHUNK)):
        sources, targets = zip(*chunk, strict=True)
        in_sources, in_targets = _unknown(sources, tokenizer, False), _unknown(targets, tokenizer, True)
        for source, target in chunk:
            if found := in_sources.intersection(source) | in_targets.intersection(target):
                lacking.update(sorted(found))
                affected += 1
        total += len(chunk)
    if not affected:
        return None
    shown = " ".join(printable(character) for character, _ in lacking.most_common(_CHARACTERS_SHOWN))
    return (
        f"The vocabulary cannot spell {affected:,} of {total:,} pairs ({affected / total:.1%}). "
        f"The model can neither read nor write {len(lacking):,} of their characters, most often: {shown}"
    )


def _unknown(texts: Iterable[str], tokenizer: Tokenizer, target: bool) -> set[str]:
    characters = sorted(set("".join(texts)))
    spellings = tokenizer.encode(characters, target=target)
    return {each for each, ids in zip(characters, spellings, strict=True) if tokenizer.unknown_id in ids}
