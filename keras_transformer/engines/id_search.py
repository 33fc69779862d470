"""Source ids to target ids: a `Transformer` and a vocabulary's special tokens, put into a beam search."""

from typing import Any

import tensorflow as tf

from keras_transformer.engines.beam_cache import BeamCache, StaticBeamCache
from keras_transformer.engines.stepping import Stepper, require_cacheable
from keras_transformer.model import Transformer
from keras_transformer.model.copies import is_customized, sample_ids
from keras_transformer.options.search import SearchOptions
from keras_transformer.search.beam_search import BeamSearch, Finished
from keras_transformer.tensors import sizes
from keras_transformer.text.tokenizer import Tokenizer

_CACHE_BYTES = 2**28  # What the keys and values of one batch may take at its length limit.
_MAX_HYPOTHESES = 256  # In a batch, live or not. More than this no longer speed up the products.


class IdSearch:
    """Calls take `(batch, source_length)` padded ids, in which each row ends with the end token."""

    def __init__(self, model: Transformer, tokenizer: Tokenizer, options: SearchOptions) -> None:
        self._model, self._tokenizer, self._options = model, tokenizer, options
        if is_customized(model):
            require_cacheable(model, sample_ids(model.vocabulary_size), model.vocabulary_size)
        signature = [
            tf.TensorSpec((None, None), tf.int32),
            tf.TensorSpec((), tf.int32),
            tf.TensorSpec((model.hidden_dim, model.vocabulary_size), tf.float32),
        ]
        self._traced = tf.function(self._dynamic, input_signature=signature, autograph=False)

    def output_kernel(self) -> tf.Tensor:
        """The transposed output matrix for `__call__`, computed once for all the batches of a request."""
        return tf.transpose(tf.cast(self._model.output_embeddings, tf.float32))

    def batch_size(self, source_length: tf.Tensor) -> tf.Tensor:
        options, beam_size = self._model.options, self._options.beam_size
        bytes_per_token = 4 * len(self._model.decoder.blocks) * options.num_heads
        bytes_per_token *= sum(options.head_widths(options.hidden_dim))
        tokens = source_length + self._limit(source_length) * beam_size
        return tf.minimum(_CACHE_BYTES // bytes_per_token // tokens, _MAX_HYPOTHESES // beam_size)

    def __call__(self, source_ids: tf.Tensor, num_results: tf.Tensor | int, kernel: tf.Tensor) -> Finished:
        search = self._dynamic if tf.executing_eagerly() else self._traced
        return search(source_ids, num_results, kernel)

    def static(self, source_ids: tf.Tensor, steps: int) -> tuple[Finished, tf.Tensor]:
        """See `BeamSearch.run_static`."""
        stepper = self._stepper(source_ids, self.output_kernel(), cache_class=StaticBeamCache)
        cache = StaticBeamCache.with_room(stepper.prompts, self._options.beam_size, steps)
        return self._search(stepper).run_static(stepper.logits, cache, self._limits(source_ids), steps)

    def _dynamic(self, source_ids: tf.Tensor, num_results: tf.Tensor | int, kernel: tf.Tensor) -> Finished:
        stepper = self._stepper(source_ids, kernel)
        cache = BeamCache.first_tensors(stepper.prompts, self._options.beam_size)
        return self._search(stepper).run(stepper.logits, cache, self._limits(source_ids), num_results)

    def _stepper(self, source_ids: tf.Tensor, kernel: tf.Tensor, **keywords: Any) -> Stepper:
        start = tf.fill((sizes(source_ids)[0], 1), self._tokenizer.start_id)
        transposed = {id(self._model.output_embeddings): kernel}
        return Stepper(self._model, source_ids, start, transposed=transposed, **keywords)

    def _search(self, stepper: Stepper) -> BeamSearch:
        tokenizer, options = self._tokenizer, self._options
        return BeamSearch(
            stepper, tokenizer.end_id, tokenizer.banned_ids, options.beam_size, options.length_penalty
        )

    def _limits(self, source_ids: tf.Tensor) -> tf.Tensor:
        is_real = tf.not_equal(source_ids, self._model.padding_id)
        return self._limit(
            tf.reduce_sum(tf.cast(is_real, tf.int32), axis=1) - 1 - len(self._tokenizer.prefix_ids)
        )

    def _limit(self, source_length: tf.Tensor) -> tf.Tensor:
        limit = tf.maximum(source_length + self._options.max_extra_tokens, 1)
        for cap in filter(None, (self._options.max_output_tokens, self._model.max_length)):
            limit = tf.minimum(limit, cap)
        return limit
