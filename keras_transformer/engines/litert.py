"""A LiteRT model as an engine: a beam search in Python, over an interpreter that runs its steps.

Python takes the likeliest continuations by itself. For a step in which a rule or a strategy has a say, it
asks the graph, so each of those exists only once.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.engines.engine import (
    Hypotheses,
    PythonEngine,
    RulesInGraph,
    SearchSettings,
    SourceBatch,
    as_op,
)
from keras_transformer.errors import InputError
from keras_transformer.layers.cache import HIDDEN
from keras_transformer.machine import Machine
from keras_transformer.search.python_beam import Beam, likeliest_tokens
from keras_transformer.search.rules import is_review_due, loop_at_end
from keras_transformer.search.scoring import Bounds
from keras_transformer.search.step import NO_TOKEN
from keras_transformer.tensors import IMPOSSIBLE

MODEL_FILE = "model.tflite"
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

    engine_name, has_own_search = "LiteRT", False

    @property
    def files(self) -> dict[str, bytes]:
        return {MODEL_FILE: self.content}

    def engine_on(self, machine: Machine) -> PythonEngine:
        return LiteEngine(self, machine)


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
        self._model = model
        self.max_length = model.max_length
        self.cache_bytes_per_token = model.cache_bytes_per_token
        # A step reads the weights and the cache once each. Once the cache takes half as much as the
        # weights, a bigger batch gains little for its memory.
        self._batch_columns = max(_LEAST_CACHE_BYTES, len(model.content) // 2) // self.cache_bytes_per_token
        self.machine = machine._replace(gpus=0)
        self._threads = 1
        # By their number of threads. A deque needs no lock.
        self._idle: dict[int, collections.deque[Session]] = collections.defaultdict(collections.deque)

    def search(self, batch: SourceBatch, settings: SearchSettings, rules: RulesInGraph) -> Hypotheses:
        return self._in_session(_search, batch, settings, rules)

    def most_sentences(self, lengths: tf.Tensor, beam_size: int, has_shortlist: bool) -> tf.Tensor:
        """A sentence usually has a column for each token of its source and of a longer translation."""
        columns, model = 5 * lengths // 2 + _SPARE_COLUMNS, self._model
        tokens = len(model.shortlist) if model.shortlist and has_shortlist else model.vocabulary_size
        return tf.minimum(self._batch_columns // columns, _MOST_LOGITS // (beam_size * tokens))

    def expect(self, batches: int) -> None:
        """A lone batch gets all the cores."""
        cores = self.machine.cores if batches == 1 else self.machine.threads_per_lane
        self._threads = max(1, min(cores, len(self._model.content) // _BYTES_PER_THREAD))

    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        run = functools.partial(self._in_session, Session.logits)
        return as_op(run, (None, None, self._model.vocabulary_size), source_ids, target_ids)

    def cross_attention(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor | None:
        run = functools.partial(self._in_session, Session.cross_attention)
        return as_op(run, (None, None), source_ids, target_ids) if self._model.has_attention else None

    def _in_session(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function(session, *arguments)` with a session that is idle or new. An error drops it."""
        threads = self._threads
        try:
            session = self._idle[threads].pop()
        except IndexError:
            session = Session(self._model, threads)
            session.reserve(2 * self._batch_columns)  # Translations may be longer than usual.
        result = function(session, *arguments)
        self._idle[threads].append(session)
        return result


class Session:
    """An interpreter, which decodes one batch at a time. The model's first graph is `decode`.

    The keys and values live in the interpreter's input tensors, which keep their content from call to call.
    The hypotheses of a sentence share its columns, and each lists the positions of those that its ancestors
    wrote. A step adds a column for each place. Once there is no room, the columns that no hypothesis lists
    are dropped. Only then, and when sentences leave, is the cache copied.

    `start`, `step` and `likeliest` give views of its outputs, which must be let go before the next step.
    """

    def __init__(self, model: LiteModel, threads: int | None = None) -> None:
        interpreter = import_litert().Interpreter(model_content=model.content, num_threads=threads)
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

    def start(
        self, source_ids: np.ndarray, start_ids: np.ndarray, beam_size: int, wanted: Any = None
    ) -> np.ndarray:
        """Encode a batch, and give its first logits. With `wanted`, each step gives only those tokens'."""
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
        """The log-probabilities and ids of each row's best tokens.

        A model with a shortlist, or of an earlier release, does not rank its logits.
        """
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


# The search.


class _Sentence(NamedTuple):
    place: int  # In the batch.
    is_steered: bool
    stops_loops: bool
    beam: Beam


def _search(
    session: Session, batch: SourceBatch, settings: SearchSettings, rules: RulesInGraph
) -> Hypotheses:
    """Search until every beam of the batch is done."""
    n, fields = int(batch.n), (rules.is_steered, rules.stops_loops, *batch.bounds)
    sentences = [
        _Sentence(place, is_steered, stops_loops, Beam(Bounds(*own), settings.beam_size, settings.end_id, n))
        for place, (is_steered, stops_loops, *own) in enumerate(zip(*map(_as_list, fields), strict=True))
    ]
    is_own = None if batch.own_tokens is None else batch.own_tokens.numpy()
    columns = _Columns(settings.banned_ids, settings.shortlist, is_own)
    start_ids = np.tile(settings.start_ids, (len(sentences), 1))
    start = batch.source_ids.numpy(), start_ids, settings.beam_size, columns.tokens
    _extend(sentences, session.start(*start), session, columns, rules)

    held = unfinished = sentences
    for index in itertools.count(1):
        if not (unfinished := [each for each in unfinished if each.beam.live]):
            break
        # Dropping sentences copies the cache, so it waits until a quarter of them can go.
        held = unfinished if len(unfinished) <= len(held) * 3 // 4 else held
        tokens, parents = _tokens_and_parents([each.beam for each in held])
        _extend(unfinished, session.step(index, _places(held), tokens, parents), session, columns, rules)
    return Hypotheses.of([sentence.beam.finished for sentence in sentences], settings.end_id)


