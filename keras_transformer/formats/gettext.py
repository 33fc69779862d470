"""gettext catalogs, as a corpus and as a document. polib parses them."""

import gettext
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import polib
from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import is_same_language
from keras_transformer.formats.passages import Job, spelled
from keras_transformer.formats.reading import Pair, ReadOptions, notice_once
from keras_transformer.formats.text import read_text

_UNCLOSED_STRING = re.compile(r'^[ \t]*(?:msg\S+[ \t]+)?"(?:[^"\\\n]|\\.)*\\?$', re.MULTILINE)
# The first group has the escapes that polib does not know: bytes by their number, and the bell.
_ESCAPE = re.compile(r"((?:\\(?:[0-3]?[0-7]{1,2}|x[\da-fA-F]{2}|a))+)|\\.")


def parse_catalog(text: str, name: object) -> polib.POFile:
    if unclosed := _UNCLOSED_STRING.search(text):  # polib would silently drop its last character.
        number = text.count("\n", 0, unclosed.start()) + 1
        raise InputError(f"{name}, line {number}: the string lacks its closing quotation mark.")
    try:
        # polib takes a string for a path if there is such a file, and no path ends in a line feed.
        return polib.pofile(_LineFeedText(_ESCAPE.sub(_resolve_escape, text) + "\n"), encoding="utf-8")
    except OSError as error:
        line = re.search(r"line \d+", str(error))
        raise InputError(f"{name}, {line[0] if line else 'line 1'}: this is not valid gettext.") from None


class _LineFeedText(str):
    """Text that polib splits only at line feeds, and not at the U+2028 or the form feed within a string."""

    def splitlines(self, keepends: bool = False) -> list[str]:
        return self.split("\n")


def _resolve_escape(escape: re.Match[str]) -> str:
    if not escape[1]:
        return escape[0]
    content = escape[1].encode().decode("unicode_escape").encode("latin-1")
    return polib.escape(content.decode(errors="replace"))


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


# Reading a corpus.


