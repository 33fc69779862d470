"""The shapes of batches, the pairs that share a row, and the rows that share a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MEAN_PAIRS_PER_ROW = 3  # Shorter rows waste room on padding, and longer ones slow attention down.
_SHARE_IN_NARROWEST = 0.99
# Each width is compiled separately, which pays only if it differs enough and the corpus is not minute.
_LEAST_WIDENING, _LEAST_BATCHES = 1.7, 8


class Batching(NamedTuple):
    """The arguments of `make_dataset` that shape and order the batches."""

    batch_tokens: int
    max_length: int
    pack: bool
    row_widths: int
    seed: int


class PackedRows(NamedTuple):
    """Row `r` holds the pairs `pairs[splits[r] : splits[r + 1]]`."""

    pairs: np.ndarray
    splits: np.ndarray
    widths: tuple[int, int]  # The places in a row for source and for target tokens.

    @property
    def size(self) -> int:
        return len(self.splits) - 1

    def select(self, is_chosen: np.ndarray) -> "PackedRows":
        sizes = np.diff(self.splits)
        return PackedRows(
            self.pairs[np.repeat(is_chosen, sizes)], np.cumsum([0, *sizes[is_chosen]]), self.widths
        )


class Layout(NamedTuple):
    """For each shape of batch, narrowest first, the places in a row for each side and the number of rows."""

    widths: list[tuple[int, int]]
    rows_per_batch: list[int]
    is_packed: bool

    @classmethod
    def for_pairs(cls, places: np.ndarray, longest: np.ndarray, batching: Batching) -> "Layout":
        """Choose shapes for pairs that need `places`, `(pairs, 2)`. The widest rows hold `longest`."""

        def room_for(needed: np.ndarray) -> tuple[int, int]:
            source, target = widths_for(places, needed) if batching.pack else np.ceil(needed)
            return int(source), int(target)

        widths = [room_for(longest)]
        if batching.row_widths > 1 and places.sum(axis=0).max() >= _LEAST_BATCHES * batching.batch_tokens:
            narrowest = room_for(np.quantile(places, _SHARE_IN_NARROWEST, axis=0))
            steps = int(np.log(max(widths[0]) / max(narrowest)) / np.log(_LEAST_WIDENING))
            ladder = np.geomspace(narrowest, widths[0], min(batching.row_widths, steps + 1))
            widths = [room_for(rung - 1e-6) for rung in ladder[:-1]] + widths
        return cls(widths, [max(1, batching.batch_tokens // max(each)) for each in widths], batching.pack)

    def with_at_most(self, rows: int) -> "Layout":
        """The layout with no more than `rows` rows in a batch, for a corpus that does not fill one."""
        return self._replace(rows_per_batch=[min(rows, count) for count in self.rows_per_batch])

    def arrange(self, places: np.ndarray, generator: np.random.Generator) -> list[PackedRows]:
        """The rows of each shape. Wide ones are for the pairs that need them, and others fill them up."""
        left = np.arange(len(places))
        groups: list[PackedRows] = []
        for shape, widths in reversed(list(enumerate(self.widths))):
            needs_shape: np.ndarray = np.any(places > (self.widths[shape - 1] if shape else 0), axis=1)
            if not needs_shape[left].any():
                groups.insert(0, one_pair_a_row(0, widths))
                continue
            rows = (
                pack(places[left], generator, widths) if self.is_packed else one_pair_a_row(len(left), widths)
            )
            rows = rows._replace(pairs=left[rows.pairs])
            if shape:
                is_needed = np.logical_or.reduceat(needs_shape[rows.pairs], rows.splits[:-1])
                spare = -is_needed.sum() % self.rows_per_batch[shape]
                is_needed[generator.permutation(np.flatnonzero(~is_needed))[:spare]] = True
                rows = rows.select(is_needed)
                left = np.setdiff1d(left, rows.pairs, assume_unique=True)
            groups.insert(0, rows)
        return groups

    def batches_for(self, groups: Sequence[PackedRows]) -> float:
        """How many batches the rows fill. Only the last of the narrowest counts as a fraction."""
        return groups[0].size / self.rows_per_batch[0] + sum(self._wide_batches(groups))

    def deal(
        self, groups: Sequence[PackedRows], count: int, generator: np.random.Generator
    ) -> list[tuple[PackedRows, np.ndarray]]:
        """Shuffle the rows into `count` batches. Empty rows are shuffled in, so no batch is nearly empty."""
        wide = self._wide_batches(groups)
        dealt = []
        for rows, size, batches in zip(groups, self.rows_per_batch, [count - sum(wide), *wide], strict=True):
            room = max(0, batches) * size
            order = generator.permutation(max(room, rows.size))[:room]
            dealt += [(rows, chosen) for chosen in order.reshape(-1, size)]
        return [dealt[index] for index in generator.permutation(len(dealt))[:count]] if wide else dealt

    def _wide_batches(self, groups: Sequence[PackedRows]) -> list[int]:
        return [-(-rows.size // size) for rows, size in zip(groups, self.rows_per_batch, strict=True)][1:]


# Packing pairs into rows.


def widths_for(lengths: np.ndarray, longest: np.ndarray) -> tuple[int, int]:
    """Room for `longest`, in the ratio of the two sides' totals, in whole multiples of four."""
    means = lengths.mean(axis=0)
    pairs_per_row = max(_MEAN_PAIRS_PER_ROW, (longest / means).max())
    source_width, target_width = (np.ceil(means * pairs_per_row / 4 - 1e-9).astype(int) * 4).tolist()
    return source_width, target_width


