"""The parser of Markdown as sites write it: CommonMark, and the extensions of GitHub, MkDocs and their kin.

It reads text whose template tags are hidden (`templates.py`). Syntax that holds no prose becomes a token of
the type "kept". The parser only tells prose from the rest, and nothing is ever rendered with it.

Each pattern that looks for a closing delimiter stops at the next opening one, so the time is linear.
"""

import re
from collections import ChainMap
from collections.abc import Callable

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.common.utils import normalizeReference
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.footnote import footnote_plugin

from keras_transformer.formats import templates
from keras_transformer.formats.html import tokenize
from keras_transformer.formats.passages import MAX_DEPTH, Code, NestedTooDeeply
from keras_transformer.markup import CODE_ELEMENTS, any_of

# Blocks.

_FILLED_LINES = r"(?:\n[ \t]*+[^\n]++)*+"
_FORMULA = r"(?: (?!```|\n[ \t]*\n) [^$] | \$(?!\$) )"
_KEPT_LINES = re.compile(
    rf"""(?:
      :::[ ]\S+ (?=\n\s*+(?:options|handler):) {_FILLED_LINES}    # A reference for mkdocstrings.
    | ::: .* (?:\n[ \t]*+:[\w-]+:(?:[ ].*)?$)*+                   # A container's border, with MyST's options.
    | /{{3,}} (?: [ ]*[\w-]+ [ ]* (?:\|.*)? (?:\n[ ]{{4,}}[\w-]+:.*)*+ )?  # PyMdown's border and options.
    | -+8<-+ (?: [ ].* | {_FILLED_LINES} )                        # Files to include.
    | \{{[!*].*[!*]\}} | <<<[ ].* | \[!(?i:include|code).*\] | @\[\w+\]\(.*\)
    | \([\w.:-]+\)=                                               # A label of MyST.
    | \\begin\{{(?P<environment>\w+)\}} .* (?: \n (?![ \t]*\\end\{{(?P=environment)\}}) .+ ){{0,200}}+
      \n [ \t]*\\end\{{(?P=environment)\}}
    | \[![A-Za-z]+\].* | \[TOC\] | \[\[_?(?i:toc)_?\]\]           # An alert's kind, and a table of contents.
    | \{{:.*\}}                                                   # Kramdown's attributes of a block.
    | import[ ] (?: .*[ ]from[ ] | [\w, ]*+\{{[\w\s,]*+\}}[ ]from[ ] )? ['"][^'"\n]*['"];?    # MDX.
    | export[ ] (?: (?:const|let|var)[ ]\w+[ ]= | (?:default[ ])?function[ ]\w*\( ) .* {_FILLED_LINES}
    | (?P<formula> \$\$ (?: [ \t]*\n (?:{_FORMULA}|\n)*+ | {_FORMULA}*+ ) \$\$ (?:[ ]*[({{][^\s]*[)}}])? )
    | \\\[ [ \t]*\n (?: [^\\`] | \\[^\[\]] )*+ \\\]
    | (?P<template> (?:{templates.HIDDEN}[ \t]*+)++ )
    | (?P<html> <[a-z]++(?=[^<>\n]*[ ]markdown\b)[^<>\n]*+> )      # An element whose content is Markdown.
    )[ \t]*+$""",
    re.VERBOSE | re.MULTILINE,
)
_PRE = re.compile(r"<(/?)pre\b", re.IGNORECASE)
# After a blank line, a tag goes on with an attribute or with its end. Anything else shows that it was none.
_REST_OF_TAG = re.compile(r"[\s>]*+(?:[\w:@.-]++\s++)*+[^\s<>=`]++=|\s*+/?>")
_FORMULA_CHARACTERS = 10_000  # How far back the start of a formula within a paragraph is looked for.
# The first line of an admonition or a tab, such as `!!! warning "Title"` or `=== "Title"`.
_BOX = re.compile(r'(?:(?:!!!|\?\?\?\+?) ?\w[\w -]*+|===[!+]{0,2} +(?="))(?:"(?P<title>.*)")?[ \t]*+')