class GettextCatalog:
    """The pairs of a `.po` file, which is read whole. Fuzzy and obsolete entries are left out."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        catalog = parse_catalog("".join(read_text(path, options.encoding)), path)
        entries = [entry for entry in catalog if not entry.obsolete]
        if fuzzy := sum(entry.fuzzy for entry in entries):
            notice_once(f"{path}: fuzzy entries are left out, since nobody has checked them: {fuzzy:,}.")
        form = plural_form(catalog.metadata.get("Plural-Forms", ""), path)
        forms = (form(1), form(5)) if form else (0, 1)
        self._pairs = [pair for entry in entries if not entry.fuzzy for pair in _entry_pairs(entry, *forms)]
        if _is_reversed(catalog.metadata.get("Language"), options, path):
            self._pairs = [(target, source) for source, target in self._pairs]

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._pairs)


def _entry_pairs(entry: polib.POEntry, singular: int, plural: int) -> list[Pair]:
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


# Rewriting a document.


# polib would write every entry anew and lose some of what it read, so entries are edited in place.
_STRINGS = r'(?:\s*"(?:[^"\\\n]|\\.)*")+'
_ENTRY = re.compile(
    r"^(?P<comments>(?:[ \t]*(?:#(?![~|]).*)?\n)*+)"
    rf"(?P<source>(?:#\|.*\n\s*)*(?:[ \t]*msgctxt{_STRINGS}\s*)?[ \t]*msgid{_STRINGS}\s*"
    rf"(?:msgid_plural{_STRINGS}\s*)?)(?:\s*msgstr(?:\[\d+\])?{_STRINGS})+",
    re.MULTILINE,
)
_PLACEHOLDER = re.compile("[%{]")
_ENGLISH_PLURALS = "nplurals=2; plural=(n != 1);"


def rewrite(text: str, job: Job) -> str:
    catalog = parse_catalog(text, job.name)
    header = _completed_header(catalog, job)
    form = plural_form(header.get("Plural-Forms", ""), job.name)
    count = re.search(r"nplurals\s*=\s*(\d\d?)", header.get("Plural-Forms", ""))
    header_text = _translation_lines(msgstr="".join(f"{key}: {value}\n" for key, value in header.items()))
    line, position, has_header = 1, 0, False

    def edited(match: re.Match[str]) -> str:
        nonlocal line, position, has_header
        line += text.count("\n", position, position := match.start("source"))
        entries = parse_catalog(match[0], job.name)
        if not entries:  # polib takes any entry without a message for the header, and keeps that apart.
            if has_header or "msgctxt" in match["source"]:
                return match[0]
            has_header = True
            return (
                match[0] if header == catalog.metadata else match["comments"] + match["source"] + header_text
            )
        translation = _new_translation(
            entries[0], _plural_sources(entries[0], form, int(count[1]) if count else 2), job, line
        )
        if translation is None:
            return match[0]
        return (
            (match["comments"] if entries[0].fuzzy else _with_fuzzy_flag(match["comments"]))
            + match["source"]
            + translation
        )

    result = _ENTRY.sub(edited, text)
    return result if has_header or result == text else f'msgid ""\n{header_text}\n\n{result}'


def _completed_header(catalog: polib.POFile, job: Job) -> dict[str, str]:
    """The header's fields, with the encoding of the output and with what a template leaves open."""
    header = dict(catalog.metadata)
    job.require_target_language(header.get("Language"))
    if not re.search(r"charset=utf-?8", header.get("Content-Type", ""), re.IGNORECASE):
        header["Content-Type"] = "text/plain; charset=UTF-8"
    if job.target_language and not header.get("Language"):
        header["Language"] = job.target_language.replace("-", "_")
    needs_plurals = "Plural-Forms" in header or any(entry.msgid_plural for entry in catalog)
    if needs_plurals and not plural_form(header.get("Plural-Forms", ""), job.name):
        try:
            header["Plural-Forms"] = get_plural(header.get("Language") or "unknown").plural_forms
        except (UnknownLocaleError, ValueError):
            job.warn(1, "the language's plural forms are unknown, so the header gets those of English.")
            header["Plural-Forms"] = _ENGLISH_PLURALS
    return header


def _plural_sources(entry: polib.POEntry, form: Callable[[int], int] | None, count: int) -> list[str]:
    """The source of each plural form: `msgid` for the language's singular, and `msgid_plural` for others."""
    singular = form(1) if form and form(1) != form(5) else None
    # Russian's singular also serves for 21, so it cannot translate "One file", which has no number.
    lacks_number = len(_PLACEHOLDER.findall(entry.msgid)) < len(_PLACEHOLDER.findall(entry.msgid_plural))
    if form and form(21) == singular and lacks_number:
        singular = None
    return [entry.msgid if index == singular else entry.msgid_plural for index in range(count)]


def _new_translation(entry: polib.POEntry, plural_sources: list[str], job: Job, line: int) -> str | None:
    """The entry's new `msgstr` lines, or None if it is to stay as it is."""
    sources = plural_sources if entry.msgid_plural else [entry.msgid]
    old = entry.msgstr_plural if entry.msgid_plural else {0: entry.msgstr}
    new = {index: text for index, text in old.items() if text} | {
        index: old.get(index) or spelled(job.translate([source], line) or [])
        for index, source in enumerate(sources)
    }
    if not all(new.values()) or all(map(old.get, new)):
        return None
    return _translation_lines(msgstr_plural=new) if entry.msgid_plural else _translation_lines(msgstr=new[0])


def _translation_lines(**translation: object) -> str:
    return str(polib.POEntry(**translation)).removeprefix('msgid ""\n').rstrip("\n")


def _with_fuzzy_flag(comments: str) -> str:
    marked, found = re.subn(r"^#,", "#, fuzzy,", comments, count=1, flags=re.MULTILINE)
    return marked if found else f"{comments}#, fuzzy\n"
