"""gettext catalogs, as a corpus and as a document, which may update an earlier translation of itself.

The entries are parsed here, because each must keep the lines that a person wrote, and gettext's libraries
write them anew. Babel spells the strings that are new.
"""

import functools
import gettext
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural
from babel.messages.pofile import escape, normalize

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import is_same_language, require_language
from keras_transformer.formats.messages import MessageSyntax, menu_key_marker
from keras_transformer.formats.passages import BrokenTranslation, Job, MemoryRecord
from keras_transformer.formats.reading import Pair, ReadOptions, notice_once
from keras_transformer.formats.text import Source, is_encoding, open_file

# The syntax of a catalog.


_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_GAP = r"(?:\s|#~)*+"  # `#~` starts each line of an obsolete entry.
_STRINGS = rf"(?:{_GAP}{_STRING})++"
_COMMENTS = re.compile(r'(?:\s|#(?!~[ \t]*(?:msg|")).*)*+')
_ENTRY = re.compile(
    rf"(?P<source_lines>(?P<obsolete>#~[ \t]*)?(?:msgctxt(?P<context>{_STRINGS}){_GAP})?"
    rf"msgid(?P<source>{_STRINGS})(?:{_GAP}msgid_plural(?P<plural>{_STRINGS}))?)"
    rf"(?P<target_lines>(?:{_GAP}msgstr(?:\[\d\d?\])?{_STRINGS})++)"
)
_TARGET = re.compile(rf"msgstr(?:\[(\d+)\])?({_STRINGS})")
_SOUND_LINE = re.compile(rf"\s*+(?:#.*|(?:msg(?:ctxt|id|id_plural|str(?:\[\d+\])?))?(?:\s*{_STRING})*+\s*)")
_ESCAPES = re.compile(r"""(?:\\(?:[0-3][0-7]{2}|[0-7]{1,2}|x[\da-fA-F]{2}|[abfnrtv"\\]))+""")
_BYTE_ESCAPES = re.compile(r"((?:\\(?:[23][0-7]{2}|x[89a-fA-F][\da-fA-F]))+)|\\.")
_FLAG_LINES = ("#,", "#=")
_PROGRAM_LINES = ("#.", "#:")  # What xgettext copies from the program: its comments, and its line numbers.
_PREVIOUS_LINES = ("#|", "#~|")  # The source that a fuzzy translation was made for.


class Entry(NamedTuple):
    """A message and its translation, both as they are meant and as the file spells them."""

    line: int
    comments: list[str]
    context: str | None
    source: str
    plural: str | None
    targets: dict[int, str]  # One for each plural form.
    source_lines: str
    target_lines: str

    @property
    def key(self) -> tuple[str | None, str]:
        return self.context, self.source

    @property
    def is_obsolete(self) -> bool:
        return self.source_lines.startswith("#~")

    @property
    def flags(self) -> list[str]:
        lines = (line[2:] for line in self.comments if line.startswith(_FLAG_LINES))
        return [flag.strip() for line in lines for flag in line.split(",") if flag.strip()]

    def with_targets(self, targets: dict[int, str]) -> "Entry":
        keyword = "msgstr" if self.plural is None else "msgstr[{}]"
        lines = "".join(f"\n{keyword.format(form)} {normalize(targets[form])}" for form in sorted(targets))
        return self._replace(targets=targets, target_lines=lines)

    def with_fuzzy_flag(self) -> "Entry":
        if "fuzzy" in self.flags:
            return self
        comments = list(self.comments)
        later = (index for index, line in enumerate(comments) if line.startswith(("#,", *_PREVIOUS_LINES)))
        index = next(later, len(comments))
        if index < len(comments) and comments[index].startswith("#,"):
            comments[index] = f"#, fuzzy,{comments[index][2:]}"
        else:
            comments.insert(index, "#, fuzzy")
        return self._replace(comments=comments)

    def with_obsolete_marks(self, is_obsolete: bool) -> "Entry":
        if is_obsolete == self.is_obsolete:
            return self
        old, new = ("#|", "#~|") if is_obsolete else ("#~|", "#|")
        mark = "#~ " if is_obsolete else ""
        return self._replace(
            comments=[
                new + line.removeprefix(old) if line.startswith(old) else line for line in self.comments
            ],
            source_lines=re.sub(r"(?m)^(?:#~[ \t]*)?", mark, self.source_lines),
            target_lines=re.sub(r"\n(?:#~[ \t]*)?", f"\n{mark}", self.target_lines),
        )


