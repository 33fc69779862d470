"""What a way of running a model must offer. The search and the text handling are the same for all."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_transformer.search.beam_search import Finished, StepFunction


class Start(NamedTuple):
    """A batch that is about to be searched."""

    source_ids: tf.Tensor
    start_ids: tf.Tensor  # (batch, 1)
    beam_size: int
    tokens: tf.Tensor | None = None  # With a shortlist, the only tokens whose logits each step gives.


class Decoding(NamedTuple):
    """A batch that the model has read, ready for `BeamSearch.run`."""

    logits: tf.Tensor  # Of the first token: (batch, tokens).
    cache: Any
    step_function: StepFunction
    close: Callable[[Finished], Finished] = lambda finished: finished  # Frees what the search has held.


class Engine(abc.ABC):
    """Its methods are traced. They take padded ids, `(batch, length)`. A source closes with the end token."""

    max_length: int | None = None  # The longest sequence that the model can read.
    cache_bytes_per_token: int

    def most_sentences(self, lengths: tf.Tensor, beam_size: int) -> tf.Tensor | None:
        """How many sentences of each length are worth putting into a batch, or None for no limit."""
        return None

    def expect(self, batches: int) -> None:  # noqa: B027
        """Python calls this, untraced, with the number of batches that it is about to run."""

    def prepare(self, has_shortlist: bool) -> tuple[tf.Tensor, ...]:
        """Tensors for `start`, which are computed once for all the batches of a request."""
        return ()

    @abc.abstractmethod
    def start(self, batch: Start, prepared: tuple[tf.Tensor, ...]) -> Decoding:
        """Encode the sources, and read the start tokens."""

    @abc.abstractmethod
    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        """`(batch, target_length, vocabulary_size)`, for targets that begin with the start token."""

    @abc.abstractmethod
    def cross_attention(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor | None:
        """For one pair, the mean attention in the decoder's upper layers: `(target_length, source_length)`.

        It is None for a model that attends in a way of its own.
        """
