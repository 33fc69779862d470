"""The text of a TMX or XLIFF segment. Codes for formatting are dropped, and those for content are kept."""

import html
import re
from collections.abc import Iterator

from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.xml_parsing import Element, contents, local_name

# These hold the markup of the original document. Other elements, such as `<hi>` and `<g>`, hold text.
PLACEHOLDERS = {"ph", "x"}
CODES = {*PLACEHOLDERS, "bpt", "ept", "it", "ut", "bx", "ex", "sc", "ec", "sm", "em", "cp"}
# Codes that separate words, and so become a space: breaks, blocks and tabs in HTML, office XML and RTF.
_BREAK = re.compile(
    r"</?(?:\w+:)?(?:br|cr|hr|p|div|li|t[dhr]|h[1-6]|tab|lb|line-break)(?![\w-])"
    r"|\\(?:par|line|tab|cell|[nrt])(?![a-z])|&nbsp;|\A\s+\Z",
    re.IGNORECASE,
)
_BREAK_TYPES = {"lb", "pb", "cb", "xlf:lb", "xlf:pb"}  # Line, page and column breaks.
_FORMATTING = re.compile(r"<[^<>]*>|\{?\\[a-z*].*", re.DOTALL)  # A tag, or RTF.
# While a segment is collected, NUL stands for a break, since XML text never has one.
_BREAKS = re.compile(" ?\0[\0 ]*")


def segment_text(segment: Element, name: object) -> str:
    text = "".join(_texts(segment, name))
    return _BREAKS.sub(" ", text) if "\0" in text else text


def code_text(code: Element) -> str:
    """What a code adds to its sentence: `{name}` for a variable, and nothing for formatting."""
    if local_name(code) == "cp":  # XLIFF 2 spells control characters so.
        return " "
    is_placeholder = local_name(code) in PLACEHOLDERS
    return html.unescape(_FORMATTING.sub("", _original(code))) if is_placeholder else ""


def _texts(element: Element, name: object) -> Iterator[str]:
    for part in contents(element, name):
        if isinstance(part, str):
            yield part
        elif local_name(part) not in CODES:
            yield from _texts(part, name)
        elif is_break(part):
            # Tools merge neighbouring codes, as in `{name}<br/>`.
            yield f"\0{code_text(part).strip()}\0" if _BREAK.search(_original(part)) else "\0"
        else:
            if local_name(part) in PLACEHOLDERS and not _original(part):
                notice_once(f"{name}: codes that do not say what they stand for are left out of its pairs.")
            yield code_text(part)


def is_break(code: Element) -> bool:
    types = map(code.get, ("type", "ctype", "subType"))
    return not _BREAK_TYPES.isdisjoint(types) or bool(_BREAK.search(_original(code)))


def _original(code: Element) -> str:
    """What stood in the original document, from wherever this version of the format keeps it."""
    if reference := code.get("dataRef"):
        for unit in code.iterancestors("{*}unit"):
            for data in unit.iterfind("{*}originalData/{*}data"):
                if data.get("id") == reference:
                    return data.text or ""
    return "".join(code.itertext()) or code.get("equiv-text") or code.get("disp") or code.get("equiv", "")
