"""Markdown documents. Each paragraph, heading and cell is replaced in the source, so the structure stays.

Whatever is written is parsed again, and a passage whose structure would change is left as it was.
"""

import html
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from markdown_it.token import Token

from keras_transformer.formats import templates
from keras_transformer.formats.html import OpenElements, rewrite_tokens, to_piece, tokenize
from keras_transformer.formats.markdown_syntax import PARSER
from keras_transformer.formats.passages import (
    MAX_DEPTH,
    Code,
    Job,
    NestedTooDeeply,
    Piece,
    joined,
    line_offsets,
    spelled,
)

# A line with a `|` becomes the head of a table if such a line follows it.
_TABLE_RULE = re.compile(r"[ \t]*+\n[ \t>]*+[-:|][-:| \t]++$", re.M)
_CHANGES_STRUCTURE = "the translation would change the Markdown"


def rewrite(text: str, job: Job) -> str:
    front_matter, text = templates.split_front_matter(text)
    text = _hide(text)
    source = _BlockLocator(text, first_line=front_matter.count("\n") + 1)
    environment: dict[str, Any] = {"references": {}}
    elements = OpenElements()
    parts, position = [front_matter], 0
    for previous, token in itertools.pairwise([Token("", "", 0), *PARSER.parse(text, environment)]):
        if not token.map:
            continue
        content, line = token.content.strip(), source.line_numbers[token.map[0]]
        if token.level >= MAX_DEPTH - 1:
            raise job.refusal(line, f"blocks are nested too deeply, in {MAX_DEPTH} levels or more")
        if token.type == "code_block" and not elements.translates:  # Indented HTML may end the element.
            for tag in tokenize(content):
                to_piece(tag, Job(""), elements)
        if token.type not in ("inline", "html_block") or not content:
            continue
        is_cell = previous.type in ("th_open", "td_open")
        if is_cell:
            start, end, margin = *source.find_cell(content, token.map[0], position), ""
        else:
            start, end, margin = source.find_lines(token.content, token.map[0])
        if token.type == "html_block":
            result = _rewrite_html(content, job, elements, line)
        elif elements.translates:
            follows_bar = is_cell and "|" in text[position:start].rpartition("\n")[2]
            is_within_line = follows_bar or previous.type == "box_open" or previous.markup.startswith("#")
            inline = InlineContent(job, environment, line, "line" if is_within_line else "paragraph")
            result = inline.rewrite(content)
        else:
            InlineContent(job, environment, line, "paragraph").follow(content, elements)
            result = content
        if result != content and "|" in result and not is_cell and _TABLE_RULE.match(text, end):
            job.leave(line, _CHANGES_STRUCTURE, was_translated=True)
            result = content
        if result == content:
            result = text[start:end]
        else:
            result = result.replace("|", "\\|") if is_cell else _with_margin(result, margin, text[start:end])
        parts += [text[position:start], result]
        position = end
    return templates.reveal("".join(parts) + text[position:])


def _with_margin(content: str, margin: str, source: str) -> str:
    """Put the content back into its quotation or list. Its blank lines are spelled as in its source."""
    blank = re.search(r"\n([ \t>]*)\n", source) if margin else None
    first, *others = content.split("\n")
    return "\n".join([first, *(blank[1] if blank and not line else margin + line for line in others)])


def _hide(text: str) -> str:
    return templates.hide(templates.reveal(text), templates.IN_MARKDOWN)


class _BlockLocator:
    """Finds the content of a block in the document, since the parser gives only its lines."""

    def __init__(self, text: str, first_line: int) -> None:
        self._text = text
        self._starts = line_offsets(text)
        hidden_lines = (templates.count_line_ends(line) + 1 for line in text.split("\n"))
        self.line_numbers = list(itertools.accumulate(hidden_lines, initial=first_line))

    def find_cell(self, content: str, line: int, position: int) -> tuple[int, int]:
        spelling = content.replace("|", "\\|")
        start = self._text.index(spelling, max(position, self._starts[line]))
        return start, start + len(spelling)

    def find_lines(self, content: str, line: int) -> tuple[int, int, str]:
        """Where the stripped content starts and ends, and the margin that its later lines have."""
        filled = [(line + index, text) for index, text in enumerate(content.split("\n")) if text.strip()]
        # A line is sought from its end, since its margin may hold the same letters, as in `[^a]: a`.
        starts = [
            self._text.rindex(text.strip(), self._starts[number], self._starts[number + 1])
            for number, text in filled
        ]
        margin = ""
        if len(filled) > 1:
            number, text = filled[1]
            margin = self._text[self._starts[number] : starts[1]].removesuffix(
                text.removesuffix(text.lstrip())
            )
        return starts[0], starts[-1] + len(filled[-1][1].strip()), margin


