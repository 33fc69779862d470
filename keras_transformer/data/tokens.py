"""Pairs as token ids, in flat arrays."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformer.text.tokenizer import Tokenizer, as_strings

SIDES = (0, 1)  # The source and the target.


class Tokens:
    """The ids of some pairs, with the task prefix but no start or end token.

    Attributes:
        flat_ids: for each side, the ids of one pair after another.
        lengths: `(pairs, 2)`, the number of ids.
    """

    def __init__(self, flat_ids: Sequence[np.ndarray], lengths: np.ndarray) -> None:
        self.flat_ids, self.lengths = flat_ids, lengths
        self._starts = np.cumsum(lengths, axis=0, dtype=np.int64) - lengths

    def ids(self, side: int, pairs: np.ndarray | int, positions: np.ndarray) -> np.ndarray:
        """The id at each position of each pair's source or target."""
        return self.flat_ids[side][self._starts[pairs, side] + positions]

    def select(self, pairs: np.ndarray) -> "Tokens":
        lengths = self.lengths[pairs]
        places = (spread(lengths[:, side]) for side in SIDES)
        flat_ids = [self.ids(side, pairs[pair], position) for side, (pair, position) in enumerate(places)]
        return Tokens(flat_ids, lengths)

    def replace(self, pairs: np.ndarray, others: "Tokens") -> "Tokens":
        """A copy that has `others` in the places of `pairs`."""
        flat_ids = [np.concatenate([self.flat_ids[side], others.flat_ids[side]]) for side in SIDES]
        order = np.arange(len(self.lengths))
        order[pairs] = len(order) + np.arange(len(pairs))
        return Tokens(flat_ids, np.concatenate([self.lengths, others.lengths])).select(order)

    def holds(self, token: int) -> np.ndarray:
        """For each pair, whether either side has this id."""
        found = np.zeros(len(self.lengths), bool)
        for side in SIDES:
            found[spread(self.lengths[:, side])[0][self.flat_ids[side] == token]] = True
        return found

    def decode(self, tokenizer: Tokenizer) -> list[tuple[str, str]]:
        """The text without the task prefix, as far as the ids preserve it."""
        sides = []
        for side, skipped in zip(SIDES, (len(tokenizer.prefix_ids), 0), strict=True):
            rows = tf.RaggedTensor.from_row_lengths(
                self.flat_ids[side].astype(np.int32), self.lengths[:, side].astype(np.int64), validate=False
            )
            sides.append([text.decode() for text in tokenizer.detokenize(rows[:, skipped:]).numpy()])
        return list(zip(*sides, strict=True))


def encode_pairs(pairs: Sequence[tuple[str, str]], tokenizer: Tokenizer) -> Tokens:
    flat_ids, lengths = [], []
    for side, prefix in zip(SIDES, (tokenizer.prefix_ids, []), strict=True):
        ids = tokenizer.tokenize(as_strings([pair[side].strip() for pair in pairs]), target=bool(side))
        splits = ids.row_splits.numpy()
        has_text = np.diff(splits) > 0  # An empty sentence gets no prefix, so that it is still skipped.
        starts = np.repeat(splits[:-1][has_text], len(prefix))
        prefixes = np.tile(np.array(prefix, np.int32), has_text.sum())
        flat_ids.append(np.insert(ids.values.numpy(), starts, prefixes))
        lengths.append(np.diff(splits) + len(prefix) * has_text)
    return Tokens(flat_ids, np.stack(lengths, axis=1).astype(np.int32))


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes, each member's group and its place in it."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