class Catalog:
    """The entries of a file. `str` gives the file back, with one blank line between entries."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self.entries: list[Entry] = []
        self.header: Entry | None = None
        if "\\" in text and (encoding := declared_encoding(text.encode())):
            text = _BYTE_ESCAPES.sub(
                lambda match: _unescaped(match, encoding) if match[1] else match[0], text
            )
        position, line = 0, 1
        while True:
            comments = _COMMENTS.match(text, position)
            assert comments
            self.last_comments = [each.lstrip() for each in comments[0].split("\n") if each.strip()]
            line += comments[0].count("\n")
            if comments.end() == len(text):
                break
            if not (match := _ENTRY.match(text, comments.end())):
                raise _syntax_error(text[comments.end() :], name, line)
            entry = _entry(match, line, self.last_comments)
            if entry.key == (None, "") and not entry.is_obsolete and not self.header:
                self.header = entry
            else:
                self.entries.append(entry)
            position, line = match.end(), line + match[0].count("\n")

    def __str__(self) -> str:
        entries = filter(None, [self.header, *self.entries])
        blocks = [[*entry.comments, entry.source_lines + entry.target_lines] for entry in entries]
        return "\n".join("\n".join(lines) + "\n" for lines in [*blocks, self.last_comments] if lines)

    def field(self, name: str) -> str | None:
        """The value of a field of the header."""
        match = re.search(rf"(?im)^{name}:(.*)", self.header.targets.get(0, "") if self.header else "")
        return match[1].strip() if match else None

    def set_field(self, name: str, value: str) -> None:
        if self.field(name) == value:
            return
        header = self.header or Entry(1, [], None, "", None, {}, 'msgid ""', "")
        text, line = header.targets.get(0, ""), f"{name}: {value}\n"
        text, count = re.subn(rf"(?im)^{name}:.*\n?", lambda _: line, text, count=1)
        if not count:
            text += line if text.endswith("\n") or not text else f"\n{line}"
        self.header = header.with_targets({0: text})

    def plural_counts(self) -> list[list[int]] | None:
        """For each plural form, the counts that take it. A template has no rule yet."""
        rule = self.field("Plural-Forms") or ""
        formula, forms = re.search(r"\bplural\s*=([^;]+)", rule), re.search(r"nplurals\s*=\s*(\d\d?)", rule)
        if not formula or formula[1] == "EXPRESSION":
            return None
        try:
            return _counts_by_form(formula[1], int(forms[1]) if forms else 2)
        except (ValueError, ZeroDivisionError, IndexError):
            raise InputError(f"{self.name}: the header's Plural-Forms has no valid formula.") from None


def declared_encoding(content: bytes) -> str | None:
    """The charset of the header, which is the first entry. UTF-8 needs no declaring, so it gives None."""
    first = re.search(rb'(?m)^msgid ""\s*msgstr.*(?:\n".*)*', content)
    charset = re.search(rb"(?i)\bcharset= *(?!utf-?8)([\w:.-]+)", first[0]) if first else None
    return charset[1].decode() if charset and is_encoding(charset[1].decode()) else None


def _entry(match: re.Match[str], line: int, comments: list[str]) -> Entry:
    context, plural = (None if match[name] is None else _value(match[name]) for name in ("context", "plural"))
    targets = {int(index or 0): _value(strings) for index, strings in _TARGET.findall(match["target_lines"])}
    source = _value(match["source"])
    return Entry(
        line, comments, context, source, plural, targets, match["source_lines"], match["target_lines"]
    )


def _value(strings: str) -> str:
    return "".join(_ESCAPES.sub(_unescaped, string[1:-1]) for string in re.findall(_STRING, strings))


def _unescaped(escapes: re.Match[str], encoding: str = "utf-8") -> str:
    """The escapes are those of C, so a number stands for a byte."""
    return escapes[0].encode().decode("unicode_escape").encode("latin-1").decode(encoding, "replace")


def _syntax_error(rest: str, name: str, first_line: int) -> InputError:
    """Blame the first line of an entry that is wrong by itself, or else the entry."""
    for number, line in enumerate(rest.partition("\n\n")[0].split("\n"), first_line):
        if not _SOUND_LINE.fullmatch(line):
            is_unclosed = _SOUND_LINE.fullmatch(f'{line} "')
            reason = (
                "the string lacks its closing quotation mark" if is_unclosed else "this is not valid gettext"
            )
            return InputError(f"{name}, line {number}: {reason}.")
    return InputError(f"{name}, line {first_line}: this is not valid gettext.")


@functools.lru_cache(maxsize=32)
def _counts_by_form(formula: str, forms: int) -> list[list[int]]:
    """Every language's rule repeats itself after 100, apart from a form for the millions."""
    form = gettext.c2py(formula)
    counts: list[list[int]] = [[] for _ in range(forms)]
    for count in (*range(1000), 1_000_000):
        counts[form(count)].append(count)
    return counts


