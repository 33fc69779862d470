"""Training batches of one static shape, each a function of the seed and the step."""

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.data import packing
from keras_transformer.data.look_ahead import look_ahead
from keras_transformer.data.token_store import TokenStore
from keras_transformer.errors import InputError, require, require_positive
from keras_transformer.files import StrPath
from keras_transformer.options.training import RunOptions
from keras_transformer.text.tokenizer import Tokenizer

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
) -> tf.data.Dataset:
    """Batches of `(inputs, labels, weights)` for `model.fit`, shuffled anew over the whole corpus each epoch.

    Give `fit` the dataset as it is: then it can resume in mid-epoch and share it among workers.

    Args:
        corpus: (source, target) strings.
        batch_tokens: the places in a batch for the tokens of the longer side, on each replica.
        max_length: a pair with more tokens on either side is skipped, as is one with an empty side.
        pack: put several pairs in a row, so that `inputs` is `(source_ids, target_ids, source_segments,
            target_segments)`. Otherwise rows are padded pairs, and `inputs` is the ids alone.
        cache: a folder that keeps the tokenised corpus for later calls. The default is a temporary one.

    Example:
        ```python
        corpus = generated_corpus(1000)
        dataset = make_dataset(corpus, Tokenizer.train(corpus, 500), batch_tokens=400)
        inputs, labels, weights = next(iter(dataset))
        ```
    """
    require(not isinstance(corpus, str | os.PathLike), "corpus", "pairs, as from `read_corpus`", corpus)
    require(isinstance(tokenizer, Tokenizer), "tokenizer", "a Tokenizer", tokenizer)
    require_positive(batch_tokens=batch_tokens, max_length=max_length)
    require(isinstance(seed, int) and seed >= 0, "seed", "an integer of at least 0", seed)
    store = corpus if isinstance(corpus, TokenStore) else TokenStore.of(corpus, tokenizer, cache)
    kept = _usable_pairs(store.lengths, max_length, getattr(corpus, "empty_pairs", 0))
    places = store.lengths[kept] + 1  # Each side gains an end token.
    rows = packing.pack(places, np.random.default_rng(seed)) if pack else packing.one_pair_a_row(places)
    batches = Batches(store, tokenizer, rows._replace(pairs=kept[rows.pairs]), batch_tokens, pack, seed)
    dataset = batches.epochs()
    dataset.batches = batches
    return dataset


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


class Batches:
    """The batches behind a dataset. `fit` finds this as `dataset.batches`, and seeks in it.

    Attributes:
        target_tokens: the real target tokens in an epoch.
        longest_sequence: the tokens of the longest source or target, with its end token.
        identity: plain values that are equal only if every batch is.
    """

    def __init__(
        self,
        store: TokenStore,
        tokenizer: Tokenizer,
        rows: packing.Rows,
        batch_tokens: int,
        packed: bool,
        seed: int,
    ) -> None:
        self.tokenizer = tokenizer
        self._store, self._rows, self._packed, self._seed = store, rows, packed, seed
        self._rows_per_batch = min(max(1, batch_tokens // max(rows.widths)), rows.size)
        self.target_tokens = int(store.lengths[rows.pairs, 1].sum()) + len(rows.pairs)
        self.longest_sequence = int(store.lengths[rows.pairs].max()) + 1
        self.identity = {
            "corpus": store.fingerprint,
            "pairs": len(rows.pairs),
            "rows": self._rows_per_batch,
            "packed": packed,
            "seed": seed,
        }

    def steps_per_epoch(self, num_replicas: int = 1) -> int:
        return -(-self._rows.size // (self._rows_per_batch * num_replicas))

    def epochs(self) -> tf.data.Dataset:
        """A dataset that gives the next epoch each time that it is iterated."""
        count, starts = self.steps_per_epoch(), itertools.count(0, self.steps_per_epoch())
        dataset = self._dataset(lambda: itertools.islice(self._generate(next(starts), range(1), 1), count))
        return dataset.apply(tf.data.experimental.assert_cardinality(count))

    def stream(self, step: int, replicas: range = range(1), num_replicas: int = 1) -> tf.data.Dataset:
        """Epoch after epoch from `step` on, with one batch a step for each of `replicas`."""
        return self._dataset(lambda: self._generate(step, replicas, num_replicas))

    def _dataset(self, generate: Callable[[], Iterator[Any]]) -> tf.data.Dataset:
        source, target = (
            tf.TensorSpec((self._rows_per_batch, width), tf.int32) for width in self._rows.widths
        )
        inputs = (source, target, source, target) if self._packed else (source, target)
        signature = (inputs, target, tf.TensorSpec(target.shape, tf.float32))
        options = tf.data.Options()
        options.autotune.enabled = False  # Its thread can hold up the end of `fit` for many seconds.
        dataset = tf.data.Dataset.from_generator(
            lambda: look_ahead(generate(), 4), output_signature=signature
        )
        return dataset.with_options(options)

    def _generate(self, step: int, replicas: range, num_replicas: int) -> Iterator[Any]:
        steps = self.steps_per_epoch(num_replicas)
        first_epoch, done = divmod(step, steps)
        for epoch in itertools.count(first_epoch):
            # Empty rows pad an epoch to whole batches. They are shuffled in, so no batch is nearly empty.
            generator = np.random.default_rng([self._seed, epoch])
            order = generator.permutation(steps * num_replicas * self._rows_per_batch)
            for rows in order.reshape(steps, num_replicas, self._rows_per_batch)[done:]:
                yield from (self._assemble(rows[replica]) for replica in replicas)
            done = 0

    def _assemble(self, rows: np.ndarray) -> Any:
        first, last = (self._rows.splits[np.minimum(rows + shift, self._rows.size)] for shift in (0, 1))
        row_of_pair, place_in_row = _spread(last - first)
        pairs = self._rows.pairs[first[row_of_pair] + place_in_row]
        source, source_segments = self._side(0, pairs, row_of_pair, place_in_row + 1)
        labels, target_segments = self._side(1, pairs, row_of_pair, place_in_row + 1)

        is_real = target_segments > 0
        is_first = np.diff(target_segments, prepend=0) != 0
        target = np.where(is_first, self.tokenizer.start_id, np.roll(labels, 1, axis=1))
        target = np.where(is_real, target, self.tokenizer.padding_id).astype(np.int32)
        inputs = (source, target, source_segments, target_segments) if self._packed else (source, target)
        return inputs, labels, is_real.astype(np.float32)

    def _side(
        self, side: int, pairs: np.ndarray, row_of_pair: np.ndarray, segment_of_pair: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids and segments of the sources or the targets, each followed by the end token."""
        lengths = self._store.lengths[pairs, side]
        pair, position = _spread(lengths + 1)
        tokens = np.full(len(pair), self.tokenizer.end_id)
        inside = position < lengths[pair]
        tokens[inside] = self._store.ids(side, pairs[pair[inside]], position[inside])

        used = np.bincount(row_of_pair, lengths + 1, self._rows_per_batch)
        is_real = np.arange(self._rows.widths[side]) < used[:, None]
        ids = np.full(is_real.shape, self.tokenizer.padding_id, np.int32)
        segments = np.zeros(is_real.shape, np.int32)
        ids[is_real], segments[is_real] = tokens, segment_of_pair[pair]
        return ids, segments


def _spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes, each member's group and its place in it."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
