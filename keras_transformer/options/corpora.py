"""The options of corpora and documents: their languages, how to read and clean them, and mixtures.

A run may resume with other options of reading and cleaning, as long as they give the same pairs.
"""

import difflib
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError, require
from keras_transformer.options.base import Constraint, Option, Options, option

LANGUAGE_TAG = r">>[\w-]{1,20}<<"  # Its length is limited, since other patterns repeat it.
CORPUS_PATHS = Constraint(
    "one file of pairs, or two aligned files",
    lambda paths: isinstance(paths, list) and len(paths) in (1, 2) and all(type(p) is str for p in paths),
)
CLEANING_RULES = ("copy", "length_ratio", "script", "duplicate")
TABLES_METAVAR = "FILE|KEY=VALUE"


class LanguageOptions(Options):
    source_language: str | None = option(
        None,
        "The source's language, such as en. It chooses a corpus's column, and a model's task prefix.",
        metavar="LANGUAGE",
        may_change=True,
    )
    target_language: str | None = option(
        None, "The target's language, likewise.", metavar="LANGUAGE", may_change=True
    )


class PrefixOptions(Options):
    prefix: str | None = option(
        None, "What the model reads before every sentence, if the languages do not choose that."
    )


class TaskOptions(PrefixOptions, LanguageOptions):
    """The two ways to choose a task prefix."""


class PurposeOptions(Options):
    task: str | None = option(
        None,
        "What the model does. A translation is made sentence by sentence, protected and verified. Any other "
        "text, such as an answer or a summary, is made from the whole input, and left as the model wrote it. "
        "By default the corpus decides in training, and the prefix in an import.",
        choices=("translation", "text"),
        may_change=True,
    )


# A language tag, a word for translating, or a pair of languages as in "English to German" and "en-de".
_ASKS_FOR_TRANSLATION = re.compile(
    rf"{LANGUAGE_TAG}|<2\w+>|(?i:translat|übersetz|tradu[ciz]|перев[ео]д|翻[译譯訳])"
    r"|^[A-Z][a-z]+ to [A-Z][a-z]+:?$|^[a-z]{2}(?:[-_2]|[-_ ]to[-_ ])[a-z]{2}:?$"
)


def task_of_prefix(prefix: str | None, listed: Sequence[str]) -> str:
    """The task that a prefix asks for. `listed` are the prefixes with which the model is known to translate.

    "summarize: " asks for text. So does the empty prefix of a T5, which translates only after one of its own.
    """
    if prefix is None or prefix.strip() in map(str.strip, listed):
        return "translation"
    if not prefix.strip():
        return "text" if any(map(is_instruction, listed)) else "translation"
    return "translation" if _ASKS_FOR_TRANSLATION.search(prefix.strip()) else "text"


def is_instruction(prefix: str) -> bool:
    """Whether a prefix is made of words, as T5's are, and is not a language's tag."""
    return " " in prefix.strip()


class CorpusOptions(LanguageOptions):
    """How to read a corpus."""

    columns: str | None = option(
        None,
        "The source's and the target's column as A,B: names, or numbers from 1.",
        metavar="A,B",
        may_change=True,
    )
    reverse: bool | None = option(None, "Swap source and target.", may_change=True)
    corpus_format: str | None = option(
        None,
        "text, tsv, csv, xlsx, jsonl, parquet, tmx, xliff, po, wmt, zip, subtitles, sgml, xml or tags, "
        "if the file does not show it.",
        may_change=True,
    )
    encoding: str | None = option(None, "The files' encoding, if not UTF-8 or UTF-16.", may_change=True)


class DocumentOptions(Options):
    """How `translate` takes a document."""

    format: str | None = option(
        None,
        "The format of the input. By default its suffix chooses, and an unknown suffix is refused.",
        choices=("text", "po", "xliff", "srt", "vtt", "html", "markdown"),
    )
    memory: list[str] | None = option(
        None,
        "A corpus whose translations are used for exact matches, before the model.",
        allowed=CORPUS_PATHS,
    )


class CleaningOptions(Options):
    """Which pairs to drop."""

    skip_rules: list[str] | None = option(
        None,
        f"The rules that do not apply, among {', '.join(CLEANING_RULES)}.",
        allowed=Constraint(
            f"a list of some of {', '.join(CLEANING_RULES)}",
            lambda rules: isinstance(rules, list | tuple) and all(rule in CLEANING_RULES for rule in rules),
        ),
        metavar="RULE",
        may_change=True,
    )
    max_length_ratio: float = option(
        2.5,
        "How many times as long as the other a side may be, after allowing for the corpus's usual ratio.",
        allowed=Constraint("above 1", lambda value: value > 1),
        may_change=True,
    )
    score_model: str | None = option(
        None, "A model that scores each pair, for min_score.", metavar="MODEL", may_change=True
    )
    min_score: float | None = option(
        None,
        "Drop a pair whose target has a lower mean log-probability per token under score_model, such as -4.",
        allowed=Constraint("negative", lambda value: -math.inf < value < 0),
        may_change=True,
    )


class ExclusionOptions(Options):
    exclude: list[dict] | None = option(
        None,
        "Test data, whose sentences no kept pair may have. It may be given several times.",
        metavar=TABLES_METAVAR,
        may_change=True,
    )


