"""Choosing a model's task from the languages that a user names.

A model is told its task in one of three ways. T5 reads a prefix such as "translate English to German: ".
Marian and MADLAD-400 read a tag such as `>>deu<<`, which is a prefix too. M2M-100 and NLLB read a token for
the source's language, and begin their translation with one for the target's.

Only T5 can be asked for something else than a translation, which makes the option `task` "text".
"""

import logging
import re
from collections.abc import Iterable, Sequence

import babel.core

from keras_transformer.errors import InputError
from keras_transformer.formats.languages import fold, is_same_language, language_tag, tag_or_name
from keras_transformer.options.corpora import LANGUAGE_TAG, TaskOptions, is_instruction, task_of_prefix
from keras_transformer.options.search import SearchOptions
from keras_transformer.text.pieces import ImportedPieces
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.text.vocabulary import split_tag

_CHOICES_SHOWN = 12
# Codes that models use, and that Unicode's CLDR lacks or gives a wider meaning.
_MODELS_CODES = {
    "fuv": "ff",
    "mo": "ro-md",
    "mol": "ro-md",
    "ns": "nso",
    "pbt": "ps",
    "pob": "pt-br",
    "quy": "qu",
    "tw": "tw",
    "twi": "tw",
}
_GROUP_CODES = ("hbs", "sh", "taw")  # In OPUS-MT each of these is several languages, and in CLDR only one.

logger = logging.getLogger(__name__)


def for_task(tokenizer: Tokenizer, task: TaskOptions) -> Tokenizer:
    """The tokenizer set up for the task that `task` gives or chooses, or else for the one that it has."""
    if tokenizer.language_tokens:
        return _with_language_tokens(tokenizer, task)
    return tokenizer.with_prefix(_prefix_for(tokenizer, task))


def with_task(
    tokenizer: Tokenizer, options: SearchOptions, asked: TaskOptions, given: str | None
) -> tuple[Tokenizer, SearchOptions]:
    """A model's tokenizer and options, set up as `asked`.

    A T5 that gets another prefix gets the task of that prefix too, unless the user has `given` one.
    """
    task = given or options.task
    if (
        task == "text"
        and tokenizer.prefix is None
        and asked == TaskOptions()
        and not tokenizer.language_tokens
    ):
        return tokenizer, options.replace(task=task)  # It need not choose among the pairs that it lists.
    tasked = for_task(tokenizer, asked)
    if tasked.prefix != tokenizer.prefix and isinstance(tasked.vocabulary, ImportedPieces):
        task = given or task_of(tasked)
    return tasked, options.replace(task=task)


def task_of(tokenizer: Tokenizer) -> str:
    """The option `task` for a model of which nothing else is known. A T5 translates only if told to."""
    if not isinstance(tokenizer.vocabulary, ImportedPieces):
        return "translation"
    listed = [prefix for _, _, prefix in tokenizer.task_prefixes]
    return task_of_prefix(tokenizer.prefix, listed) if tokenizer.prefix or listed else "text"


def lists_instructions(tokenizer: Tokenizer) -> bool:
    return any(is_instruction(prefix) for _, _, prefix in tokenizer.task_prefixes)


def for_fine_tuning(tokenizer: Tokenizer, task: TaskOptions, needs_pair: bool = True) -> Tokenizer:
    """As `for_task`, but a model of one pair, which takes no prefix, may be taught another pair.

    Unless it `needs_pair`, a T5 that lists several pairs and is asked for none learns without a prefix.
    """
    if (
        not needs_pair
        and tokenizer.prefix is None
        and task == TaskOptions()
        and lists_instructions(tokenizer)
    ):
        return tokenizer.with_prefix("")
    if [prefix for _, _, prefix in tokenizer.task_prefixes] == [""]:
        ((source, target, _),) = tokenizer.task_prefixes
        tokenizer = tokenizer.with_prefix(tokenizer.prefix)
        tokenizer.task_prefixes = [(task.source_language or source, task.target_language or target, "")]
    return for_task(tokenizer, task)


