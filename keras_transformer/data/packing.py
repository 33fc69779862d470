"""Deciding which pairs share a row, so that rows of one fixed shape hold almost no padding."""

from typing import NamedTuple

import numpy as np

_MEAN_PAIRS_PER_ROW = 3  # Shorter rows waste room on padding, and longer ones slow attention down.


class Rows(NamedTuple):
    """Row `r` holds the pairs `pairs[splits[r] : splits[r + 1]]`."""

    pairs: np.ndarray
    splits: np.ndarray
    widths: tuple[int, int]  # The places in a row for source and for target tokens.

    @property
    def size(self) -> int:
        return len(self.splits) - 1

    def select(self, is_chosen: np.ndarray) -> "Rows":
        sizes = np.diff(self.splits)
        return Rows(self.pairs[np.repeat(is_chosen, sizes)], np.cumsum([0, *sizes[is_chosen]]), self.widths)


def one_pair_a_row(count: int, widths: tuple[int, int]) -> Rows:
    return Rows(np.arange(count), np.arange(count + 1), widths)


def pack(lengths: np.ndarray, generator: np.random.Generator, widths: tuple[int, int]) -> Rows:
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
    return Rows(np.concatenate(blocks), np.cumsum(np.concatenate([[0], *row_sizes])), widths)


def widths_for(lengths: np.ndarray, longest: np.ndarray) -> tuple[int, int]:
    """Room for `longest`, in the ratio of the two sides' totals, in whole multiples of four."""
    means = lengths.mean(axis=0)
    pairs_per_row = max(_MEAN_PAIRS_PER_ROW, (longest / means).max())
    source_width, target_width = (np.ceil(means * pairs_per_row / 4 - 1e-9).astype(int) * 4).tolist()
    return source_width, target_width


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
