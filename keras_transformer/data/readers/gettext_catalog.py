"""gettext catalogs: parsing one, and reading its messages and their translations as a corpus."""

import gettext
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import polib

from keras_transformer.data.readers.languages import is_same_language
from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.data.readers.text import read_text
from keras_transformer.errors import InputError

_UNCLOSED_STRING = re.compile(r'^[ \t]*(?:msg\S+[ \t]+)?"(?:[^"\\\n]|\\.)*\\?$', re.MULTILINE)
# The first group has the escapes that polib does not know: bytes by their number, and the bell.
_ESCAPE = re.compile(r"((?:\\(?:[0-3]?[0-7]{1,2}|x[\da-fA-F]{2}|a))+)|\\.")


class GettextCatalog:
    """The pairs of a `.po` file, which is read whole. Fuzzy and obsolete entries are left out."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        catalog = parse_catalog("".join(read_text(path, options.encoding)), path)
        entries = [entry for entry in catalog if not entry.obsolete]
        if fuzzy := sum(entry.fuzzy for entry in entries):
            notice_once(f"{path}: fuzzy entries are left out, since nobody has checked them: {fuzzy:,}.")
        form = plural_form(catalog.metadata.get("Plural-Forms", ""), path)
        forms = (form(1), form(5)) if form else (0, 1)
        self._pairs = [pair for entry in entries if not entry.fuzzy for pair in _pairs(entry, *forms)]
        if _is_reversed(catalog.metadata.get("Language"), options, path):
            self._pairs = [(target, source) for source, target in self._pairs]

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._pairs)


class _Source(str):
    """Text that polib splits only at line feeds, and not at the U+2028 or the form feed within a string."""

    def splitlines(self, keepends: bool = False) -> list[str]:
        return self.split("\n")


def parse_catalog(text: str, name: object) -> polib.POFile:
    if unclosed := _UNCLOSED_STRING.search(text):  # polib would silently drop its last character.
        number = text.count("\n", 0, unclosed.start()) + 1
        raise InputError(f"{name}, line {number}: the string lacks its closing quotation mark.")
    try:
        # polib takes a string for a path if there is such a file, and no path ends in a line feed.
        return polib.pofile(_Source(_ESCAPE.sub(_resolve, text) + "\n"), encoding="utf-8")
    except OSError as error:
        line = re.search(r"line \d+", str(error))
        raise InputError(f"{name}, {line[0] if line else 'line 1'}: this is not valid gettext.") from None


def plural_form(plural_forms: str, name: object) -> Callable[[int], int] | None:
    """The header's function from a count to the index of its translation. A template has none."""
    formula = re.search(r"\bplural\s*=([^;]+)", plural_forms)
    if not formula or formula[1] == "EXPRESSION":
        return None
    try:
        form = gettext.c2py(formula[1])
        form(1), form(5)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{name}: the header's Plural-Forms has no valid formula.") from None
    return form


def _resolve(escape: re.Match[str]) -> str:
    if not escape[1]:
        return escape[0]
    content = escape[1].encode().decode("unicode_escape").encode("latin-1")
    return polib.escape(content.decode(errors="replace"))


def _pairs(entry: polib.POEntry, singular: int, plural: int) -> list[Pair]:
    if not entry.msgid_plural:
        return [(entry.msgid, entry.msgstr)]
    forms = entry.msgstr_plural
    return [(entry.msgid, forms.get(singular, "")), (entry.msgid_plural, forms.get(plural, ""))]


def _is_reversed(language: str | None, options: ReadOptions, path: Path) -> bool:
    """Whether to swap the sides. The header names only the language of the translations."""
    source, target = options.source_language, options.target_language
    if not language or (target and is_same_language(target, language)):
        return False
    if source and is_same_language(source, language):
        return True
    if target:
        raise InputError(
            f"{path} holds translations into {language!r}, not {target!r}. To read it the other way round, "
            f"give --source-language {language}."
        )
    return False
