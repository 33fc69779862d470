"""One paragraph, heading or table cell of Markdown: from its source to pieces, and back."""

import re
from collections.abc import Iterator
from typing import Any

from markdown_it.token import Token

from keras_transformer.documents.html_page import to_piece
from keras_transformer.documents.html_tokens import OpenElements, tokenize
from keras_transformer.documents.job import Job
from keras_transformer.documents.markdown_parser import PARSER
from keras_transformer.documents.pieces import Code, Piece, joined, spelled

_EMPHASIS = ("em", "strong", "s")
# GitHub makes links of these without any markup.
_ADDRESS = re.compile(r"""((?:\bhttps?://|\bwww\.|\b[\w.+-]+@(?=[\w-]+\.\w))[^\s<]*[^\s<.,:;!?)'"*_~])""")
_SPECIAL = re.compile(r"[\\`*_\[\]~#${}]|!$|(?<!\w):(?=\w)|^\s*[-+>=:!?|]|^\s*\d+[.)](?!\S)")


class Inline:
    """`references` are the document's link definitions. `is_block` is false in a `#` heading or a cell."""

    def __init__(self, job: Job, references: dict[str, Any], line: int, is_block: bool) -> None:
        self._job, self._references, self._line, self._is_block = job, references, line, is_block

    def rewrite(self, source: str) -> str:
        pieces = self._parse(source, self._job)
        translation = self._job.translate(pieces, self._line, is_wrapped=True)
        if translation is None or (translation == pieces and pieces == self._parse(source, Job(""))):
            return source
        translation = _with_spaces_outside(translation)
        # Escapes and HTML make the source hard to read, so they are used only where plain text would fail.
        for escapes, uses_html in ((False, False), (True, False), (True, True)):
            written = _write(translation, escapes, uses_html)
            if self._is_one_block(written) and _shape(self._parse(written, Job(""))) == _shape(translation):
                return written
        self._job.warn(self._line, "left untranslated, because the translation would change the Markdown.")
        return source

    def _is_one_block(self, source: str) -> bool:
        tokens = PARSER.parse(source if self._is_block else f"# {source}")
        kind = "paragraph_open" if self._is_block else "heading_open"
        return len(tokens) == 3 and tokens[0].type == kind and tokens[1].content == source.strip()

    def _parse(self, source: str, job: Job) -> list[Piece]:
        """The text of images and of HTML's attributes is translated on the way, by `job`."""
        (inline,) = PARSER.parseInline(source, {"references": self._references})
        elements = OpenElements()
        return joined(
            piece for token in inline.children or () for piece in self._pieces(token, job, elements)
        )

    def _pieces(self, token: Token, job: Job, elements: OpenElements) -> Iterator[Piece]:
        if token.type == "text" and elements.translates:
            for index, part in enumerate(_ADDRESS.split(token.content)):
                yield Code(part, "word") if index % 2 else part
        elif token.type == "softbreak":
            yield " " if elements.translates else Code("\n", "word")
        elif token.type == "html_inline":
            yield to_piece(tokenize(token.content.replace("\n", " "), self._line)[-1], job, elements)
        elif token.type == "image":
            text = Inline(job, self._references, self._line, is_block=False).rewrite(token.content)
            yield Code(f"![{text}{token.meta['target']}", "word", "img")
        elif token.content or token.type != "text":
            yield _code(token)


def _code(token: Token) -> Code:
    match token.type:
        case "text":
            return Code(_escape(token.content), "word")
        case "code_inline":
            is_padded = "`" in token.content or (token.content.startswith(" ") and token.content.strip())
            padding = " " if is_padded else ""
            return Code(f"{token.markup}{padding}{token.content}{padding}{token.markup}", "word")
        case "hardbreak":
            return Code("  \n", "break")
        case "kept":
            return Code(token.content, token.info)  # type: ignore[arg-type]
        case "link_open":
            return Code("[", "start", "a")
        case "link_close":
            return Code(token.meta["target"], "end", "a")
    return Code(token.markup, "start" if token.nesting > 0 else "end", token.tag)


def _with_spaces_outside(pieces: list[Piece]) -> list[Piece]:
    """Emphasis cannot start or end with a space, so such a space moves out of it."""
    result: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, str):
            position = len(result)
            while piece.startswith(" ") and position and _is_emphasis(result[position - 1], "start"):
                position -= 1
            result.insert(position, piece.removesuffix(piece.lstrip(" ")))
            result.append(piece.lstrip(" "))
        elif _is_emphasis(piece, "end") and result and isinstance(text := result[-1], str):
            result[-1:] = [text.rstrip(" "), piece, text.removeprefix(text.rstrip(" "))]
        else:
            result.append(piece)
    return joined(result)


def _is_emphasis(piece: Piece, role: str) -> bool:
    return isinstance(piece, Code) and piece.name in _EMPHASIS and piece.role == role


def _write(pieces: list[Piece], escapes: bool, uses_html: bool) -> str:
    def written(piece: Piece) -> Piece:
        if isinstance(piece, str):
            text = piece.replace("\n", " ")
            return _escape(text) if escapes else text
        if uses_html and piece.name in _EMPHASIS and not piece.spelling.startswith("<"):
            return f"<{piece.name}>" if piece.role == "start" else f"</{piece.name}>"
        return piece

    return spelled(map(written, pieces))


def _escape(text: str) -> str:
    text = _SPECIAL.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", text)
    return re.sub(r"&(?=\\?#?\w+;)", "&amp;", text).replace("<", "&lt;")


def _shape(pieces: list[Piece]) -> list[object]:
    """What must be equal if Markdown has been written rightly. The spelling of tags and spaces may differ."""
    shape = (
        piece.split() if isinstance(piece, str) else (piece.role, piece.name or piece.spelling)
        for piece in pieces
    )
    return list(filter(None, shape))
