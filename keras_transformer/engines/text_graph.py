"""Plain text in, plain text out. Python runs these functions, and an export holds a trace of them."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.engines.batching import Sentences, in_input_order, map_by_length
from keras_transformer.engines.id_search import IdSearch
from keras_transformer.model import Transformer
from keras_transformer.options.search import SearchOptions
from keras_transformer.search.beam_search import NO_TOKEN, Finished
from keras_transformer.text.markers import any_in, sum_before
from keras_transformer.text.sentences import is_blank, join_sentences, one_line, split_sentences
from keras_transformer.text.tokenizer import Tokenizer, valid_utf8

BYTES_PER_TOKEN = 32  # A served row is cut at this many bytes for each token that it may have.
_LOGITS_PER_BATCH = 2**24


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


class _Hypotheses(NamedTuple):
    """The n best hypotheses of some sentences, flat."""

    ids: tf.Tensor
    lengths: tf.Tensor
    scores: tf.Tensor
    hit_limit: tf.Tensor  # For each sentence: its best hypothesis has no end token.


_HYPOTHESIS_DTYPES = (tf.int32, tf.int64, tf.float32, tf.bool)


class TextGraph:
    """No text makes these functions fail: what is too long is cut and flagged.

    Args:
        limit_rows: bound the work on a row by `max_row_tokens`, as a server must.
    """

    def __init__(
        self, model: Transformer, tokenizer: Tokenizer, options: SearchOptions, limit_rows: bool = False
    ) -> None:
        self.model, self.tokenizer, self.options = model, tokenizer, options
        self._limit_rows = limit_rows
        self.search = IdSearch(model, tokenizer, options)

    def translate(self, texts: tf.Tensor, n: int = 1, owners: tf.Tensor | None = None) -> Translations:
        """The `n` best translations of each of `(batch,)` strings. Those of one owner share a row's limit."""
        sources, rows, is_cut = self.sentences(texts, owners)
        lengths = sources.lengths
        kernel = self.search.output_kernel()

        def search_batch(chosen: tf.Tensor) -> _Hypotheses:
            return self._flatten(self.search(self.padded_sources(sources, chosen), n, kernel), n)

        indices, *columns = map_by_length(search_batch, lengths, self.search.batch_size, _HYPOTHESIS_DTYPES)
        found, count = _Hypotheses(*columns), tf.size(lengths)
        outputs = in_input_order(indices, self._texts(found), count, tf.fill((n,), ""))
        scores = in_input_order(indices, found.scores, count, tf.zeros(n))
        hit_limit = in_input_order(indices, found.hit_limit, count, tf.constant(False))
        if self.options.split_sentences:
            outputs, scores = join_sentences(outputs, scores, rows)
        return Translations(outputs, scores, any_in(is_cut | hit_limit, rows, tf.size(texts)))

    def score(self, sources: tf.Tensor, targets: tf.Tensor) -> Scores:
        """How likely the model finds each target, given its source. Each is taken as one sentence."""
        (sources, long_source), (targets, long_target) = self._clean(sources), self._clean(targets)
        source_ids, cut_source = self.tokenize(sources)
        target_ids, cut_target = self.tokenize(targets, target=True)

        def score_batch(chosen: tf.Tensor) -> tuple[tf.Tensor]:
            labels = self.padded(target_ids, chosen)
            inputs = (self.padded_sources(source_ids, chosen), self.decoder_inputs(labels))
            of_labels = tf.gather(tf.nn.log_softmax(self.model(inputs)), labels, batch_dims=2)
            return (tf.reduce_sum(tf.where(tf.equal(labels, self.model.padding_id), 0.0, of_labels), 1),)

        tokens = min(_LOGITS_PER_BATCH // self.model.vocabulary_size, 2048)
        lengths = tf.maximum(source_ids.lengths, target_ids.lengths) + 1
        indices, totals = map_by_length(score_batch, lengths, lambda longest: tokens // longest, [tf.float32])
        total = in_input_order(indices, totals, tf.size(lengths), tf.zeros(()))
        return Scores(total, target_ids.lengths + 1, long_source | long_target | cut_source | cut_target)

    def sentences(
        self, texts: tf.Tensor, owners: tf.Tensor | None = None
    ) -> tuple[Sentences, tf.Tensor, tf.Tensor]:
        """The sentences in `texts`, of length 0 if blank; the row of each; and whether it was cut."""
        lines, row_is_cut = self._clean(texts)
        rows = tf.range(tf.size(lines))
        if self.options.split_sentences:
            lines, rows = split_sentences(lines)
        sources, is_cut = self.tokenize(lines)
        lengths = tf.where(is_blank(lines), 0, sources.lengths)
        if self._limit_rows:
            before = sum_before(lengths, rows if owners is None else tf.gather(owners, rows))
            allowed = tf.maximum(tf.minimum(lengths, self.options.max_row_tokens - before), 0)
            lengths, is_cut = allowed, is_cut | (allowed < lengths) | tf.gather(row_is_cut, rows)
        return sources._replace(lengths=lengths), rows, is_cut

    def decoder_inputs(self, labels: tf.Tensor) -> tf.Tensor:
        return tf.pad(labels[:, :-1], [(0, 0), (1, 0)], constant_values=self.tokenizer.start_id)

    def valid_rows(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Valid UTF-8, and whether each row was cut."""
        if not self._limit_rows:
            return valid_utf8(texts), tf.zeros_like(texts, tf.bool)
        max_bytes = self.options.max_row_tokens * BYTES_PER_TOKEN
        return valid_utf8(tf.strings.substr(texts, 0, max_bytes)), tf.strings.length(texts) > max_bytes

    def _clean(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        texts, is_cut = self.valid_rows(texts)
        return one_line(texts), is_cut

    def tokenize(self, lines: tf.Tensor, target: bool = False) -> tuple[Sentences, tf.Tensor]:
        """Ids up to the limit for a sentence, and whether there were more."""
        sentences = Sentences.of(self.tokenizer.tokenize(lines, target=target))
        kept = tf.minimum(sentences.lengths, self.options.max_source_tokens)
        if self.model.max_length is not None:
            kept = tf.minimum(
                kept, self.model.max_length - 1 - (0 if target else len(self.tokenizer.prefix_ids))
            )
        return sentences._replace(lengths=kept), kept < sentences.lengths

    def padded(self, sentences: Sentences, chosen: tf.Tensor) -> tf.Tensor:
        return sentences.padded(chosen, self.tokenizer.end_id, self.tokenizer.padding_id)

    def padded_sources(self, sentences: Sentences, chosen: tf.Tensor) -> tf.Tensor:
        """What the encoder reads: the task prefix, the sentence, the end token and padding."""
        ids = self.padded(sentences, chosen)
        if not self.tokenizer.prefix_ids:
            return ids
        return tf.concat([tf.tile([self.tokenizer.prefix_ids], (tf.shape(ids)[0], 1)), ids], 1)

    def as_text(self, finished: Finished, n: int) -> Translations:
        """The result of one search."""
        found = self._flatten(finished, n)
        return Translations(tf.reshape(self._texts(found), (-1, n)), finished.scores[:, :n], found.hit_limit)

    def _flatten(self, finished: Finished, n: int) -> _Hypotheses:
        ids = finished.ids[:, :n]
        is_end = tf.equal(ids, self.tokenizer.end_id)
        is_text = tf.not_equal(ids, NO_TOKEN) & ~is_end
        return _Hypotheses(
            tf.gather_nd(ids, tf.where(is_text)),
            tf.reshape(tf.reduce_sum(tf.cast(is_text, tf.int64), 2), (-1,)),
            tf.reshape(finished.scores[:, :n], (-1,)),
            ~tf.reduce_any(is_end[:, 0], 1),
        )

    def _texts(self, found: _Hypotheses) -> tf.Tensor:
        splits = tf.pad(tf.cumsum(found.lengths), [(1, 0)])
        return one_line(
            self.tokenizer.detokenize(tf.RaggedTensor.from_row_splits(found.ids, splits, validate=False))
        )
