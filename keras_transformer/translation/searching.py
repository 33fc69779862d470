"""From plain sentences to their translations: tokens, limits, batches, the rules of the search, and text."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_transformer.engines.engine import (
    HYPOTHESES_DTYPES,
    Engine,
    Hypotheses,
    PythonEngine,
    RulesInGraph,
    SearchSettings,
    SourceBatch,
)
from keras_transformer.engines.keras_engine import KerasEngine
from keras_transformer.machine import Machine
from keras_transformer.protection.words import Lexicon, WordLexicon
from keras_transformer.search import (
    BannedWords,
    Continuations,
    ForcedPrefix,
    NoRepeatedNgrams,
    Rule,
    Sampling,
    Step,
    StopLoops,
    Strategy,
)
from keras_transformer.search.beam import Choice, GivesUp, Shortlist, Steering
from keras_transformer.search.scoring import Bounds
from keras_transformer.search.step import NO_TOKEN, Rows, token_mask
from keras_transformer.tensors import IMPOSSIBLE
from keras_transformer.text.letters import LetterRestorer, loses_letters
from keras_transformer.text.markers import sum_before
from keras_transformer.text.pieces import SPACE_MARK
from keras_transformer.text.sentences import Translations, is_blank, one_line, split_sentences
from keras_transformer.text.shortlists import shortlist_ids
from keras_transformer.text.tokenizer import Tokenizer, TokenLists, valid_utf8
from keras_transformer.translation.row_options import PrefixShares, RowOptions, TargetPrefixes, share_out
from keras_transformer.translation.running import Plan, Runner, in_input_order, plan_batches

BYTES_PER_TOKEN = 32  # A served row is cut at this many bytes for each token that it may have.
_MANY_SENTENCES, _LEAST_EXTRA_TOKENS = 100, 8
_NO_LIMIT = 2**30


class PlainSentences(NamedTuple):
    """The sentences of a request, as text. A blank one is not searched."""

    lines: tf.Tensor
    prefixes: PrefixShares
    options: RowOptions
    rows: tf.Tensor  # The text to which each sentence belongs.
    owners: tf.Tensor  # The row of the request to which that text belongs.
    is_cut: tf.Tensor


class Tokenized(NamedTuple):
    """The sentences of a request, ready to be searched. One of length 0 is not searched."""

    sources: TokenLists
    prefixes: TargetPrefixes
    options: RowOptions
    is_cut: tf.Tensor
    lines: tf.Tensor  # Each sentence as text, which still has the letters that the vocabulary lacks.

    @property
    def lengths(self) -> tf.Tensor:
        """The length from which each sentence's limit follows: its own, or that of a longer prefix."""
        return tf.maximum(self.sources.lengths, self.prefixes.tokens.lengths)


