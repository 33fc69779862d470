"""A passage as the translator sees it, with a numbered tag in place of each code, and the way back."""

import html
import re

from keras_transformer.documents.pieces import Code, Node, Piece, Span, flatten, is_mark

_TAG = re.compile(r'(<g id="\d+">|</g>|<x id="\d+"/>)')
_OUTER_TAG = '<g id="0">'
_SPACES = re.compile(r"[ \t\r\n\f]+")
_CONTROLS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class BrokenTranslation(Exception):
    """A translation that cannot go into the document. The message says why."""


class Segment:
    """`text` is what the translator gets. With `is_wrapped`, a line break counts as a space."""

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
        translation = cleaned(translation, self.text, self._is_wrapped).strip()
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
        if [tag for tag in tags if tag in self._marks] != self._marks:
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
        self._opened[tag] = flatten([node])
        if isinstance(node, Code) and is_mark(node):
            self._marks.append(tag)
        return tag


def cleaned(translation: str, source: str, is_wrapped: bool) -> str:
    """A translation without control characters of its own, and on one line if its source is only wrapped."""
    return _spaced(
        _CONTROLS.sub(lambda match: match[0] if match[0] in source else " ", translation), is_wrapped
    )


def _spaced(text: str, is_wrapped: bool) -> str:
    return _SPACES.sub(" ", text) if is_wrapped else text


def _has_words(span: Span) -> bool:
    return any(isinstance(piece, str) and any(map(str.isalnum, piece)) for piece in flatten(span.children))
