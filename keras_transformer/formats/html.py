"""HTML documents. Passages and attributes are replaced within the source, so all else stays as it is."""

import bisect
import collections
import html
import itertools
import re
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from typing import Literal, NamedTuple

import babel
import webencodings

from keras_transformer.formats import templates
from keras_transformer.formats.passages import Code, Job, Piece, joined, line_offsets
from keras_transformer.markup import (
    BLOCK_ELEMENTS,
    BREAK_ELEMENTS,
    CODE_ELEMENTS,
    TEXT_ATTRIBUTES,
    VOID_ELEMENTS,
    WORD_ELEMENTS,
)

# Tokens, and the elements that are open at each.


# The elements that a start tag closes, since their own end tags may be left out.
_IMPLIED_ENDS = {
    **dict.fromkeys(BLOCK_ELEMENTS - {"button", "script", "select", "textarea"}, ("p",)),
    "body": ("head",),
    "li": ("p", "li"),
    "option": ("option",),
    **dict.fromkeys(("dd", "dt"), ("p", "dd", "dt")),
    **dict.fromkeys(("td", "th"), ("p", "td", "th")),
    "tr": ("p", "td", "th", "tr"),
    **dict.fromkeys(("tbody", "tfoot"), ("p", "td", "th", "tr", "thead", "tbody")),
}
_CDATA = re.compile(r"<!\[CDATA\[.*?(?:\]\]>|\Z)", re.DOTALL)

# An "unclosed" tag or comment takes the rest of the text. The last three are the roles of a template's tags.
_Kind = Literal["start", "end", "empty", "text", "unclosed", "mark", "word", "break"]


class HtmlToken(NamedTuple):
    kind: _Kind
    name: str  # Of an element.
    attributes: dict[str, str]
    source: str = ""
    line: int = 0


def tokenize(text: str, first_line: int = 1) -> list[HtmlToken]:
    """Split HTML, whose template tags are hidden, into tokens. Their sources together spell it exactly."""
    parser = _HtmlParser()
    parser.feed(text)
    parser.close()
    line_starts = line_offsets(text)
    starts = [line_starts[line - 1] + column for line, column in parser.positions]
    tokens, line = [], first_line
    for token, start, end in zip(parser.tokens, starts, [*starts[1:], len(text)], strict=True):
        for part in templates.split(text[start:end]) if token.kind == "text" else [text[start:end]]:
            kind, source = (token.kind, part) if isinstance(part, str) else (part.role, part.element)
            tokens.append(token._replace(kind=kind, source=source, line=line))
            line += templates.count_line_ends(source)
    return tokens


class OpenElements:
    """Follows the tags of a document, to tell whether the text at the present place is to be translated."""

    def __init__(self) -> None:
        self._open: list[tuple[str, bool]] = []
        self._counts: collections.Counter[str] = collections.Counter()

    @property
    def translates(self) -> bool:
        return self._open[-1][1] if self._open else True

    def enter(self, tag: HtmlToken) -> bool:
        """Take note of a start tag or an empty tag. Returns whether its attributes are to be translated."""
        while self._open and self._open[-1][0] in _IMPLIED_ENDS.get(tag.name, ()):
            self._close_innermost()
        stated = tag.attributes.get("translate", "inherit").lower()
        is_refused = stated == "no" or "notranslate" in tag.attributes.get("class", "").split()
        translates = stated in ("yes", "") or (self.translates and not is_refused)
        if tag.kind == "start":
            is_pug = tag.name == "template" and tag.attributes.get("lang") == "pug"
            is_code = tag.name in CODE_ELEMENTS or is_pug
            self._open.append((tag.name, translates and not is_code))
            self._counts[tag.name] += 1
        return translates

    def leave(self, tag: HtmlToken) -> None:
        while self._counts[tag.name] and self._close_innermost() != tag.name:
            pass

    def _close_innermost(self) -> str:
        name, _ = self._open.pop()
        self._counts[name] -= 1
        return name


