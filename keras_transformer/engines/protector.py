"""Running `ProtectedGraph` in Python, around an executor's search."""

import collections
import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformer.engines.execution import Executor
from keras_transformer.engines.protected_graph import ProtectedGraph
from keras_transformer.engines.row_options import RowOptions
from keras_transformer.engines.runner import Form
from keras_transformer.engines.text_graph import Translations
from keras_transformer.errors import InputError
from keras_transformer.options.search import TextOptions
from keras_transformer.protection.checks import PUT_BACK, warnings_for
from keras_transformer.protection.glossary import Glossary
from keras_transformer.protection.spans import check_patterns
from keras_transformer.protection.words import Spelling
from keras_transformer.text.tokenizer import Tokenizer, as_strings

_REMEMBERED_PAIRS = 100_000


class Protector:
    """It runs op by op, so glossaries and patterns may change from call to call without a new trace."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._latest_glossary: Glossary | None = None
        # A finished translation does not show that the last resort was needed, so `check` looks here.
        self._put_back: collections.deque[int] = collections.deque(maxlen=_REMEMBERED_PAIRS)

    def require_valid(self, options: TextOptions) -> None:
        if not options.protect and options.join_lines:
            raise InputError("`join_lines` needs `protect`, without which every line break is a space.")
        if not options.protect and (options.glossary or options.protected_patterns):
            raise InputError(
                "A `glossary` and `protected_patterns` need `protect`. Turn it on, or leave them out."
            )
        check_patterns(options.protected_patterns)
        self._glossary(options)

    def translate(
        self, executor: Executor, texts: Sequence[str], rows: RowOptions, form: Form, options: TextOptions
    ) -> Translations:
        runner = executor.runner_for(texts, options.engine)
        strings = as_strings(texts)
        if not options.protect:
            return runner.translate(strings, rows, form)

        def search(sentences: tf.Tensor, rows: RowOptions, _: int, owners: tf.Tensor) -> Translations:
            return runner.translate(sentences, rows, form, owners)

        graph = ProtectedGraph(search, executor.restorer, self._spelling, options, self._glossary(options))
        if graph.is_ordinary(strings).numpy().all():
            return runner.translate(strings, rows, form)
        translations, is_put_back = graph.translate(strings, rows, form.n)
        best = translations.texts.numpy()[:, 0]
        self._put_back.extend(
            hash((texts[row], best[row].decode())) for row in np.flatnonzero(is_put_back).tolist()
        )
        return translations

    def check(self, pairs: Sequence[tuple[str, str]], options: TextOptions) -> list[list[str]]:
        sources, translations = zip(*pairs, strict=True)
        put_back = set(self._put_back)
        found = warnings_for(sources, translations, options, self._glossary(options))
        return [
            [*warnings, PUT_BACK] if hash(pair) in put_back else warnings
            for pair, warnings in zip(pairs, found, strict=True)
        ]

    @functools.cached_property
    def _spelling(self) -> Spelling:
        return Spelling(self._tokenizer)

    def _glossary(self, options: TextOptions) -> Glossary | None:
        if not options.glossary:
            return None
        glossary = self._latest_glossary
        if glossary is None or glossary.terms != options.glossary:
            glossary = self._latest_glossary = Glossary(options.glossary)
        return glossary