def require_target_language(tokenizer: Tokenizer, sources: Iterable[str] | None = None) -> None:
    """Refuse to run a model of several targets without a tag, since it would write some language or other.

    The tag is either the stored prefix or the start of each of `sources`. None stands for future sources.
    """
    if tokenizer.prefix is not None or len(tags := _tags(tokenizer)) < 2:
        return
    if sources is None or any(text.strip() and split_tag(text.lstrip())[0] not in tags for text in sources):
        promise = ", and give --prefix '' to say so" if sources is None else ""
        raise InputError(
            f"This model writes several languages. Choose with --target-language among "
            f"{_shown(tags.values())}. Or begin each source with a tag such as {next(iter(tags))}{promise}."
        )


def opus_model_for(task: TaskOptions) -> str:
    """The name on the Hub of the OPUS-MT model for a pair of languages."""
    if not (task.source_language and task.target_language):
        raise InputError(
            "Give a MODEL, or --source-language and --target-language for that pair's OPUS-MT model."
        )
    # An uncommon code stays as it was typed, since OPUS-MT tells apart some languages that CLDR merges.
    names = task.source_language, task.target_language
    source, target = (re.split("[-@]", tag_or_name(name))[0] for name in names)
    for code in (source, target):
        if not re.fullmatch("[a-z]{2,3}", code):
            raise InputError(f"{code!r} is not a language that is known by name. Give its code, such as de.")
    name = "-".join(["Helsinki-NLP/opus-mt", *("tl" if code == "fil" else code for code in (source, target))])
    logger.info(f"No MODEL was given, so {name} translates.")
    return name


def _prefix_for(tokenizer: Tokenizer, task: TaskOptions) -> str | None:
    """The languages choose among the prefixes that the model lists. Among several, the stored one wins."""
    if task.prefix is not None:
        return task.prefix
    pairs, stored, tags = tokenizer.task_prefixes, tokenizer.prefix, _tags(tokenizer)
    if tags and task.target_language:
        stored = stored or None  # An empty prefix only leaves the tag to the user, who has now chosen.
    listed_forms = {prefix.strip(): prefix for _, _, prefix in pairs}
    if not pairs or (stored is not None and stored.strip() not in listed_forms):
        if pairs and task.target_language:  # Nothing says which languages the user's own prefix means.
            logger.warning(f"The model keeps its own prefix, {stored!r}. Only --prefix replaces that.")
        return stored
    stored = stored and listed_forms[stored.strip()]

    fitting = pairs
    if task.source_language:
        closest = closest_language(task.source_language, [source for source, _, _ in fitting])
        fitting = [pair for pair in fitting if pair[0] == closest]
    if task.target_language:
        closest = closest_target(task.target_language, [target for _, target, _ in fitting])
        fitting = [pair for pair in fitting if pair[1] == closest]
    prefixes = {prefix for _, _, prefix in fitting}
    if stored in prefixes or (tags and prefixes and not task.target_language):
        return stored  # Without a stored tag, each source may still bring its own.
    if len(prefixes) == 1:
        return prefixes.pop()

    listed = _shown(f"{source or 'any'} to {target or 'any'}" for source, target, _ in pairs)
    asked = f"{task.source_language or 'any'} to {task.target_language or 'any'}"
    if "" in listed_forms:
        raise InputError(f"This model translates {listed}, and not {asked}.")
    problem = "translates several language pairs" if prefixes else f"has no prefix for {asked}"
    raise InputError(
        f"This model {problem}. Choose with --source-language and --target-language among {listed}, or give "
        "the prefix itself with --prefix."
    )


def _with_language_tokens(tokenizer: Tokenizer, task: TaskOptions) -> Tokenizer:
    if task.prefix is not None:
        raise InputError("This model takes no --prefix. Give --source-language and --target-language.")
    by_code = {token.strip("_"): token for token in tokenizer.language_tokens}

    def choose(side: str, asked: str | None, stored: str | None) -> str:
        if not asked and not stored:
            raise InputError(
                f"This model translates between {len(by_code)} languages. Give --{side}-language."
            )
        closest = closest_target if side == "target" else closest_language
        if (code := closest(asked or str(stored).strip("_"), list(by_code))) is None:
            raise InputError(f"This model lacks the {side} language {asked!r}. It has {', '.join(by_code)}.")
        return code

    source = choose("source", task.source_language, tokenizer.prefix)
    target = choose("target", task.target_language, tokenizer.target_token)
    chosen = tokenizer.with_prefix(by_code[source])
    chosen.target_token = by_code[target]
    chosen.task_prefixes = [(source, target, by_code[source])]
    return chosen


