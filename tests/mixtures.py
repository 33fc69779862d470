"""Random mixtures of text, layout, spans and tags, and what every translation of one must hold."""

import random
import re
from typing import NamedTuple
from xml.etree import ElementTree

from toys import WORDS

POSITIONAL = ["%s", "%d", "%.2f", "{}"]
SPANS = [
    *("%(count)d", "%2$s", "{name}", "{0:>4}", "${HOME}", "{{user.name}}", "`ls -l`", "48213", "7,500.25"),
    *("https://example.org/a_b?c=1", "first.last@example.org", "😀", "👨‍👩‍👧", "🇩🇪", "한국어", "[12]"),
]
INDENTS = ["", "", "  ", "\t", "- ", "12. ", "  * ", "(a) ", "> "]
LINE_ENDS = ["\n", "\n\n", "\r\n", " \n", "\n \n"]


class Mixture(NamedTuple):
    text: str
    lines: list[tuple[str, list[str], str]]  # The indentation, the spans and the end of each line.


def mixture(seed):
    generator = random.Random(seed)
    spans = generator.sample([*SPANS, *POSITIONAL], 12)
    tags = iter(range(1000))

    def phrase(used, depth):
        parts = [generator.choice(list(WORDS))]
        for _ in range(generator.randint(0, 4)):
            kind = generator.random()
            if kind < 0.25 and spans:
                used.append(spans.pop())
                parts.append(used[-1])
            elif kind < 0.5 and depth < 3 and seed % 2:
                name = generator.choice(["b", "g", "a"])
                parts.append(
                    f'<{name} id="{next(tags)}" title="a > b. Cat">{phrase(used, depth + 1)}</{name}>'
                )
            elif kind < 0.6 and seed % 2:
                parts.append(f'<x id="{next(tags)}"/>{generator.choice(["", "dog"])}')
            else:
                parts.append(generator.choice([*WORDS, "runs. Dog", "DOG", "cat,"]))
        return " ".join(parts)

    lines, text = [], ""
    for _ in range(generator.randint(1, 3)):
        indent, used, end = generator.choice(INDENTS), [], generator.choice(LINE_ENDS)
        text += indent + phrase(used, 0) + end
        lines.append((indent, used, end))
    return Mixture(text, lines)


def assert_holds(source, translation):
    """The layout is in place, each line has its spans once, and tags have their attributes and parents."""
    pattern = "".join(f"{re.escape(indent)}([^\r\n]*?){re.escape(end)}" for indent, _, end in source.lines)
    match = re.fullmatch(pattern, translation)
    assert match, (source.text, translation)
    for line, (_, spans, _) in zip(match.groups(), source.lines, strict=True):
        assert [line.count(span) for span in spans] == [1] * len(spans), (source.text, translation)
        places = [line.index(span) for span in spans if span in POSITIONAL]
        assert places == sorted(places), (source.text, translation)
    if "<" in source.text:
        assert _tree(translation) == _tree(source.text), (source.text, translation)


def _tree(markup):
    legal = re.sub("[\0-\x1f\ufffe\uffff]", " ", markup)
    parents = ElementTree.fromstring(f"<root>{legal}</root>").iter()
    return sorted(
        (child.tag, sorted(child.attrib.items()), parent.get("id", ""))
        for parent in parents
        for child in parent
    )