def _rewrite_html(source: str, job: Job, elements: OpenElements, line: int) -> str:
    # Each line is hidden by itself, since its margin must be put back.
    hidden = "\n".join(templates.hide(each, templates.IN_HTML_OF_MARKDOWN) for each in source.split("\n"))
    tokens = tokenize(hidden, line)
    written = "".join(rewrite_tokens(tokens, job, elements))
    if tokens[-1].kind == "unclosed":
        job.leave(tokens[-1].line, "a tag or a comment is never closed")
    if written == hidden:
        return source
    # If its first line changed, the block could become a paragraph, in which its text would be Markdown.
    if _block_types(written) == _block_types(hidden):
        return written
    job.leave(line, _CHANGES_STRUCTURE, was_translated=True)
    return source


def _block_types(source: str) -> list[str]:
    return [token.type for token in PARSER.parse(source)]


# The text within a block.


_EMPHASIS = ("em", "strong", "s")
# GitHub makes links of these without any markup.
_ADDRESS = re.compile(
    r"""((?:\bwww\.|(?<![\w.+-])[\w.+-]++(?:://|@(?=[\w-]+\.\w)))[^\s<]*[^\s<.,:;!?)'"*_~])""", re.ASCII
)
_ADDRESS_START = re.compile(r"\A[\w.+-]*(?:://|@)?[A-Za-z\d]*", re.ASCII)  # Escapes after it leave a link.


class InlineContent:
    """Rewrites the text of one paragraph, heading, title, cell or image, with its emphasis, links and code.

    Args:
        environment: The parser's, with the document's link definitions.
        place: A "paragraph" starts its line, so its text could start a block of another kind.
    """

    def __init__(
        self, job: Job, environment: dict[str, Any], line: int, place: Literal["paragraph", "line", "image"]
    ) -> None:
        self._job, self._environment, self._line, self._place = job, environment, line, place

    def rewrite(self, source: str) -> str:
        tokens = self._parse_or_refuse(source)
        pieces, original = self._pieces(tokens, self._job), self._pieces(tokens, None)
        translation = self._job.translate(pieces, self._line, is_wrapped=True)
        if translation is None or translation == original:
            return source
        translation = _with_spaces_outside(translation)
        # Escapes make the source hard to read, so the plainest spelling that is safe is taken.
        for style in _STYLES[1:] if _adds_syntax(translation, original, source) else _STYLES:
            written = _hide(_write(translation, style)).strip(" ")
            if self._reads_as(written, translation):
                return written
        self._job.leave(self._line, _CHANGES_STRUCTURE, was_translated=True)
        return source

    def follow(self, source: str, elements: OpenElements) -> None:
        """Go through text within an element that keeps it, since that element may end here."""
        has_prose = False
        for token in self._parse_or_refuse(source):
            if token.type == "html_inline":
                self._piece(token, None, elements)
            has_prose |= _is_text(token) and elements.translates and any(map(str.isalpha, token.content))
        if has_prose:
            self._job.leave(self._line, "the paragraph starts within an element that is kept")

    def _parse_or_refuse(self, source: str) -> list[Token]:
        try:
            return self._parse(source)
        except NestedTooDeeply as error:
            raise self._job.refusal(self._line, error) from None

    def _reads_as(self, written: str, translation: list[Piece]) -> bool:
        if self._place != "image" and not _is_one_block(written, self._place == "paragraph"):
            return False
        try:
            return _structure(self._pieces(self._parse(written), None)) == _structure(translation)
        except NestedTooDeeply:
            return False

    def _parse(self, source: str) -> list[Token]:
        return PARSER.inline.parse(source, PARSER, self._environment, [])

    def _pieces(self, tokens: list[Token], job: Job | None) -> list[Piece]:
        """The text of images and of HTML's attributes is translated on the way, if there is a job."""
        elements = OpenElements()
        pieces: list[Piece] = []
        for is_text, group in itertools.groupby(self._with_inner_images_opened(tokens), _is_text):
            if is_text:
                pieces += _text_pieces(list(group), elements.translates)
            else:
                pieces += [self._piece(token, job, elements) for token in group]
        return joined(pieces)

    def _with_inner_images_opened(self, tokens: list[Token]) -> Iterator[Token]:
        """An image's text is a passage of its own. Within that, a further image is a span, as a link is."""
        for token in tokens:
            if token.type == "image" and self._place == "image":
                yield Token("link_open", "img", 1)
                yield from self._with_inner_images_opened(token.children or [])
                yield Token("link_close", "img", -1, meta=token.meta)
            else:
                yield token

    def _piece(self, token: Token, job: Job | None, elements: OpenElements) -> Piece:
        match token.type:
            case "softbreak":
                return " " if elements.translates else Code("\n", "word")
            case "hardbreak":
                return Code("  \n", "break")
            case "kept":
                return Code(token.content, token.info)  # type: ignore[arg-type]
            case "html_inline":
                tag = tokenize(token.content, self._line)[-1]._replace(source=token.content)
                return to_piece(tag, job or Job(""), elements)
            case "image":
                text = token.content
                if job and elements.translates:
                    text = InlineContent(job, self._environment, self._line, "image").rewrite(text)
                return Code(f"![{text}{token.meta['target']}", "word")
            case "link_open":
                return Code("[" if token.tag == "a" else "![", "start", token.tag)
            case "link_close":
                return Code(token.meta["target"], "end", token.tag)
        return Code(token.markup, "start" if token.nesting > 0 else "end", token.tag)