# Reading a corpus, and a memory.


_ENGLISH_PLURALS = "nplurals=2; plural=(n != 1);"
_ENGLISH_COUNTS = [[1], [0, 2]]


class GettextCatalog:
    """The pairs of a `.po` file, which is read whole. Fuzzy and obsolete entries are left out."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        catalog = _read(path, options)
        entries = _checked_entries(catalog)
        if fuzzy := sum(not entry.is_obsolete for entry in catalog.entries) - len(entries):
            notice_once(f"{path}: fuzzy entries are left out, since nobody has checked them: {fuzzy:,}.")
        counts = catalog.plural_counts() or _ENGLISH_COUNTS
        singular = next(form for form, numbers in enumerate(counts) if 1 in numbers)
        plural = max(range(len(counts)), key=lambda form: (form != singular, len(counts[form])))
        self._pairs = [pair for entry in entries for pair in _entry_pairs(entry, singular, plural)]
        if _is_reversed(catalog, options):
            self._pairs = [(target, source) for source, target in self._pairs]

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._pairs)


def read_memory_records(path: Path, options: ReadOptions) -> Iterator[MemoryRecord]:
    """The checked entries, for a memory. As in a compiled catalog, NUL separates plural forms."""
    catalog = _read(path, options)
    for entry in () if _is_reversed(catalog, options) else _checked_entries(catalog):
        if all(entry.targets.values()):
            target = "\0".join(text for _, text in sorted(entry.targets.items()))
            yield MemoryRecord(entry.context, _whole_source(entry), target, "translated")


def _read(path: Path, options: ReadOptions) -> Catalog:
    with open_file(path) as file:
        source = Source.read(file, str(path), options.encoding, declared_encoding, max_bytes=None)
    return Catalog(source.text, source.name)


def _checked_entries(catalog: Catalog) -> list[Entry]:
    return [entry for entry in catalog.entries if not entry.is_obsolete and "fuzzy" not in entry.flags]


def _whole_source(entry: Entry) -> str:
    return entry.source if entry.plural is None else f"{entry.source}\0{entry.plural}"


def _entry_pairs(entry: Entry, singular: int, plural: int) -> list[Pair]:
    if entry.plural is None:
        return [(entry.source, entry.targets.get(0, ""))]
    return [(entry.source, entry.targets.get(singular, "")), (entry.plural, entry.targets.get(plural, ""))]


def _is_reversed(catalog: Catalog, options: ReadOptions) -> bool:
    """Whether to swap the sides. The header names only the language of the translations."""
    language, source, target = catalog.field("Language"), options.source_language, options.target_language
    if not language or (target and is_same_language(target, language)):
        return False
    if source and is_same_language(source, language):
        return True
    if target:
        raise InputError(
            f"{catalog.name} holds translations into {language!r}, not {target!r}. To read it the other way "
            f"round, give --source-language {language}."
        )
    return False


# Rewriting a document.


_PLACEHOLDER = re.compile("[%{]")


def rewrite(text: str, job: Job) -> str:
    return _filled(Catalog(text, job.name), job)


def update(text: str, job: Job, existing: Source) -> str:
    """Bring an existing translation up to date with its template, and fill what is then empty."""
    template, catalog = Catalog(text, job.name), Catalog(existing.text, existing.name)
    job.require_target_language(template.field("Language"))
    require_language(
        catalog.name, catalog.field("Language"), job.target_language or template.field("Language")
    )
    _merge(template, catalog)
    return _filled(catalog, job)


def _filled(catalog: Catalog, job: Job) -> str:
    _complete_header(catalog, job)
    counts = catalog.plural_counts() or _ENGLISH_COUNTS
    stated_marker = (catalog.field("X-Accelerator-Marker") or "")[:1]
    marker = stated_marker or menu_key_marker(each.source for each in catalog.entries if not each.is_obsolete)
    catalog.entries = [
        entry if entry.is_obsolete else _filled_entry(entry, MessageSyntax(entry.flags, marker), counts, job)
        for entry in catalog.entries
    ]
    return str(catalog)


def _complete_header(catalog: Catalog, job: Job) -> None:
    """State the encoding of the output, and what a template leaves open."""
    job.require_target_language(catalog.field("Language"))
    if not re.search(r"charset=utf-?8", catalog.field("Content-Type") or "", re.IGNORECASE):
        catalog.set_field("Content-Type", "text/plain; charset=UTF-8")
    if job.target_language and not catalog.field("Language"):
        catalog.set_field("Language", job.target_language.replace("-", "_"))
    needs_plurals = catalog.field("Plural-Forms") or any(each.plural is not None for each in catalog.entries)
    if needs_plurals and not catalog.plural_counts():
        try:
            catalog.set_field("Plural-Forms", get_plural(catalog.field("Language") or "unknown").plural_forms)
        except (UnknownLocaleError, ValueError):
            job.warn(1, "the language's plural forms are unknown, so the header gets those of English.")
            catalog.set_field("Plural-Forms", _ENGLISH_PLURALS)


def _filled_entry(entry: Entry, syntax: MessageSyntax, counts: list[list[int]], job: Job) -> Entry:
    """The entry with each of its empty forms translated, or as it was if one of them cannot be."""
    sources = (
        [entry.source] if entry.plural is None else [_form_source(entry, syntax, each) for each in counts]
    )
    written = {form: text for form, text in entry.targets.items() if text}
    missing = {form: source for form, source in enumerate(sources) if form not in written}
    if not missing or not entry.source:
        job.counts["kept"] += bool(written)
        return entry
    if not written and (recalled := _recalled(entry, syntax, len(sources), job)):
        job.counts["reused"] += 1
        return recalled
    by_source = {text: _translation(text, entry, syntax, job) for text in dict.fromkeys(missing.values())}
    if not all(by_source.values()):
        return entry
    new = {form: by_source[source] for form, source in missing.items()}
    return entry.with_targets(written | new).with_fuzzy_flag()


def _recalled(entry: Entry, syntax: MessageSyntax, form_count: int, job: Job) -> Entry | None:
    """The entry as the memory has it for this very context. It needs no review if a person approved it."""
    record = job.memory.record(_whole_source(entry), entry.context)
    if not record or len(forms := record.target.split("\0")) != form_count:
        return None
    # A plural form is free to spell its number out.
    if entry.plural is None and not syntax.has_same_directives(entry.source, record.target):
        return None
    entry = entry.with_targets(dict(enumerate(forms)))
    return _without_fuzzy_flag(entry) if record.state else entry.with_fuzzy_flag()


def _form_source(entry: Entry, syntax: MessageSyntax, counts: list[int]) -> str:
    """What to translate for the plural form that these counts take.

    A singular is for 1, and in some languages also for 0, or for 21 and 101. Then "One file" cannot be its
    source, and "%d files" must be.
    """
    source, plural = entry.source, entry.plural or ""
    is_singular = 1 in counts and all(count == 0 or count % 10 == 1 for count in counts)
    directives = [len(syntax.directives(text) or _PLACEHOLDER.findall(text)) for text in (source, plural)]
    return source if is_singular and (counts == [1] or directives[0] >= directives[1]) else plural


def _translation(source: str, entry: Entry, syntax: MessageSyntax, job: Job) -> str:
    """The translation of an entry's singular or plural, or an empty one if there is no sound one."""
    suggestion = syntax.escaped(job.memory.suggestion(source) or "")
    if suggestion and syntax.has_same_directives(source, suggestion):
        job.counts["reused"] += 1
        before, _, after = source.partition(source.strip() or source)
        return before + suggestion + after
    pieces = job.translate(syntax.pieces(source, is_singular=entry.plural not in (None, source)), entry.line)
    if pieces is not None and syntax.has_words_in_choice(source):
        job.leave(entry.line, "the words are within a choice")
    try:
        return "" if pieces is None else syntax.message(pieces, source)
    except BrokenTranslation as error:
        job.leave(entry.line, str(error), was_translated=True)
        return ""


