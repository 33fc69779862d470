"""Markdown documents. Each paragraph, heading and cell is replaced in the source, so the structure stays."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from keras_transformer.formats.html import OpenElements, rewrite_fragment, to_piece, tokenize
from keras_transformer.formats.passages import Code, Job, Piece, joined, line_offsets, spelled

_FRONT_MATTER = re.compile(
    r"(?:---[ \t]*\n(?:\n+(?=[\w-]+:\s)|(?!\n)).*?^(?:---|\.\.\.)|\+\+\+[ \t]*\n.*?^\+\+\+)[ \t]*$",
    re.S | re.M,
)


def rewrite(text: str, job: Job) -> str:
    front_matter = match[0] if (match := _FRONT_MATTER.match(text)) else ""
    environment: dict[str, Any] = {}
    tokens = PARSER.parse("\n" * front_matter.count("\n") + text.removeprefix(front_matter), environment)
    line_starts = line_offsets(text)
    elements = OpenElements()
    parts, position = [], 0
    for previous, token in itertools.pairwise([Token("", "", 0), *tokens]):
        if token.type not in ("inline", "html_block") or not token.content.strip() or not token.map:
            continue
        is_cell = previous.type in ("th_open", "td_open")
        content = token.content.strip()
        first_line, end_line = token.map
        spelling = content.replace("|", "\\|") if is_cell else content
        start, end, margin = _locate(spelling, text, position, line_starts[first_line : end_line + 1])
        if token.type == "html_block":
            margin = margin.removesuffix(indent[1]) if (indent := re.search(r"\n([ \t]*)", content)) else ""
            result = rewrite_fragment(content, job, elements, first_line + 1)
        else:
            is_block = not is_cell and not previous.markup.startswith("#")
            inline = InlineContent(job, environment.get("references", {}), first_line + 1, is_block)
            content = re.sub(r"\n[ \t]+", "\n", content)
            result = inline.rewrite(content) if elements.translates else content
        if result == content:
            result = text[start:end]
        else:
            result = result.replace("|", "\\|") if is_cell else result.replace("\n", f"\n{margin}")
        parts += [text[position:start], result]
        position = end
    return "".join(parts) + text[position:]


def _locate(content: str, text: str, position: int, line_starts: list[int]) -> tuple[int, int, str]:
    """Where a block's content starts and ends in the source, and the margin of its second line."""
    lines = [line.lstrip(" \t") for line in content.split("\n")]
    # The parser drops a first line that has only no-break spaces.
    while lines[0] not in text[line_starts[0] : line_starts[1]]:
        line_starts = line_starts[1:]
    starts = [text.index(line, max(position, start)) for line, start in zip(lines, line_starts, strict=False)]
    margin = text[line_starts[1] : starts[1]] if len(lines) > 1 else ""
    return starts[0], starts[-1] + len(lines[-1]), margin


# The text within a block.


_EMPHASIS = ("em", "strong", "s")
# GitHub makes links of these without any markup.
_ADDRESS = re.compile(r"""((?:\bhttps?://|\bwww\.|\b[\w.+-]+@(?=[\w-]+\.\w))[^\s<]*[^\s<.,:;!?)'"*_~])""")
_SPECIAL = re.compile(r"[\\`*_\[\]~#${}]|!$|(?<!\w):(?=\w)|^\s*[-+>=:!?|]|^\s*\d+[.)](?!\S)")


class InlineContent:
    """Rewrites the text of one paragraph, heading or cell, with its emphasis, links and code.

    Args:
        references: The document's link definitions.
        is_block: False in a `#` heading or a cell, where the text cannot start a block of another kind.
    """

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
            if self._is_one_block(written) and _structure(self._parse(written, Job(""))) == _structure(
                translation
            ):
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
            text = InlineContent(job, self._references, self._line, is_block=False).rewrite(token.content)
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


def _structure(pieces: list[Piece]) -> list[object]:
    """The words and codes of a passage, without the spelling of its tags and spaces."""
    shape = (
        piece.split() if isinstance(piece, str) else (piece.role, piece.name or piece.spelling)
        for piece in pieces
    )
    return list(filter(None, shape))


# The parser: CommonMark with tables, and the syntax of extensions as tokens that are kept.


_InlineRule = Callable[[StateInline, bool], bool]

# The syntax of common extensions, which CommonMark would take for text, under the role of its code.
_DIRECTIVE_LINE = (
    r"(?:::: \S+\n(?:options|handler):(?s:.*)"  # A reference for mkdocstrings, with its settings.
    r'|(?::::|!!!|\?\?\?|=== "|--8<--|\[![A-Za-z]+\]).*|\{[%:].*\}|\[TOC\])(?:\n|\Z)'
)
_ATTRIBUTES = re.compile(r"\{:? *(?:[.#]|[\w-]+=)[^{}\n]*\}")  # Such as `{ width=300 }` after an image.
_KEPT = re.compile(
    # Lines that are directives, and the start of a footnote, a definition, an abbreviation or a task.
    rf"(?P<break>(?:\A|\n)(?:(?:{_DIRECTIVE_LINE})+|\[\^[^\]\s]+\]: |\*\[[^\]\n]+\]: |: )|\A\[[ xX]\] )"
    # A reference to a footnote, and attributes such as a heading's id.
    rf"|(?P<mark>\[\^[^\]\s]+\]|{_ATTRIBUTES.pattern})"
    # An autolink, mathematics, a template's tag, a wiki link and an emoji's name.
    r"|(?P<word><[A-Za-z][\w+.-]+:[^\s<>]*>|<[^\s<>@]+@[^\s<>]+>|\$\$[^$]+\$\$|\$(?!\s)[^$\n]+(?<!\s)\$(?!\d)"
    r"|\\\((?s:.+?)\\\)|\\\[(?=[^\]]*(?:[=^_+]|\\[A-Za-z]))(?s:.+?)\\\]"
    r"|\{\{(?s:.*?)\}\}|\{%(?s:.*?)%\}|\[\[[^\[\]\n]+\]\](?![(\[])|(?<!\w):[a-z][\w+-]*:(?!\w))"
)


def _parse_kept_syntax(state: StateInline, silent: bool) -> bool:
    """A rule for the parser, which makes one token of whatever `_KEPT` matches."""
    match = _KEPT.match(state.src, state.pos, state.posMax)
    if not match or silent:  # The parser looks ahead silently for the bracket that ends a link's text.
        return False
    token = state.push("kept", "", 0)
    token.content, token.info = match[0], str(match.lastgroup)
    state.pos = match.end()
    return True


def _keeping_target(rule: _InlineRule) -> _InlineRule:
    """Make the rule for links or images store what follows their text, as the source has it."""

    def parse(state: StateInline, silent: bool) -> bool:
        start = state.pos
        found = rule(state, silent)
        if found and not silent:
            bracket = state.src.index("[", start)
            text_end = state.md.helpers.parseLinkLabel(state, bracket)
            target = state.src[text_end : state.pos]
            if target in ("]", "][]"):  # The text is also the name of the reference, and is about to change.
                target = f"][{state.src[bracket + 1 : text_end]}]"
            if attributes := _ATTRIBUTES.match(state.src, state.pos, state.posMax):
                target, state.pos = target + attributes[0], attributes.end()
            state.tokens[-1].meta["target"] = target.replace("\n", " ")
        return found

    return parse


PARSER = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
PARSER.inline.ruler.before("text", "kept", _parse_kept_syntax)
PARSER.inline.ruler.at("link", _keeping_target(rules_inline.link))
PARSER.inline.ruler.at("image", _keeping_target(rules_inline.image))
