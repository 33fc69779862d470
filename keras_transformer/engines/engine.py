"""What a way of running a model must offer: it scores given ids, and it searches for the best ids.

A `GraphEngine` searches in TensorFlow's ops, so it can be exported. A `PythonEngine` searches in any way.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.search.beam import BeamSearch, Choice, GivesUp, Shortlist, StepFunction
from keras_transformer.search.scoring import Bounds
from keras_transformer.search.step import NO_TOKEN
from keras_transformer.tensors import sizes


class SearchSettings(NamedTuple):
    """What is the same for every batch."""

    beam_size: int  # The widest beam that a sentence may ask for.
    start_ids: list[int]  # What the decoder reads before the first token that the search chooses.
    end_id: int
    padding_id: int
    banned_ids: list[int]
    shortlist: np.ndarray | None  # The ids that every sentence may use, if not all.


class SourceBatch(NamedTuple):
    """Sentences that are searched together."""

    source_ids: tf.Tensor  # (batch, length): all that the encoder reads, with the end token and padding.
    text_ids: tf.Tensor  # Only the sentences' own tokens, padded with -1.
    bounds: Bounds
    n: tf.Tensor  # How many hypotheses each sentence gets.
    # With a shortlist, `(batch, vocabulary_size)`: the tokens that each sentence may use besides the listed.
    own_tokens: tf.Tensor | None


class Hypotheses(NamedTuple):
    """The n best hypotheses of each of some sentences. The fields are flat, so that batches can be joined."""

    ids: tf.Tensor  # Those of one hypothesis after another, without end tokens.
    lengths: tf.Tensor
    scores: tf.Tensor
    hit_limit: tf.Tensor  # For each sentence, whether its best hypothesis has no end token.


HYPOTHESES_DTYPES = tf.int32, tf.int32, tf.float32, tf.bool


class Engine(abc.ABC):
    """Its methods take padded ids, `(batch, length)`, and can be traced. A source ends with the end token."""

    max_length: int | None = None  # The longest sequence that the model can read.
    most_logits: int | None = None  # In a batch that is scored, if that is fewer than the machine allows.
    cache_bytes_per_token: int

    @abc.abstractmethod
    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        """`(batch, target_length, vocabulary_size)`, for targets that begin with the start token."""

    def log_probabilities(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        """`(batch, target_length - 1)`: that of each token after the first, given those before it."""
        logits = self.logits(source_ids, target_ids[:, :-1])
        return tf.gather(tf.nn.log_softmax(logits), target_ids[:, 1:], batch_dims=2)

    @abc.abstractmethod
    def cross_attention(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor | None:
        """For one pair, the mean attention in the decoder's upper layers: `(target_length, source_length)`.

        It is None for a model that attends in a way of its own.
        """

    def most_sentences(self, lengths: tf.Tensor, beam_size: int, has_shortlist: bool) -> tf.Tensor | None:
        """How many sentences of each length are worth putting into a batch, or None for no limit."""
        return None

    def expect(self, batches: int) -> None:  # noqa: B027
        """Python calls this, untraced, with the number of batches that are about to share the cores."""


class Start(NamedTuple):
    """What a model reads before the first step of a search, as tensors or as arrays."""

    source_ids: Any
    start_ids: Any  # (batch, start_length)
    beam_size: int
    tokens: Any = None  # With a shortlist, the only tokens whose logits each step gives.


class Decoding(NamedTuple):
    """A batch that the model has read, ready for `BeamSearch.run`."""

    logits: tf.Tensor  # Of the first token: (batch, tokens).
    cache: Any
    step_function: StepFunction


class GraphEngine(Engine):
    """An engine whose decoding steps are TensorFlow's ops, so that its whole search is a graph."""

    @abc.abstractmethod
    def prepare(self, has_shortlist: bool) -> tuple[tf.Tensor, ...]:
        """Tensors for `start`, which are computed once for all the batches of a request."""

    @abc.abstractmethod
    def start(self, batch: Start, prepared: tuple[tf.Tensor, ...]) -> Decoding:
        """Encode the sources, and read the start tokens."""

    def search(
        self,
        batch: SourceBatch,
        settings: SearchSettings,
        steering: Callable[[Shortlist | None], tuple[Choice, GivesUp]],
        prepared: tuple[tf.Tensor, ...],
    ) -> Hypotheses:
        """Run the beam search on one batch. `steering` gives the rules and the strategy that it obeys."""
        shortlist = None if settings.shortlist is None else Shortlist(settings.shortlist, batch.own_tokens)
        start_ids = tf.tile([settings.start_ids], (sizes(batch.source_ids)[0], 1))
        start = Start(batch.source_ids, start_ids, settings.beam_size, shortlist and shortlist.tokens)
        logits, cache, step_function = self.start(start, prepared)
        choose, gives_up = steering(shortlist)
        beam = BeamSearch(
            step_function, choose, settings.end_id, settings.beam_size, batch.text_ids, gives_up
        )
        ids, scores = (field[:, : batch.n] for field in beam.run(logits, cache, batch.bounds, batch.n))

        is_end = tf.equal(ids, settings.end_id)
        is_text = (ids > NO_TOKEN) & ~is_end
        return Hypotheses(
            tf.gather_nd(ids, tf.where(is_text)),
            tf.reshape(tf.reduce_sum(tf.cast(is_text, tf.int32), -1), (-1,)),
            tf.reshape(scores, (-1,)),
            ~tf.reduce_any(is_end[:, 0], 1),
        )


class RulesInGraph(NamedTuple):
    """How a search in Python consults the rules and the strategy, which exist only as TensorFlow's ops."""

    is_steered: tf.Tensor  # (batch,): they may choose any of the sentence's tokens, so ask at every step.
    stops_loops: tf.Tensor  # (batch,): ask whenever a hypothesis may be going round in circles.
    # It takes some sentences' places in the batch, and their logits, totals, tokens, parents and histories.
    # It gives the fields of their `Continuations`, and whether each sentence gives up.
    ask: Callable[..., tuple[tf.Tensor, ...]]
    # An engine with a search of its own obeys the prefixes and the limit on repeats by itself.
    prefix_ids: tf.Tensor  # (batch, length), padded with -1.
    prefix_is_open: tf.Tensor  # (batch,): it does not end in a space, so its last word may go on.
    no_repeat_ngram_sizes: tf.Tensor  # (batch,)


class PythonEngine(Engine):
    """An engine that runs outside TensorFlow. It may use `python_search.py`, or have a search of its own."""

    @abc.abstractmethod
    def search(self, batch: SourceBatch, settings: SearchSettings, rules: RulesInGraph) -> Hypotheses:
        """Search one batch. This is never traced, and several threads may call it at once."""
