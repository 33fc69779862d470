"""A LiteRT model as an engine, with an interpreter for each search that is running."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.engines.engine import (
    Hypotheses,
    PythonEngine,
    RulesInGraph,
    SearchSettings,
    SourceBatch,
    Start,
)
from keras_transformer.engines.python_search import search_in_python
from keras_transformer.errors import InputError
from keras_transformer.layers.cache import HIDDEN
from keras_transformer.machine import Machine
from keras_transformer.search.step import NO_TOKEN

# With fewer weights in bytes, a step's ops are too short to gain from a second thread.
_BYTES_PER_THREAD = 2**23
_LEAST_CACHE_BYTES = 44 * 2**20  # Of a batch. With less, the fixed cost of a step begins to tell.
_MOST_LOGITS = 2**20  # In one call. The interpreter and its caller hold several copies of them.
# The room that a cache gets for new tokens. Attending to it costs less than copying the cache more often.
_SPARE_COLUMNS, _SPARE_BYTES = 24, 2**18


@dataclasses.dataclass(frozen=True)
class LiteModel:
    """The content of a `.tflite` file, and what a search must know about it."""

    content: bytes = dataclasses.field(repr=False)
    vocabulary_size: int
    padding_id: int
    max_length: int | None
    cache_bytes_per_token: int
    has_attention: bool
    # The tokens whose logits the model always computes, if not all. It is asked for any others.
    shortlist: Sequence[int] | None = dataclasses.field(default=None, repr=False)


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

    most_logits = _MOST_LOGITS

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

    def search(self, batch: SourceBatch, settings: SearchSettings, rules: RulesInGraph) -> Hypotheses:
        with self.session() as session:
            return search_in_python(session, batch, settings, rules)

    def most_sentences(self, lengths: tf.Tensor, beam_size: int, has_shortlist: bool) -> tf.Tensor:
        """A sentence usually has a column for each token of its source and of a longer translation."""
        columns, model = 5 * lengths // 2 + _SPARE_COLUMNS, self._model
        tokens = len(model.shortlist) if model.shortlist and has_shortlist else model.vocabulary_size
        return tf.minimum(self._batch_columns // columns, _MOST_LOGITS // (beam_size * tokens))

    def expect(self, batches: int) -> None:
        """A lone batch gets all the cores."""
        cores = self._machine.cores if batches == 1 else self._machine.threads_per_lane
        self._threads = max(1, min(cores, len(self._model.content) // _BYTES_PER_THREAD))

    @contextlib.contextmanager
    def session(self) -> Iterator["Session"]:
        """An interpreter that no other search uses within the block. After an error it is dropped."""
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


class Session:
    """Decodes one batch at a time with `interpreter`, which holds a model whose first graph is `decode`.

    The keys and values live in the interpreter's input tensors, which keep their content from call to call.
    The hypotheses of a sentence share its columns, and each lists the positions of those that its ancestors
    wrote. A step adds a column for each place. Once there is no room, the columns that no hypothesis lists
    are dropped. Only then, and when sentences leave, is the cache copied.
    """

    def __init__(self, interpreter: Any, model: LiteModel) -> None:
        self._interpreter, self._model = interpreter, model
        self._shortlist = None if model.shortlist is None else np.array(model.shortlist)
        decode = interpreter.get_signature_runner("decode")
        self._inputs, outputs = decode.get_input_details(), decode.get_output_details()
        # Each gives a view of a tensor. The interpreter refuses to run while a view or a runner exists.
        self._views = {
            name: interpreter.tensor(details["index"])
            for name, details in {**self._inputs, **outputs}.items()
        }
        self._histories = [name for name in self._inputs if name.startswith("target_")]
        self._memories = [name for name in self._inputs if name.startswith("source_")]
        self._additions = [
            (self._views[name], self._views[name.replace("target", "new")]) for name in self._histories
        ]

    def reserve(self, columns: int) -> None:
        """Allocate the cache in one piece. If it grew bit by bit, each earlier piece would be left as a gap.

        The system provides the memory only as it is used.
        """
        self._ask_for(None)
        self._resize(np.zeros((1, 1)), 1, columns)

    def start(self, batch: Start) -> np.ndarray:
        """Encode a batch for a search, and give its first logits."""
        source_ids, start_ids, beam_size, wanted = batch
        self._ask_for(wanted)
        count = len(source_ids)
        spare = max(_SPARE_COLUMNS, _SPARE_BYTES // (count * self._model.cache_bytes_per_token))
        self._spare = max(spare, 4 * beam_size)
        self._read_sources(source_ids, beam_size, self._spare)
        self._sentences, self._filled = np.arange(count), 0
        self._key_positions = np.full((count, beam_size, self._spare), HIDDEN, np.int32)
        self._own = np.where(np.eye(beam_size), 0, HIDDEN).astype(np.int32)  # A place sees only its new key.
        tokens = np.full((count, beam_size), NO_TOKEN)
        parents, self._first_position = np.zeros_like(tokens), start_ids.shape[1] - 1
        for index, ids in enumerate(start_ids.T, -self._first_position):
            tokens[:, 0] = ids
            self.step(index, self._sentences, tokens, parents)
        return self._logits()

    def step(self, index: int, sentences: np.ndarray, tokens: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """The logits of each place that has a token. The arguments are those of a search's `Step`."""
        kept, places = self._sentences.searchsorted(sentences)[:, None], tokens.shape[1]
        key_positions = self._key_positions[kept, parents]
        if len(kept) < len(self._sentences) or self._filled + places > key_positions.shape[2]:
            key_positions[tokens == NO_TOKEN] = HIDDEN
            key_positions = self._compact(kept, key_positions)

        position, added = self._first_position + index, slice(self._filled, self._filled + places)
        own = self._own + position
        self._views["key_positions"]()[:, :, :places] = own
        self._views["key_positions"]()[:, :, places:] = key_positions
        self._decode(tokens, position)
        for history, new in self._additions:
            history()[:, :, added] = new().swapaxes(1, 2)
        key_positions[:, :, added] = own
        self._sentences, self._key_positions, self._filled = sentences, key_positions, added.stop
        return self._logits()

    def likeliest(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A model with a shortlist, or of an earlier release, does not rank its logits."""
        if not (self._is_whole and "best_ids" in self._views):
            return None
        return self._views["best_log_probabilities"](), self._views["best_ids"]()

    def logits(self, source_ids: np.ndarray, target_ids: np.ndarray, wanted: Any = None) -> np.ndarray:
        """Read whole targets in one call, in which each token has a place of its own."""
        self._ask_for(wanted)
        batch, length = target_ids.shape
        self._read_sources(source_ids, length, 1)
        self._views["key_positions"]()[:] = [*range(length), HIDDEN]
        self._decode(target_ids, np.arange(length))
        return self._logits().copy().reshape(batch, length, -1)

    def cross_attention(self, source_ids: np.ndarray, target_ids: np.ndarray) -> np.ndarray:
        self.logits(source_ids, target_ids, np.zeros(1, np.int32))
        return self._views["attention"]()[0].copy()

    def _ask_for(self, wanted: np.ndarray | None) -> None:
        """Choose the model's `other_ids`, and the columns of its logits that are then the wanted ones."""
        self._columns: Any
        self._is_whole = wanted is None
        if self._shortlist is None:
            self._columns = slice(None) if wanted is None else wanted
            return
        tokens = np.arange(self._model.vocabulary_size) if wanted is None else wanted
        count = len(self._shortlist)
        if np.array_equal(tokens[:count], self._shortlist):
            # An input cannot be empty, so the last listed token stands in if there is no other.
            self._other_ids, self._columns = tokens[min(count, len(tokens) - 1) :], slice(len(tokens))
        else:  # The model's own list is of no use, so all the tokens are asked for after it.
            self._other_ids, self._columns = tokens, slice(count, None)

    def _decode(self, tokens: np.ndarray, positions: np.ndarray | int) -> None:
        self._views["tokens"]()[:] = tokens
        self._views["positions"]()[:] = positions
        if self._shortlist is not None:
            self._views["other_ids"]()[:] = self._other_ids
        self._interpreter.invoke()

    def _logits(self) -> np.ndarray:
        return self._views["logits"]()[:, self._columns]

    def _read_sources(self, source_ids: np.ndarray, places: int, columns: int) -> None:
        """Each sentence is encoded alone, so no work is done on padding."""
        self._resize(source_ids, places, columns)
        for name in self._histories:  # A hidden column still has to be finite.
            self._views[name]().fill(0)
        self._views["source_ids"]()[:] = source_ids
        encode = self._interpreter.get_signature_runner("encode")
        for index, ids in enumerate(source_ids):
            length = np.flatnonzero(ids != self._model.padding_id)[-1] + 1
            for name, memory in encode(source_ids=ids[None, :length]).items():
                self._views[name]()[index, :, :length] = memory[0]
                self._views[name]()[index, :, length:] = 0

    def _compact(self, kept: np.ndarray, key_positions: np.ndarray) -> np.ndarray:
        """Keep these sentences and the columns that they list, add spare ones, and give the new lists."""
        is_unused = key_positions.min(1) >= HIDDEN
        self._filled = filled = is_unused.shape[1] - is_unused.sum(1).min()
        columns = is_unused.argsort(1, kind="stable")[:, :filled]
        tensors = {name: self._views[name]()[kept[:, 0]] for name in self._memories}
        tensors |= {name: self._views[name]()[kept, :, columns] for name in self._histories}
        batch, places, _ = key_positions.shape
        self._resize(tensors["source_ids"], places, filled + self._spare)
        for name in self._memories:
            self._views[name]()[:] = tensors.pop(name)
        for name in self._histories:
            self._views[name]()[:, :, :filled] = tensors.pop(name).swapaxes(1, 2)
            self._views[name]()[:, :, filled:] = 0
        spare = np.full((batch, places, self._spare), HIDDEN, np.int32)
        return np.concatenate([np.take_along_axis(key_positions, columns[:, None], 2), spare], 2)

    def _resize(self, source_ids: np.ndarray, places: int, columns: int) -> None:
        """The inputs lose their content."""
        batch, source_length = source_ids.shape
        shapes: dict[str, tuple[int, ...]] = {
            "source_ids": (batch, source_length),
            "tokens": (batch, places),
            "positions": (batch, places),
            "key_positions": (batch, places, places + columns),
        }
        if self._shortlist is not None:
            shapes["other_ids"] = self._other_ids.shape
        for name, details in self._inputs.items():
            if name not in shapes:
                _, heads, _, width = details["shape"]
                shapes[name] = (batch, heads, columns if name in self._histories else source_length, width)
            self._interpreter.resize_tensor_input(details["index"], shapes[name])
        self._interpreter.allocate_tensors()
