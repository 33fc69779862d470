"""The functions that an export is a trace of."""

import tensorflow as tf

from keras_transformer.engines.alignment import Aligner
from keras_transformer.engines.protected_graph import ProtectedGraph
from keras_transformer.engines.restorer import Restorer
from keras_transformer.engines.text_graph import TextGraph, Translations
from keras_transformer.model import Transformer
from keras_transformer.options.search import SearchOptions
from keras_transformer.text.protection.glossary import Glossary
from keras_transformer.text.protection.spelling import Spelling
from keras_transformer.text.tokenizer import Tokenizer


class ServedGraph:
    """What a `Translator` does, with a bound on the work for each row."""

    def __init__(self, model: Transformer, tokenizer: Tokenizer, options: SearchOptions) -> None:
        self._graph = TextGraph(model, tokenizer, options, limit_rows=True)
        self.score = self._graph.score
        glossary = Glossary(options.glossary) if options.glossary else None
        restorer = Restorer(Aligner(self._graph))
        self._protected = ProtectedGraph(
            self._graph.translate, restorer, Spelling(tokenizer), options, glossary
        )

    def translate(self, texts: tf.Tensor, n: int = 1) -> Translations:
        if not self._graph.options.protect:
            return self._graph.translate(texts, n)
        texts, is_cut = self._graph.valid_rows(texts)
        translations, _ = self._protected.translate(texts, n)
        return translations._replace(truncated=translations.truncated | is_cut)
