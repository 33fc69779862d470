"""Source ids to target ids: an engine, a vocabulary and each sentence's options, put into a beam search."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_transformer import search
from keras_transformer.engines.engine import Engine, Start
from keras_transformer.engines.row_options import RowOptions
from keras_transformer.engines.spellings import Spellings
from keras_transformer.machine import Machine
from keras_transformer.search.beam_search import BeamSearch, Bounds, Finished
from keras_transformer.search.shortlist import Shortlist
from keras_transformer.search.steering import Steering
from keras_transformer.search.step import NO_TOKEN, token_mask
from keras_transformer.tensors import sizes
from keras_transformer.text.shortlists import shortlist_ids
from keras_transformer.text.tokenizer import Tokenizer

_NO_LIMIT = 2**30


class IdSearch:
    """A user's `rules` come after those that the options ask for. `strategy` chooses unless a row samples."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        rules: Sequence[search.Rule] = (),
        strategy: search.Strategy | None = None,
        shortlist: Sequence[str] | None = None,
    ) -> None:
        self.engine, self.tokenizer, self._rules, self._strategy = engine, tokenizer, rules, strategy
        self._shortlist = shortlist_ids(shortlist, tokenizer)

    def prepare(self) -> tuple[tf.Tensor, ...]:
        """What the engine computes once for all the batches of a request."""
        return self.engine.prepare(self._shortlist is not None)

    @functools.cached_property
    def spellings(self) -> Spellings:
        return Spellings.of(self.tokenizer)

    def limits(self, lengths: tf.Tensor, options: RowOptions) -> tf.Tensor:
        """The most tokens in the translations of sentences of these lengths."""
        limits = tf.maximum(lengths + options.number("max_extra_tokens"), 1)
        limits = tf.minimum(limits, options.number("max_output_tokens", unset=_NO_LIMIT))
        return tf.minimum(limits, self.engine.max_length or _NO_LIMIT)

    def batch_sizes(
        self, lengths: tf.Tensor, options: RowOptions, beam_size: int, machine: Machine
    ) -> tf.Tensor:
        """For each sentence, the most sentences in a batch of which it is the longest."""
        tokens = lengths + self.limits(lengths, options) * beam_size
        affordable = machine.decoding_cache_bytes // self.engine.cache_bytes_per_token // tokens
        derived = tf.minimum(affordable, machine.decoding_hypotheses // beam_size)
        if (most := self.engine.most_sentences(lengths, beam_size)) is not None:
            derived = tf.minimum(derived, most)
        return tf.where((asked := options.number("batch_size")) > 0, asked, derived)

    def __call__(
        self,
        source_ids: tf.Tensor,
        lengths: tf.Tensor,
        prefix: search.ForcedPrefix,
        options: RowOptions,
        beam_size: int,
        n: tf.Tensor,
        prepared: tuple[tf.Tensor, ...],
    ) -> Finished:
        """`source_ids` are what the encoder reads, and the limits follow from `lengths`."""
        tokenizer, number = self.tokenizer, options.number
        sentences = source_ids[:, len(tokenizer.prefix_ids) :]
        is_text = tf.not_equal(sentences, tokenizer.padding_id) & tf.not_equal(sentences, tokenizer.end_id)
        sources = tf.where(is_text, sentences, NO_TOKEN)
        shortlist = None
        if self._shortlist is not None:
            is_own = token_mask(sources, tokenizer.vocabulary_size) | prefix.needed_tokens()
            shortlist = Shortlist(self._shortlist, is_own)
        start_ids = tf.fill((sizes(source_ids)[0], 1), tokenizer.start_id)
        start = Start(source_ids, start_ids, beam_size, shortlist.tokens if shortlist else None)
        decoding = self.engine.start(start, prepared)

        temperature = number("temperature", tf.float32)
        bounds = Bounds(
            self.limits(lengths, options),
            lengths,
            number("length_penalty", tf.float32),
            # Samples do not compete, so there are only as many as results, and none is dropped.
            tf.where(temperature > 0, n, number("beam_size")),
            tf.where(temperature > 0, np.inf, number("beam_margin", tf.float32, np.inf)),
        )
        loops = search.StopLoops(sources, self.spellings.kinds, number("stop_loops", tf.bool))
        rules = [
            prefix,
            search.BannedWords(
                self.spellings.texts, tensorflow_text.normalize_utf8(options.banned_words, "NFC")
            ),
            search.NoRepeatedNgrams(number("no_repeat_ngram_size")),
            loops,
            *self._rules,
        ]
        narrowing = number("top_k", unset=_NO_LIMIT), number("top_p", tf.float32, 1)
        strategy = search.Sampling(temperature, number("seed", tf.int64), *narrowing, self._strategy)
        steering = Steering(tokenizer.banned_ids, rules, strategy, shortlist)

        def choose(logits: tf.Tensor, totals: tf.Tensor, step: search.Step) -> search.Continuations:
            return prefix.without_cost(steering(logits, totals, step), step)

        beam = BeamSearch(
            decoding.step_function, choose, tokenizer.end_id, beam_size, sources, loops.is_rambling
        )
        return decoding.close(beam.run(decoding.logits, decoding.cache, bounds, n))
