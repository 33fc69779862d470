"""From the pieces of a shortlist to ids, and to CTranslate2's vocabulary map."""

from collections.abc import Sequence

import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.text.tokenizer import Tokenizer


def shortlist_ids(pieces: Sequence[str] | None, tokenizer: Tokenizer) -> np.ndarray | None:
    """The ids in ascending order, with the end token. The banned ones are among them, and stay banned."""
    if pieces is None:
        return None
    id_of = {piece: token for token, piece in enumerate(tokenizer.pieces)}
    for piece in pieces:
        if not isinstance(piece, str) or piece not in id_of:
            raise InputError(
                f"The shortlist has the piece {piece!r}, which this model's vocabulary lacks. Learn a "
                "shortlist with the model that is to use it."
            )
    ids = [*(id_of[piece] for piece in pieces), tokenizer.end_id, *tokenizer.banned_ids]
    return np.unique(ids).astype(np.int32)


def vocabulary_map(shortlist: Sequence[str], vocabulary: Sequence[str]) -> str:
    """Each line has a source token and the targets that it allows. The first, without one, always holds."""
    shared, spelt = set(shortlist), [piece for piece in vocabulary if piece.split() == [piece]]
    copies = [f"{piece}\t{piece}\n" for piece in spelt if piece not in shared]
    return "\t" + " ".join(filter(shared.__contains__, spelt)) + "\n" + "".join(copies)
