"""What every document format shares: taking a passage to the translator and back, with its inline codes.

A document format is a function `rewrite(text, job)`. It finds the passages of `text`, hands the pieces of
each to `job.translate`, and returns the document with the results in their places. A piece is text or a code:

    <p>Press <b>Save</b></p>   ->   ["Press ", Code("<b>", "start", "b"), "Save", Code("</b>", "end", "b")]

The function runs twice. The first pass collects the texts, which the model then translates in batches, and
the second writes the result. So it must ask for the same passages each time, and have no other effect.
"""

import collections
import dataclasses
import html
import itertools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import is_same_language
from keras_transformer.formats.reading import Pair
from keras_transformer.markup import SEPARATE_ELEMENTS


class Code(NamedTuple):
    """Something within a passage that is not translated.

    A "start" and an "end" of the same name enclose words. A "word", such as a variable, is placed by the
    model. A "mark", such as a comment, keeps its order among the marks. A "break" is a mark that ends a line.
    """

    spelling: str  # As the document or a translation memory writes it.
    role: Literal["start", "end", "word", "mark", "break"]
    name: str = ""
    element: Any = None  # In an XML document, or the hidden form of a template's tag.
    is_literal: bool = False  # To the document it is text, as a tag is within a gettext message.
    is_count: bool = False  # It stands for a number, as `%d` does, which the model must know for its grammar.
    is_one: bool = False  # It is the count of a singular.


class Span(NamedTuple):
    """A start code, its end code, and what stands between them."""

    start: Code
    children: list["Node"]
    end: Code


Piece = str | Code
Node = str | Code | Span


class BrokenTranslation(Exception):
    """A translation that cannot go into the document. The message says why."""


class NestedTooDeeply(Exception):
    """A passage is past a limit on nesting. The message names the limit, and the caller adds the place."""


MAX_DEPTH = 100  # Of spans within a passage, and of Markdown's blocks.


class MemoryRecord(NamedTuple):
    """An entry of a catalog. It says more than a pair does: where its text is used, and who trusts it."""

    context: str | None
    source: str
    target: str
    state: str | None  # XLIFF's word for how far a person has approved it, or None if nobody has.


class Memory:
    """A translation memory: what people have translated before, which is asked before the model.

    Of two pairs with one source, the last wins. Of two records that disagree, neither is approved.
    """

    def __init__(self, pairs: Iterable[Pair] = (), records: Iterable[MemoryRecord] = ()) -> None:
        self._targets = {_memory_key(source): target.strip() for source, target in pairs if target.strip()}
        self._records: dict[tuple[str | None, str], MemoryRecord] = {}
        for record in records:
            earlier = self._records.get((record.context, record.source), record)
            is_trusted = earlier.target == record.target and earlier.state
            self._records[record.context, record.source] = (
                record if is_trusted else record._replace(state=None)
            )

    def record(self, source: str, context: str | None) -> MemoryRecord | None:
        """The entry that has exactly this text and this context."""
        return self._records.get((context, source))

    def suggestion(self, source: str) -> str | None:
        """A translation of this text, in whatever context, and however it is wrapped."""
        return self._targets.get(_memory_key(source))


def _memory_key(source: str) -> str:
    """The form in which sources are compared, with single spaces and composed accents."""
    return unicodedata.normalize("NFC", " ".join(source.split()))