def _is_one_block(written: str, is_paragraph: bool) -> bool:
    blocks = PARSER.parse(written if is_paragraph else f"# {written}")
    kind = "paragraph_open" if is_paragraph else "heading_open"
    return len(blocks) == 3 and blocks[0].type == kind and blocks[1].content.strip() == written.strip()


def _is_text(token: Token) -> bool:
    return token.type in ("text", "text_special")  # The second is an escape or an entity.


def _text_pieces(tokens: list[Token], translates: bool) -> Iterator[Piece]:
    text = "".join(token.content for token in tokens)
    if not translates:
        yield from [Code(_escape(text, "backslashes"), "word")] if text else []
        return
    # An address whose author has escaped it, as in `http\://`, must not become a link.
    spelling = "".join(token.markup or token.content for token in tokens)
    live = {_ADDRESS_START.findall(address)[0] for address in _ADDRESS.findall(spelling)}
    for piece in templates.split(text):
        if isinstance(piece, Code):
            yield piece
            continue
        for index, part in enumerate(_ADDRESS.split(piece)):
            if index % 2 and _ADDRESS_START.findall(part)[0] not in live:
                part = re.sub(r"[^\w/-]|_", lambda sign: f"&#{ord(sign[0])};", part)
            yield Code(part, "word") if index % 2 else part


def _structure(pieces: list[Piece]) -> list[object]:
    """The words and codes of a passage, without the spelling of its emphasis and spaces."""
    shape = (
        piece.split()
        if isinstance(piece, str)
        else (piece.role, piece.name if piece.name in _EMPHASIS else templates.reveal(piece.spelling))
        for piece in pieces
    )
    return list(filter(None, shape))


# Spelling a translation.


# The last style writes entities for all special characters, and HTML for emphasis.
_STYLES = ("plain", "backslashes", "html")
_SYNTAX = frozenset("\\`*_[]<{}|~$#")
_SPECIAL = re.compile(
    r"[\\`*_\[\]<{}|~$#]|&(?=#?\w+;)|!$|(?<!\w):(?=\w)|\+(?=\+)|^\s*+(?:[-+>=:!?]|\d+[.)](?!\S))"
)
# Every dialect takes a backslash before these. The others are written as entities. So is `{`, since a
# template language knows no backslash, and the backslash itself, which would escape the end of a cell.
_ESCAPABLE = frozenset("`*_[]}#!+->.)")


def _adds_syntax(translation: list[Piece], original: list[Piece], source: str) -> bool:
    """Whether the translation's text has special characters that the source's had not, or had escaped.

    Another dialect of Markdown could read them as syntax, even where our parser does not.
    """
    escapes = re.findall(r"\\(.)|(&#?\w+;)", source)
    escaped = _count_syntax(character or html.unescape(entity) for character, entity in escapes)
    if not _count_syntax(translation) <= _count_syntax(original) - escaped:
        return True
    # At its ends, it could also make syntax together with a list's bullet or a table's bar.
    text = spelled(translation).strip()
    return text.endswith("\\") or (text.startswith(("-", ":", "=")) and not source.startswith(text[:2]))


def _count_syntax(pieces: Iterable[Piece]) -> Counter[str]:
    return Counter(each for piece in pieces if isinstance(piece, str) for each in piece if each in _SYNTAX)


def _write(pieces: list[Piece], style: str) -> str:
    def written(piece: Piece) -> Piece:
        if isinstance(piece, str):
            text = piece.replace("\n", " ")
            return text if style == "plain" else _escape(text, style)
        if style == "html" and piece.name in _EMPHASIS and not piece.spelling.startswith("<"):
            return f"<{piece.name}>" if piece.role == "start" else f"</{piece.name}>"
        return piece

    return spelled(map(written, pieces))


def _escape(text: str, style: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        before, special = match[0][:-1], match[0][-1]
        if style == "backslashes" and special in _ESCAPABLE:
            return f"{before}\\{special}"
        return before + (html.escape(special) if special in "<&" else f"&#{ord(special)};")

    return _SPECIAL.sub(escaped, text)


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
