"""Random changes to tokenised pairs, which training makes anew in each epoch."""

import random
import re

import numpy as np

from keras_transformer.data.readers.options import Pair
from keras_transformer.data.rewriting import in_capitals, in_title_case, with_copied_string
from keras_transformer.data.tokens import SIDES, Tokens, encode_pairs, spread
from keras_transformer.options.languages import LANGUAGE_TAG
from keras_transformer.options.training import AugmentationOptions
from keras_transformer.text.tags import split_tag, with_tag
from keras_transformer.text.tokenizer import Tokenizer

_NOT_SPELT = re.compile(f"<0x[0-9A-F]{{2}}>|.?{LANGUAGE_TAG}")  # A byte or a tag is more than its name.


class Augmenter:
    """It works on the cached ids, and tokenises again only the pairs whose text it changes."""

    def __init__(self, options: AugmentationOptions, tokenizer: Tokenizer) -> None:
        self._options, self._tokenizer = options, tokenizer
        if options.subword_dropout:
            self._halves, self._half_counts = _halves_of_pieces(tokenizer)
            self._first_halves = np.cumsum(self._half_counts) - self._half_counts

    def augment(self, tokens: Tokens, limits: np.ndarray, generator: np.random.Generator) -> Tokens:
        """A pair stays as it is if it would have more ids than `limits` allows its source or its target."""
        changed = self._rewrite(tokens, generator)
        if self._options.subword_dropout:
            sides = [self._drop_merges(changed, side, generator) for side in SIDES]
            changed = Tokens([ids for ids, _ in sides], np.stack([lengths for _, lengths in sides], axis=1))
        too_long = np.flatnonzero((changed.lengths > limits).any(axis=1))
        return changed.replace(too_long, tokens.select(too_long))

    def _rewrite(self, tokens: Tokens, generator: np.random.Generator) -> Tokens:
        options, unknown = self._options, self._tokenizer.unknown_id
        case_draws, copy_draws = generator.random((2, len(tokens.lengths)))
        gets_capitals = case_draws < options.upper_case
        gets_title_case = ~gets_capitals & (case_draws < options.upper_case + options.title_case)
        gets_string = copy_draws < options.copy_strings
        chosen = np.flatnonzero((gets_capitals | gets_title_case | gets_string) & ~tokens.holds(unknown))
        if not len(chosen):
            return tokens
        string_generator = random.Random(int(generator.integers(2**63)))

        def rewrite(index: int, tagged: Pair) -> Pair:
            tag, source = split_tag(tagged[0])
            pair = source, tagged[1]
            if gets_capitals[index] or gets_title_case[index]:
                change = in_capitals if gets_capitals[index] else in_title_case
                pair = change(pair[0]), change(pair[1])
            if gets_string[index]:
                pair = with_copied_string(pair, string_generator)
            return with_tag(tag, pair[0]), pair[1]

        pairs = list(map(rewrite, chosen.tolist(), tokens.select(chosen).decode(self._tokenizer)))
        rewritten = encode_pairs(pairs, self._tokenizer)
        # An imported vocabulary may lack a capital or a brace.
        is_spelt = ~rewritten.holds(unknown) & rewritten.lengths.all(axis=1)
        return tokens.replace(chosen[is_spelt], rewritten.select(np.flatnonzero(is_spelt)))

    def _drop_merges(
        self, tokens: Tokens, side: int, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """One side's ids and lengths, after each token, and then each half, has had a chance to split."""
        ids = tokens.flat_ids[side].astype(np.int32)
        pairs, positions = spread(tokens.lengths[:, side])
        may_split = positions >= (0 if side else len(self._tokenizer.prefix_ids))
        while may_split.any():
            splits = may_split & (self._half_counts[ids] > 0)
            splits[splits] = generator.random(splits.sum()) < self._options.subword_dropout
            choices = self._first_halves[ids[splits]] + generator.integers(self._half_counts[ids[splits]])
            ids, pairs, may_split = (np.repeat(values, 1 + splits) for values in (ids, pairs, splits))
            ids[may_split] = self._halves[choices].ravel()
        return ids, np.bincount(pairs, minlength=len(tokens.lengths)).astype(np.int32)


def _halves_of_pieces(tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """Every two ids that spell a piece, `(ways, 2)`, in the order of the pieces; and how many each has."""
    special = {*tokenizer.banned_ids, tokenizer.unknown_id, tokenizer.end_id}
    ids = {
        piece: token
        for token, piece in enumerate(tokenizer.pieces)
        if token not in special and not _NOT_SPELT.fullmatch(piece)
    }
    ways = [
        (token, ids[piece[:cut]], ids[piece[cut:]])
        for piece, token in ids.items()
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    table = np.array(sorted(ways), np.int32).reshape(-1, 3)
    return table[:, 1:], np.bincount(table[:, 0], minlength=tokenizer.vocabulary_size)
