"""The shapes of batches, and which rows go into which batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_transformer.data import packing
from keras_transformer.data.packing import Rows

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


class Layout(NamedTuple):
    """For each shape of batch, narrowest first, the places in a row for each side and the number of rows."""

    widths: list[tuple[int, int]]
    rows_per_batch: list[int]
    is_packed: bool

    @classmethod
    def for_pairs(cls, places: np.ndarray, longest: np.ndarray, batching: Batching) -> "Layout":
        """`places` is `(pairs, 2)`, what typical pairs need. The widest rows hold `longest`."""

        def room_for(needed: np.ndarray) -> tuple[int, int]:
            source, target = packing.widths_for(places, needed) if batching.pack else np.ceil(needed)
            return int(source), int(target)

        widths = [room_for(longest)]
        if batching.row_widths > 1 and places.sum(axis=0).max() >= _LEAST_BATCHES * batching.batch_tokens:
            narrowest = room_for(np.quantile(places, _SHARE_IN_NARROWEST, axis=0))
            steps = int(np.log(max(widths[0]) / max(narrowest)) / np.log(_LEAST_WIDENING))
            ladder = np.geomspace(narrowest, widths[0], min(batching.row_widths, steps + 1))
            widths = [room_for(rung - 1e-6) for rung in ladder[:-1]] + widths
        return cls(widths, [max(1, batching.batch_tokens // max(each)) for each in widths], batching.pack)

    def with_at_most(self, rows: int) -> "Layout":
        """A corpus that does not fill one batch gets a smaller one."""
        return self._replace(rows_per_batch=[min(rows, count) for count in self.rows_per_batch])

    def arrange(self, places: np.ndarray, generator: np.random.Generator) -> list[Rows]:
        """The rows of each shape. Wide ones are for the pairs that need them, and others fill them up."""
        left = np.arange(len(places))
        groups: list[Rows] = []
        for shape, widths in reversed(list(enumerate(self.widths))):
            needs_shape: np.ndarray = np.any(places > (self.widths[shape - 1] if shape else 0), axis=1)
            if not needs_shape[left].any():
                groups.insert(0, packing.one_pair_a_row(0, widths))
                continue
            rows = (
                packing.pack(places[left], generator, widths)
                if self.is_packed
                else packing.one_pair_a_row(len(left), widths)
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

    def batches_for(self, groups: Sequence[Rows]) -> float:
        """How many batches the rows fill. Only the last of the narrowest counts as a fraction."""
        return groups[0].size / self.rows_per_batch[0] + sum(self._wide_batches(groups))

    def deal(
        self, groups: Sequence[Rows], count: int, generator: np.random.Generator
    ) -> list[tuple[Rows, np.ndarray]]:
        """Shuffle the rows into `count` batches. Empty rows are shuffled in, so no batch is nearly empty."""
        wide = self._wide_batches(groups)
        dealt = []
        for rows, size, batches in zip(groups, self.rows_per_batch, [count - sum(wide), *wide], strict=True):
            room = max(0, batches) * size
            order = generator.permutation(max(room, rows.size))[:room]
            dealt += [(rows, chosen) for chosen in order.reshape(-1, size)]
        return [dealt[index] for index in generator.permutation(len(dealt))[:count]] if wide else dealt

    def _wide_batches(self, groups: Sequence[Rows]) -> list[int]:
        return [-(-rows.size // size) for rows, size in zip(groups, self.rows_per_batch, strict=True)][1:]
