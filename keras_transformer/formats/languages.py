"""Recognising a language by its code or name, and choosing two among the languages of a file."""

import functools
import re
import unicodedata
from collections.abc import Sequence

import babel.core
import babel.localedata

from keras_transformer.errors import InputError

# The languages that are recognised without being asked for. Unicode's CLDR gives their other codes and
# their names. It knows many more, but their codes include `src`, `tgt`, `ts` and `os`.
_COMMON_CODES = """
af am ar as az be bg bn bo br bs ca ceb cs cy da de el en eo es et eu fa fi fil fo fr fy ga gd gl gn gu ha he
hi hr ht hu hy id ig is it ja jv ka kab kk km kn ko ku ky la lb lg ln lo lt lv mg mi mk ml mn mr ms mt my ne
nl nn no ny oc om or pa pl ps pt qu ro ru rw sa sd si sk sl sm sn so sq sr st su sv sw ta te tg th ti tk tn tr
tt ug uk ur uz vi wo xh yi yo yue zh zu
"""
# A language is known by its own name, and by its names in these languages.
_NAMING_LANGUAGES = ("en", "de", "es", "fr", "it", "ja", "ko", "ru", "zh")
# Everyday names that CLDR lacks, or counts as another language.
_OTHER_NAMES = """
bn bengali, en 英文, fa farsi, fil tagalog, fy frisian, gd gaelic, he iw, hi हिंदी, ht haitian, ja jp,
lg luganda, nn nynorsk, no nb nob bokmål, ny chichewa, sl slovene, st sesotho, zh mandarin 汉语
"""
# The scripts of the languages that have several: by their codes, and as gettext and people name them.
_SCRIPTS = {code: code for code in ("arab", "cyrl", "deva", "guru", "hans", "hant", "latn", "mong")} | {
    "cyrillic": "cyrl",
    "latin": "latn",
    "simplified": "hans",
    "traditional": "hant",
}
_CHINESE_REGIONS = {"cn": "hans", "sg": "hans", "hk": "hant", "mo": "hant", "tw": "hant"}
_TAG = re.compile(r"([^-_()\s\d.,!?]+)((?:[-_][a-z\d]{2,4})*)(?:\s*\(([^()]+)\))?")


def language_tag(name: str) -> str | None:
    """Give `en` for `English` or `eng`, `en-us` for `en_US` or `English (US)`, and None for other text."""
    match = _TAG.fullmatch(fold(name))
    code = match and (_codes().get(match[1]) or _names().get(match[1]))
    if not match or not code:
        return None
    return code + match[2].replace("_", "-") + (f"-{match[3]}" if match[3] else "")


def language_code(name: str) -> str:
    """The code that a document states: `de` for `German`, and `pt-BR` for `pt_BR`."""
    is_code = re.fullmatch(r"[a-z]{2}(?:[-_]\w+)*", name)
    return name.replace("_", "-") if is_code else tag_or_name(name)


def tag_or_name(name: str) -> str:
    """Give a form in which two spellings of a language are equal, also for an uncommon one."""
    return language_tag(name) or fold(name).replace("_", "-")


def is_same_language(first: str, second: str) -> bool:
    """Whether two codes or names mean one language, in whatever regions, but not in two scripts.

    So `de-AT` is `de-CH`, and `zh_TW` is `zh-Hant`, but it is not `zh_CN`. Plain `zh` may be either.
    """
    return _is_one_language([tag_or_name(first), tag_or_name(second)])


def require_language(name: str, stated: str | None, wanted: str | None) -> None:
    """Refuse to add translations to a file that holds those of another language."""
    if stated and wanted and not is_same_language(stated, wanted):
        raise InputError(f"{name} is for translations into {stated!r}, not {wanted!r}. Give another output.")


def fold(name: str) -> str:
    """Drop what makes no difference to a name: letter case, letter width and the space around it."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def choose_languages(
    tags: Sequence[str], source: str | None, target: str | None, place: str, usual_source: str | None = None
) -> tuple[list[str], list[str]]:
    """Split the `tags` of a file into those that serve as the source and those that serve as the target.

    A side that the user did not name is filled in if only one language is left for it. With two
    languages and no names, the source is `usual_source`, or else the first.
    """
    source, target = source and tag_or_name(source), target and tag_or_name(target)
    sources = _matching(source, [tag for tag in tags if tag != target]) if source else []
    targets = _matching(target, [tag for tag in tags if tag != source]) if target else []
    found = ", ".join(map(repr, tags))
    for option, wanted, matches in (("source", source, sources), ("target", target, targets)):
        if wanted and not matches:
            raise InputError(f"{place} has no text in {wanted!r} for --{option}-language. It has: {found}.")

    if not sources:
        free = [tag for tag in tags if tag not in targets]
        sources = _matching(usual_source, free) if usual_source else []
        if not sources and targets:
            sources = free if _is_one_language(free) else []
        elif not sources and free:
            sources = _matching(_primary(free[0]), free)
        if not targets and len(sources) == len(tags):  # Two regions of one language.
            sources = sources[:1]
    if not targets:
        targets = [tag for tag in tags if tag not in sources]
    if not _is_one_language(sources) or not _is_one_language(targets) or set(sources) & set(targets):
        raise InputError(
            f"{place} has these languages: {found}. Choose two with --source-language and --target-language."
        )
    return sources, targets


@functools.cache
def _codes() -> dict[str, str]:
    codes = {code: code for code in _COMMON_CODES.split()} | {"tl": "fil"}
    for alias, tag in babel.core.get_global("language_aliases").items():
        if len(alias) == 3 and tag in codes:
            codes[alias] = codes[tag]
    entries = map(str.split, _OTHER_NAMES.split(","))
    return codes | {name: code for code, *names in entries for name in names}


@functools.cache
def _names() -> dict[str, str]:
    return {
        fold(name): code
        for code in _COMMON_CODES.split()
        for locale in filter(babel.localedata.exists, (code, *_NAMING_LANGUAGES))
        if (name := babel.Locale(locale).languages.get(code))
    }


def _matching(wanted: str, tags: Sequence[str]) -> list[str]:
    """The tags of the wanted language, the exact one first. Another region serves only in its absence."""
    language = _primary(wanted)
    if wanted != language and wanted in tags:
        return [tag for tag in (wanted, language) if tag in tags]
    return sorted((tag for tag in tags if _is_one_language([tag, wanted])), key=lambda tag: tag != wanted)


def _is_one_language(tags: Sequence[str]) -> bool:
    return len(set(map(_primary, tags))) == 1 and len(set(map(_script, tags)) - {None}) <= 1


def _script(tag: str) -> str | None:
    """The script that a tag names. For Chinese, the region tells it too."""
    language, *subtags = re.split("[-@]", tag)
    scripts = [_SCRIPTS[subtag] for subtag in subtags if subtag in _SCRIPTS]
    if language == "zh":
        scripts += [_CHINESE_REGIONS[subtag] for subtag in subtags if subtag in _CHINESE_REGIONS]
    return next(iter(scripts), None)


def _primary(tag: str) -> str:
    return re.split("[-@]", tag)[0]  # gettext writes a script or a variant as in `sr@latin`.
