"""Plain text in, plain text out, as three steps: prepare a job, work on each of its batches, and assemble."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.engines.batching import Plan, Sentences, in_input_order, plan_batches
from keras_transformer.engines.id_search import Batch, IdSearch
from keras_transformer.engines.row_options import RowOptions
from keras_transformer.engines.target_prefixes import TargetPrefixes, share_out
from keras_transformer.machine import Machine
from keras_transformer.search.step import NO_TOKEN, token_mask
from keras_transformer.text.markers import any_in, sum_before
from keras_transformer.text.sentences import is_blank, join_sentences, one_line, split_sentences
from keras_transformer.text.tokenizer import valid_utf8

BYTES_PER_TOKEN = 32  # A served row is cut at this many bytes for each token that it may have.
_MANY_SENTENCES, _LEAST_EXTRA_TOKENS = 100, 8


class Translations(NamedTuple):
    """Each is `(batch, n)`, best first."""

    texts: tf.Tensor
    scores: tf.Tensor
    truncated: tf.Tensor  # (batch,): the source, or the best translation, hit a limit.


class Scores(NamedTuple):
    """Each is `(batch,)`."""

    log_probability: tf.Tensor
    token_count: tf.Tensor  # The target's tokens and the end token.
    truncated: tf.Tensor


class Job(NamedTuple):
    """Sentences to translate. One of length 0 is not searched."""

    sources: Sentences
    prefixes: TargetPrefixes
    options: RowOptions
    rows: tf.Tensor  # The text to which each belongs.
    is_cut: tf.Tensor

    @property
    def lengths(self) -> tf.Tensor:
        """The length from which each sentence's limit follows: its own, or that of a longer prefix."""
        return tf.maximum(self.sources.lengths, self.prefixes.tokens.lengths)


class Found(NamedTuple):
    """The n best hypotheses of some sentences. Each field is flat."""

    ids: tf.Tensor  # Of one hypothesis after another, without end tokens.
    lengths: tf.Tensor
    scores: tf.Tensor
    hit_limit: tf.Tensor  # For each sentence, whether its best hypothesis has no end token.


FOUND_DTYPES = tf.int32, tf.int32, tf.float32, tf.bool


class Pairs(NamedTuple):
    """Pairs to score."""

    sources: Sentences
    targets: Sentences
    is_cut: tf.Tensor


