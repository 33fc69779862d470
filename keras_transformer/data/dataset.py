"""`make_dataset`: from a corpus to training batches, each a function of the seed and the step.

The corpus is tokenised once (`tokens.py`). `FixedEpochs` or `DrawnEpochs` then plans which pairs share a row
and which rows share a batch (`layout.py`), and `Batches` fills the arrays.
"""

import collections
import contextlib
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar, Unpack

import numpy as np
import tensorflow as tf

from keras_transformer.data.augmentation import Augmenter
from keras_transformer.data.layout import Batching, Layout, PackedRows
from keras_transformer.data.mixture import Mixture
from keras_transformer.data.tokens import Tokens, TokenStore, groups_and_places
from keras_transformer.errors import InputError, require, require_positive
from keras_transformer.files import StrPath
from keras_transformer.machine import refuse_forked_child
from keras_transformer.options.keywords import AugmentationKeywords
from keras_transformer.options.training import AugmentationOptions, RunOptions
from keras_transformer.text.tokenizer import Tokenizer

Item = TypeVar("Item")

logger = logging.getLogger(__name__)


def make_dataset(
    corpus: Iterable[tuple[str, str]] | TokenStore,
    tokenizer: Tokenizer,
    *,
    batch_tokens: int = 1600,
    max_length: int = RunOptions.max_length,
    pack: bool = True,
    seed: int = 0,
    cache: StrPath | None = None,
    row_widths: int = 1,
    **augmentation: Unpack[AugmentationKeywords],
) -> tf.data.Dataset:
    """Batches of `(inputs, labels, weights)` for `model.fit`, shuffled anew over the whole corpus each epoch.

    Give `fit` the dataset as it is: then it can resume in mid-epoch and share it among workers.

    Args:
        corpus: (source, target) strings, or a mixture from `mix`.
        batch_tokens: the places in a batch for the tokens of the longer side, on each replica.
        max_length: a pair with more tokens on either side is skipped, as is one with an empty side.
        pack: put several pairs in a row, so that `inputs` is `(source_ids, target_ids, source_segments,
            target_segments)`. Otherwise rows are padded pairs, and `inputs` is the ids alone.
        cache: a folder that keeps the tokenised corpus for later calls. The default is a temporary one.
        row_widths: the most shapes that batches may have. With 2 or 3, a few long pairs get wide rows of
            their own and do not slow the rest down, but XLA compiles the step once for each shape.
        **augmentation: `subword_dropout`, `upper_case`, `title_case` and `copy_strings`, which change
            the pairs anew in each epoch.

    Example:
        ```python
        corpus = generated_corpus(1000)
        dataset = make_dataset(corpus, Tokenizer.train(corpus, 500), batch_tokens=400)
        inputs, labels, weights = next(iter(dataset))
        ```
    """
    refuse_forked_child()
    require(not isinstance(corpus, str | os.PathLike), "corpus", "pairs, as from `read_corpus`", corpus)
    require(isinstance(tokenizer, Tokenizer), "tokenizer", "a Tokenizer", tokenizer)
    require_positive(batch_tokens=batch_tokens, max_length=max_length, row_widths=row_widths)
    require(isinstance(seed, int) and seed >= 0, "seed", "an integer of at least 0", seed)
    options = AugmentationOptions().replace(**augmentation)
    if tokenizer.is_from_keras and any(options.values().values()):
        raise InputError(
            "Augmentation needs a SentencePiece vocabulary, not one from `Tokenizer.from_keras`."
        )
    if isinstance(corpus, Mixture):
        _check_tags(corpus, tokenizer)
    store = corpus if isinstance(corpus, TokenStore) else TokenStore.of(corpus, tokenizer, cache)
    kept = _usable_pairs(store.lengths, max_length, getattr(corpus, "empty_pairs", 0))
    corpora, counts = _apportion(corpus, kept) if isinstance(corpus, Mixture) else ([kept], [len(kept)])

    batching = Batching(batch_tokens, max_length, pack, row_widths, seed)
    changes = {name: float(rate) for name, rate in options.values().items() if rate}
    epochs: FixedEpochs | DrawnEpochs
    if changes or counts != list(map(len, corpora)):
        epochs = DrawnEpochs(
            store, corpora, counts, Augmenter(options, tokenizer) if changes else None, batching
        )
        drawing = {"pairs an epoch": counts, "longest": epochs.longest_sequence, **changes}
    else:
        epochs, drawing = FixedEpochs(store, kept, batching), {}
    rows = epochs.layout.rows_per_batch
    identity = {"corpus": store.fingerprint, "pairs": len(kept), "rows": rows if rows[1:] else rows[0]}
    batches = Batches(epochs, tokenizer, {**identity, "packed": pack, "seed": seed, **drawing})
    dataset = batches.epochs()
    dataset.batches = batches
    return dataset


