"""A CTranslate2 model as an engine.

CTranslate2 has a search of its own, which cannot consult our rules as it goes. So they judge its results. A
sentence whose result breaks a rule is searched again, with the run of tokens that broke it banned.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Sequence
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
from keras_transformer.machine import GIB, Machine
from keras_transformer.search.rules import is_review_due, loop_at_end
from keras_transformer.search.scoring import length_penalty
from keras_transformer.search.step import NO_TOKEN
from keras_transformer.tensors import IMPOSSIBLE

VOCABULARY_FILE = "shared_vocabulary.json"
_RETRIES = 4  # After these, a hypothesis is cut before the token that breaks a rule.

Ids = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class CTranslate2Model:
    """The content of CTranslate2's files by name, and what a search must know about them."""

    files: dict[str, bytes] = dataclasses.field(repr=False)
    padding_id: int
    max_length: int | None
    cache_bytes_per_token: int
    shortlist: Sequence[str] | None = dataclasses.field(default=None, repr=False)  # That of `vmap.txt`.

    engine_name, has_own_search = "CTranslate2", True

    def engine_on(self, machine: Machine) -> PythonEngine:
        return CTranslate2Engine(self, machine)


def import_ctranslate2() -> ModuleType:
    try:
        import ctranslate2
    except ImportError as error:
        raise InputError(
            "This format needs CTranslate2, the `ctranslate2` extra: pip install 'ctranslate2>=4.9,<5'"
        ) from error
    return ctranslate2


class _Sentence(NamedTuple):
    place: int  # In the batch.
    source: list[str]
    prefix: Ids
    prefix_is_open: bool
    limit: int
    length_penalty: float
    stops_loops: bool

    @property
    def ends_word(self) -> bool:
        """Whether it has a prefix after which a new word must begin."""
        return bool(self.prefix) and not self.prefix_is_open


class _Found(NamedTuple):
    score: float
    ids: Ids  # With the prefix, and with the end token unless it is cut.


class _Fault(NamedTuple):
    length: int  # Of the part of a hypothesis that may stay.
    ban: Ids = ()  # A run of tokens that another search must avoid, wherever it would occur.


