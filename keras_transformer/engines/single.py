"""One sentence at a time, where the overhead of each op is most of the cost and XLA removes it."""

import functools
from typing import Any

import tensorflow as tf

from keras_transformer.engines.text_graph import TextGraph, Translations

# Each shape takes seconds to compile, so there are few: a padded source length, and the room for steps.
_STEPS_BY_LENGTH = {16: 24, 32: 40, 96: 128}


class SingleSentence:
    """A fast path beside `TextGraph.translate`, from the same pieces. TF Serving cannot run it."""

    def __init__(self, graph: TextGraph) -> None:
        self._graph = graph
        self._searches: dict[int, Any] = {}

    def translate(self, text: tf.Tensor) -> Translations | None:
        """The best translation of `(1,)` strings, or None unless it is one sentence that fits a shape."""
        source_ids, is_plain = self._prepare(text)
        if not is_plain.numpy():
            return None
        for length in (length for length in _STEPS_BY_LENGTH if length >= source_ids.shape[1]):
            if length not in self._searches:
                self._searches[length] = _trace(functools.partial(self._search, length), (1, None), tf.int32)
            translations, is_done = self._searches[length](source_ids)
            if is_done.numpy():  # Otherwise it starts again with more room, which still beats the graph.
                return translations
        return None

    @functools.cached_property
    def _prepare(self) -> Any:
        def prepare(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            sources, _, is_cut = self._graph.sentences(text)
            is_plain = tf.equal(tf.size(is_cut), 1) & (sources.lengths[0] > 0) & ~is_cut[0]
            return self._graph.padded_sources(sources, tf.constant([0])), is_plain

        return _trace(prepare, (1,), tf.string)

    def _search(self, length: int, source_ids: tf.Tensor) -> tuple[Translations, tf.Tensor]:
        padding = [(0, 0), (0, length - tf.shape(source_ids)[1])]
        padded = tf.pad(source_ids, padding, constant_values=self._graph.tokenizer.padding_id)
        search = tf.function(self._graph.search.static, jit_compile=True, autograph=False)
        finished, is_open = search(tf.ensure_shape(padded, (1, length)), _STEPS_BY_LENGTH[length])
        return self._graph.as_text(finished, 1), ~is_open[0]


def _trace(function: Any, shape: tuple[int | None, ...], dtype: tf.DType) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape, dtype))