class TextGraph:
    """No text makes these functions fail: what is too long is cut and flagged.

    The work on a batch gives flat tensors, which a runner concatenates.

    Args:
        max_row_tokens: bounds the work on a row, as a server must.
    """

    def __init__(self, search: IdSearch, machine: Machine, max_row_tokens: int | None = None) -> None:
        self.search, self.engine, self.tokenizer = search, search.engine, search.tokenizer
        self.machine, self._max_row_tokens = machine, max_row_tokens

    def prepare(
        self, texts: tf.Tensor, options: RowOptions, owners: tf.Tensor, *, splits_sentences: bool
    ) -> Job:
        """The texts of one owner are parts of one row, and share its limit."""
        lines, row_is_cut = self._clean(texts)
        rows = tf.range(tf.size(lines))
        if splits_sentences:
            lines, rows = split_sentences(lines)
        shares = share_out(options.prefixes, rows, splits_sentences)
        options, owners = options.at(rows), tf.gather(owners, rows)
        ranks = tf.cast(sum_before(tf.ones_like(rows), owners), tf.int64)
        options = options.changed("seed", options.number("seed", tf.int64) + ranks * 2**32)

        limits = options.number("max_source_tokens")
        sources, is_cut = self.tokenize(lines, limits)
        prefixes, prefix_is_cut = self.tokenize(shares.texts, limits, target=True)
        lengths = tf.where(is_blank(lines) | shares.is_covered, 0, sources.lengths)
        if self._max_row_tokens:
            allowed = tf.maximum(tf.minimum(lengths, self._max_row_tokens - sum_before(lengths, owners)), 0)
            lengths, is_cut = allowed, is_cut | (allowed < lengths) | tf.gather(row_is_cut, rows)
            options = options.changed("max_extra_tokens", self._shared_extra_tokens(options, lengths, owners))
        sources = sources._replace(lengths=lengths)
        return Job(sources, TargetPrefixes(shares, prefixes), options, rows, is_cut | prefix_is_cut)

    def _shared_extra_tokens(self, options: RowOptions, lengths: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
        """A row of very many short sentences may not have the full allowance for each of them."""
        counts = tf.gather(tf.math.segment_sum(tf.sign(lengths), owners), owners)
        share = tf.maximum(2 * (self._max_row_tokens or 0) // tf.maximum(counts, 1), _LEAST_EXTRA_TOKENS)
        asked = options.number("max_extra_tokens")
        return tf.where(counts > _MANY_SENTENCES, tf.minimum(asked, share), asked)

    def plan(self, job: Job, *, beam_size: int) -> Plan:
        lengths = tf.where(job.sources.lengths > 0, job.lengths, 0)
        sizes = self.search.batch_sizes(lengths, job.options, beam_size, self.machine)
        # A long sentence also keeps its batch going, and every step reads all the weights. So its work
        # grows faster than its length, by an exponent that was found by timing.
        return plan_batches(lengths, sizes, self.machine.decoding_lanes, exponent=1.5)

    def batch(self, chosen: tf.Tensor, job: Job) -> Batch:
        """Some of the sentences, ready for a search."""
        source_ids, tokenizer = self.padded_sources(job.sources, chosen), self.tokenizer
        ids = source_ids[:, len(tokenizer.prefix_ids) :]
        is_text = tf.not_equal(ids, tokenizer.padding_id) & tf.not_equal(ids, tokenizer.end_id)
        prefix = job.prefixes.rule(self.search.spellings.texts, chosen)
        lengths, options = tf.gather(job.lengths, chosen), job.options.at(chosen)
        return Batch(source_ids, tf.where(is_text, ids, NO_TOKEN), lengths, prefix, options)

    def translate_batch(
        self, chosen: tf.Tensor, job: Job, n: tf.Tensor, prepared: tuple, *, beam_size: int
    ) -> tuple[tf.Tensor, ...]:
        """The fields of `Found`."""
        finished = self.search(self.batch(chosen, job), beam_size, n, prepared)
        is_end = tf.equal(finished.ids[:, :n], self.tokenizer.end_id)
        ids = tf.where(is_end, NO_TOKEN, finished.ids[:, :n])
        lengths = tf.reduce_sum(tf.cast(ids > NO_TOKEN, tf.int32), -1)
        columns = (tf.reshape(column, (-1,)) for column in (lengths, finished.scores[:, :n]))
        return tf.gather_nd(ids, tf.where(ids > NO_TOKEN)), *columns, ~tf.reduce_any(is_end[:, 0], 1)

    def assemble(self, job: Job, indices: tf.Tensor, found: Found, *, n: int) -> Translations:
        # TensorFlow takes any use of the tokenizer for a write. In the batches, it would make the lanes of
        # an export wait for each other.
        texts = self.texts(found.ids, found.lengths)
        sentences = tf.reshape(tf.tile(indices[:, None], (1, n)), (-1,))
        texts = job.prefixes.rests(self.search.spellings.texts, sentences, found.ids, found.lengths, texts)
        count, defaults = tf.size(job.rows), (tf.fill((n,), ""), tf.zeros(n), tf.constant(False))
        texts, scores, hit_limit = (
            in_input_order(indices, column, count, default)
            for column, default in zip((texts, found.scores, found.hit_limit), defaults, strict=True)
        )
        texts, scores = join_sentences(job.prefixes.shares.written[:, None] + texts, scores, job.rows)
        return Translations(texts, scores, any_in(job.is_cut | hit_limit, job.rows, tf.shape(texts)[0]))

    def prepare_pairs(
        self, sources: tf.Tensor, targets: tf.Tensor, options: RowOptions
    ) -> tuple[Pairs, Plan]:
        """Each source and each target is taken as one sentence."""
        (sources, long_source), (targets, long_target) = self._clean(sources), self._clean(targets)
        source_ids, cut_source = self.tokenize(sources, options.number("max_source_tokens"))
        target_ids, cut_target = self.tokenize(targets, options.number("max_source_tokens"), target=True)
        lengths = tf.maximum(source_ids.lengths, target_ids.lengths) + 1
        derived = self.machine.scoring_tokens(self.tokenizer.vocabulary_size) // lengths
        sizes = tf.where((asked := options.number("batch_size")) > 0, asked, derived)
        pairs = Pairs(source_ids, target_ids, long_source | long_target | cut_source | cut_target)
        return pairs, plan_batches(lengths, sizes, self.machine.decoding_lanes)

    def score_batch(self, chosen: tf.Tensor, pairs: Pairs) -> tuple[tf.Tensor]:
        """The log-probability of each target, given its source."""
        labels = self.padded(pairs.targets, chosen)
        logits = self.engine.logits(self.padded_sources(pairs.sources, chosen), self.decoder_inputs(labels))
        of_labels = tf.gather(tf.nn.log_softmax(logits), labels, batch_dims=2)
        return (tf.reduce_sum(tf.where(tf.equal(labels, self.tokenizer.padding_id), 0.0, of_labels), 1),)

    def count_batch(self, chosen: tf.Tensor, pairs: Pairs) -> tuple[tf.Tensor]:
        """For each token, how many of the targets have it, plus how often the model expects it in them.

        It does not count in a pair whose source has it, since a shortlist need not list it for that.
        """
        labels, source_ids = self.padded(pairs.targets, chosen), self.padded_sources(pairs.sources, chosen)
        logits = self.engine.logits(source_ids, self.decoder_inputs(labels))
        is_real = tf.cast(tf.not_equal(labels, self.tokenizer.padding_id), tf.float32)
        size = self.tokenizer.vocabulary_size
        counts = tf.matmul(is_real[:, None], tf.nn.softmax(logits))[:, 0]
        counts += tf.cast(token_mask(labels, size), tf.float32)
        return (tf.reduce_sum(tf.where(token_mask(source_ids, size), 0.0, counts), 0),)

    def assemble_scores(self, pairs: Pairs, indices: tf.Tensor, found: tuple[tf.Tensor]) -> Scores:
        totals = in_input_order(indices, found[0], tf.size(pairs.is_cut), tf.zeros(()))
        return Scores(totals, pairs.targets.lengths + 1, pairs.is_cut)

    def valid_rows(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Valid UTF-8, and whether each row was cut."""
        if not self._max_row_tokens:
            return valid_utf8(texts), tf.zeros_like(texts, tf.bool)
        max_bytes = self._max_row_tokens * BYTES_PER_TOKEN
        return valid_utf8(tf.strings.substr(texts, 0, max_bytes)), tf.strings.length(texts) > max_bytes

    def _clean(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        texts, is_cut = self.valid_rows(texts)
        return one_line(texts), is_cut

    def tokenize(
        self, lines: tf.Tensor, limits: tf.Tensor | int, target: bool = False
    ) -> tuple[Sentences, tf.Tensor]:
        """Ids up to the limits, and whether there were more."""
        sentences = Sentences.of(self.tokenizer.tokenize(lines, target=target))
        kept = tf.minimum(sentences.lengths, limits)
        if (longest := self.engine.max_length) is not None:
            kept = tf.minimum(kept, longest - 1 - (0 if target else len(self.tokenizer.prefix_ids)))
        return sentences._replace(lengths=kept), kept < sentences.lengths

    def padded(self, sentences: Sentences, chosen: tf.Tensor) -> tf.Tensor:
        return sentences.padded(chosen, self.tokenizer.end_id, self.tokenizer.padding_id)

    def padded_sources(self, sentences: Sentences, chosen: tf.Tensor) -> tf.Tensor:
        """What the encoder reads: the task prefix, the sentence, the end token and padding."""
        ids = self.padded(sentences, chosen)
        if not self.tokenizer.prefix_ids:
            return ids
        return tf.concat([tf.tile([self.tokenizer.prefix_ids], (tf.shape(ids)[0], 1)), ids], 1)

    def decoder_inputs(self, labels: tf.Tensor) -> tf.Tensor:
        return tf.pad(labels[:, :-1], [(0, 0), (1, 0)], constant_values=self.tokenizer.start_id)

    def texts(self, ids: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """The lines that flat `ids` spell, if each has this many of them."""
        splits = tf.pad(tf.cumsum(tf.cast(lengths, tf.int64)), [(1, 0)])
        return one_line(
            self.tokenizer.detokenize(tf.RaggedTensor.from_row_splits(ids, splits, validate=False))
        )