class TextModel:
    """An engine with its tokenizer. `split`, `tokenize`, `search` and `detokenize` translate plain text.

    Args:
        rules: a user's own, which come after those that the options ask for.
        strategy: a user's own, which chooses the continuations unless a row samples.
        max_row_tokens: bounds the work on a row, as a server must.
    """

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        machine: Machine,
        rules: Sequence[Rule] = (),
        strategy: Strategy | None = None,
        shortlist: Sequence[str] | None = None,
        max_row_tokens: int | None = None,
    ) -> None:
        self.engine, self.tokenizer, self.machine = engine, tokenizer, machine
        self._rules, self._strategy, self._max_row_tokens = rules, strategy, max_row_tokens
        self.is_steered_by_user = bool(rules or strategy)
        self._shortlist = shortlist_ids(shortlist, tokenizer) if shortlist else None

    def split(
        self, texts: tf.Tensor, options: RowOptions, owners: tf.Tensor, *, splits: bool
    ) -> PlainSentences:
        """Each text as one sentence, or as several if `splits`, with their options and their prefixes."""
        lines, row_is_cut = self.valid_rows(texts)
        lines = one_line(lines)
        lines, rows = split_sentences(lines) if splits else (lines, tf.range(tf.size(lines)))
        shares = share_out(options.prefixes, rows, splits)
        options, owners = options.at(rows), tf.gather(owners, rows)
        # Each sentence of a row gets a seed of its own.
        ranks = tf.cast(sum_before(tf.ones_like(rows), owners), tf.int64)
        options = options.changed("seed", options.number("seed", tf.int64) + ranks * 2**32)
        return PlainSentences(lines, shares, options, rows, owners, tf.gather(row_is_cut, rows))

    def tokenize(self, plain: PlainSentences, *, beam_size: int) -> tuple[Tokenized, Plan]:
        """Tokenize the sentences within their limits, and plan the batches.

        In an export, the sentences of one row of the request also share a limit on their total length.
        """
        lines, shares, options, _, owners, row_is_cut = plain
        limits = options.number("max_source_tokens")
        sources, is_cut = self.encode(lines, limits)
        prefixes, prefix_is_cut = self.encode(shares.texts, limits, target=True)
        lengths = tf.where(is_blank(lines) | shares.is_covered, 0, sources.lengths)
        if self._max_row_tokens:
            allowed = tf.maximum(tf.minimum(lengths, self._max_row_tokens - sum_before(lengths, owners)), 0)
            lengths, is_cut = allowed, is_cut | (allowed < lengths) | row_is_cut
            options = options.changed("max_extra_tokens", self._shared_extra_tokens(options, lengths, owners))
        sources = sources._replace(lengths=lengths)
        sentences = Tokenized(
            sources, TargetPrefixes(shares, prefixes), options, is_cut | prefix_is_cut, lines
        )
        return sentences, self.plan(sentences, beam_size)

    def search(
        self, sentences: Tokenized, plan: Plan, n: tf.Tensor, beam_size: int, runner: Runner
    ) -> tuple[tf.Tensor, Hypotheses]:
        """The indices of the sentences in the order in which they were searched, and their hypotheses."""
        if isinstance(self.engine, KerasEngine):
            tensors = sentences, n, self.engine.prepare(self._shortlist is not None)
            results = runner.run_batches(
                self._search_in_graph, plan, HYPOTHESES_DTYPES, *tensors, beam_size=beam_size
            )
        else:
            search_batch = functools.partial(self._search_in_python, sentences, n, beam_size, runner)
            results = runner.run_python_batches(search_batch, plan, HYPOTHESES_DTYPES)
        return results[0], Hypotheses(*results[1:])

    def detokenize(
        self, sentences: Tokenized, indices: tf.Tensor, found: Hypotheses, n: tf.Tensor
    ) -> Translations:
        """Turn what `search` gave into the translations of each sentence."""
        # TensorFlow takes any use of the tokenizer for a write. In the batches, it would make the lanes of
        # an export wait for each other.
        texts, letters = self.decode(found.ids, found.lengths), self._letters
        spellings = letters.spellings if letters else self.spellings
        owners = tf.reshape(tf.tile(indices[:, None], (1, n)), (-1,))
        texts = sentences.prefixes.rests(spellings, owners, found.ids, found.lengths, texts)
        count = tf.size(sentences.lines)
        texts = in_input_order(indices, texts, count, tf.fill((n,), ""))
        texts = sentences.prefixes.shares.written[:, None] + texts
        return Translations.empty(count, n)._replace(
            texts=letters.restore(sentences.lines, texts) if letters else texts,
            scores=in_input_order(indices, found.scores, count, tf.fill((n,), 0.0)),
            truncated=in_input_order(indices, found.hit_limit, count, tf.constant(False)) | sentences.is_cut,
        )

    # Between text and ids.

    def valid_rows(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Valid UTF-8, and whether each row was cut."""
        if not self._max_row_tokens:
            return valid_utf8(texts), tf.zeros_like(texts, tf.bool)
        max_bytes = self._max_row_tokens * BYTES_PER_TOKEN
        return valid_utf8(tf.strings.substr(texts, 0, max_bytes)), tf.strings.length(texts) > max_bytes

    def encode(
        self, lines: tf.Tensor, limits: tf.Tensor | int, target: bool = False
    ) -> tuple[TokenLists, tf.Tensor]:
        """Ids up to the limits, and whether there were more."""
        tokens = TokenLists.of(self.tokenizer.tokenize(lines, target=target))
        kept = tf.minimum(tokens.lengths, limits)
        if (longest := self.engine.max_length) is not None:
            around_source = len(self.tokenizer.prefix_ids) + (self.tokenizer.source_end_id is not None)
            kept = tf.minimum(kept, longest - (1 if target else around_source))
        return tokens._replace(lengths=kept), kept < tokens.lengths

    def decode(self, ids: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """The lines that flat `ids` spell, if each has this many of them. Unknown tokens spell `LOST`."""
        splits = tf.pad(tf.cumsum(tf.cast(lengths, tf.int64)), [(1, 0)])
        ragged = tf.RaggedTensor.from_row_splits(ids, splits, validate=False)
        return one_line(self.tokenizer.detokenize(ragged, marks_unknown=True))

    def padded(self, tokens: TokenLists, chosen: tf.Tensor) -> tf.Tensor:
        return tokens.padded(chosen, self.tokenizer.end_id, self.tokenizer.padding_id)

    def encoder_inputs(self, sources: TokenLists, chosen: tf.Tensor) -> tf.Tensor:
        """The task prefix, the sentence, the end token and padding, as far as the tokenizer has them."""
        tokenizer, padding_id = self.tokenizer, self.tokenizer.padding_id
        if tokenizer.source_end_id is None:
            ids = sources.padded(chosen, padding_id, padding_id)
            ids = ids[:, : tf.maximum(tf.shape(ids)[1] - 1, 1)]
        else:
            ids = sources.padded(chosen, tokenizer.source_end_id, padding_id)
        if tokenizer.prefix_ids:
            ids = tf.concat([tf.tile([tokenizer.prefix_ids], (tf.shape(ids)[0], 1)), ids], 1)
        if length := tokenizer.source_length:  # A model without masks has learnt to expect the padding.
            missing = tf.maximum(min(length, self.engine.max_length or length) - tf.shape(ids)[1], 0)
            ids = tf.pad(ids, [(0, 0), (0, missing)], constant_values=padding_id)
        return ids

    def as_target_ids(self, source_ids: tf.Tensor) -> tf.Tensor:
        """The ids that the same pieces have in the target's vocabulary. Any other gets one beyond its end."""
        return source_ids if self._target_ids is None else tf.gather(self._target_ids, source_ids)

    def tokens_among(self, ids: tf.Tensor) -> tf.Tensor:
        """`(batch, target_vocabulary_size)`: whether each row of `as_target_ids` has each token."""
        size = self.tokenizer.target_vocabulary_size
        return token_mask(ids if self._target_ids is None else tf.where(ids < size, ids, NO_TOKEN), size)

    def decoder_inputs(self, labels: tf.Tensor) -> tf.Tensor:
        """The start tokens, and all labels but the last."""
        return tf.concat([tf.tile([self.tokenizer.start_ids], (tf.shape(labels)[0], 1)), labels[:, :-1]], 1)

    def logits(self, source_ids: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """The logits that predict each label. A forced language token is no label, so it gets none."""
        logits = self.engine.logits(source_ids, self.decoder_inputs(labels))
        return logits[:, 1:] if self.tokenizer.target_token else logits

    def log_probabilities(self, source_ids: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """That of each label, and 0 for padding."""
        start_ids = self.tokenizer.start_ids
        target_ids = tf.concat([tf.tile([start_ids], (tf.shape(labels)[0], 1)), labels], 1)
        found = self.engine.log_probabilities(source_ids, target_ids)[:, len(start_ids) - 1 :]
        return tf.where(tf.equal(labels, self.tokenizer.padding_id), 0.0, found)

    @functools.cached_property
    def spellings(self) -> tf.Tensor:
        """The bytes of each token, with a space before a new word. Special tokens spell nothing."""
        tokenizer = self.tokenizer
        texts = [_spelling(piece) for piece in tokenizer.marked_pieces(target=True)]
        unknown = [] if tokenizer.is_from_keras else [tokenizer.unknown_id]
        for token in (tokenizer.padding_id, tokenizer.start_id, *unknown):
            texts[token] = b""
        # The end token begins with a space, so that it can supply the closing space of a forced prefix.
        texts[tokenizer.end_id] = b" \0"
        with tf.init_scope():
            return tf.constant(texts)

    @functools.cached_property
    def source_spellings(self) -> tf.Tensor:
        with tf.init_scope():
            is_shared = self._target_ids is None
            return (
                self.spellings
                if is_shared
                else tf.constant(list(map(_spelling, self.tokenizer.marked_pieces())))
            )

    @functools.cached_property
    def _target_ids(self) -> tf.Tensor | None:
        """The table of `as_target_ids`, or None if the two languages share their vocabulary."""
        sources, targets = self.tokenizer.pieces, self.tokenizer.target_pieces
        if sources == targets:
            return None
        id_of = {piece: token for token, piece in enumerate(targets)}
        with tf.init_scope():
            return tf.constant(
                [id_of.get(piece, len(targets) + token) for token, piece in enumerate(sources)]
            )

    @functools.cached_property
    def lexicon(self) -> Lexicon:
        return (WordLexicon if self.tokenizer.is_from_keras else Lexicon)(self.tokenizer)

    @functools.cached_property
    def _letters(self) -> LetterRestorer | None:
        return LetterRestorer(self.tokenizer, self.spellings) if loses_letters(self.tokenizer) else None

    @functools.cached_property
    def _token_kinds(self) -> tf.Tensor:
        """It has an entry for each of `as_target_ids`."""
        sources = [] if self._target_ids is None else [self.source_spellings]
        with tf.init_scope():
            return StopLoops.token_kinds(tf.concat([self.spellings, *sources], 0))

    # Limits and batches.

    def limits(self, lengths: tf.Tensor, options: RowOptions) -> tf.Tensor:
        """The most tokens in the translations of sentences of these lengths."""
        limits = tf.maximum(lengths + options.number("max_extra_tokens"), 1)
        limits = tf.minimum(limits, options.number("max_output_tokens", unset=_NO_LIMIT))
        return tf.minimum(limits, self.engine.max_length or _NO_LIMIT)

    def _shared_extra_tokens(self, options: RowOptions, lengths: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
        """A row of very many short sentences may not have the full allowance for each of them."""
        counts = tf.gather(tf.math.segment_sum(tf.sign(lengths), owners), owners)
        share = tf.maximum(2 * (self._max_row_tokens or 0) // tf.maximum(counts, 1), _LEAST_EXTRA_TOKENS)
        asked = options.number("max_extra_tokens")
        return tf.where(counts > _MANY_SENTENCES, tf.minimum(asked, share), asked)

    def plan(self, sentences: Tokenized, beam_size: int) -> Plan:
        """A batch holds as many sentences as the machine, the engine and the option `batch_size` allow."""
        machine, engine = self.machine, self.engine
        lengths = tf.where(sentences.sources.lengths > 0, sentences.lengths, 0)
        tokens = lengths + self.limits(lengths, sentences.options) * beam_size
        affordable = machine.decoding_cache_bytes // engine.cache_bytes_per_token // tokens
        sizes = tf.minimum(affordable, machine.decoding_hypotheses // beam_size)
        if (most := engine.most_sentences(lengths, beam_size, self._shortlist is not None)) is not None:
            sizes = tf.minimum(sizes, most)
        sizes = tf.where((asked := sentences.options.number("batch_size")) > 0, asked, sizes)
        # A long sentence also keeps its batch going, and every step reads all the weights. So its work
        # grows faster than its length, by an exponent that was found by timing.
        return plan_batches(lengths, sizes, machine.decoding_lanes, exponent=1.5)

    def _batch(
        self, chosen: tf.Tensor, sentences: Tokenized, n: tf.Tensor
    ) -> tuple[SourceBatch, ForcedPrefix, RowOptions]:
        """Some of the sentences as an engine takes them, with their prefixes and their options."""
        tokenizer, options = self.tokenizer, sentences.options.at(chosen)
        source_ids = self.encoder_inputs(sentences.sources, chosen)
        ids = source_ids[:, len(tokenizer.prefix_ids) :]
        is_text = tf.range(tf.shape(ids)[1]) < tf.gather(sentences.sources.lengths, chosen)[:, None]
        text_ids = tf.where(is_text, self.as_target_ids(ids), NO_TOKEN)
        prefix = sentences.prefixes.rule(self.spellings, chosen)

        # Samples do not compete, so there are only as many as results, and none is dropped.
        is_sampled = options.number("temperature", tf.float32) > 0
        lengths = tf.gather(sentences.lengths, chosen)
        bounds = Bounds(
            self.limits(lengths, options),
            lengths,
            options.number("length_penalty", tf.float32),
            tf.where(is_sampled, n, options.number("beam_size")),
            tf.where(is_sampled, np.inf, options.number("beam_margin", tf.float32, np.inf)),
        )
        own_tokens = None
        if self._shortlist is not None:
            own_tokens = self.tokens_among(text_ids) | prefix.needed_tokens()
        return SourceBatch(source_ids, text_ids, bounds, n, own_tokens), prefix, options

    # The search of one batch.

    def _settings(self, beam_size: int) -> SearchSettings:
        words = self.tokenizer
        return SearchSettings(
            beam_size, words.start_ids, words.end_id, words.padding_id, words.banned_ids, self._shortlist
        )

    def _steering(
        self,
        text_ids: tf.Tensor,
        prefix: ForcedPrefix,
        options: RowOptions,
        shortlist: Shortlist | None = None,
    ) -> tuple[Choice, GivesUp]:
        """The rules and the strategy that the options of a batch ask for."""
        number = options.number
        loops = StopLoops(text_ids, self._token_kinds, number("stop_loops", tf.bool))
        rules = [  # A search in Python asks a further rule only if `_describe` says that it is on.
            prefix,
            BannedWords(self.spellings, tensorflow_text.normalize_utf8(options.banned_words, "NFC")),
            NoRepeatedNgrams(number("no_repeat_ngram_size")),
            loops,
            *self._rules,
        ]
        drawing = number("temperature", tf.float32), number("seed", tf.int64)
        narrowing = number("top_k", unset=_NO_LIMIT), number("top_p", tf.float32, 1)
        strategy = Sampling(*drawing, *narrowing, self._strategy)
        steering = Steering(self.tokenizer.banned_ids, rules, strategy, shortlist)

        def choose(logits: tf.Tensor, totals: tf.Tensor, step: Step) -> Continuations:
            return prefix.without_cost(steering(logits, totals, step), step)

        return choose, loops.is_rambling

    def _search_in_graph(
        self, chosen: tf.Tensor, sentences: Tokenized, n: tf.Tensor, prepared: tuple, *, beam_size: int
    ) -> Hypotheses:
        batch, prefix, options = self._batch(chosen, sentences, n)
        steering = functools.partial(self._steering, batch.text_ids, prefix, options)
        return cast(KerasEngine, self.engine).search(batch, self._settings(beam_size), steering, prepared)

    def _search_in_python(
        self, sentences: Tokenized, n: tf.Tensor, beam_size: int, runner: Runner, chosen: np.ndarray
    ) -> Hypotheses:
        def ask(places: np.ndarray, *arrays: np.ndarray) -> tuple[tf.Tensor, ...]:
            tensors = map(tf.constant, (chosen[places], *arrays))
            return runner.run(self._steer, sentences, n, *tensors, beam_size=beam_size)

        batch, is_steered, stops_loops, *more = runner.run(self._describe, tf.constant(chosen), sentences, n)
        rules = RulesInGraph(is_steered, stops_loops, ask, *more)
        return cast(PythonEngine, self.engine).search(batch, self._settings(beam_size), rules)

    def _describe(
        self, chosen: tf.Tensor, sentences: Tokenized, n: tf.Tensor
    ) -> tuple[SourceBatch, *tuple[tf.Tensor, ...]]:
        """For a search in Python: a batch, and the tensors of `RulesInGraph`."""
        batch, _, options = self._batch(chosen, sentences, n)
        is_steered = (
            (tf.gather(sentences.prefixes.tokens.lengths, chosen) > 0)
            | tf.not_equal(options.banned_words, "")
            | (options.number("no_repeat_ngram_size") > 0)
            | (options.number("temperature", tf.float32) > 0)
            | self.is_steered_by_user
        )
        prefixes, ngram_sizes = sentences.prefixes, options.number("no_repeat_ngram_size")
        prefix = prefixes.tokens.padded(chosen, NO_TOKEN, NO_TOKEN), ~prefixes.is_closed(chosen)
        return batch, is_steered, options.number("stop_loops", tf.bool), *prefix, ngram_sizes

    def _steer(
        self, sentences: Tokenized, n: tf.Tensor, chosen: tf.Tensor, *arrays: tf.Tensor, beam_size: int
    ) -> tuple[tf.Tensor, ...]:
        """For a search in Python: one step under all the rules, as `RulesInGraph.ask` describes it."""
        shapes = [
            (None, self.tokenizer.target_vocabulary_size),
            *[(None, beam_size)] * 3,
            (None, beam_size, None),
        ]
        logits, totals, tokens, parents, histories = map(tf.ensure_shape, arrays, shapes)
        batch, prefix, options = self._batch(chosen, sentences, n)
        choose, gives_up = self._steering(batch.text_ids, prefix, options)
        index, places = tf.shape(histories)[2], tf.range(tf.size(chosen))
        rows = Rows.of(totals > IMPOSSIBLE / 2)
        # As in the graph's search, every place holds a valid id, so that a rule can look it up.
        step = Step(index, places, tf.maximum(tokens, 0), parents, rows, histories, batch.text_ids)
        best = choose(logits, totals, step)
        return *best, gives_up(best.histories(step)[:, 0], step)


def _spelling(piece: str) -> bytes:
    if piece.startswith("<") and (special := re.fullmatch(r"<0x(..)>|<unused_\d+>", piece)):
        return bytes.fromhex(special[1] or "")
    return piece.replace(SPACE_MARK, " ").encode()