def _tags(tokenizer: Tokenizer) -> dict[str, str]:
    """Marian's tags among the listed prefixes, each with its language."""
    return {
        prefix: target for _, target, prefix in tokenizer.task_prefixes if re.fullmatch(LANGUAGE_TAG, prefix)
    }


def _shown(choices: Iterable[str]) -> str:
    listed = list(choices)
    return ", ".join(listed[:_CHOICES_SHOWN]) + " and more" * (len(listed) > _CHOICES_SHOWN)


# Matching a user's language to a model's codes.


def closest_language(asked: str, offered: Sequence[str]) -> str | None:
    """The code that best fits a code or a name, or None if the model lacks that language or its script.

    `de` finds `deu_Latn`, and `zh-TW` finds `zho_Hant`. `pt-BR` finds `pob` if there is one, and otherwise
    `por`. A model that leaves its language open offers "", which fits any.
    """
    language, *subtags = _subtags(asked)
    usual_script, usual_region = _usual_script_and_region(language, subtags)

    def rank(code: str) -> tuple[int, ...]:
        own = set(_subtags(code)[1:])
        unwanted = own - {*subtags, usual_script}
        is_exact = fold(code) == fold(asked)
        has_script = _names_other_script(code) == _names_other_script(asked)
        shared = len(own & {*subtags})
        return is_exact, has_script, -len(unwanted), shared, usual_script in own, usual_region in own

    wanted = "-".join([language, *subtags])
    fitting = [code for code in offered if not code or is_same_language(wanted, "-".join(_subtags(code)))]
    return max(fitting, key=rank, default=None)


def closest_target(asked: str, offered: Sequence[str]) -> str | None:
    """As `closest_language`, but a plain code writes only its usual script: `zh` is not `zh-TW`."""
    if _names_other_script(asked):
        offered = [code for code in offered if not code or _names_other_script(code)]
    return closest_language(asked, offered)


def is_single_language(name: str) -> bool:
    """Whether a name is one language, and not a group such as `ROMANCE`, `gem` or `en_el_es`."""
    language, *subtags = _subtags(name)
    is_script_and_region = re.fullmatch(r"(-\w{4,})?(-\w\w|-\d{3})?", "".join(f"-{each}" for each in subtags))
    is_known = language.partition("@")[0] in {*babel.core.get_global("likely_subtags"), *_MODELS_CODES}
    return bool(is_known and is_script_and_region and name not in _GROUP_CODES)


def usual_code(code: str) -> str:
    """The code that people use for one of a model's: `de` for `deu_Latn`, and `zh-hant` for `zho_Hant`."""
    language, *subtags = _subtags(code)
    usual_script, _ = _usual_script_and_region(language, [])
    return "-".join([language, *(subtag for subtag in subtags if subtag != usual_script)])


def _names_other_script(name: str) -> bool:
    """Whether a code names another script than its language's usual one, as `zh-TW` and `sr@latin` do."""
    subtags = _subtags(name)
    language = subtags[0].partition("@")[0]
    usual_script, _ = _usual_script_and_region(language, [])
    return not is_same_language("-".join(subtags), f"{language}-{usual_script}")


def _usual_script_and_region(language: str, subtags: list[str]) -> list[str]:
    likely = babel.core.get_global("likely_subtags")
    usual = likely.get("_".join([language, *map(str.upper, subtags)])) or likely.get(language, "")
    return [*usual.lower().split("_"), "", ""][1:3]


def _subtags(name: str) -> list[str]:
    """The usual code of a language in lower case, followed by any script and region."""
    first, *rest = re.split("[-_]", fold(name))
    alias = _MODELS_CODES.get(first)
    if alias is None and language_tag(first) is None:
        alias = babel.core.get_global("language_aliases").get(first)
    return tag_or_name("-".join([alias, *rest]) if alias else name).split("-")
