"""Several corpora as one, each with a weight and a tag."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from keras_transformer.errors import InputError, is_number, require
from keras_transformer.formats.reading import Pair
from keras_transformer.options.base import POSITIVE
from keras_transformer.options.corpora import full_tag
from keras_transformer.text.vocabulary import checked_pair, sample_pairs, with_tag


class Part(NamedTuple):
    name: str  # For messages.
    pairs: Iterable[Pair]
    weight: float | None
    tag: str | None


class Mixture:
    """The pairs of one corpus after another, with their tags. `make_dataset` applies the weights.

    Attributes:
        shares: each corpus's share of the pairs in training, or None if each counts by its size.
        sizes: how many pairs each corpus gave in the last full pass.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = list(parts)
        self.tags = sorted({part.tag for part in parts if part.tag})
        weights = [float(part.weight) for part in parts if part.weight]
        self.shares = [weight / sum(weights) for weight in weights] or None
        self.sizes: list[int] = []

    def __iter__(self) -> Iterator[Pair]:
        sizes = []
        for part in self.parts:
            size = 0
            for size, pair in enumerate(part.pairs, 1):
                source, target = checked_pair(pair, size - 1)
                yield with_tag(part.tag, source), target
            if not size:
                raise InputError(f"The mixture's {part.name} has no pairs to train on. Leave it out.")
            sizes.append(size)
        self.sizes = sizes

    @property
    def empty_pairs(self) -> int:
        """How many pairs the corpora dropped because a side was empty."""
        return sum(getattr(part.pairs, "empty_pairs", 0) for part in self.parts)

    def weighted_sample(self, size: int) -> list[Pair]:
        """At most about `size` pairs, among which each corpus has the share that it has in training."""
        if self.shares is None:
            return sample_pairs(self, size)
        samples = [sample_pairs(Mixture([part]), size) for part in self.parts]
        size = min(size, sum(map(len, samples)))
        counts = [max(1, round(share * size)) for share in self.shares]
        return [
            pair
            for sample, count in zip(samples, counts, strict=True)
            for pair in itertools.islice(itertools.cycle(sample_pairs(sample, count)), count)
        ]


def mix(
    corpora: Sequence[Iterable[Pair]],
    *,
    weights: Sequence[float] | None = None,
    tags: Sequence[str | None] | None = None,
) -> Mixture:
    """Join corpora into one for `Tokenizer.train`, `hold_out` and `make_dataset`.

    Args:
        corpora: each is (source, target) strings. An iterator is first loaded into memory.
        weights: with 3 and 1, three quarters of the pairs in training come from the first corpus, whatever
            its size. Without weights, an epoch has every pair once.
        tags: for each corpus, None or a tag such as "de" or ">>de<<", which is put before its sources.

    Example:
        ```python
        forward = generated_corpus(1000)
        backward = [(target, source) for source, target in forward]
        corpus = mix([forward, backward], weights=[2, 1], tags=["de", "en"])
        dataset = make_dataset(corpus, Tokenizer.train(corpus, 500))
        ```
    """
    require(isinstance(corpora, list | tuple) and corpora, "corpora", "a list of corpora", corpora)
    for name, values in (("weights", weights), ("tags", tags)):
        has_one_each = values is None or (isinstance(values, list | tuple) and len(values) == len(corpora))
        require(has_one_each, name, f"a list with one for each of the {len(corpora)} corpora", values)
    are_positive = all(is_number(weight) and POSITIVE.allows(weight) for weight in weights or ())
    require(are_positive, "weights", "positive numbers", weights)
    parts = []
    for index, pairs in enumerate(corpora):
        is_pairs = isinstance(pairs, Iterable) and not isinstance(pairs, str | os.PathLike | Mixture)
        require(is_pairs, "corpora", "pairs, as from `read_corpus`, and not paths or mixtures", pairs)
        files = " and ".join(map(str, getattr(pairs, "paths", ())))
        parts.append(
            Part(
                f"corpus {index + 1}" + (f" ({files})" if files else ""),
                list(pairs) if isinstance(pairs, Iterator) else pairs,
                weights[index] if weights else None,
                None if not tags or tags[index] is None else full_tag(tags[index]),
            )
        )
    return Mixture(parts)