@dataclasses.dataclass
class Job:
    """One pass of a format's `rewrite` function over a document.

    `translate` notes each text in `requests` and looks it up in `translations`. A text that is not there
    comes back unchanged, so the first pass, in which `translations` is empty, only collects the texts.
    """

    name: str
    target_language: str | None = None
    memory: Memory = dataclasses.field(default_factory=Memory)
    translations: dict[str, str] = dataclasses.field(default_factory=dict)
    requests: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # The lines of each text.
    warnings: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    # How many passages were "translated" by the model, "reused" from the memory, and "left" as they were.
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    _request_count: int = 0

    def translate(self, pieces: list[Piece], line: int, *, is_wrapped: bool = False) -> list[Piece] | None:
        """The translation of a passage, with all its codes, or None and a warning if there is no sound one.

        Args:
            is_wrapped: Line breaks within the passage only wrap it, and count as spaces.
        """
        earlier_requests = self._request_count
        try:
            nodes = nest(pieces)
            translation = joined(self._translate(nodes, line, is_wrapped))
        except BrokenTranslation as error:
            self.leave(line, str(error))
            return None
        except NestedTooDeeply as error:
            raise self.refusal(line, error) from None
        if _has_letters(nodes):
            self.counts["translated" if self._request_count > earlier_requests else "reused"] += 1
        return translation

    def leave(self, line: int, reason: str, *, was_translated: bool = False) -> None:
        """Report a passage that keeps its source. `was_translated` means that `translate` has counted it."""
        self.warn(line, f"left untranslated, because {reason}.")
        self.counts["left"] += 1
        if was_translated:
            self.counts["translated" if self.counts["translated"] else "reused"] -= 1

    def warn(self, line: int, message: str) -> None:
        self.warnings.append((line, message))

    def refusal(self, line: int, cause: object) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}.")

    def require_target_language(self, stated: str | None) -> None:
        """Refuse to fill a document that is meant for another language."""
        if stated and self.target_language and not is_same_language(stated, self.target_language):
            raise InputError(
                f"{self.name} is for translations into {stated!r}, but the target language is "
                f"{self.target_language!r}. Change the language in the file, or --target-language."
            )

    def _translate(self, nodes: list[Node], line: int, is_wrapped: bool) -> list[Piece]:
        if not _has_letters(nodes):
            return flatten(nodes)
        before, words, after = split_margins(nodes)
        source = spelled(flatten(words))
        target = _without_new_controls(self.memory.suggestion(source) or "", source, is_wrapped)
        recalled = _with_codes(target, flatten(words)) if target else None
        pieces = recalled or self._translate_words(words, line, is_wrapped)
        return [*flatten(before), *pieces, *flatten(after)]

    def _translate_words(self, nodes: list[Node], line: int, is_wrapped: bool) -> list[Piece]:
        if any(map(_is_break, nodes)):
            lines = (list(group) for _, group in itertools.groupby(nodes, _is_break))
            return [piece for part in lines for piece in self._translate(part, line, is_wrapped)]
        if _are_separate_spans(nodes):
            return flatten(
                node._replace(children=[*self._translate(node.children, line, is_wrapped)])
                if isinstance(node, Span)
                else node
                for node in nodes
            )
        segment = Segment(nodes, is_wrapped)
        self.requests.setdefault(segment.text, []).append(line)
        self._request_count += 1
        translation = self.translations.get(segment.text, segment.text)
        return flatten(nodes) if translation == segment.text else segment.decode(translation)


def _is_break(node: Node) -> bool:
    return isinstance(node, Code) and node.role == "break"


def _are_separate_spans(nodes: list[Node]) -> bool:
    """Whether one span holds the whole passage, or its words are all in spans that stand by themselves."""
    return (len(nodes) == 1 and isinstance(nodes[0], Span)) or all(
        isinstance(node, Span) and node.start.name in SEPARATE_ELEMENTS
        for node in nodes
        if _has_letters([node])
    )


def _with_codes(target: str, pieces: list[Piece]) -> list[Piece] | None:
    """A memory's translation of a passage as pieces, if it spells each of the passage's codes once."""
    unplaced: dict[str, list[Code]] = {}
    for piece in reversed(pieces):
        if isinstance(piece, Code):
            unplaced.setdefault(piece.spelling, []).append(piece)
    if not unplaced:
        return [target]
    if "" in unplaced:
        return None
    parts = re.split(f"({'|'.join(map(re.escape, sorted(unplaced, key=len, reverse=True)))})", target)
    if collections.Counter(parts[1::2]) != {spelling: len(codes) for spelling, codes in unplaced.items()}:
        return None
    result = [unplaced[part].pop() if index % 2 else part for index, part in enumerate(parts)]
    return result if _count_spans(nest(result)) == _count_spans(nest(pieces)) else None


