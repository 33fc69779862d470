"""Running the model over given pairs: their scores, the tokens that they need, and how their words align."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.search.step import token_mask
from keras_transformer.text.sentences import one_line
from keras_transformer.text.tokenizer import TokenLists
from keras_transformer.translation.row_options import RowOptions
from keras_transformer.translation.running import Plan, Runner, in_input_order, plan_batches
from keras_transformer.translation.searching import TextModel

_MAX_ALIGNED_TOKENS = 256  # Words beyond this many tokens get no attention, and are placed by their order.


class PairScores(NamedTuple):
    """Each field has an entry for each pair."""

    log_probability: tf.Tensor
    token_count: tf.Tensor  # The target's tokens and the end token.
    truncated: tf.Tensor


class TokenizedPairs(NamedTuple):
    sources: TokenLists
    targets: TokenLists
    is_cut: tf.Tensor


def score_pairs(
    model: TextModel, sources: tf.Tensor, targets: tf.Tensor, options: RowOptions, runner: Runner
) -> PairScores:
    """How likely the model finds each target, given its source. Each side is taken as one sentence."""
    pairs, plan = runner.run(_tokenize, sources, targets, options, model=model)
    indices, totals = runner.run_batches(_score_batch, plan, (tf.float32,), pairs, model=model)
    return runner.run(_in_order, pairs, indices, totals)


def expected_counts(
    model: TextModel, sources: tf.Tensor, targets: tf.Tensor, options: RowOptions, runner: Runner
) -> tf.Tensor:
    """For each token, how many of the targets have it, plus how often the model expects it in them.

    It does not count in a pair whose source has it, since a shortlist need not list it for that.
    """
    pairs, plan = runner.run(_tokenize, sources, targets, options, model=model)
    _, counts = runner.run_batches(_count_batch, plan, (tf.float32,), pairs, model=model)
    return tf.reduce_sum(tf.reshape(counts, (-1, model.tokenizer.target_vocabulary_size)), 0)


def _tokenize(
    sources: tf.Tensor, targets: tf.Tensor, options: RowOptions, *, model: TextModel
) -> tuple[TokenizedPairs, Plan]:
    (sources, long_source), (targets, long_target) = model.valid_rows(sources), model.valid_rows(targets)
    limits = options.number("max_source_tokens")
    source_ids, cut_source = model.encode(one_line(sources), limits)
    target_ids, cut_target = model.encode(one_line(targets), limits, target=True)
    lengths = tf.maximum(source_ids.lengths, target_ids.lengths) + 1
    tokens = model.machine.scoring_tokens(model.tokenizer.target_vocabulary_size, model.engine.most_logits)
    sizes = tf.where((asked := options.number("batch_size")) > 0, asked, tokens // lengths)
    pairs = TokenizedPairs(source_ids, target_ids, long_source | long_target | cut_source | cut_target)
    return pairs, plan_batches(lengths, sizes, model.machine.decoding_lanes)


def _score_batch(chosen: tf.Tensor, pairs: TokenizedPairs, *, model: TextModel) -> tuple[tf.Tensor]:
    source_ids, labels = model.encoder_inputs(pairs.sources, chosen), model.padded(pairs.targets, chosen)
    return (tf.reduce_sum(model.log_probabilities(source_ids, labels), 1),)


def _in_order(pairs: TokenizedPairs, indices: tf.Tensor, totals: tf.Tensor) -> PairScores:
    totals = in_input_order(indices, totals, tf.size(pairs.is_cut), tf.zeros(()))
    return PairScores(totals, pairs.targets.lengths + 1, pairs.is_cut)


def _count_batch(chosen: tf.Tensor, pairs: TokenizedPairs, *, model: TextModel) -> tuple[tf.Tensor]:
    labels, source_ids = model.padded(pairs.targets, chosen), model.encoder_inputs(pairs.sources, chosen)
    logits = model.logits(source_ids, labels)
    is_real = tf.cast(tf.not_equal(labels, model.tokenizer.padding_id), tf.float32)
    counts = tf.matmul(is_real[:, None], tf.nn.softmax(logits))[:, 0]
    counts += tf.cast(token_mask(labels, model.tokenizer.target_vocabulary_size), tf.float32)
    return (tf.reduce_sum(tf.where(model.tokens_among(model.as_target_ids(source_ids)), 0.0, counts), 0),)


@dataclasses.dataclass(frozen=True)
class ModelAligner:
    """The `Aligner` of protection, which runs the model over a sentence and its translation."""

    model: TextModel

    def attention(self, source_words: tf.Tensor, target_words: tf.Tensor) -> tf.Tensor:
        model, first = self.model, tf.constant([0])
        sources, source_overlaps = self._tokens(source_words, False)
        targets, target_overlaps = self._tokens(target_words, True)
        target_ids = model.decoder_inputs(model.padded(targets, first))
        mean = model.engine.cross_attention(model.encoder_inputs(sources, first), target_ids)
        if mean is None:
            return tf.zeros((tf.size(source_words), tf.size(target_words)))
        # The task prefix, a forced language token and the end tokens belong to no word.
        attention = mean[len(model.tokenizer.start_ids) - 1 : -1, len(model.tokenizer.prefix_ids) :]
        attention = attention[:, : sources.lengths[0]]
        return tf.matmul(
            tf.matmul(source_overlaps, attention, transpose_b=True), target_overlaps, transpose_b=True
        )

    def log_probabilities(self, source_words: tf.Tensor, translations: tf.Tensor) -> tf.Tensor:
        model, order = self.model, tf.range(tf.size(translations))
        sources, _ = model.encode(one_line(tf.strings.reduce_join(source_words))[None], _MAX_ALIGNED_TOKENS)
        targets, _ = model.encode(one_line(translations), _MAX_ALIGNED_TOKENS, target=True)
        source_ids = model.encoder_inputs(sources, tf.zeros_like(order))
        return tf.reduce_sum(model.log_probabilities(source_ids, model.padded(targets, order)), 1)

    def _tokens(self, words: tf.Tensor, target: bool) -> tuple[TokenLists, tf.Tensor]:
        """The tokens of a sentence, and `(words, tokens)`: the share of each token that lies in each word."""
        sentence = tf.strings.strip(tf.strings.reduce_join(words))
        tokens, _ = self.model.encode(sentence[None], _MAX_ALIGNED_TOKENS, target)
        spellings = self.model.spellings if target else self.model.source_spellings
        pieces, length = tf.gather(spellings, tokens.ids[:-1]), tokens.lengths[0]
        # The unknown token spells nothing, but stands for at least one byte.
        sizes = tf.where(tf.equal(pieces, ""), 1.0, _sizes(pieces))
        token_starts, token_ends = (bounds[:length] for bounds in _bounds(sizes))
        word_starts, word_ends = _bounds(_sizes(words))
        overlaps = tf.minimum(word_ends[:, None], token_ends) - tf.maximum(word_starts[:, None], token_starts)
        return tokens, tf.nn.relu(overlaps) / tf.maximum(token_ends - token_starts, 1e-9)


def _sizes(texts: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(tf.strings.strip(texts)), tf.float32)


def _bounds(sizes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Where each part starts and ends, as shares of the whole, since a tokenizer may rewrite characters."""
    total = tf.maximum(tf.reduce_sum(sizes), 1.0)
    return tf.cumsum(sizes, exclusive=True) / total, tf.cumsum(sizes) / total