def _check_tags(mixture: Mixture, tokenizer: Tokenizer) -> None:
    for tag, ids in zip(mixture.tags, tokenizer.encode(mixture.tags), strict=True):
        if tokenizer.unknown_id in ids:
            raise InputError(
                f"The vocabulary cannot spell the tag {tag}. Leave it out, or use one that it has."
            )
        if len(ids) > 1:
            logger.warning(f"The vocabulary has no token for the tag {tag}, so it takes {len(ids)} tokens.")


def _apportion(mixture: Mixture, kept: np.ndarray) -> tuple[list[np.ndarray], list[int]]:
    """The usable pairs of each corpus, and how many pairs an epoch takes from each."""
    corpora = np.split(kept, np.searchsorted(kept, np.cumsum(mixture.sizes[:-1])))
    counts = [max(1, round(share * len(kept))) for share in mixture.shares or ()] or list(map(len, corpora))
    for part, pairs, count in zip(mixture.parts, corpora, counts, strict=True):
        if not len(pairs):
            raise InputError(
                f"The mixture's {part.name} has no pairs to train on: each is too long (see max_length or "
                "--max-length) or has an empty side."
            )
        logger.info(
            f"{count / sum(counts):.1%} of an epoch is {part.name}: {len(pairs):,} pairs, "
            f"seen {count / len(pairs):,.2f} times each{f', with the tag {part.tag}' if part.tag else ''}."
        )
    return corpora, counts


def _usable_pairs(lengths: np.ndarray, max_length: int, dropped_by_reader: int) -> np.ndarray:
    empty = lengths.min(axis=1) == 0
    long = ~empty & (lengths.max(axis=1) > max_length)
    kept = np.flatnonzero(~empty & ~long)
    total = len(lengths) + dropped_by_reader
    reasons = (
        f"{long.sum():,} longer than {max_length} tokens (see max_length or --max-length) "
        f"and {empty.sum() + dropped_by_reader:,} with an empty side"
    )
    if not len(kept):
        raise InputError(f"The corpus has no pair to train on: of {total:,} there are {reasons}.")
    if skipped := total - len(kept):
        message = f"Skipped {skipped:,} of {total:,} pairs ({skipped / total:.1%}): {reasons}."
        if skipped > total / 100:
            logger.warning(f"WARNING: more than 1% of the corpus is unused. {message}")
        else:
            logger.info(message)
    return kept


# Which pairs an epoch has, and in which batches.


# A part of a drawn epoch is large enough to pack well and to lose little by rounding to whole batches.
_PAIRS_PER_PART, _BATCHES_PER_PART = 50_000, 100
_DRAWING, _ORDERING, _PREPARING = range(1, 4)  # Each use of the seed has random numbers of its own.


