"""gettext catalogs. Empty translations are filled and marked fuzzy, and all other lines stay as they are."""

import re
from collections.abc import Callable

import polib
from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from keras_transformer.data.readers.gettext_catalog import parse_catalog, plural_form
from keras_transformer.documents.job import Job
from keras_transformer.documents.pieces import spelled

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
        translation = _fill(
            entries[0], _plural_sources(entries[0], form, int(count[1]) if count else 2), job, line
        )
        if translation is None:
            return match[0]
        return (
            (match["comments"] if entries[0].fuzzy else _fuzzy(match["comments"]))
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
    """What each of the language's forms translates. Only a form that is special to one thing is singular."""
    singular = form(1) if form and form(1) != form(5) else None
    # Russian's singular also serves for 21, so it cannot translate "One file", which has no number.
    lacks_number = len(_PLACEHOLDER.findall(entry.msgid)) < len(_PLACEHOLDER.findall(entry.msgid_plural))
    if form and form(21) == singular and lacks_number:
        singular = None
    return [entry.msgid if index == singular else entry.msgid_plural for index in range(count)]


def _fill(entry: polib.POEntry, plural_sources: list[str], job: Job, line: int) -> str | None:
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


def _fuzzy(comments: str) -> str:
    marked, found = re.subn(r"^#,", "#, fuzzy,", comments, count=1, flags=re.MULTILINE)
    return marked if found else f"{comments}#, fuzzy\n"
