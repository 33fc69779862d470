"""Markdown. Each paragraph, heading and cell is replaced within the source, so that the structure stays."""

import itertools
import re
from typing import Any

from markdown_it.token import Token

from keras_transformer.documents.html_page import rewrite_fragment
from keras_transformer.documents.html_tokens import OpenElements
from keras_transformer.documents.job import Job
from keras_transformer.documents.markdown_inline import Inline
from keras_transformer.documents.markdown_parser import PARSER

_FRONT_MATTER = re.compile(
    r"(?:---[ \t]*\n(?:\n+(?=[\w-]+:\s)|(?!\n)).*?^(?:---|\.\.\.)|\+\+\+[ \t]*\n.*?^\+\+\+)[ \t]*$",
    re.S | re.M,
)


def rewrite(text: str, job: Job) -> str:
    front_matter = match[0] if (match := _FRONT_MATTER.match(text)) else ""
    environment: dict[str, Any] = {}
    tokens = PARSER.parse("\n" * front_matter.count("\n") + text.removeprefix(front_matter), environment)
    line_starts = [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]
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
            inline = Inline(job, environment.get("references", {}), first_line + 1, is_block)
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
    while (
        lines[0] not in text[line_starts[0] : line_starts[1]]
    ):  # The parser drops a line of no-break spaces.
        line_starts = line_starts[1:]
    starts = [text.index(line, max(position, start)) for line, start in zip(lines, line_starts, strict=False)]
    margin = text[line_starts[1] : starts[1]] if len(lines) > 1 else ""
    return starts[0], starts[-1] + len(lines[-1]), margin