def _parse_kept_lines(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    start = state.bMarks[line] + state.tShift[line]
    match = _KEPT_LINES.match(state.src, start)
    if not match or state.is_code_block(line) or (silent and not _interrupts(match, state)):
        return False
    if not silent:
        state.line = min(line + match[0].count("\n") + 1, end_line)
        token = state.push("html_block" if match["html"] else "kept", "", 0)
        token.content, token.map = match[0], [line, state.line]
    return True


def _interrupts(match: re.Match[str], state: StateBlock) -> bool:
    """Whether kept lines end the block before them, which starts at `state.line`."""
    if match["formula"]:  # Its first `$$` might close a formula that started within the paragraph.
        start = max(state.bMarks[state.line], match.start() - _FORMULA_CHARACTERS)
        return state.src.count("$$", start, match.start()) % 2 == 0
    if match["template"]:  # A loop may run over a table's rows, and a value is a word of its sentence.
        roles = {piece.role for piece in templates.split(match[0]) if isinstance(piece, Code)}
        return state.parentType != "table" and roles != {"word"}
    return True


def _parse_box(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """An admonition or a tab. Its content is indented by four spaces, and is not code for that."""
    match = _BOX.fullmatch(state.src, state.bMarks[line] + state.tShift[line], state.eMarks[line])
    if not match or state.is_code_block(line):
        return False
    if not silent:
        indent, end = state.sCount[line] + 4, line + 1
        while end < end_line and (state.isEmpty(end) or state.sCount[end] >= indent):
            end += 1
        state.push("box_open", "div", 1)
        title = state.push("inline", "", 0)
        title.content, title.map = match["title"] or "", [line, line + 1]
        outer = state.blkIndent, state.lineMax
        state.blkIndent, state.lineMax = indent, end
        state.md.block.tokenize(state, line + 1, end)
        state.blkIndent, state.lineMax = outer
        state.line = end
        state.push("box_close", "div", -1)
    return True


def _parse_html(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """The library's rule, but no blank line ends a tag, a comment, a script, a style or a `<pre>`."""
    found = rules_block.html_block(state, line, end_line, silent)
    if silent or not found:
        return found

    def is_within(number: int) -> bool:
        return number < end_line and (state.isEmpty(number) or state.sCount[number] >= state.blkIndent)

    token = state.tokens[-1]
    rest = token.content
    while is_within(state.line) and (closer := _awaited_closer(rest, state)):
        last = state.line
        while is_within(last + 1) and closer not in state.getLines(last, last + 1, 0, False).lower():
            last += 1
        state.line = last + 1
        while is_within(state.line) and not state.isEmpty(state.line):
            state.line += 1
        rest = state.getLines(last, state.line, state.blkIndent, True).lower().partition(closer)[2]
    token.content, token.map = state.getLines(line, state.line, state.blkIndent, True), [line, state.line]
    return True


def _awaited_closer(html: str, state: StateBlock) -> str | None:
    """What must follow this HTML, which ends before `state.line`. A `<pre>` may lack its end by mistake."""
    tags = [token for token in tokenize(html) if token.name or token.kind == "unclosed"]
    for last in tags[-1:]:
        if last.source.startswith("<!--"):
            return "-->"
        if last.kind == "unclosed":
            is_in_value = last.source.count('"') % 2
            return ">" if is_in_value or _REST_OF_TAG.match(state.src, state.bMarks[state.line]) else None
        if last.kind == "start" and last.name in ("script", "style"):
            return f"</{last.name}"
    if [tag.kind for tag in tags if tag.name == "pre"][-1:] != ["start"]:
        return None
    following = _PRE.search(state.src, state.bMarks[state.line])
    return "</pre" if following and following[1] else None


# The text within a block.

_InlineRule = Callable[[StateInline, bool], bool]

_ATTRIBUTES = re.compile(r"\{:? *+(?:[.#]|[\w-]+=)[^{}\n]*\}")  # Such as `{ width=300 }` after an image.
# Each group is named for the role of its code.
_KEPT = re.compile(
    rf"""
    (?P<break> (?:\A|\n) (?: \*\[[^\]\n]+\]:[ ] | :[ ] )          # An abbreviation or a definition starts.
      | \A\[[ xX]\][ ] | \n(?=\|) )                               # A task, or a row of a table with no head.
  | (?P<mark> \[\^[^\[\]\s]+\] | (?-x:{_ATTRIBUTES.pattern}) )    # A footnote's number, and attributes.
  | (?P<word> <[A-Za-z][\w+.-]+:[^\s<>]*> | <[^\s<>@]+@[^\s<>]+>  # An autolink.
      | <(?P<element>{any_of(CODE_ELEMENTS)})>[^<`]*</(?P=element)>
      | \$\$[^$]+\$\$ | \$(?!\s)[^$\n]+(?<!\s)\$(?!\d)            # Mathematics.
      | \\\( (?:[^\\]|\\[^()])++ \\\)
      | \\\[ (?=[^\[\]]*?(?:[=^+]|\w_[\w{{]|\\[A-Za-z])) (?:[^\\\[\]]|\\[^\[\]]|\[[^\[\]]*\])++ \\\]
      | \[\[[^\[\]\n]+\]\](?![(\[]) | \[-?@[^\[\]\n]+\](?![(\[])  # A wiki link, and a citation.
      | \{{[\w:-]+\}}`[^`]+`                                      # A role of MyST.
      | (?<!\w):[a-z][\w+-]*:(?!\w) | \+\+\w+(?:[+-]\w+)*+\+\+ )  # An emoji's name, and keys.
    """,
    re.VERBOSE,
)
# MkDocs resolves `[text][package.name]` and ``[`name`][]`` across pages, with no definition.
_CROSS_REFERENCE = re.compile(r"(?<![\w\]])\[(?:[^\[\]]+\]\[([\w.-]+)|(`[^`\[\]]+`)\]\[)\](?![(\[])")
MAX_IMAGE_DEPTH = 20


def _parse_kept_syntax(state: StateInline, silent: bool) -> bool:
    # The parser looks ahead silently for the bracket that ends a link's text.
    match = not silent and _KEPT.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    token = state.push("kept", "", 0)
    token.content, token.info = match[0], str(match.lastgroup)
    state.pos = match.end()
    return True


def _parse_code(state: StateInline, silent: bool) -> bool:
    """The library's rule for code, whose token is kept as the source spells it."""
    start, count = state.pos, len(state.tokens)
    found = rules_inline.backtick(state, silent)
    if len(state.tokens) > count:
        token = state.tokens[-1]
        token.type, token.content, token.info = "kept", state.src[start : state.pos], "word"
    return found


def _parse_link(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] != "[":
        return False
    _require_room_for_bracket(state)
    match = _CROSS_REFERENCE.match(state.src, state.pos, state.posMax)
    references = {normalizeReference(match[1] or match[2]): {"href": "", "title": ""}} if match else None
    return _parse_with_target(rules_inline.link, state, silent, references and {"references": references})


def _parse_image(state: StateInline, silent: bool) -> bool:
    if not state.src.startswith("![", state.pos):
        return False
    _require_room_for_bracket(state)
    # The library parses an image's text again for each image around it.
    depth = state.env.get("image_depth", 0) + 1
    if depth > MAX_IMAGE_DEPTH:
        raise NestedTooDeeply(f"images are nested too deeply, in over {MAX_IMAGE_DEPTH} levels")
    return _parse_with_target(rules_inline.image, state, silent, {"image_depth": depth})


def _require_room_for_bracket(state: StateInline) -> None:
    """The library looks ahead from each bracket through all those within it, one level deeper for each."""
    if state.level >= MAX_DEPTH - 1:
        raise NestedTooDeeply(f"brackets are nested too deeply, in {MAX_DEPTH} levels or more")


def _parse_with_target(rule: _InlineRule, state: StateInline, silent: bool, settings: dict | None) -> bool:
    """Run the rule for links or images with more settings, and store what follows their text as "target"."""
    start, environment = state.pos, state.env
    state.env = ChainMap(settings, environment) if settings and not silent else environment
    found = rule(state, silent)
    state.env = environment
    if found and not silent:
        bracket = state.src.index("[", start)
        text_end = state.md.helpers.parseLinkLabel(state, bracket)
        text, target = state.src[bracket + 1 : text_end], state.src[text_end : state.pos]
        if target in ("]", "][]") and not re.fullmatch("`[^`]+`", text):
            target = f"][{text}]"  # The text is also the name of the reference, and is about to change.
        if attributes := _ATTRIBUTES.match(state.src, state.pos, state.posMax):
            target, state.pos = target + attributes[0], attributes.end()
        state.tokens[-1].meta["target"] = target.replace("\n", " ")
    return found


class _MarkdownParser(MarkdownIt):
    """Takes a link of any scheme for a link, since some renderer will."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url


def _make_parser() -> MarkdownIt:
    parser = _MarkdownParser("commonmark", {"maxNesting": MAX_DEPTH}).enable(["table", "strikethrough"])
    parser.use(amsmath_plugin).use(deflist_plugin).use(footnote_plugin, inline=False, move_to_end=False)
    # `parse` finds only the blocks. The text of each is parsed when it is rewritten.
    parser.disable(["footnote_ref", "inline"])
    for name, rule in (("kept_lines", _parse_kept_lines), ("box", _parse_box)):
        parser.block.ruler.before("table", name, rule, {"alt": ["paragraph", "reference", "blockquote"]})
    parser.block.ruler.at("html_block", _parse_html, {"alt": ["paragraph", "reference", "blockquote"]})
    parser.inline.ruler.before("text", "kept", _parse_kept_syntax)
    parser.inline.ruler.at("backticks", _parse_code)
    parser.inline.ruler.at("link", _parse_link)
    parser.inline.ruler.at("image", _parse_image)
    return parser


PARSER = _make_parser()