class CleaningChoice(CleaningOptions):
    """Whether and how `train` cleans. Each corpus of a mixture may choose for itself."""

    clean: bool | None = option(
        None, "Drop bad pairs, and those that overlap with validation or test data.", may_change=True
    )
    max_dropped: float = option(
        0.5,
        "Refuse to train if cleaning drops more than this share of a corpus.",
        allowed=Constraint("from 0 to 1", lambda value: 0 <= value <= 1),
        may_change=True,
    )


class RunCleaningOptions(ExclusionOptions, CleaningChoice):
    """The cleaning of a whole run, with the test data that is kept out of all its corpora."""


class CorpusFiles(CorpusOptions):
    """A corpus as a table of keys, such as `{"files": ["a.en", "a.de"], "reverse": True}`."""

    files: list[str] | None = option(None, "One file of pairs, or two aligned files.", allowed=CORPUS_PATHS)


class TaggedFiles(CorpusFiles):
    tag: str | None = option(None, "A tag, such as de or >>de<<, to put before each source.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tag is not None:
            full_tag(self.tag)


def full_tag(tag: object) -> str:
    """The tag as the model reads it, `>>de<<`. A user may also write `de`, which a shell leaves alone."""
    full = tag if str(tag).startswith(">>") else f">>{tag}<<"
    is_valid = isinstance(tag, str) and re.fullmatch(LANGUAGE_TAG, str(full), re.ASCII)
    require(is_valid, "tag", "up to 20 ASCII letters, digits, - or _, as in de or >>de<<", tag)
    return str(full)


class MixedCorpus(CleaningChoice, TaggedFiles):
    weight: float | None = option(None, "The corpus's share of the pairs in training, against the others'.")


class ValidationSet(TaggedFiles):
    name: str | None = option(
        None,
        "What the logs call the set.",
        allowed=Constraint("letters, digits, - or _", lambda name: re.fullmatch(r"[\w-]+", name)),
    )


# The options whose value is a list of tables, and the keys of each table.
TABLES: dict[str, type[CorpusFiles]] = {
    "corpus": MixedCorpus,
    "valid_set": ValidationSet,
    "exclude": CorpusFiles,
}


def as_tables(name: str, value: Any) -> list[dict[str, Any]]:
    """The value of an option in `TABLES`, as a list of checked tables.

    Each entry of `value` is a table already, or the words that follow the flag on the command line.
    """
    entries = [[value]] if isinstance(value, str | os.PathLike) else value
    is_list = isinstance(entries, list | tuple) and all(
        isinstance(e, Mapping | list | tuple) for e in entries
    )
    require(is_list and entries, name, "a list of tables, each with `files`, or of lists of files", value)
    tables = []
    for number, entry in enumerate(entries, 1):
        try:
            tables.append(_table(entry if isinstance(entry, Mapping) else _parse(entry, name), TABLES[name]))
        except InputError as error:
            raise InputError(f"In `{name}` number {number}: {error}") from error
    if 0 < sum("weight" in table for table in tables) < len(tables):
        raise InputError(
            "Give every corpus of the mixture a `weight`, or none, so that each counts by its size."
        )
    names = [table.get("name") for table in tables]
    if name == "valid_set" and len(tables) > 1 and (None in names or len(set(names)) < len(names)):
        raise InputError("Give each `valid_set` a `name` of its own, as in --valid-set news.tsv name=news.")
    return tables


def plain_value(name: str, value: Any) -> Any:
    """Paths become strings, one file of a corpus a list of one, and two columns or steps become `A,B`."""
    if name in ("columns", "profile_steps") and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if name in ("train", "valid", "files", "skip_rules", "freeze"):
        return [plain_value("", each) for each in (value if isinstance(value, list | tuple) else [value])]
    if name in TABLES:
        return as_tables(name, value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def require_known_key(name: str, known: Mapping[str, Option], advice: str = "") -> None:
    if name not in known:
        (nearest,) = difflib.get_close_matches(str(name).lower(), known, 1, cutoff=0)
        raise InputError(f"There is an unknown key {name!r}. Did you mean {nearest!r}?{advice}")


def _table(entry: Mapping[str, Any], group: type[CorpusFiles]) -> dict[str, Any]:
    for name in entry:
        require_known_key(name, group.declared(), " In a TOML file, the run's keys go above the first table.")
    table = {name: plain_value(name, value) for name, value in entry.items() if value is not None}
    require(group(**table).files, "files", CORPUS_PATHS.words, None)
    return table


def _parse(words: list[Any] | tuple[Any, ...], name: str) -> dict[str, Any]:
    """The table for words such as `a.en a.de weight=3`.

    A word that is the name of an existing file is taken as a file, even if it has an equals sign.
    """
    declared = TABLES[name].declared()
    table: dict[str, Any] = {"files": []}
    for word in words:
        setting = isinstance(word, str) and re.fullmatch(r"([\w-]+)=(.*)", word, re.DOTALL)
        if not setting or Path(word).is_file():
            table["files"].append(word)
            continue
        key = setting[1].replace("-", "_")
        require_known_key(key, {each: found for each, found in declared.items() if each != "files"})
        if key in table:
            raise InputError(f"`{key}` is given twice. Begin each corpus with a flag of its own.")
        table[key] = _converted(setting[2], declared[key])
    return table


def _converted(text: str, declared: Option) -> Any:
    """Text that is not of the option's type stays text, for the option's own check to refuse."""
    if declared.kind is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    if declared.kind == list[str]:
        return text.split(",")
    try:
        return declared.kind(text)
    except ValueError:
        return text