def _count_spans(nodes: list[Node]) -> int:
    return sum(1 + _count_spans(node.children) for node in nodes if isinstance(node, Span))


# What the translator gets.


_TAG = re.compile(r'(<g id="\d+">|</g>|<x id="\d+"(?: ctype="x-count(?:-one)?")?/>)')
_OUTER_TAG = '<g id="0">'
_SPACES = re.compile(r"[ \t\r\n\f]+")
_CONTROLS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Segment:
    """A passage as the translator gets it, with a numbered tag in place of each code.

    `Press <b>Save</b> now` becomes `<g id="0">Press <g id="1">Save</g> now</g>`. A passage without codes
    stays plain text.

    Args:
        is_wrapped: A line break counts as a space.

    Attributes:
        text: What the translator gets.
    """

    def __init__(self, nodes: list[Node], is_wrapped: bool) -> None:
        self._is_wrapped = is_wrapped
        self._opened: dict[str, list[Piece]] = {_OUTER_TAG: []}  # What each tag stands for.
        self._closed: dict[str, list[Piece]] = {_OUTER_TAG: []}  # What the `</g>` of each `<g>` stands for.
        self._marks: list[str] = []
        markup = _spaced(self._encode(nodes), is_wrapped)
        self._is_markup = len(self._opened) > 1 or "&lt;" in markup
        self.text = f"{_OUTER_TAG}{markup}</g>" if self._is_markup else html.unescape(markup)

    def decode(self, translation: str) -> list[Piece]:
        """The pieces of a translation of `text`. Whatever is not one of our tags is text."""
        translation = _without_new_controls(translation, self.text, self._is_wrapped).strip()
        if not _TAG.sub("", translation).strip():
            raise BrokenTranslation("the translation is empty")
        if not self._is_markup:
            return [translation]
        parts = _TAG.split(translation)
        self._verify(parts[1::2])
        pieces: list[Piece] = []
        open_tags = []
        for index, part in enumerate(parts):
            if index % 2 == 0:
                pieces.append(html.unescape(part))
            elif part != "</g>":
                pieces += self._opened[part]
                open_tags += [part] if part in self._closed else []
            elif open_tags:
                pieces += self._closed[open_tags.pop()]
            else:
                raise BrokenTranslation("the translation's inline codes are not well nested")
        return pieces

    def _verify(self, tags: list[str]) -> None:
        if sorted(tags) != sorted(_TAG.findall(self.text)):
            raise BrokenTranslation("the translation does not have each inline code once")
        marks = set(self._marks)
        if [tag for tag in tags if tag in marks] != self._marks:
            raise BrokenTranslation("the translation changes the order of inline codes that must keep it")

    def _encode(self, nodes: list[Node]) -> str:
        return "".join(
            html.escape(node, quote=False) if isinstance(node, str) else self._tags(node) for node in nodes
        )

    def _tags(self, node: Code | Span) -> str:
        number = len(self._opened)
        if isinstance(node, Span) and _has_words(node):
            tag = f'<g id="{number}">'
            self._opened[tag], self._closed[tag] = [node.start], [node.end]
            return f"{tag}{self._encode(node.children)}</g>"
        tag = f'<x id="{number}"/>'
        if isinstance(node, Code) and node.is_count:
            tag = f'<x id="{number}" ctype="{"x-count-one" if node.is_one else "x-count"}"/>'
        self._opened[tag] = flatten([node])
        if isinstance(node, Code) and _is_mark(node):
            self._marks.append(tag)
        return tag


def _without_new_controls(translation: str, source: str, is_wrapped: bool) -> str:
    """A translation without control characters of its own, and on one line if its source is only wrapped."""
    known = set(_CONTROLS.findall(source))
    return _spaced(
        _CONTROLS.sub(lambda match: match[0] if match[0] in known else " ", translation), is_wrapped
    )


def _spaced(text: str, is_wrapped: bool) -> str:
    return _SPACES.sub(" ", text) if is_wrapped else text


def _has_words(span: Span) -> bool:
    return any(isinstance(piece, str) and any(map(str.isalnum, piece)) for piece in flatten(span.children))


