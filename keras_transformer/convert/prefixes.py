"""Choosing the prefix that tells a model with several language pairs which one to translate."""

import logging

from keras_transformer.data.readers.languages import is_same_language, tag_or_name
from keras_transformer.errors import InputError
from keras_transformer.options.languages import TaskOptions
from keras_transformer.storage.model_folder import Stored
from keras_transformer.text.tokenizer import Tokenizer

_PAIRS_SHOWN = 8

logger = logging.getLogger(__name__)


def with_task(stored: Stored, task: TaskOptions) -> Stored:
    """The model with the prefix that `task` gives or chooses, or else with the one that it has."""
    return stored._replace(tokenizer=for_task(stored.tokenizer, task))


def for_task(tokenizer: Tokenizer, task: TaskOptions) -> Tokenizer:
    return tokenizer.with_prefix(_choose(tokenizer, task))


def _choose(tokenizer: Tokenizer, task: TaskOptions) -> str | None:
    if task.prefix is not None:
        return task.prefix
    pairs, stored = tokenizer.task_prefixes, tokenizer.prefix
    listed_forms = {prefix.strip(): prefix for _, _, prefix in pairs}
    if not pairs or (stored is not None and stored.strip() not in listed_forms):
        if pairs and task.target_language:  # Nothing says which languages the user's own prefix means.
            logger.warning(f"The model keeps its own prefix, {stored!r}. Only --prefix replaces that.")
        return stored
    stored = stored and listed_forms[stored.strip()]
    matches = {
        prefix: target
        for source, target, prefix in pairs
        if _fits(task.source_language, source) and _fits(task.target_language, target)
    }
    wanted = tag_or_name(task.target_language or "")
    exact = [prefix for prefix, target in matches.items() if tag_or_name(target) == wanted]
    if stored in (exact or matches):
        return stored
    if len(exact or matches) == 1:
        return next(iter(exact or matches))

    listed = ", ".join(f"{source or 'any'} to {target}" for source, target, _ in pairs[:_PAIRS_SHOWN])
    asked = f"{task.source_language or 'any'} to {task.target_language or 'any'}"
    problem = "translates several language pairs" if matches else f"has no prefix for {asked}"
    raise InputError(
        f"This model {problem}. Choose with --source-language and --target-language among {listed}"
        f"{' and more' if len(pairs) > _PAIRS_SHOWN else ''}, or give the prefix itself with --prefix."
    )


def _fits(asked: str | None, offered: str) -> bool:
    return not asked or not offered or is_same_language(asked, offered)
