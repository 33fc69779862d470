"""What a way of running a model must offer. The search's rules and the text handling are the same for all."""

import abc
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from keras_transformer.search.beam import StepFunction


class Engine(abc.ABC):
    """Its methods are traced. They take padded ids, `(batch, length)`. A source closes with the end token."""

    max_length: int | None = None  # The longest sequence that the model can read.
    cache_bytes_per_token: int

    def most_sentences(self, lengths: tf.Tensor, beam_size: int, has_shortlist: bool) -> tf.Tensor | None:
        """How many sentences of each length are worth putting into a batch, or None for no limit."""
        return None

    def expect(self, batches: int) -> None:  # noqa: B027
        """Python calls this, untraced, with the number of batches that are about to share the cores."""

    @abc.abstractmethod
    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        """`(batch, target_length, vocabulary_size)`, for targets that begin with the start token."""

    @abc.abstractmethod
    def cross_attention(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor | None:
        """For one pair, the mean attention in the decoder's upper layers: `(target_length, source_length)`.

        It is None for a model that attends in a way of its own.
        """


class Start(NamedTuple):
    """A batch that is about to be searched, as tensors or as arrays."""

    source_ids: Any
    start_ids: Any  # (batch, 1)
    beam_size: int
    tokens: Any = None  # With a shortlist, the only tokens whose logits each step gives.


class Decoding(NamedTuple):
    """A batch that the model has read, ready for `BeamSearch.run`."""

    logits: tf.Tensor  # Of the first token: (batch, tokens).
    cache: Any
    step_function: StepFunction


class GraphEngine(Engine):
    """Its decoding steps are TensorFlow's ops. So its whole search is a graph, which can be exported."""

    @abc.abstractmethod
    def prepare(self, has_shortlist: bool) -> tuple[tf.Tensor, ...]:
        """Tensors for `start`, which are computed once for all the batches of a request."""

    @abc.abstractmethod
    def start(self, batch: Start, prepared: tuple[tf.Tensor, ...]) -> Decoding:
        """Encode the sources, and read the start tokens."""


class Steps(Protocol):
    """Decodes one batch at a time. Each method gives the logits of every place that has a token."""

    def start(self, batch: Start) -> np.ndarray: ...

    def step(self, index: int, sentences: np.ndarray, tokens: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """The arguments are those of a search's `Step`. A place that is not live has `NO_TOKEN`."""


class PythonEngine(Engine):
    """It runs outside TensorFlow, so Python drives its search."""

    @abc.abstractmethod
    def session(self) -> AbstractContextManager[Steps]:
        """A decoder that no other search uses within the block."""
