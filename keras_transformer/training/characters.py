"""Giving a pretrained model the characters that a corpus needs and its vocabulary lacks, as T5 lacks Ä."""

import collections
import logging
import unicodedata
from collections.abc import Iterable, Mapping

import keras
import numpy as np

from keras_transformer.data.inspection import count_unknown_characters, printable
from keras_transformer.formats.reading import Pair
from keras_transformer.model import Transformer
from keras_transformer.model.copies import plain_weights
from keras_transformer.storage.model_folder import Stored
from keras_transformer.text.pieces import SPACE_MARK
from keras_transformer.text.tokenizer import Tokenizer

# A model cannot learn a rarer character. Without an id, such a one is still copied from the source.
_LEAST_PAIRS, _LEAST_SHARE = 2, 1e-4
_SHOWN_CHARACTERS = 30
# With more, a short run writes the new letters before it can tell them apart. With less, it learns them late.
_WEIGHT_OF_UNKNOWN = 0.5

logger = logging.getLogger(__name__)


def with_needed_characters(tokenizer: Tokenizer, corpus: Iterable[Pair]) -> Tokenizer:
    """The tokenizer with an id for each visible character that it cannot spell in enough of the pairs."""
    unknown = count_unknown_characters(corpus, tokenizer)
    least = max(_LEAST_PAIRS, _LEAST_SHARE * unknown.total_pairs)
    needed = [
        character
        for character, pairs in unknown.pairs_by_character.most_common()
        if pairs >= least and character.isprintable() and character != "\N{REPLACEMENT CHARACTER}"
    ]
    if not needed:
        return tokenizer
    shown = printable(" ".join(needed[:_SHOWN_CHARACTERS])) + " …" * (len(needed) > _SHOWN_CHARACTERS)
    logger.info(f"The vocabulary gains the characters that the corpus needs, {len(needed):,} in all: {shown}")
    return tokenizer.with_characters(needed)


def weights_for(tokenizer: Tokenizer, start: Stored) -> dict[str, np.ndarray]:
    """The plain weights of `start`, with a row in each table of tokens for every piece of `tokenizer`.

    A new character starts between the unknown token, which the model has read and written in its place, and
    the mean of some related pieces. Its logit lies between theirs, so the likeliest token stays the same.
    """
    weights = plain_weights(start.model)
    if tokenizer.vocabulary_size == start.tokenizer.vocabulary_size:
        return weights
    old_ids = {piece: token for token, piece in enumerate(start.tokenizer.pieces)}
    unknown_id = start.tokenizer.unknown_id
    related_ids = _related_ids(tokenizer.pieces, old_ids)
    for name in _token_tables(start.model):
        old = weights[name]
        weights[name] = table = old[[old_ids.get(piece, unknown_id) for piece in tokenizer.pieces]]
        average = old.mean(0)
        for token, related in related_ids.items():
            lean = old[related].mean(0) if related else average
            table[token] = _WEIGHT_OF_UNKNOWN * table[token] + (1 - _WEIGHT_OF_UNKNOWN) * lean
    return weights


def train_added_characters(model: Transformer, tokenizer: Tokenizer) -> None:
    """Where LoRA or `freeze` has frozen a table of tokens, let the rows of the added characters train.

    The whole table becomes trainable, with a constraint that puts its other rows back after every update.
    """
    if not tokenizer.added_characters:
        return
    added = set(tokenizer.added_characters)
    is_added = np.array([piece in added for piece in tokenizer.pieces])
    for table in _token_tables(model).values():
        if not table.trainable:
            table.trainable = True
            table.constraint = _OnlyRowsChange(is_added, table.numpy())


class _OnlyRowsChange(keras.constraints.Constraint):
    def __init__(self, may_change: np.ndarray, frozen: np.ndarray) -> None:
        self._may_change = keras.ops.convert_to_tensor(may_change.reshape(-1, *[1] * (frozen.ndim - 1)))
        self._frozen = keras.ops.convert_to_tensor(frozen)

    def __call__(self, table: keras.Variable) -> keras.KerasTensor:
        return keras.ops.where(self._may_change, table, self._frozen)


def _token_tables(model: Transformer) -> dict[str, keras.Variable]:
    """The weights that have a row for each token, by name."""
    embeddings = (layer.embeddings for layer in (model.source_embedding, model.target_embedding))
    tables = {id(weight) for weight in (*embeddings, model.output_embeddings, model.output_bias)}
    return {name: weight for name, weight in model.named_weights().items() if id(weight) in tables}


def _related_ids(pieces: Iterable[str], old_ids: Mapping[str, int]) -> dict[int, list[int]]:
    """For the id of each new character, the old ids of the words that begin with it in either case.

    A model that is about to write "Änderung" favours "ändern" over "öffnen" much more than "ä" over "ö".
    Where there is no such word, the other case and the letter without its accent stand in.
    """
    by_initial = collections.defaultdict(list)
    for piece, token in old_ids.items():
        if piece.startswith(SPACE_MARK):
            by_initial[piece[1:2].lower()].append(token)
    related_ids = {}
    for token, piece in enumerate(pieces):
        if piece not in old_ids:
            letters = old_ids.keys() & {unicodedata.normalize("NFD", piece)[0], piece.swapcase()}
            related_ids[token] = by_initial[piece.lower()] or [old_ids[letter] for letter in letters]
    return related_ids
