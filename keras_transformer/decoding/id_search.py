"""Source ids to target ids: a model and a vocabulary's special tokens, put into a beam search."""

import functools

import tensorflow as tf

from keras_transformer.data.tokenizer import Tokenizer
from keras_transformer.decoding import stepping
from keras_transformer.decoding.beam_search import BeamSearch, Finished
from keras_transformer.decoding.options import SearchOptions
from keras_transformer.model import Transformer

_CACHE_BYTES = 2**28  # What the keys and values of one batch may take at its length limit.
_MAX_HYPOTHESES = 256  # In a batch, live or not. More no longer speed up the products.


class IdSearch:
    """Calls take `(batch, source_length)` padded ids, each row closed by the end token."""

    def __init__(self, model: Transformer, tokenizer: Tokenizer, options: SearchOptions) -> None:
        self._model, self._tokenizer, self._options = model, tokenizer, options
        width = model.hidden_dim
        signature = [
            tf.TensorSpec((None, None), tf.int32),
            tf.TensorSpec((), tf.int32),
            tf.TensorSpec((width, model.vocabulary_size), tf.float32),
        ]
        self._traced = tf.function(self._portable, input_signature=signature, autograph=False)

    def output_kernel(self) -> tf.Tensor:
        """For `__call__`, to be computed once for all the batches of a request."""
        return tf.transpose(self._model.output_embeddings.value)

    def batch_size(self, source_length: tf.Tensor) -> tf.Tensor:
        token_bytes = 2 * len(self._model.decoder.blocks) * self._model.hidden_dim * 4
        tokens = source_length + self._limit(source_length) * self._options.beam_size
        return tf.minimum(_CACHE_BYTES // token_bytes // tokens, _MAX_HYPOTHESES // self._options.beam_size)

    def __call__(self, source_ids: tf.Tensor, num_results: tf.Tensor | int, kernel: tf.Tensor) -> Finished:
        if tf.executing_eagerly():
            return self._portable(source_ids, num_results, kernel)
        return self._traced(source_ids, num_results, kernel)

    def static(self, source_ids: tf.Tensor, steps: int) -> tuple[Finished, tf.Tensor]:
        """See `BeamSearch.run_static`."""
        cache = stepping.begin(self._model, source_ids, self._options.beam_size, steps)
        return self._search(self.output_kernel()).run_static(cache, self._limits(source_ids), steps)

    def _portable(self, source_ids: tf.Tensor, num_results: tf.Tensor | int, kernel: tf.Tensor) -> Finished:
        cache = stepping.begin(self._model, source_ids, self._options.beam_size)
        return self._search(kernel).run(cache, self._limits(source_ids), num_results)

    def _search(self, kernel: tf.Tensor | None) -> BeamSearch:
        return BeamSearch(
            functools.partial(stepping.step, self._model, kernel),
            self._tokenizer.start_id,
            self._tokenizer.end_id,
            self._tokenizer.banned_ids,
            self._options.beam_size,
            self._options.length_penalty,
        )

    def _limits(self, source_ids: tf.Tensor) -> tf.Tensor:
        is_real = tf.not_equal(source_ids, self._model.padding_id)
        return self._limit(tf.reduce_sum(tf.cast(is_real, tf.int32), axis=1) - 1)

    def _limit(self, source_length: tf.Tensor) -> tf.Tensor:
        limit = tf.maximum(source_length + self._options.max_extra_tokens, 1)
        return tf.minimum(limit, self._options.max_output_tokens or limit)