def _without_fuzzy_flag(entry: Entry) -> Entry:
    if "fuzzy" not in entry.flags:
        return entry
    comments = [line for line in entry.comments if not line.startswith((*_FLAG_LINES, *_PREVIOUS_LINES))]
    return entry._replace(comments=comments + _flag_line([flag for flag in entry.flags if flag != "fuzzy"]))


def _flag_line(flags: list[str]) -> list[str]:
    return [f"#, {', '.join(flags)}"] if flags else []


# Updating a translation, as `msgmerge --no-fuzzy-matching` does.


def _merge(template: Catalog, catalog: Catalog) -> None:
    """Give `catalog` the messages of `template`, in its order. Those that have left it become obsolete."""
    _require_unique(template)
    _require_unique(catalog)
    if not catalog.header:
        catalog.header = template.header
    elif catalog.field("POT-Creation-Date") is not None and (date := template.field("POT-Creation-Date")):
        catalog.set_field("POT-Creation-Date", date)
    catalog.last_comments = catalog.last_comments or template.last_comments
    # An entry that is in use comes last, so that it wins over an obsolete one with the same key.
    old = {entry.key: entry for entry in sorted(catalog.entries, key=lambda entry: not entry.is_obsolete)}
    entries = [_merged(new, old.pop(new.key)) if new.key in old else new for new in template.entries]
    in_use = {entry.key for entry in entries}
    for entry in catalog.entries:
        if entry.key not in in_use and (any(entry.targets.values()) or _translator_comments(entry)):
            comments = [
                line for line in entry.comments if entry.is_obsolete or line[:2] not in _PROGRAM_LINES
            ]
            entries.append(entry._replace(comments=comments).with_obsolete_marks(True))
    catalog.entries = entries


