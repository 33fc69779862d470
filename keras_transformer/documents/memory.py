"""A translation memory: translations that people have made, which are used where the source is the same."""

import re
import unicodedata
from collections.abc import Iterable

from keras_transformer.data.readers.options import Pair
from keras_transformer.documents.pieces import Code, Node, Piece, Span, nest, spelled


class Memory:
    """Of several translations of one source, the last counts."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self._targets = {_key(source): target.strip() for source, target in pairs if target.strip()}

    def recall(self, pieces: list[Piece]) -> list[Piece] | None:
        """The translation of a passage, if there is one that spells each of its codes once."""
        target = self._targets.get(_key(spelled(pieces)))
        unplaced = [piece for piece in pieces if isinstance(piece, Code)]
        spellings = sorted({code.spelling for code in unplaced}, key=len, reverse=True)
        if target is None or "" in spellings:
            return None
        if not unplaced:
            return [target]
        result: list[Piece] = []
        for index, part in enumerate(re.split(f"({'|'.join(map(re.escape, spellings))})", target)):
            code = next((code for code in unplaced if code.spelling == part), None)
            if code:
                unplaced.remove(code)
            elif index % 2:
                return None
            result.append(code or part)
        return result if not unplaced and _count_spans(nest(result)) == _count_spans(nest(pieces)) else None


def _key(source: str) -> str:
    """How a source is wrapped and how its accents are composed make no difference."""
    return unicodedata.normalize("NFC", " ".join(source.split()))


def _count_spans(nodes: list[Node]) -> int:
    return sum(1 + _count_spans(node.children) for node in nodes if isinstance(node, Span))