class _HtmlParser(HTMLParser):
    """Notes each token and where it starts. It must be fed the whole text at once."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = [HtmlToken("mark", "", {})], [(1, 0)]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("empty" if tag in VOID_ELEMENTS else "start", tag, attrs)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("empty", tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        self._add("end", tag)

    def handle_data(self, data: str) -> None:
        if self.tokens[-1].kind != "text":  # A `<` that starts no tag comes by itself.
            self._add("text")

    def handle_comment(self, data: str) -> None:
        self._add("mark")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def parse_starttag(self, i: int) -> int:
        return self._or_the_rest(super().parse_starttag(i))

    def parse_endtag(self, i: int) -> int:
        return self._or_the_rest(super().parse_endtag(i))

    def parse_comment(self, i: int, report: bool = True) -> int:
        return self._or_the_rest(super().parse_comment(i))

    def parse_pi(self, i: int) -> int:
        return self._or_the_rest(super().parse_pi(i))

    def parse_html_declaration(self, i: int) -> int:
        if section := _CDATA.match(self.rawdata, i):
            self._add("mark")
            return section.end()
        # Browsers take any other declaration for a comment, where older Pythons fail on some.
        return self._or_the_rest(self.parse_bogus_comment(i))

    def _or_the_rest(self, end: int) -> int:
        """What is not closed takes the rest, as in a browser. Older Pythons try again at each later `<`."""
        if end < 0:
            self._add("unclosed")
        return len(self.rawdata) if end < 0 else end

    def _add(self, kind: _Kind, name: str = "", attributes: Iterable[tuple[str, str | None]] = ()) -> None:
        # Of two attributes with one name, the first counts.
        self.tokens.append(HtmlToken(kind, name, {key: value or "" for key, value in [*attributes][::-1]}))
        self.positions.append(self.getpos())


# What a page says about itself: its encoding, its language and its direction.


_ENCODING = re.compile(r"""(\b(?:charset|encoding)\s*=\s*+["']?)([\w:.-]+)""", re.IGNORECASE)
_PAGE_START = re.compile(r"<(?:!doctype|html|head)[\s>]", re.IGNORECASE)
_DECLARATION_BYTES = 1 << 16  # How far into a file its encoding is looked for.


def declared_encoding(head: bytes) -> str | None:
    """Python's name for the encoding that a page declares, taken as browsers do: `latin1` is `cp1252`."""
    text = templates.hide(head[:_DECLARATION_BYTES].decode("latin-1"), templates.IN_HTML)
    for token in filter(_names_encoding, tokenize(text)):
        label = _ENCODING.search(token.source)
        encoding = label and webencodings.lookup(label[2])
        # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        if encoding and encoding.name not in ("utf-16le", "utf-16be", "replacement", "x-user-defined"):
            return encoding.codec_info.name
    return None


def _names_encoding(token: HtmlToken) -> bool:
    if token.kind == "mark":
        return token.source.startswith("<?xml ") and "encoding" in token.source
    is_content_type = token.attributes.get("http-equiv", "").lower() == "content-type"
    return token.name == "meta" and (is_content_type or "charset" in token.attributes)


def _with_output_metadata(token: HtmlToken, language: str | None) -> HtmlToken:
    """If a tag names the page's encoding, language or direction, it now names that of the output."""
    source = token.source
    if _names_encoding(token):
        source = _ENCODING.sub(lambda old: old[0] if old[2].lower() == "utf-8" else f"{old[1]}utf-8", source)
    elif language and token.kind == "start" and token.name in ("html", "body"):
        direction = _direction(language)
        values = {"lang": language, "xml:lang": language, "dir": direction}

        def updated(attribute: re.Match[str]) -> str:
            new, old = values.get(attribute["name"].lower()), (attribute["value"] or "auto").strip("\"'")
            is_fixed = re.fullmatch(r"[\w-]*", old) and old.lower() != "auto"  # No template chooses it.
            return _with_value(attribute, html.escape(new)) if new and is_fixed else attribute[0]

        source = _ATTRIBUTE.sub(updated, source)
        if token.name == "html" and direction == "rtl" and "dir" not in token.attributes:
            source = f'{source[:-1]} dir="rtl">'
    return token._replace(source=source)


def _direction(language: str) -> str | None:
    """`ltr` or `rtl`, or None for a language that Unicode's CLDR does not know."""
    for tag in (language, language.partition("-")[0]):
        try:
            return babel.Locale.parse(tag, sep="-").text_direction
        except (ValueError, babel.UnknownLocaleError):
            continue
    return None


# Rewriting a document.


_ATTRIBUTE = re.compile(r"""(?P<name>[^\s/>=]+)(?:\s*+=\s*+(?P<value>"[^"]*"|'[^']*'|[^\s>]*))?""")


def rewrite(text: str, job: Job) -> str:
    front_matter, text = templates.split_front_matter(text)
    tokens = tokenize(templates.hide(text, templates.IN_HTML), first_line=front_matter.count("\n") + 1)
    tokens = [_with_output_metadata(token, job.target_language) for token in tokens]
    parts = rewrite_tokens(tokens, job, OpenElements())
    if tokens[-1].kind == "unclosed":
        job.leave(tokens[-1].line, "a tag or a comment is never closed, and takes the rest of the page")
    is_ascii = all(templates.reveal(part).isascii() for part in parts)
    if text.isascii() and not is_ascii and not any(map(_names_encoding, tokens)):
        # The page did not need to name its encoding before.
        starts = [index for index, token in enumerate(tokens) if _is_page_start(token)]
        if starts:
            parts[starts[-1]] += '<meta charset="utf-8"/>'
    return front_matter + templates.reveal("".join(parts))


def _is_page_start(token: HtmlToken) -> bool:
    return token.kind != "text" and bool(_PAGE_START.match(token.source))


def rewrite_tokens(tokens: list[HtmlToken], job: Job, elements: OpenElements) -> list[str]:
    """What replaces each token of any stretch of HTML. A translated passage replaces the first of its own."""
    parts: list[str] = []
    outlines: list[str] = []
    for is_border, group in itertools.groupby(tokens, _ends_passage):
        run, pieces = list(group), []
        for token in run:
            pieces.append(to_piece(token, job, elements))
            outlines.append(_outline(token) if elements.translates else "<>")
        parts += map(_hidden, pieces) if is_border else _rewrite_passage(run, pieces, job)
    _refuse_blocks(tokens, outlines, job)
    _keep_submitted_values(tokens, parts, job)
    _keep_apart(tokens, parts)
    return parts


def _outline(token: HtmlToken) -> str:
    if token.name or token.kind == "unclosed":
        return "<>"
    return "" if token.kind == "mark" else templates.outline(token.source)


def _refuse_blocks(tokens: list[HtmlToken], outlines: list[str], job: Job) -> None:
    text = "".join(outlines)
    if (start := templates.find_block(text)) is not None:
        offsets = [0, *itertools.accumulate(map(len, outlines))]
        index = bisect.bisect(offsets, start) - 1
        raise job.refusal(
            tokens[index].line + text.count("\n", offsets[index], start),
            "this is a block of Razor or Angular, whose code cannot be told from text. Translate the "
            "XLIFF file of `ng extract-i18n`, or the .resx resources through `resx2po`. If it is an "
            "example within prose, put it in <code>",
        )


def _keep_apart(tokens: list[HtmlToken], parts: list[str]) -> None:
    """A translation must not run into a tag such as `@else` that stands before, within or after it."""
    for index, part in enumerate(parts):
        if part and part != tokens[index].source:
            following = next((parts[later] for later in range(index + 1, len(parts)) if parts[later]), "")
            parts[index] = templates.spaced(parts[index - 1] if index else "", part, following)


def to_piece(token: HtmlToken, job: Job, elements: OpenElements) -> Piece:
    """Text that is to be translated, or a code. The attributes of a tag are translated here."""
    match token.kind:
        case "text":
            return html.unescape(token.source) if elements.translates else Code(token.source, "word")
        case "word" | "break" | "mark":
            if elements.translates:
                _report_prose_in_tags(token.source, token.line, job)
            return Code(templates.reveal(token.source), token.kind, element=token.source)
        case "unclosed":
            return Code(token.source, "break")
        case "end":
            elements.leave(token)
            return Code(token.source, "end", token.name)
    tag = _rewrite_attributes(token, job) if elements.enter(token) else token.source
    if token.kind == "start":
        return Code(tag, "start", token.name)
    if token.name in BREAK_ELEMENTS:
        return Code(tag, "break")
    return Code(tag, "word" if token.name in WORD_ELEMENTS else "mark")


def _report_prose_in_tags(source: str, line: int, job: Job) -> None:
    for _ in filter(templates.holds_prose, re.findall(templates.HIDDEN, source)):
        job.leave(line, "words within braces, or after @ or #, may be code")


def _ends_passage(token: HtmlToken) -> bool:
    return token.name in BLOCK_ELEMENTS or token.kind == "break" or _is_page_start(token)


def _rewrite_passage(tokens: list[HtmlToken], pieces: list[Piece], job: Job) -> list[str]:
    first = next((token for token in tokens if token.kind == "text" and token.source.strip()), tokens[0])
    line = first.line + first.source.removesuffix(first.source.lstrip()).count("\n")
    sources = list(zip(tokens, pieces, strict=True))
    texts = [token.source for token, piece in sources if isinstance(piece, str)]
    translation = None if _has_stray_code(texts, line, job) else job.translate(pieces, line, is_wrapped=True)
    if translation is None or translation == joined(pieces):
        return [token.source if isinstance(piece, str) else _hidden(piece) for token, piece in sources]
    # Angular needs every `@` as an entity, and other pages hide their addresses with it.
    escapes_at = any("&#64;" in text for text in texts)
    return [_write(translation, quote=False, escapes_at=escapes_at), *[""] * (len(tokens) - 1)]


def _has_stray_code(sources: list[str], line: int, job: Job) -> bool:
    has_code = any(map(templates.STRAY_CODE.search, sources))
    if has_code and any(character.isalpha() for source in sources for character in source):
        job.leave(line, "a bracket has no partner, so this may be code")
    return has_code


def _rewrite_attributes(tag: HtmlToken, job: Job) -> str:
    def rewritten(attribute: re.Match[str]) -> str:
        if attribute["name"].lower() not in TEXT_ATTRIBUTES or not attribute["value"]:
            return attribute[0]
        value = attribute["value"][1:-1] if _quote(attribute) else attribute["value"]
        if re.search("[{}]", value) and _has_stray_code([value], tag.line, job):
            return attribute[0]
        _report_prose_in_tags(value, tag.line, job)
        pieces = list(_unescaped(templates.split(value)))
        translation = job.translate(pieces, tag.line, is_wrapped=True)
        if translation is None or translation == pieces:
            return attribute[0]
        return _with_value(attribute, _write(translation, quote=True))

    return _ATTRIBUTE.sub(rewritten, tag.source)


def _keep_submitted_values(tokens: list[HtmlToken], parts: list[str], job: Job) -> None:
    """An `<option>` without a value submits its text. So where that has changed, it becomes the value."""
    blocks = [index for index, token in enumerate(tokens) if token.name in BLOCK_ELEMENTS]
    for start, end in itertools.pairwise([*blocks, len(tokens)]):
        tag, content = tokens[start], tokens[start + 1 : end]
        if (tag.kind, tag.name) != ("start", "option") or "value" in tag.attributes:
            continue
        sources = [token.source for token in content]
        if parts[start + 1 : end] == sources:
            continue
        if any(token.kind == "break" for token in content):  # Half a statement cannot be copied.
            parts[start + 1 : end] = sources
            job.leave(tag.line, "the option has a statement and no value", was_translated=True)
            continue
        words = (
            Code(token.source, "word") if token.kind == "word" else re.sub("[ \t\n\f]+", " ", token.source)
            for token in content
            if token.kind in ("text", "word")
        )
        parts[start] = f'{parts[start][:-1]} value="{_write(_unescaped(words), quote=True).strip(" ")}">'


def _unescaped(pieces: Iterable[Piece]) -> Iterator[Piece]:
    return (html.unescape(piece) if isinstance(piece, str) else piece for piece in pieces)


def _write(pieces: Iterable[Piece], quote: bool, escapes_at: bool = False) -> str:
    """Spell a passage so that its text can start neither a tag of HTML nor one of a template."""

    def escaped(text: str) -> str:
        text = templates.STRAY_CODE.sub(lambda sign: f"&#{ord(sign[0])};", html.escape(text, quote))
        return text.replace("@", "&#64;") if escapes_at else text

    return "".join(escaped(piece) if isinstance(piece, str) else _hidden(piece) for piece in pieces)


def _hidden(piece: Piece) -> str:
    return piece if isinstance(piece, str) else piece.element or piece.spelling


def _quote(attribute: re.Match[str]) -> str:
    return attribute["value"][0] if attribute["value"].startswith(("'", '"')) else ""


def _with_value(attribute: re.Match[str], value: str) -> str:
    """An attribute with another value, in the quotation marks that it had. A language's code needs none."""
    is_code = attribute["name"].lower() not in TEXT_ATTRIBUTES
    quote = _quote(attribute) or ("" if is_code and re.fullmatch(r"[\w-]+", value) else '"')
    return f"{attribute['name']}={quote}{value}{quote}"