class BatchPlan(NamedTuple):
    """What goes into one batch: the rows numbered `chosen` of `rows`, whose pairs index `tokens`.

    A number past the last row stands for an empty row.
    """

    tokens: Tokens
    rows: PackedRows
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

    def batches(self, start: int, count: int) -> Iterator[BatchPlan]:
        """The endless batches from number `start` on, with `count` in each epoch."""
        first_epoch, done = divmod(start, count)
        for epoch in itertools.count(first_epoch):
            generator = np.random.default_rng([self._seed, epoch])
            for rows, chosen in self.layout.deal(self._groups, count, generator)[done:]:
                yield BatchPlan(self._tokens, rows, chosen)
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

    def batches(self, start: int, count: int) -> Iterator[BatchPlan]:
        """The endless batches from number `start` on, with `count` in each epoch."""
        return itertools.chain.from_iterable(look_ahead(self._prepared_parts(start, count), 1))

    def _prepared_parts(self, start: int, count: int) -> Iterator[list[BatchPlan]]:
        first_epoch, done = divmod(start, count)
        sizes = [len(share) for share in np.array_split(np.arange(count), self._parts)]
        for epoch in itertools.count(first_epoch):
            for part, (pairs, size) in enumerate(zip(self._draw(epoch), sizes, strict=True)):
                if done < size:
                    generator = np.random.default_rng([self._seed, _PREPARING, epoch, part])
                    tokens = self._augmented(pairs, generator)
                    groups = self.layout.arrange(tokens.lengths + 1, generator)
                    yield [
                        BatchPlan(tokens, *dealt)
                        for dealt in self.layout.deal(groups, size, generator)[done:]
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


# From plans to arrays.


class Batches:
    """The batches behind a dataset. `fit` finds this as `dataset.batches`, and seeks in it.

    Attributes:
        target_tokens: the real target tokens in an epoch.
        longest_sequence: the tokens of the longest source or target, with its end token.
        identity: plain values that are equal only if every batch is.
    """

    def __init__(
        self, epochs: FixedEpochs | DrawnEpochs, tokenizer: Tokenizer, identity: dict[str, Any]
    ) -> None:
        self._epochs, self.tokenizer, self.identity = epochs, tokenizer, identity
        self.layout = epochs.layout
        self.target_tokens, self.longest_sequence = epochs.target_tokens, epochs.longest_sequence

    def steps_per_epoch(self, num_replicas: int = 1) -> int:
        return -(-self._epochs.batch_count // num_replicas)

    def epochs(self) -> tf.data.Dataset:
        """A dataset that gives the next epoch each time that it is iterated."""
        count, starts = self.steps_per_epoch(), itertools.count(0, self.steps_per_epoch())
        dataset = self._dataset(lambda: itertools.islice(self._generate(next(starts), range(1), 1), count))
        return dataset.apply(tf.data.experimental.assert_cardinality(count))

    def stream(self, step: int, replicas: range = range(1), num_replicas: int = 1) -> tf.data.Dataset:
        """Epoch after epoch from `step` on, with one batch a step for each of `replicas`."""
        return self._dataset(lambda: self._generate(step, replicas, num_replicas))

    def _dataset(self, generate: Callable[[], Iterator[Any]]) -> tf.data.Dataset:
        layout = self.layout
        source, target = (
            tf.TensorSpec((None, None) if layout.widths[1:] else (layout.rows_per_batch[0], width), tf.int32)
            for width in layout.widths[0]
        )
        inputs = (source, target, source, target) if layout.is_packed else (source, target)
        signature = (inputs, target, tf.TensorSpec(target.shape, tf.float32))
        options = tf.data.Options()
        options.autotune.enabled = False  # Its thread can hold up the end of `fit` for many seconds.
        dataset = tf.data.Dataset.from_generator(
            lambda: look_ahead(generate(), 4), output_signature=signature
        )
        return dataset.with_options(options)

    def _generate(self, step: int, replicas: range, num_replicas: int) -> Iterator[Any]:
        batches = self._epochs.batches(step * num_replicas, self.steps_per_epoch(num_replicas) * num_replicas)
        for replica, batch in zip(itertools.cycle(range(num_replicas)), batches):
            if replica in replicas:
                yield self._assemble(batch)

    def _assemble(self, batch: BatchPlan) -> Any:
        rows = batch.rows
        first, last = (rows.splits[np.minimum(batch.chosen + shift, rows.size)] for shift in (0, 1))
        row_of_pair, place_in_row = groups_and_places(last - first)
        pairs = rows.pairs[first[row_of_pair] + place_in_row]
        source, source_segments = self._side(batch, 0, pairs, row_of_pair, place_in_row + 1)
        labels, target_segments = self._side(batch, 1, pairs, row_of_pair, place_in_row + 1)

        is_real = target_segments > 0
        is_first = np.diff(target_segments, prepend=0) != 0
        target = np.where(is_first, self.tokenizer.start_id, np.roll(labels, 1, axis=1))
        target = np.where(is_real, target, self.tokenizer.padding_id).astype(np.int32)
        segments = (source_segments, target_segments) if self.layout.is_packed else ()
        return (source, target, *segments), labels, is_real.astype(np.float32)

    def _side(
        self,
        batch: BatchPlan,
        side: int,
        pairs: np.ndarray,
        row_of_pair: np.ndarray,
        segment_of_pair: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids and segments of the sources or the targets, each with its end token if it has one."""
        lengths = batch.tokens.lengths[pairs, side]
        end_id = self.tokenizer.end_id if side else self.tokenizer.source_end_id
        places = lengths + (end_id is not None)
        pair, position = groups_and_places(places)
        tokens = np.full(len(pair), end_id or 0)
        inside = position < lengths[pair]
        tokens[inside] = batch.tokens.ids(side, pairs[pair[inside]], position[inside])

        used = np.bincount(row_of_pair, places, len(batch.chosen))
        is_real = np.arange(batch.rows.widths[side]) < used[:, None]
        ids = np.full(is_real.shape, self.tokenizer.padding_id, np.int32)
        segments = np.zeros(is_real.shape, np.int32)
        ids[is_real], segments[is_real] = tokens, segment_of_pair[pair]
        return ids, segments


def look_ahead(items: Iterator[Item], count: int) -> Iterator[Item]:
    """Yield the items, which must not be None, while another thread makes up to `count` in advance.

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
