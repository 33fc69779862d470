"""A LiteRT model as an engine, with an interpreter for each search that is running."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType

import numpy as np
import tensorflow as tf

from keras_transformer.engines.beam_cache import COLUMNS_PER_GROWTH
from keras_transformer.engines.engine import PythonEngine
from keras_transformer.engines.litert_session import LiteModel, Session
from keras_transformer.errors import InputError
from keras_transformer.machine import Machine

# With fewer weights in bytes, a step's ops are too short to gain from a second thread.
_BYTES_PER_THREAD = 2**23
_LEAST_CACHE_BYTES = 44 * 2**20  # Of a batch. With less, the fixed cost of a step begins to tell.
_MOST_LOGITS = 2**20  # In one step. A search holds several copies of them.


def import_litert() -> ModuleType:
    try:
        from ai_edge_litert import interpreter
    except ImportError as error:
        raise InputError(
            "This format needs LiteRT, the `litert` extra: pip install 'ai-edge-litert>=2.4,<3'"
        ) from error
    return interpreter


class LiteEngine(PythonEngine):
    """Each search that is running has an interpreter to itself. Idle ones are kept for the next."""

    def __init__(self, model: LiteModel, machine: Machine) -> None:
        self._model, self._litert = model, import_litert()
        self.max_length = model.max_length
        self.cache_bytes_per_token = model.cache_bytes_per_token
        # A step reads the weights and the cache once each. Once the cache takes half as much as the
        # weights, a bigger batch gains little for its memory.
        self._batch_columns = max(_LEAST_CACHE_BYTES, len(model.content) // 2) // self.cache_bytes_per_token
        self._machine = machine
        self._threads = 1
        # By their number of threads. A deque needs no lock.
        self._idle: dict[int, collections.deque[Session]] = collections.defaultdict(collections.deque)

    def most_sentences(self, lengths: tf.Tensor, beam_size: int, has_shortlist: bool) -> tf.Tensor:
        """A sentence usually has a column for each token of its source and of a longer translation."""
        columns, model = 5 * lengths // 2 + 2 * COLUMNS_PER_GROWTH, self._model
        tokens = len(model.shortlist) if model.shortlist and has_shortlist else model.vocabulary_size
        return tf.minimum(self._batch_columns // columns, _MOST_LOGITS // (beam_size * tokens))

    def expect(self, batches: int) -> None:
        """A lone batch gets all the cores."""
        cores = self._machine.cores if batches == 1 else self._machine.threads_per_lane
        self._threads = max(1, min(cores, len(self._model.content) // _BYTES_PER_THREAD))

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        """After an error, the interpreter is not used again."""
        threads = self._threads
        try:
            session = self._idle[threads].pop()
        except IndexError:
            interpreter = self._litert.Interpreter(model_content=self._model.content, num_threads=threads)
            session = Session(interpreter, self._model)
            session.reserve(2 * self._batch_columns)  # Translations may be longer than usual.
        yield session
        self._idle[threads].append(session)

    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        return self._call(Session.logits, [source_ids, target_ids], (None, None, self._model.vocabulary_size))

    def cross_attention(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor | None:
        if not self._model.has_attention:
            return None
        return self._call(Session.cross_attention, [source_ids, target_ids], (None, None))

    def _call(
        self, method: Callable[..., np.ndarray], inputs: Sequence[tf.Tensor], shape: tuple
    ) -> tf.Tensor:
        """A session's method as an op."""

        def run(*arrays: np.ndarray) -> np.ndarray:
            with self.session() as session:
                return method(session, *arrays)

        return tf.ensure_shape(tf.numpy_function(run, inputs, tf.float32), shape)
