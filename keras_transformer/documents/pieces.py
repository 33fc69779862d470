"""A passage as a list of text and inline codes, and as a tree in which each start is paired with its end."""

import itertools
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple


class Code(NamedTuple):
    """Something within a passage that is not translated.

    A "start" and an "end" of the same name enclose words. A "word", such as a variable, is placed by the
    model. A "mark", such as a comment, keeps its order among the marks. A "break" is a mark that ends a line.
    """

    spelling: str  # As the document or a translation memory writes it.
    role: Literal["start", "end", "word", "mark", "break"]
    name: str = ""
    element: Any = None  # In an XML document.
    is_literal: bool = False  # To the document it is text, as a tag is within a gettext message.


class Span(NamedTuple):
    start: Code
    children: list["Node"]
    end: Code


Piece = str | Code
Node = str | Code | Span

_LITERAL_CODE = re.compile(r"(</?[A-Za-z][\w:.-]*(?:\s[^<>]*)?/?>|&#?\w+;)")


def tag_code(tag: str) -> Code:
    """The code for a tag such as `<b>`, `</b>` or `<br/>`. Anything else is a mark."""
    name = re.match(r"<(/?)([A-Za-z][\w:-]*)", tag)
    if not name or tag.endswith("/>"):
        return Code(tag, "mark")
    return Code(tag, "end" if name[1] else "start", name[2].lower())


def nest(pieces: Iterable[Piece]) -> list[Node]:
    """Pair each end with its start. One that has no partner stays a code of its own."""
    nodes: list[Node] = []
    starts: list[tuple[int, Code]] = []
    for piece in _with_literal_codes(joined(pieces)):
        if isinstance(piece, Code) and piece.role == "start":
            starts.append((len(nodes), piece))
        elif isinstance(piece, Code) and piece.role == "end":
            partners = [index for index, (_, start) in enumerate(starts) if _are_partners(start, piece)]
            if partners:
                position, start = starts[partners[-1]]
                nodes[position:] = [Span(start, nodes[position + 1 :], piece)]
                del starts[partners[-1] :]
                continue
        nodes.append(piece)
    return nodes


def flatten(nodes: Iterable[Node]) -> list[Piece]:
    pieces: list[Piece] = []
    for node in nodes:
        pieces += [node.start, *flatten(node.children), node.end] if isinstance(node, Span) else [node]
    return pieces


def joined(pieces: Iterable[Piece]) -> list[Piece]:
    """The same passage with no empty text, no text next to text, and its literal codes as text."""
    result: list[Piece] = []
    plain = (piece.spelling if isinstance(piece, Code) and piece.is_literal else piece for piece in pieces)
    for is_text, group in itertools.groupby(filter(None, plain), lambda piece: isinstance(piece, str)):
        run = list(group)
        result += [spelled(run)] if is_text else run
    return result


def spelled(pieces: Iterable[Piece]) -> str:
    return "".join(piece if isinstance(piece, str) else piece.spelling for piece in pieces)


def has_letters(nodes: Iterable[Node]) -> bool:
    return any(isinstance(piece, str) and any(map(str.isalpha, piece)) for piece in flatten(nodes))


def is_mark(node: Node) -> bool:
    """Whether a node is no part of the sentence: a mark, half of a pair, or a span around no word."""
    if isinstance(node, Span):
        return all(
            not any(map(str.isalnum, child)) if isinstance(child, str) else is_mark(child)
            for child in node.children
        )
    return isinstance(node, Code) and node.role != "word" and not node.is_literal


def split_margins(nodes: list[Node]) -> tuple[list[Node], list[Node], list[Node]]:
    """The spaces and marks before the words of a passage, its words, and the spaces and marks after them."""
    parts: list[Node] = []
    for node in nodes:
        parts += filter(None, node.partition(node.strip() or node)) if isinstance(node, str) else [node]
    words = [
        index
        for index, part in enumerate(parts)
        if (part.strip() if isinstance(part, str) else not is_mark(part))
    ]
    first, end = (words[0], words[-1] + 1) if words else (0, 0)
    return parts[:first], parts[first:end], parts[end:]


def _are_partners(start: Code, end: Code) -> bool:
    return (start.name, start.is_literal) == (end.name, end.is_literal)


def _with_literal_codes(pieces: Iterable[Piece]) -> Iterable[Piece]:
    """Tags and entities that are written within the text become codes too, so that the model keeps them."""
    for piece in pieces:
        if isinstance(piece, Code):
            yield piece
            continue
        for index, part in enumerate(_LITERAL_CODE.split(piece)):
            if part:
                yield tag_code(part)._replace(is_literal=True) if index % 2 else part
