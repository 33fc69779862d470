"""Which pairs an epoch has, and in which batches. All of it follows from the seed and the epoch."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from keras_transformer.data.augmentation import Augmenter
from keras_transformer.data.layout import Batching, Layout, Rows
from keras_transformer.data.tokens import Tokens

Item = TypeVar("Item")


def look_ahead(items: Iterator[Item], count: int) -> Iterator[Item]:
    """The same items, none of which may be None. Another thread makes up to `count` of them in advance.

    Python waits for that thread before it exits. The thread of `Dataset.prefetch` is unknown to Python, and
    a program hangs if it ends while that one is inside a generator.
    """
    pool = ThreadPoolExecutor(1)
    pending: collections.deque[Future[Item | None]] = collections.deque()
    try:
        while True:
            with contextlib.suppress(RuntimeError):  # A pool takes no work once the main thread has ended.
                while len(pending) <= count:
                    pending.append(pool.submit(next, items, None))
            if (item := pending.popleft().result() if pending else next(items, None)) is None:
                return
            yield item
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


# A part of a drawn epoch is large enough to pack well and to lose little by rounding to whole batches.
_PAIRS_PER_PART, _BATCHES_PER_PART = 50_000, 100
_DRAWING, _ORDERING, _PREPARING = range(1, 4)  # Each use of the seed has random numbers of its own.


class Batch(NamedTuple):
    """The rows `chosen` from `rows`, whose pairs are those of `tokens`. A row past the last is empty."""

    tokens: Tokens
    rows: Rows
    chosen: np.ndarray


class FixedEpochs:
    """Every epoch has the same rows, which are packed once, in a new order.

    Attributes:
        batch_count: the fewest batches that hold an epoch.
        target_tokens: the real target tokens in an epoch.
        longest_sequence: the tokens of the longest source or target, with its end token.
    """

    def __init__(self, tokens: Tokens, pairs: np.ndarray, batching: Batching) -> None:
        self._tokens, self._seed = tokens, batching.seed
        places = tokens.lengths[pairs] + 1  # Each side gains an end token.
        layout = Layout.for_pairs(places, places.max(axis=0), batching)
        groups = layout.arrange(places, np.random.default_rng(batching.seed))
        self._groups = [rows._replace(pairs=pairs[rows.pairs]) for rows in groups]
        self.layout = layout.with_at_most(sum(rows.size for rows in groups))
        self.batch_count = math.ceil(self.layout.batches_for(groups))
        self.target_tokens, self.longest_sequence = int(places[:, 1].sum()), int(places.max())

    def batches(self, start: int, count: int) -> Iterator[Batch]:
        """The endless batches from number `start` on, with `count` in each epoch."""
        first_epoch, done = divmod(start, count)
        for epoch in itertools.count(first_epoch):
            generator = np.random.default_rng([self._seed, epoch])
            for rows, chosen in self.layout.deal(self._groups, count, generator)[done:]:
                yield Batch(self._tokens, rows, chosen)
            done = 0


class DrawnEpochs:
    """Every epoch draws its pairs from the corpora, and augments and packs them anew, one part at a time.

    An epoch must have a known number of steps, so that a run can seek in it. Each part therefore gets
    the batches that the first one needs, and a margin. Rows that still do not fit are left out at random.
    The attributes are those of `FixedEpochs`, but `target_tokens` is an estimate.

    Args:
        corpora: the indices of each corpus's pairs in `tokens`.
        counts: how many pairs an epoch takes from each corpus.
    """

    def __init__(
        self,
        tokens: Tokens,
        corpora: Sequence[np.ndarray],
        counts: Sequence[int],
        augmenter: Augmenter | None,
        batching: Batching,
    ) -> None:
        self._tokens, self._corpora, self._counts = tokens, corpora, counts
        self._augmenter, self._seed = augmenter, batching.seed
        lengths = tokens.lengths[np.concatenate(corpora)]
        pairs_per_batch = batching.batch_tokens / (lengths.mean(axis=0).max() + 1)
        self._parts = math.ceil(sum(counts) / max(_PAIRS_PER_PART, _BATCHES_PER_PART * pairs_per_batch))

        self._limits = np.full(2, batching.max_length)
        generator = np.random.default_rng([self._seed, _PREPARING, 0, 0])
        places = self._augmented(self._draw(0)[0], generator).lengths + 1
        longest = np.maximum(places.max(axis=0), lengths.max(axis=0) + 1)
        layout = Layout.for_pairs(places, longest, batching)
        self._limits = np.minimum(self._limits, np.array(layout.widths[-1]) - 1)
        groups = layout.arrange(places, generator)

        margin = 1.005 + 2 / math.sqrt(len(places))  # The lengths of a small part vary more.
        self.layout = layout.with_at_most(math.ceil(margin * sum(rows.size for rows in groups)))
        self._batches_per_part = math.ceil(margin * self.layout.batches_for(groups) - 1e-9)
        self.batch_count = self._parts * self._batches_per_part
        self.target_tokens = self._parts * int(places[:, 1].sum())
        self.longest_sequence = int((self._limits if augmenter else lengths).max()) + 1

    def batches(self, start: int, count: int) -> Iterator[Batch]:
        """The endless batches from number `start` on, with `count` in each epoch."""
        return itertools.chain.from_iterable(look_ahead(self._prepared_parts(start, count), 1))

    def _prepared_parts(self, start: int, count: int) -> Iterator[list[Batch]]:
        first_epoch, done = divmod(start, count)
        sizes = [len(share) for share in np.array_split(np.arange(count), self._parts)]
        for epoch in itertools.count(first_epoch):
            for part, (pairs, size) in enumerate(zip(self._draw(epoch), sizes, strict=True)):
                if done < size:
                    generator = np.random.default_rng([self._seed, _PREPARING, epoch, part])
                    tokens = self._augmented(pairs, generator)
                    groups = self.layout.arrange(tokens.lengths + 1, generator)
                    yield [
                        Batch(tokens, *dealt) for dealt in self.layout.deal(groups, size, generator)[done:]
                    ]
                done = max(0, done - size)

    def _draw(self, epoch: int) -> list[np.ndarray]:
        """The pairs of each part. A corpus gives all of its pairs, over the epochs, before it repeats one."""
        drawn = []
        for number, (pairs, count) in enumerate(zip(self._corpora, self._counts, strict=True)):
            first_pass, done = divmod(epoch * count, len(pairs))
            orders = [
                np.random.default_rng([self._seed, _DRAWING, number, each]).permutation(pairs)
                for each in range(first_pass, first_pass + math.ceil((done + count) / len(pairs)))
            ]
            drawn.append(np.concatenate(orders)[done : done + count])
        generator = np.random.default_rng([self._seed, _ORDERING, epoch])
        return np.array_split(generator.permutation(np.concatenate(drawn)), self._parts)

    def _augmented(self, pairs: np.ndarray, generator: np.random.Generator) -> Tokens:
        tokens = self._tokens.select(pairs)
        return self._augmenter.augment(tokens, self._limits, generator) if self._augmenter else tokens
