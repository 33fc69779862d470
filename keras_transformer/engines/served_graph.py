"""The functions that an export is a trace of."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from keras_transformer import search
from keras_transformer.engines.alignment import Aligner
from keras_transformer.engines.engine import Engine
from keras_transformer.engines.id_search import IdSearch
from keras_transformer.engines.protected_graph import ProtectedGraph
from keras_transformer.engines.requests import read_requests
from keras_transformer.engines.restorer import Restorer
from keras_transformer.engines.row_options import RowOptions
from keras_transformer.engines.runner import Form, Runner
from keras_transformer.engines.text_graph import Scores, TextGraph, Translations
from keras_transformer.machine import SMALL_MACHINE
from keras_transformer.options.search import SearchOptions
from keras_transformer.protection.glossary import Glossary, RowTerms
from keras_transformer.protection.words import Spelling
from keras_transformer.tensors import traced_on_first_call
from keras_transformer.text.tokenizer import Tokenizer


class ServedGraph:
    """What a `Translator` does, with a bound on the work for each row."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        options: SearchOptions,
        rules: Sequence[search.Rule] = (),
        strategy: search.Strategy | None = None,
    ) -> None:
        self._options, self._spelling = options, Spelling(tokenizer)
        id_search = IdSearch(engine, tokenizer, rules, strategy, options.shortlist)
        self._graph = TextGraph(id_search, SMALL_MACHINE, options.max_row_tokens)
        self._runner, self._restorer = Runner(self._graph), Restorer(Aligner(self._graph))
        self._glossary = Glossary(options.glossary or {})
        self._best = traced_on_first_call(functools.partial(self._translate, n=1))

    def translate(self, texts: tf.Tensor) -> Translations:
        return self._best(texts, self._defaults(texts), RowTerms.none())

    def translate_nbest(self, texts: tf.Tensor) -> Translations:
        return self._translate(texts, self._defaults(texts), None, self._options.beam_size)

    def translate_with_options(self, texts: tf.Tensor, options: tf.Tensor) -> tuple[Translations, tf.Tensor]:
        """Also gives each row's error. A row that has one is not translated."""
        requests = read_requests(options, self._options)
        texts = tf.where(tf.equal(requests.errors, ""), texts, "")
        return self._best(texts, requests.options, requests.terms), requests.errors

    def score(self, sources: tf.Tensor, targets: tf.Tensor) -> Scores:
        return self._runner.score(sources, targets, self._defaults(sources))

    def _defaults(self, texts: tf.Tensor) -> RowOptions:
        return RowOptions.shared(self._options, tf.size(texts))

    def _translate(self, texts: tf.Tensor, rows: RowOptions, terms: RowTerms | None, n: int) -> Translations:
        form = Form(self._options.beam_size, n, self._options.split_sentences)
        if not self._options.protect:
            return self._runner.translate(texts, rows, form)

        def search(sentences: tf.Tensor, rows: RowOptions, _: int, owners: tf.Tensor) -> Translations:
            return self._runner.translate(sentences, rows, form, owners)

        glossary = self._glossary if terms is None else self._glossary.with_row_terms(terms)
        protected = ProtectedGraph(search, self._restorer, self._spelling, self._options, glossary)
        texts, is_cut = self._graph.valid_rows(texts)
        translations, _ = protected.translate(texts, rows, n)
        return translations._replace(truncated=translations.truncated | is_cut)
