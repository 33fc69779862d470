"""Shortlists: the pieces that a search may use, as ids, as a file and as CTranslate2's map."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.manifests import read_versioned
from keras_transformer.options.search import SearchOptions
from keras_transformer.text.tokenizer import Tokenizer

FORMAT_VERSION = 1


def most_needed_pieces(counts: Iterable[np.ndarray], tokenizer: Tokenizer, size: int) -> list[str]:
    """The `size` pieces with the highest totals, given a count of each token for each part of a corpus."""
    totals = sum(counts, np.zeros(tokenizer.target_vocabulary_size))
    if not totals.any():
        raise InputError("There are no sentences to learn a shortlist from.")
    return [tokenizer.target_pieces[token] for token in np.argsort(-totals, kind="stable")[:size]]


def shortlist_ids(pieces: Sequence[str] | None, tokenizer: Tokenizer) -> np.ndarray | None:
    """The ids in ascending order, with the end and unknown tokens and the banned ones, which stay banned."""
    if pieces is None:
        return None
    id_of = {piece: token for token, piece in enumerate(tokenizer.target_pieces)}
    for piece in pieces:
        if not isinstance(piece, str) or piece not in id_of:
            raise InputError(
                f"The shortlist has the piece {piece!r}, which this model's vocabulary lacks. Learn a "
                "shortlist with the model that is to use it."
            )
    ids = [*(id_of[piece] for piece in pieces), tokenizer.end_id, tokenizer.unknown_id, *tokenizer.banned_ids]
    return np.unique(ids).astype(np.int32)


def vocabulary_map(shortlist: Sequence[str], vocabulary: Sequence[str]) -> str:
    """The shortlist as CTranslate2's `vmap.txt`.

    Each line has a source token, a tab, and the target tokens that it allows. The first line has no source
    token, and allows the shortlist for every sentence. The others let a source's own tokens be copied.
    """
    shared, spelt = set(shortlist), [piece for piece in vocabulary if piece.split() == [piece]]
    copies = [f"{piece}\t{piece}\n" for piece in spelt if piece not in shared]
    return "\t" + " ".join(filter(shared.__contains__, spelt)) + "\n" + "".join(copies)


def shortlist_json(pieces: Sequence[str]) -> str:
    """The content of a shortlist file. It has no checksum, so that the user may edit it."""
    fields = {"format_version": FORMAT_VERSION, "shortlist": list(pieces)}
    return json.dumps(fields, ensure_ascii=False, indent=0) + "\n"


def with_shortlist_read(options: SearchOptions) -> SearchOptions:
    """The options with the pieces in place of the path of a shortlist, so that they can be stored."""
    if not isinstance(options.shortlist, str | os.PathLike):
        return options
    if not (path := Path(options.shortlist)).is_file():
        raise InputError(f"There is no file {path}. The `shortlist` command writes one.")
    fields, _ = read_versioned(path.parent, path.name, FORMAT_VERSION)
    if not (fields.get("shortlist") and isinstance(fields["shortlist"], list)):
        raise InputError(f"{path} holds no shortlist. The `shortlist` command writes one.")
    return options.replace(shortlist=fields["shortlist"])
