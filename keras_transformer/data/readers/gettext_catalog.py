"""gettext catalogs: each message with its translation."""

import gettext
import re
from collections.abc import Iterator
from pathlib import Path

import polib

from keras_transformer.data.readers.languages import is_same_language
from keras_transformer.data.readers.notices import notice_once
from keras_transformer.data.readers.options import Pair, ReadOptions
from keras_transformer.data.readers.text import read_text
from keras_transformer.errors import InputError

_UNCLOSED_STRING = re.compile(r'^[ \t]*(?:msg\S+[ \t]+)?"(?:[^"\\\n]|\\.)*\\?$', re.MULTILINE)


class GettextCatalog:
    """The pairs of a `.po` file, which is read whole. Fuzzy and obsolete entries are left out."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        text = "".join(read_text(path, options.encoding))
        if unclosed := _UNCLOSED_STRING.search(text):  # polib would silently drop its last character.
            number = text.count("\n", 0, unclosed.start()) + 1
            raise InputError(f"{path}, line {number}: the string lacks its closing quotation mark.")
        try:
            # polib takes a string for a path if there is such a file, and no path ends in a line feed.
            catalog = polib.pofile(text + "\n")
        except OSError as error:
            line = re.search(r"line \d+", str(error))
            raise InputError(f"{path}, {line[0] if line else 'line 1'}: this is not valid gettext.") from None
        entries = [entry for entry in catalog if not entry.obsolete]
        if fuzzy := sum(entry.fuzzy for entry in entries):
            notice_once(f"{path}: fuzzy entries are left out, since nobody has checked them: {fuzzy:,}.")
        forms = _plural_forms(catalog, path)
        self._pairs = [pair for entry in entries if not entry.fuzzy for pair in _pairs(entry, *forms)]
        if _is_reversed(catalog.metadata.get("Language"), options, path):
            self._pairs = [(target, source) for source, target in self._pairs]

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._pairs)


def _pairs(entry: polib.POEntry, singular: int, plural: int) -> list[Pair]:
    if not entry.msgid_plural:
        return [(entry.msgid, entry.msgstr)]
    forms = entry.msgstr_plural
    return [(entry.msgid, forms.get(singular, "")), (entry.msgid_plural, forms.get(plural, ""))]


def _plural_forms(catalog: polib.POFile, path: Path) -> tuple[int, int]:
    """The indices of the translations for one thing and for five, which the header's formula gives."""
    formula = re.search(r"\bplural\s*=([^;]+)", catalog.metadata.get("Plural-Forms", ""))
    if not formula or formula[1] == "EXPRESSION":  # A template has not been filled in.
        return 0, 1
    try:
        form = gettext.c2py(formula[1])
        return form(1), form(5)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{path}: the header's Plural-Forms has no valid formula.") from None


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