class CTranslate2Engine(PythonEngine):
    """It runs on the first GPU that CTranslate2 sees, or else with a worker for each lane of the CPU."""

    def __init__(self, model: CTranslate2Model, machine: Machine) -> None:
        library, self._padding_id = import_ctranslate2(), model.padding_id
        self.max_length, self.cache_bytes_per_token = model.max_length, model.cache_bytes_per_token
        # Only TensorFlow can tell a GPU's memory. If it does not see that GPU, a small one is assumed.
        gpus = min(library.get_cuda_device_count(), 1)
        self.machine = machine = machine._replace(gpus=gpus, gpu_memory=machine.gpu_memory or 4 * GIB)
        try:
            self._translator = library.Translator(
                "model",
                "cuda" if gpus else "cpu",
                inter_threads=machine.decoding_lanes,
                intra_threads=machine.threads_per_lane,
                files=dict(model.files),
            )
        except RuntimeError as error:  # A later CTranslate2 may have written it.
            raise InputError(f"CTranslate2 {library.__version__} cannot open this export: {error}") from error
        self.vocabulary: list[str] = json.loads(model.files[VOCABULARY_FILE])
        self._ids = {piece: token for token, piece in enumerate(self.vocabulary)}
        self._cpu = library.Device.cpu

    def search(self, batch: SourceBatch, settings: SearchSettings, rules: RulesInGraph) -> Hypotheses:
        sources = map(self._without_end, batch.source_ids.numpy())
        prefixes = (tuple(ids[ids > NO_TOKEN].tolist()) for ids in rules.prefix_ids.numpy())
        numbers = rules.prefix_is_open, batch.bounds.limits, batch.bounds.length_penalties, rules.stops_loops
        columns = zip(sources, prefixes, *(field.numpy().tolist() for field in numbers), strict=True)
        search, n = _Search(self, settings, rules), int(batch.n)
        sentences = [
            search.with_prefix_completed(_Sentence(place, *each)) for place, each in enumerate(columns)
        ]
        lists = [
            [*search.obeying_rules(sentence, found, n), *[_Found(IMPOSSIBLE, ())] * n][:n]
            for sentence, found in zip(sentences, search.run(sentences), strict=True)
        ]
        return Hypotheses.of(lists, settings.end_id)

    def translate(self, sources: list[list[str]], prefixes: list[Ids], **options: Any) -> list[Any]:
        forced = list(map(self.pieces, prefixes))
        return self._translator.translate_batch(sources, forced, max_input_length=0, **options)

    def logits_along(self, source: list[str], target: Ids) -> np.ndarray:
        """`(len(target), vocabulary_size)`: those from which each token of the target is chosen."""
        options = {"beam_size": 1, "max_decoding_length": len(target), "return_logits_vocab": True}
        (result,) = self.translate([source], [target], **options)
        return np.array([np.array(step.to_device(self._cpu), np.float32) for step in result.logits[0]])

    def score(self, sources: list[list[str]], targets: list[list[str]]) -> list[list[float]]:
        """The log-probability of each token of each target, and of an end token after them."""
        return [each.log_probs for each in self._translator.score_batch(sources, targets, max_input_length=0)]

    def log_probabilities(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        def run(source_ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
            sides = (list(map(self._without_end, ids)) for ids in (source_ids, labels))
            rows = [np.pad(row, (0, labels.shape[1] - len(row))) for row in self.score(*sides)]
            return np.array(rows, np.float32)

        return as_op(run, (None, None), source_ids, target_ids[:, 1:])

    def logits(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        raise InputError(
            "CTranslate2 gives no logits for a batch. Use the model from which this was exported."
        )

    def cross_attention(self, source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        """CTranslate2 gives that of one layer. The last row and the end token's column are left at zero."""

        def run(source_ids: np.ndarray, target_ids: np.ndarray) -> np.ndarray:
            weights = np.zeros((len(target_ids), len(source_ids)), np.float32)
            source, forced = self._without_end(source_ids), tuple(target_ids[1:])
            if source and forced:
                # In search of alternatives, it reads a prefix at once and not token by token.
                options = {"max_decoding_length": len(forced), "return_alternatives": True}
                (result,) = self.translate([source], [forced], beam_size=1, return_attention=True, **options)
                rows = np.array(result.attention[0], np.float32).reshape(-1, len(source))
                weights[: len(rows), : len(source)] = rows
            return weights

        return as_op(run, (None, None), source_ids[0], target_ids[0])

    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        """CTranslate2 knows a token only by its name."""
        return [self.vocabulary[token] for token in ids]

    def ids(self, pieces: list[str]) -> Ids:
        return tuple(self._ids[piece] for piece in pieces)

    def _without_end(self, ids: np.ndarray) -> list[str]:
        """A row without its padding, and without the end token, which CTranslate2 adds."""
        return self.pieces(ids[: np.flatnonzero(ids != self._padding_id)[-1]])


class _Search:
    """The search of one batch. Its sentences share all options but their limits and their prefixes."""

    def __init__(self, engine: CTranslate2Engine, settings: SearchSettings, rules: RulesInGraph) -> None:
        self._engine, self._settings, self._rules = engine, settings, rules
        self._language = tuple(settings.start_ids[1:])
        self._ngram_size = int(rules.no_repeat_ngram_sizes.numpy()[0])

    def with_prefix_completed(self, sentence: _Sentence) -> _Sentence:
        """If a prefix may stop inside a word, end it with the likeliest token that spells its last letters.

        "▁Zwei ▁K e" -> "▁Zwei ▁Kerle", whereas the model would go on from the odd "▁K e" with an odd word.
        """
        if not (sentence.prefix and sentence.prefix_is_open):
            return sentence
        engine, total, totals = self._engine, 0.0, {}
        logits = engine.logits_along(sentence.source, self._language + sentence.prefix)
        for index, row in enumerate(tf.nn.log_softmax(logits[len(self._language) :]).numpy()):
            rest = "".join(engine.pieces(sentence.prefix[index:]))
            for token, piece in enumerate(engine.vocabulary):
                # The name of a special token, such as "</s>" or "<0x41>", is not what it spells.
                if piece == rest or (piece.startswith(rest) and not piece.endswith(">")):
                    totals[*sentence.prefix[:index], token] = total + row[token]
            total += row[sentence.prefix[index]]
        return sentence._replace(prefix=max(totals, key=totals.__getitem__))

    def run(self, sentences: list[_Sentence], bans: Sequence[Ids] = ()) -> list[list[_Found]]:
        """The hypotheses of each sentence, best first. They may be as long as the longest limit allows."""
        engine, settings, language = self._engine, self._settings, self._language
        bans = [*bans, *((token,) for token in settings.banned_ids)]
        results = engine.translate(
            [each.source for each in sentences],
            [language + each.prefix for each in sentences],
            beam_size=settings.beam_size,
            num_hypotheses=settings.beam_size,
            length_penalty=0,  # Its own has another formula, so ours is applied afterwards.
            min_decoding_length=0,
            max_decoding_length=len(language) + max(each.limit for each in sentences),
            no_repeat_ngram_size=self._ngram_size,
            suppress_sequences=list(map(engine.pieces, bans)),
            use_vmap=settings.shortlist is not None,
            return_scores=True,
            return_end_token=True,
        )
        # CTranslate2 gives a banned token's probability to the others, which would flatter them.
        is_flattered = self._ngram_size > 0 or len(bans) > len(settings.banned_ids)
        lists = []
        for sentence, result in zip(sentences, results, strict=True):
            pairs = zip(map(engine.ids, result.hypotheses), result.scores, strict=True)
            totals = {ids[len(language) :]: total for ids, total in pairs if total > IMPOSSIBLE / 2}
            lists.append(self._ranked(sentence, self._totals(sentence, totals) if is_flattered else totals))
        return lists

    def obeying_rules(self, sentence: _Sentence, found: list[_Found], n: int) -> list[_Found]:
        """Search a sentence again by itself while one of its `n` best breaks a rule or its limit."""
        bans: list[Ids] = []
        ask = functools.cache(functools.partial(self._ask, sentence))  # Hypotheses often begin alike.
        for retries_left in range(_RETRIES, -1, -1):
            if all(self._fault(sentence, each.ids, ask) is None for each in found[:n]):
                return found
            faults = {each.ids: self._fault(sentence, each.ids, ask) for each in found}
            new_bans = {fault.ban for fault in faults.values() if fault and fault.ban}
            is_too_long = any(len(ids) > sentence.limit for ids in faults)
            if not (retries_left and (new_bans or is_too_long)):
                break
            if sentence.ends_word and any(ban[:-1] == sentence.prefix for ban in new_bans):
                new_bans.update(self._longer_last_words(sentence))
            bans += sorted(new_bans)
            (found,) = self.run([sentence], bans)
        whole = [each for each in found if faults[each.ids] is None]
        cut = [ids[: fault.length] for ids, fault in faults.items() if fault]
        return whole or self._ranked(sentence, self._totals(sentence, cut))

    def _longer_last_words(self, sentence: _Sentence) -> list[Ids]:
        """The prefix with each token that would lengthen its last word, and could get into the beam."""
        prefix = sentence.prefix
        # The target needs one more token, of any kind, for the logits that follow the prefix.
        logits = self._engine.logits_along(sentence.source, (*self._language, *prefix, prefix[0]))[-1]
        allowed, _ = self._chosen(sentence, prefix, logits)
        likelier = np.flatnonzero(logits > logits[allowed].min())
        return [(*prefix, token) for token in np.setdiff1d(likelier, allowed).tolist()]

    def _fault(self, sentence: _Sentence, ids: Ids, ask: Callable[[Ids], tuple[bool, bool]]) -> _Fault | None:
        """The first place at which our own search would not have gone on as this hypothesis does."""
        given, had_reason = len(sentence.prefix), False
        for index in range(given, min(len(ids), sentence.limit)):
            so_far = ids[: index + 1]
            loop = loop_at_end(so_far) if sentence.stops_loops else ()
            starts_word = sentence.ends_word and index == given
            if loop or starts_word or (sentence.stops_loops and is_review_due(index)):
                is_allowed, gives_up = ask(so_far)
                if not is_allowed:
                    # A loop that was allowed for a while must stay so, and is banned only at this place.
                    return _Fault(index, loop if loop and not had_reason else so_far)
                had_reason |= bool(loop)
                if gives_up and index + 1 < len(ids):
                    return _Fault(index + 1)
        return _Fault(sentence.limit) if len(ids) > sentence.limit else None

    def _ask(self, sentence: _Sentence, ids: Ids) -> tuple[bool, bool]:
        """Whether the rules choose the last token if it is by far the likeliest, and whether they give up."""
        logits = np.zeros(len(self._engine.vocabulary), np.float32)
        logits[ids[-1]] = 100
        tokens, gives_up = self._chosen(sentence, ids[:-1], logits)
        return tokens[0] == ids[-1], gives_up

    def _chosen(self, sentence: _Sentence, ids: Ids, logits: np.ndarray) -> tuple[np.ndarray, bool]:
        """The tokens with which our own search would continue one hypothesis, and whether it gives up."""
        beam_size = self._settings.beam_size
        totals = np.array([[0, *[IMPOSSIBLE] * (beam_size - 1)]], np.float32)
        histories = np.tile(np.array(ids, np.int32), (1, beam_size, 1))
        zeros, places = np.zeros((1, beam_size), np.int32), np.array([sentence.place])
        *_, tokens, gives_up = self._rules.ask(places, logits[None], totals, zeros, zeros, histories)
        return tokens.numpy()[0], gives_up.numpy()[0]

    def _totals(self, sentence: _Sentence, hypotheses: Iterable[Ids]) -> dict[Ids, float]:
        """The log-probability of what follows the prefix in each hypothesis."""
        engine, end_id, hypotheses = self._engine, self._settings.end_id, list(hypotheses)
        # CTranslate2 always scores an end token too. So a cut hypothesis that fills the model's table of
        # positions is scored without its last token.
        room = engine.max_length and engine.max_length - 1
        targets = [engine.pieces(self._language + ids[: -1 if end_id in ids else room]) for ids in hypotheses]
        rows = engine.score([sentence.source] * len(targets), targets)
        first, pairs = len(self._language + sentence.prefix), zip(hypotheses, rows, strict=True)
        return {ids: sum(row[first : None if end_id in ids else -1]) for ids, row in pairs}

    def _ranked(self, sentence: _Sentence, totals: dict[Ids, float]) -> list[_Found]:
        alpha = sentence.length_penalty
        found = (_Found(total / length_penalty(len(ids), alpha), ids) for ids, total in totals.items())
        return sorted(found, reverse=True)