# Pieces, and the trees that their codes make.


_LITERAL_CODE = re.compile(r"(</?[A-Za-z][\w:.-]*+(?:\s[^<>]*)?/?>|&#?\w+;)")


def tag_code(tag: str) -> Code:
    """The code for a tag such as `<b>`, `</b>` or `<br/>`. Anything else is a mark."""
    name = re.match(r"<(/?)([A-Za-z][\w:-]*)", tag)
    if not name or tag.endswith("/>"):
        return Code(tag, "mark")
    return Code(tag, "end" if name[1] else "start", name[2].lower())


def joined(pieces: Iterable[Piece]) -> list[Piece]:
    """The same passage with no empty text, no text next to text, and its literal codes as text."""
    result: list[Piece] = []
    plain = (piece.spelling if isinstance(piece, Code) and piece.is_literal else piece for piece in pieces)
    for is_text, group in itertools.groupby(filter(None, plain), lambda piece: isinstance(piece, str)):
        run = list(group)
        result += [spelled(run)] if is_text else run
    return result


def line_offsets(text: str) -> list[int]:
    """The offset at which each line of a document starts, and one more past the last line."""
    return [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]


def spelled(pieces: Iterable[Piece]) -> str:
    """The passage as one string, with each code as the document writes it."""
    return "".join(piece if isinstance(piece, str) else piece.spelling for piece in pieces)


def nest(pieces: Iterable[Piece]) -> list[Node]:
    """Pair each end with the latest start of its name. One that has no partner stays a code of its own."""
    nodes: list[Node] = []
    depths: list[int] = []  # Of each node.
    starts: list[tuple[int, Code]] = []  # The starts that are open, each with its place among the nodes.
    open_counts: collections.Counter[tuple[str, bool]] = collections.Counter()
    for piece in _with_literal_codes(joined(pieces)):
        node: Node = piece
        depth = 0
        if isinstance(piece, Code) and piece.role == "start":
            starts.append((len(nodes), piece))
            open_counts[_pairing_key(piece)] += 1
        elif isinstance(piece, Code) and piece.role == "end" and open_counts[_pairing_key(piece)]:
            while True:
                position, start = starts.pop()
                open_counts[_pairing_key(start)] -= 1
                if _pairing_key(start) == _pairing_key(piece):
                    break
            node, depth = Span(start, nodes[position + 1 :], piece), max(depths[position:]) + 1
            del nodes[position:], depths[position:]
        if depth > MAX_DEPTH:
            raise NestedTooDeeply(f"inline elements are nested too deeply, in over {MAX_DEPTH} levels")
        nodes.append(node)
        depths.append(depth)
    return nodes


def _pairing_key(code: Code) -> tuple[str, bool]:
    return code.name, code.is_literal


def flatten(nodes: Iterable[Node]) -> list[Piece]:
    pieces: list[Piece] = []
    for node in nodes:
        pieces += [node.start, *flatten(node.children), node.end] if isinstance(node, Span) else [node]
    return pieces


def _has_letters(nodes: Iterable[Node]) -> bool:
    return any(isinstance(piece, str) and any(map(str.isalpha, piece)) for piece in flatten(nodes))


def _is_mark(node: Node) -> bool:
    """Whether a node is no part of the sentence: a mark, half of a pair, or a span around no word."""
    if isinstance(node, Span):
        return all(
            not any(map(str.isalnum, child)) if isinstance(child, str) else _is_mark(child)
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
        if (part.strip() if isinstance(part, str) else not _is_mark(part))
    ]
    first, end = (words[0], words[-1] + 1) if words else (0, 0)
    return parts[:first], parts[first:end], parts[end:]


def _with_literal_codes(pieces: Iterable[Piece]) -> Iterable[Piece]:
    """Tags and entities that are written within the text become codes too, so that the model keeps them."""
    for piece in pieces:
        if isinstance(piece, Code):
            yield piece
            continue
        for index, part in enumerate(_LITERAL_CODE.split(piece)):
            if part:
                yield tag_code(part)._replace(is_literal=True) if index % 2 else part