def one_pair_a_row(count: int, widths: tuple[int, int]) -> PackedRows:
    return PackedRows(np.arange(count), np.arange(count + 1), widths)


def pack(lengths: np.ndarray, generator: np.random.Generator, widths: tuple[int, int]) -> PackedRows:
    """Fill each row with the largest pairs that still fit, so that source and target fill at a similar rate.

    `lengths` is `(pairs, 2)`: the places that each pair's source and target need.

    This works on the histogram of lengths. A combination of lengths, once found, is used for as many
    rows as the histogram allows, so the search does not grow with the corpus.
    """
    codes = lengths[:, 0].astype(np.int32) * (widths[1] + 1) + lengths[:, 1].astype(np.int32)
    shuffled = generator.permutation(len(lengths))
    by_shape = shuffled[np.argsort(codes[shuffled], kind="stable")]
    _, ends, counts = np.unique(codes[by_shape], return_index=True, return_counts=True)
    shapes = lengths[by_shape[ends]]
    ends += counts

    blocks, row_sizes = [], []
    while counts.any():
        combination = _fill_row(shapes, counts, widths)
        repeats = min(counts[shape] // combination.count(shape) for shape in combination)
        columns = []
        for shape in combination:
            columns.append(by_shape[ends[shape] - counts[shape] :][:repeats])
            counts[shape] -= repeats
        blocks.append(np.stack(columns, axis=1).ravel())
        row_sizes.append(np.full(repeats, len(combination)))
    return PackedRows(np.concatenate(blocks), np.cumsum(np.concatenate([[0], *row_sizes])), widths)


def _fill_row(shapes: np.ndarray, counts: np.ndarray, widths: tuple[int, int]) -> list[int]:
    """Indices into `shapes` of pairs that fit in one row, none more often than its count."""
    candidates = np.flatnonzero(counts)
    room = np.array(widths)
    chosen: list[int] = []
    while len(candidates := candidates[(shapes[candidates] <= room).all(axis=1)]):
        left = (room - shapes[candidates]) / widths
        shape = int(candidates[np.argmin(left.max(axis=1) + left.sum(axis=1) / 8)])
        chosen.append(shape)
        room -= shapes[shape]
        if chosen.count(shape) == counts[shape]:
            candidates = candidates[candidates != shape]
    return chosen
