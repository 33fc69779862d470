"""HTML. Passages and attributes are replaced within the source, so that all else stays as it was written."""

import html
import itertools
import re

from keras_transformer.documents.html_tokens import BLOCK_ELEMENTS, OpenElements, Token, tokenize
from keras_transformer.documents.job import Job
from keras_transformer.documents.pieces import Code, Piece, joined, spelled

_TEXT_ATTRIBUTES = {"alt", "title", "placeholder", "aria-label"}
_ATTRIBUTE = re.compile(r"""([^\s/>=]+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]*)""")
_ENCODING = re.compile(r"""(\b(?:charset|encoding)\s*=\s*["']?)(?!utf-8)[\w-]+""", re.IGNORECASE)
_LANGUAGE = re.compile(r"""(\s(?:xml:)?lang\s*=\s*["']?)[\w-]*""", re.IGNORECASE)
_PAGE_START = re.compile(r"<(?:!doctype|html|head)[\s>]", re.IGNORECASE)


def rewrite(text: str, job: Job) -> str:
    result = rewrite_fragment(text, job, OpenElements())
    tokens = tokenize(result)
    parts = [_restated(token, job.target_language) for token in tokens]
    if text.isascii() and not result.isascii() and not any(map(_names_encoding, tokens)):
        # The page did not need to name its encoding before.
        starts = [index for index, token in enumerate(tokens) if _is_page_start(token)]
        if starts:
            parts[starts[-1]] += '<meta charset="utf-8"/>'
    return "".join(parts)


def _restated(token: Token, language: str | None) -> str:
    """A token's source, with the encoding or the language of the output if it states that of the page."""
    if _names_encoding(token):
        return _ENCODING.sub(r"\1utf-8", token.source)
    if language and (token.kind, token.value) == ("start", "html"):
        return _LANGUAGE.sub(lambda match: match[1] + html.escape(language), token.source)
    return token.source


def _is_page_start(token: Token) -> bool:
    return token.kind != "text" and bool(_PAGE_START.match(token.source))


def _names_encoding(token: Token) -> bool:
    if token.kind == "other":
        return token.source.startswith("<?xml ") and "encoding" in token.source
    is_content_type = (token.attributes.get("http-equiv") or "").lower() == "content-type"
    return token.value == "meta" and (is_content_type or "charset" in token.attributes)


def rewrite_fragment(text: str, job: Job, elements: OpenElements, first_line: int = 1) -> str:
    parts = []
    for is_block, group in itertools.groupby(tokenize(text, first_line), _is_block):
        tokens = list(group)
        pieces = [to_piece(token, job, elements) for token in tokens]
        parts.append(spelled(pieces) if is_block else _rewrite_passage(tokens, pieces, job))
    return "".join(parts)


def to_piece(token: Token, job: Job, elements: OpenElements) -> Piece:
    """Text that is to be translated, or a code. The attributes of a tag are translated here."""
    if token.kind == "text":
        return token.value if elements.translates else Code(token.source, "word")
    if token.kind == "other":
        return Code(token.source, "mark")
    if token.kind == "end":
        elements.leave(token)
        return Code(token.source, "end", token.value)
    tag = _rewrite_attributes(token, job) if elements.enter(token) else token.source
    if token.kind == "start":
        return Code(tag, "start", token.value)
    return Code(tag, "break" if token.value == "br" else "word" if token.value == "img" else "mark")


def _is_block(token: Token) -> bool:
    return token.kind != "text" and token.value in BLOCK_ELEMENTS


def _rewrite_passage(tokens: list[Token], pieces: list[Piece], job: Job) -> str:
    first = next((token for token in tokens if token.kind == "text" and token.value.strip()), tokens[0])
    line = first.line + first.source.removesuffix(first.source.lstrip()).count("\n")
    translation = job.translate(pieces, line, is_wrapped=True)
    if translation is None or translation == joined(pieces):
        sources = zip(tokens, pieces, strict=True)
        return spelled(token.source if isinstance(piece, str) else piece for token, piece in sources)
    return spelled(
        html.escape(piece, quote=False) if isinstance(piece, str) else piece for piece in translation
    )


def _rewrite_attributes(tag: Token, job: Job) -> str:
    def rewritten(match: re.Match[str]) -> str:
        value = tag.attributes.get(match[1].lower()) if match[1].lower() in _TEXT_ATTRIBUTES else None
        translation = value and job.translate([value], tag.line, is_wrapped=True)
        if not translation or translation == [value]:
            return match[0]
        return f'{match[1]}="{html.escape(spelled(translation))}"'

    return _ATTRIBUTE.sub(rewritten, tag.source)
