"""Source ids to target ids: an engine, a vocabulary and each sentence's options, put into a beam search."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_transformer import search
from keras_transformer.engines.engine import Engine, GraphEngine, Start
from keras_transformer.engines.row_options import RowOptions
from keras_transformer.machine import Machine
from keras_transformer.search import StopLoops
from keras_transformer.search.beam import BeamSearch, Bounds, Choice, Finished, Shortlist, Steering
from keras_transformer.search.step import token_mask
from keras_transformer.tensors import sizes
from keras_transformer.text.pieces import SPACE_MARK
from keras_transformer.text.shortlists import shortlist_ids
from keras_transformer.text.tokenizer import Tokenizer


class Spellings(NamedTuple):
    """Each field is `(vocabulary_size,)`."""

    texts: tf.Tensor  # As bytes, with a space before a new word. Special tokens spell nothing.
    kinds: tf.Tensor  # For `StopLoops`.

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Spellings":
        texts = [_spelling(piece) for piece in tokenizer.pieces]
        for token in (tokenizer.padding_id, tokenizer.start_id, tokenizer.unknown_id):
            texts[token] = b""
        # So a translation may end where a prefix still lacks its closing space, but not where it lacks more.
        texts[tokenizer.end_id] = b" \0"
        with tf.init_scope():
            strings = tf.constant(texts)
            return cls(strings, StopLoops.token_kinds(strings))


def _spelling(piece: str) -> bytes:
    if piece.startswith("<") and (special := re.fullmatch(r"<0x(..)>|<unused_\d+>", piece)):
        return bytes.fromhex(special[1] or "")
    return piece.replace(SPACE_MARK, " ").encode()


_NO_LIMIT = 2**30


class Batch(NamedTuple):
    """Sentences that are searched together."""

    source_ids: tf.Tensor  # All that the encoder reads, padded.
    text_ids: tf.Tensor  # Only the sentences' own tokens, padded with -1.
    lengths: tf.Tensor  # From which the limits follow.
    prefix: search.ForcedPrefix
    options: RowOptions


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
        self.shortlist = shortlist_ids(shortlist, tokenizer)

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
        if (most := self.engine.most_sentences(lengths, beam_size, self.shortlist is not None)) is not None:
            derived = tf.minimum(derived, most)
        return tf.where((asked := options.number("batch_size")) > 0, asked, derived)

    def bounds(self, lengths: tf.Tensor, options: RowOptions, n: tf.Tensor | int) -> Bounds:
        # Samples do not compete, so there are only as many as results, and none is dropped.
        is_sampled = options.number("temperature", tf.float32) > 0
        return Bounds(
            self.limits(lengths, options),
            lengths,
            options.number("length_penalty", tf.float32),
            tf.where(is_sampled, n, options.number("beam_size")),
            tf.where(is_sampled, np.inf, options.number("beam_margin", tf.float32, np.inf)),
        )

    def own_tokens(self, batch: Batch) -> tf.Tensor:
        """`(batch, vocabulary_size)`: the tokens that each sentence may use besides the shortlist's."""
        return token_mask(batch.text_ids, self.tokenizer.vocabulary_size) | batch.prefix.needed_tokens()

    def is_steered(self, options: RowOptions) -> tf.Tensor:
        """For each sentence, whether anything in `steering` is on, apart from a prefix and `StopLoops`."""
        is_on = (options.number("no_repeat_ngram_size") > 0) | (options.number("temperature", tf.float32) > 0)
        return is_on | tf.not_equal(options.banned_words, "") | bool(self._rules or self._strategy)

    def steering(self, batch: Batch, shortlist: Shortlist | None = None) -> tuple[Choice, Callable]:
        """The `choose` and the `gives_up` of a `BeamSearch`."""
        number, spellings = batch.options.number, self.spellings
        loops = search.StopLoops(batch.text_ids, spellings.kinds, number("stop_loops", tf.bool))
        rules = [  # A search in Python asks a further rule only if `is_steered` says that it is on.
            batch.prefix,
            search.BannedWords(
                spellings.texts, tensorflow_text.normalize_utf8(batch.options.banned_words, "NFC")
            ),
            search.NoRepeatedNgrams(number("no_repeat_ngram_size")),
            loops,
            *self._rules,
        ]
        drawing = number("temperature", tf.float32), number("seed", tf.int64)
        narrowing = number("top_k", unset=_NO_LIMIT), number("top_p", tf.float32, 1)
        strategy = search.Sampling(*drawing, *narrowing, self._strategy)
        steering = Steering(self.tokenizer.banned_ids, rules, strategy, shortlist)

        def choose(logits: tf.Tensor, totals: tf.Tensor, step: search.Step) -> search.Continuations:
            return batch.prefix.without_cost(steering(logits, totals, step), step)

        return choose, loops.is_rambling

    def prepare(self) -> tuple[tf.Tensor, ...]:
        """What a `GraphEngine` computes once for all the batches of a request."""
        return cast(GraphEngine, self.engine).prepare(self.shortlist is not None)

    def __call__(self, batch: Batch, beam_size: int, n: tf.Tensor, prepared: tuple) -> Finished:
        """The whole search as a graph, for a `GraphEngine`."""
        shortlist = None if self.shortlist is None else Shortlist(self.shortlist, self.own_tokens(batch))
        start_ids = tf.fill((sizes(batch.source_ids)[0], 1), self.tokenizer.start_id)
        start = Start(batch.source_ids, start_ids, beam_size, shortlist.tokens if shortlist else None)
        logits, cache, step_function = cast(GraphEngine, self.engine).start(start, prepared)
        choose, gives_up = self.steering(batch, shortlist)
        beam = BeamSearch(step_function, choose, self.tokenizer.end_id, beam_size, batch.text_ids, gives_up)
        return beam.run(logits, cache, self.bounds(batch.lengths, batch.options, n), n)