class _Columns:
    """The tokens whose logits the steps of a batch give: all, or a shortlist and the sentences' own."""

    def __init__(self, banned_ids: list[int], shared: np.ndarray | None, is_own: np.ndarray | None) -> None:
        self.tokens, self._banned, self._banned_ids = None, np.array(banned_ids, int), set(banned_ids)
        if shared is not None and is_own is not None:
            others = np.setdiff1d(np.flatnonzero(is_own.any(0)), shared)
            self.tokens, self._banned = np.concatenate([shared, others]), shared.searchsorted(banned_ids)
            self._bias = np.where(is_own[:, others], 0, IMPOSSIBLE).astype(np.float32)
            self._shared_count, self._vocabulary_size = len(shared), is_own.shape[1]

    def mask(self, logits: np.ndarray, sentences: list[_Sentence]) -> None:
        """Rule out, in each row, the tokens of the other sentences."""
        if self.tokens is not None:
            owners = [each.place for each in sentences for _ in each.beam.live]
            logits[:, self._shared_count :] += self._bias[owners]

    def likeliest(self, logits: np.ndarray, session: Session, count: int) -> Iterator[tuple[list, list]]:
        """Rows for `Beam.likeliest`. The model's own serve, unless they are short or have a banned token."""
        if ranked := session.likeliest():
            best, ids = ranked[0].tolist(), ranked[1].tolist()
            if len(ids[0]) == count and all(map(self._banned_ids.isdisjoint, ids)):
                return zip(best, ids, strict=True)
        best, columns = likeliest_tokens(logits, self._banned, count)
        ids = columns if self.tokens is None else self.tokens[columns]
        return zip(best.tolist(), ids.tolist(), strict=True)

    def widened(self, logits: np.ndarray) -> np.ndarray:
        if self.tokens is None:
            return logits
        wide = np.full((len(logits), self._vocabulary_size), IMPOSSIBLE, np.float32)
        wide[:, self.tokens] = logits
        return wide


def _extend(
    sentences: list[_Sentence], logits: np.ndarray, session: Session, columns: _Columns, rules: RulesInGraph
) -> None:
    """Add a token to the hypotheses of some sentences. `logits` has a row for each that is live."""
    branches = sentences[0].beam.branches
    is_review = is_review_due(len(branches[0].ids))
    columns.mask(logits, sentences)
    rows = columns.likeliest(logits, session, len(branches))
    doubtful, is_doubtful_row = [], []
    for sentence in sentences:
        likeliest = sentence.beam.likeliest(rows)
        is_doubtful = sentence.is_steered or (
            sentence.stops_loops and (is_review or any(loop_at_end(each.ids) for each in likeliest))
        )
        is_doubtful_row += [is_doubtful] * len(sentence.beam.live)
        if is_doubtful:
            doubtful.append(sentence)
        else:
            sentence.beam.extend(likeliest)
    if doubtful:
        _extend_in_graph(doubtful, columns.widened(logits[is_doubtful_row]), rules)


def _extend_in_graph(sentences: list[_Sentence], logits: np.ndarray, rules: RulesInGraph) -> None:
    beams = [sentence.beam for sentence in sentences]
    tokens, parents = _tokens_and_parents(beams)
    totals = np.array([[each.log_probability for each in beam.branches] for beam in beams], np.float32)
    histories = np.array([[each.ids for each in beam.branches] for beam in beams], np.int32)
    is_live = np.array([[place in beam.live for place in range(len(beam.branches))] for beam in beams])
    totals = np.where(is_live, totals, np.float32(IMPOSSIBLE))
    results = rules.ask(_places(sentences), logits, totals, tokens, parents, histories)
    for beam, *chosen, gives_up in zip(beams, *map(_as_list, results), strict=True):
        beam.extend([beam.continued(*fields) for fields in zip(*chosen, strict=True)], gives_up)


def _as_list(tensor: tf.Tensor) -> list:
    return tensor.numpy().tolist()


def _places(sentences: list[_Sentence]) -> np.ndarray:
    return np.array([sentence.place for sentence in sentences], np.int32)


def _tokens_and_parents(beams: list[Beam]) -> tuple[np.ndarray, np.ndarray]:
    """Each is `(batch, beam_size)`. A place has a token only if it is live and has begun."""
    tokens = [[NO_TOKEN] * len(beam.branches) for beam in beams]
    for own, beam in zip(tokens, beams, strict=True):
        for place in beam.live if beam.branches[0].ids else ():
            own[place] = beam.branches[place].ids[-1]
    parents = [[branch.parent for branch in beam.branches] for beam in beams]
    return np.array(tokens, np.int32), np.array(parents, np.int32)