def _require_unique(catalog: Catalog) -> None:
    lines: dict[tuple[str | None, str], int] = {}
    for entry in catalog.entries:
        if not entry.is_obsolete and (first := lines.setdefault(entry.key, entry.line)) != entry.line:
            raise InputError(
                f"{catalog.name}, line {entry.line}: this message is also in line {first}, so the catalogs "
                "cannot be merged. Remove one, or run msguniq."
            )


def _merged(new: Entry, old: Entry) -> Entry:
    """What the program says comes from the template, and what people wrote from the old catalog."""
    old = old.with_obsolete_marks(new.is_obsolete)._replace(line=new.line)
    if new.is_obsolete:
        return old
    notes = _translator_comments(old)
    if not any(old.targets.values()) and any(new.targets.values()):
        return new._replace(comments=[*dict.fromkeys([*notes, *new.comments])])
    if _from_program(new) == _from_program(old) and (notes or not _translator_comments(new)):
        return old
    targets, is_fuzzy = old.targets, "fuzzy" in old.flags
    if new.plural != old.plural:
        is_fuzzy = is_fuzzy or any(targets.values())
        if new.plural is None:  # The other forms have no place now, so they become comments.
            notes += [f"# msgstr[{form}] {escape(text)}" for form, text in targets.items() if form and text]
            targets = {0: targets.get(0, "")}
    elif targets.get(0) and new.plural is None and _format_flags(new) - _format_flags(old):
        is_fuzzy = is_fuzzy or not MessageSyntax(new.flags).has_same_directives(new.source, targets[0])
    sticky_lines = [*dict.fromkeys(line for each in (new, old) for line in each.comments if line[:2] == "#=")]
    sticky = new._replace(comments=sticky_lines).flags
    flags = dict.fromkeys([*new.flags, *(flag for flag in old.flags if not _is_from_program(flag))])
    entry = old._replace(
        plural=new.plural,
        source_lines=new.source_lines,
        comments=[
            *(notes or _translator_comments(new)),
            *(line for line in new.comments if line.startswith(_PROGRAM_LINES)),
            *_flag_line([flag for flag in flags if flag != "fuzzy" and flag not in sticky]),
            *sticky_lines,
            *(line for line in old.comments if line.startswith(_PREVIOUS_LINES)),
        ],
    )
    entry = entry if new.plural == old.plural else entry.with_targets(targets)
    return entry.with_fuzzy_flag() if is_fuzzy else entry


def _translator_comments(entry: Entry) -> list[str]:
    others = (*_PROGRAM_LINES, *_FLAG_LINES, *_PREVIOUS_LINES)
    return [line for line in entry.comments if not line.startswith(others)]


def _from_program(entry: Entry) -> tuple[object, ...]:
    lines = [line for line in entry.comments if line.startswith((*_PROGRAM_LINES, "#="))]
    return entry.plural, lines, set(entry.flags) - {"fuzzy"}


def _format_flags(entry: Entry) -> set[str]:
    return set(filter(_is_from_program, entry.flags))


def _is_from_program(flag: str) -> bool:
    return flag.endswith("-format") or flag.startswith("range:")
