"""A parser of CommonMark with GitHub's tables, whose tokens keep what is needed to write them again."""

import re
from collections.abc import Callable

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline

Rule = Callable[[StateInline, bool], bool]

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


def _kept(state: StateInline, silent: bool) -> bool:
    match = _KEPT.match(state.src, state.pos, state.posMax)
    if not match or silent:  # The parser looks ahead silently for the bracket that ends a link's text.
        return False
    token = state.push("kept", "", 0)
    token.content, token.info = match[0], str(match.lastgroup)
    state.pos = match.end()
    return True


def _keeping_target(rule: Rule) -> Rule:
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
PARSER.inline.ruler.before("text", "kept", _kept)
PARSER.inline.ruler.at("link", _keeping_target(rules_inline.link))
PARSER.inline.ruler.at("image", _keeping_target(rules_inline.image))
