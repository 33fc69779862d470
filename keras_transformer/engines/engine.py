"""What a way of running a model must offer: it scores given ids, and it searches for the best ids.

The `KerasEngine` searches in TensorFlow's ops, so it can be exported. A `PythonEngine` searches in any way.
"""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.machine import Machine
from keras_transformer.search.scoring import Bounds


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

    @classmethod
    def of(cls, lists: Sequence[Sequence[tuple[float, Sequence[int]]]], end_id: int) -> "Hypotheses":
        """From the score and the ids of each sentence's hypotheses, best first."""
        texts = [[token for token in ids if token != end_id] for found in lists for _, ids in found]
        return cls(
            np.array([token for ids in texts for token in ids], np.int32),
            np.array([len(ids) for ids in texts], np.int32),
            np.array([score for found in lists for score, _ in found], np.float32),
            np.array([end_id not in ids for (_, ids), *_ in lists], bool),
        )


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
    """An engine that runs outside TensorFlow. Its `machine` is the part of the machine that it uses."""

    machine: Machine

    @abc.abstractmethod
    def search(self, batch: SourceBatch, settings: SearchSettings, rules: RulesInGraph) -> Hypotheses:
        """Search one batch. This is never traced, and several threads may call it at once."""


def as_op(function: Callable[..., np.ndarray], shape: tuple, *inputs: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.numpy_function(function, inputs, tf.float32), shape)
