"""Running a LiteRT model under the search. The search's graph calls the interpreter at each step."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.engines.beam_cache import COLUMNS_PER_GROWTH
from keras_transformer.engines.engine import Decoding, Engine, Start
from keras_transformer.engines.litert_session import LiteModel, Session
from keras_transformer.errors import InputError
from keras_transformer.machine import Machine
from keras_transformer.search.beam_search import Finished
from keras_transformer.search.step import NO_TOKEN, Step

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


class LiteEngine(Engine):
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
        self._idle: dict[int, list[Session]] = {}  # By their number of threads.
        self._lent: dict[int, tuple[int, Session]] = {}  # By the handle that the search holds.
        self._handles, self._lock = itertools.count(), threading.Lock()

    def most_sentences(self, lengths: tf.Tensor, beam_size: int) -> tf.Tensor:
        """A sentence usually has a column for each token of its source and of a longer translation."""
        columns = 5 * lengths // 2 + 2 * COLUMNS_PER_GROWTH
        logits = beam_size * len(self._model.shortlist or range(self._model.vocabulary_size))
        return tf.minimum(self._batch_columns // columns, _MOST_LOGITS // logits)

    def expect(self, batches: int) -> None:
        """A lone batch gets all the cores."""
        cores = self._machine.cores if batches == 1 else self._machine.threads_per_lane
        self._threads = max(1, min(cores, len(self._model.content) // _BYTES_PER_THREAD))

    def start(self, batch: Start, prepared: tuple[tf.Tensor, ...]) -> Decoding:
        def start(source_ids: np.ndarray, start_ids: np.ndarray, *tokens: np.ndarray) -> tuple[Any, ...]:
            with self._session_of(handle := self._borrow()) as session:
                return np.int64(handle), session.start(source_ids, start_ids, batch.beam_size, *tokens)

        inputs = [batch.source_ids, batch.start_ids, *([] if batch.tokens is None else [batch.tokens])]
        handle, logits = tf.numpy_function(start, inputs, [tf.int64, tf.float32])
        shape = (None, self._model.vocabulary_size if batch.tokens is None else batch.tokens.shape[0])

        def step_function(step: Step, cache: tuple) -> tuple[tf.Tensor, tuple]:
            inputs = [handle, step.index, step.sentences, step.tokens, step.parents, step.rows.place_of_row]
            return _call(self._step, inputs, shape), cache

        def close(finished: Finished) -> Finished:
            with tf.control_dependencies(finished):
                tf.numpy_function(lambda handle: self._give_back(int(handle)), [handle], [])
            return finished

        return Decoding(tf.ensure_shape(logits, shape), (), step_function, close)

    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        shape = (None, None, self._model.vocabulary_size)
        return _call(self._once(Session.logits), [source_ids, target_ids], shape)

    def cross_attention(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor | None:
        if not self._model.has_attention:
            return None
        return _call(self._once(Session.cross_attention), [source_ids, target_ids], (None, None))

    def _step(self, handle: Any, index: Any, sentences: Any, tokens: Any, parents: Any, live: Any) -> Any:
        live_tokens = np.full_like(tokens, NO_TOKEN)
        live_tokens.put(live, tokens.take(live))
        with self._session_of(int(handle)) as session:
            return session.step(int(index), sentences, live_tokens, parents)

    def _once(self, method: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        def run(*arrays: np.ndarray) -> np.ndarray:
            with self._session_of(handle := self._borrow()) as session:
                result = method(session, *arrays)
            self._give_back(handle)
            return result

        return run

    def _borrow(self) -> int:
        with self._lock:
            threads, handle = self._threads, next(self._handles)
            session = idle.pop() if (idle := self._idle.get(threads)) else None
        if session is None:
            interpreter = self._litert.Interpreter(model_content=self._model.content, num_threads=threads)
            session = Session(interpreter, self._model)
            session.reserve(2 * self._batch_columns)  # Translations may be longer than usual.
        self._lent[handle] = threads, session
        return handle

    def _give_back(self, handle: int) -> None:
        threads, session = self._lent.pop(handle)
        with self._lock:
            self._idle.setdefault(threads, []).append(session)

    @contextlib.contextmanager
    def _session_of(self, handle: int) -> Iterator[Session]:
        """An interpreter that has failed is not used again."""
        try:
            yield self._lent[handle][1]
        except BaseException:
            del self._lent[handle]
            raise


def _call(function: Callable[..., np.ndarray], inputs: Sequence[tf.Tensor], shape: tuple) -> tf.Tensor:
    result = tf.numpy_function(function, inputs, tf.float32)
    result.set_shape(shape)
    return result
