"""The bound on all the work that an export does for one row, so that no row outlasts a server's time-out.

Work is counted, not timed, so a row's answer depends neither on the machine nor on its neighbours. The unit
is one decoding step for one short sentence in a batch. The weights were found by timing the shipped model.
"""

import tensorflow as tf

from keras_transformer.engines.engine import Hypotheses
from keras_transformer.protection.preparing import Protected
from keras_transformer.protection.retrying import ROUNDS
from keras_transformer.protection.words import WordKind
from keras_transformer.text.markers import any_in, sum_before
from keras_transformer.translation.row_options import RowOptions
from keras_transformer.translation.searching import Tokenized

_SHORT_SENTENCE = 160  # Beyond this many tokens, a step costs more in proportion to the length.
_BANNING_WORDS, _SAMPLING = 2, 1  # What each of these adds to a step.
_STARTING_A_SEARCH = 400  # The steps of a few sentences cost as much as those of a full batch.
_STEPS_AFTER_THE_END = 6  # A beam goes on for a while after its results have ended.
_MOST_EXTRA_STEPS = 50  # An export that allows longer translations than this still admits a full row.
_SCORED_PER_UNIT = 8  # Verification scores about this many tokens in the time of one step.
_RESTORING_A_HYPOTHESIS = 8
_WORDS_PER_UNIT = 32  # For each pass over a sentence's words. A term takes a unit by itself.
_WORDS_PER_BLOCK = 64  # A pass also compares all its words with each other, at a unit for two such blocks.


class RowAllowance:
    """What each row of one request has left. Every search draws on it, whatever the reason for a retry.

    A row may take three times `max_row_tokens`. That is enough for a full row of prose whose translations all
    run to their limits. A small `max_row_tokens` is raised, since each sentence has its extra tokens.
    """

    def __init__(self, max_row_tokens: int) -> None:
        self._total = max(3 * max_row_tokens, max_row_tokens + 5000)
        # A table that lives as long as the request spares every loop from carrying the sums.
        self._spent = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.int64)

    def admit(self, sentences: Tokenized, limits: tf.Tensor, rows: tf.Tensor) -> Tokenized:
        """Leave out, as cut, the sentences that their rows could not afford if they ran to their `limits`.

        The very first sentence of a row is always admitted.
        """
        steps = tf.minimum(limits, sentences.lengths + _MOST_EXTRA_STEPS) * tf.sign(sentences.sources.lengths)
        work = _search_work(steps, sentences.options)
        before = self._spent_by(rows) + sum_before(work, rows)
        is_refused = (steps > 0) & (before > 0) & (before + work > self._total)
        sources = sentences.sources._replace(lengths=tf.where(is_refused, 0, sentences.sources.lengths))
        return sentences._replace(sources=sources, is_cut=sentences.is_cut | is_refused)

    def charge(
        self, sentences: Tokenized, indices: tf.Tensor, found: Hypotheses, n: tf.Tensor, rows: tf.Tensor
    ) -> None:
        """Note what a search has really taken, which for prose is far less than its limits."""
        longest = tf.reduce_max(tf.reshape(found.lengths, (-1, n)), 1)
        steps = tf.maximum(longest, tf.gather(sentences.lengths, indices)) + _STEPS_AFTER_THE_END
        work = _search_work(steps, sentences.options.at(indices))
        work += work * tf.cast(n, tf.int64) // _SCORED_PER_UNIT
        totals = tf.math.unsorted_segment_sum(
            work, tf.gather(rows, indices), tf.reduce_max(tf.pad(rows, [(1, 0)])) + 1
        )
        all_rows = tf.range(tf.size(totals, tf.int64))
        spent = self._spent_by(all_rows) + totals + _STARTING_A_SEARCH * tf.sign(totals)
        tf.raw_ops.LookupTableInsertV2(table_handle=self._spent, keys=all_rows, values=spent)

    def limit_restoring(self, protected: Protected, n: tf.Tensor) -> Protected:
        """Have sentences copied, and not translated, once putting their words back would take too long.

        That may take a third as much as the searches.
        """
        words, rows = protected.words, protected.sentences.rows
        units = tf.where(words.are(WordKind.TERM), _WORDS_PER_UNIT, 1)
        reading = tf.math.unsorted_segment_sum(units, words.sentences, tf.size(rows)) // _WORDS_PER_UNIT
        counts = tf.math.unsorted_segment_sum(tf.ones_like(units), words.sentences, tf.size(rows))
        reading += (counts // _WORDS_PER_BLOCK) * (counts // _WORDS_PER_BLOCK)
        has_work = protected.has_letters & any_in(~words.are(WordKind.PLAIN), words.sentences, tf.size(rows))
        work = tf.where(has_work, n * _RESTORING_A_HYPOTHESIS + ROUNDS + (n + ROUNDS) * reading, 0)
        is_copied = has_work & (sum_before(work, rows) >= self._total // 3)
        return protected._replace(has_letters=protected.has_letters & ~is_copied, is_skipped=is_copied)

    def _spent_by(self, rows: tf.Tensor) -> tf.Tensor:
        keys, nothing = tf.cast(rows, tf.int64), tf.constant(0, tf.int64)
        spent = tf.raw_ops.LookupTableFindV2(table_handle=self._spent, keys=keys, default_value=nothing)
        return tf.reshape(spent, (-1,))


def _search_work(steps: tf.Tensor, options: RowOptions) -> tf.Tensor:
    extras = tf.where(tf.not_equal(options.banned_words, ""), _BANNING_WORDS, 0)
    extras += tf.where(options.number("temperature", tf.float32) > 0, _SAMPLING, 0)
    steps, extras = tf.cast(steps, tf.int64), tf.cast(extras, tf.int64)
    return steps * extras + tf.maximum(steps, steps * steps // _SHORT_SENTENCE)
