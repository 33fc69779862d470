"""The given beginnings of translations: dividing them among sentences and tokens, and putting them back."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.engines.batching import Sentences
from keras_transformer.search.rules import ForcedPrefix, after_bytes, spell
from keras_transformer.search.step import NO_TOKEN
from keras_transformer.text.markers import CUT, any_in, contains, following, join, rewrite, sum_before
from keras_transformer.text.sentences import one_line, split_sentences
from keras_transformer.text.tokenizer import valid_utf8

_OPEN_TOKENS = 3  # Of a prefix's last word, which the model may spell in another way.


class Shares(NamedTuple):
    """What the prefix of its row means for each sentence."""

    texts: tf.Tensor  # How its translation must begin. A closing space means that the last word is whole.
    written: tf.Tensor  # The whole prefix as it was given, in the sentence in which it ends.
    is_covered: tf.Tensor  # The prefix holds all of its translation.


def share_out(prefixes: tf.Tensor, rows: tf.Tensor, splits_sentences: bool) -> Shares:
    """The nth sentence of a prefix goes to the nth of its row, and any further ones go to the last."""
    count = tf.size(rows)

    def divide() -> Shares:
        # A capital stands for the text to come, so that a sentence that is followed by a space has ended.
        is_closed = contains(prefixes, r"[^\pZ\s][\pZ\s]+$")
        lines = one_line(prefixes) + tf.where(is_closed, " X", "")
        parts, owners = split_sentences(lines) if splits_sentences else (lines, tf.range(tf.size(lines)))
        first, last = (reduce(tf.range(count), rows) for reduce in (tf.math.segment_min, tf.math.segment_max))
        places = tf.gather(first, owners) + sum_before(tf.ones_like(owners), owners)
        places = tf.minimum(places, tf.gather(last, owners))
        is_last = tf.not_equal(owners, following(owners, -1))
        endings = tf.where(is_last, tf.where(tf.gather(is_closed, owners), CUT, ""), " ")
        texts = rewrite(join(parts + endings, places, count), [(f"X{CUT}", "")])
        ends_here = any_in(is_last, places, count)
        is_covered = any_in(~is_last, places, count) & ~ends_here
        return Shares(
            tf.where(ends_here, texts, ""), tf.where(ends_here, tf.gather(prefixes, rows), ""), is_covered
        )

    blank = tf.fill((count,), "")
    nothing = Shares(blank, blank, tf.zeros((count,), tf.bool))
    shares = tf.cond(tf.reduce_any(tf.not_equal(prefixes, "")), divide, lambda: nothing)
    return Shares(*(tf.reshape(field, (-1,)) for field in shares))


class TargetPrefixes(NamedTuple):
    """The prefix of each sentence, with its tokens."""

    shares: Shares
    tokens: Sentences

    def rule(self, spellings: tf.Tensor, chosen: tf.Tensor) -> ForcedPrefix:
        """Force all tokens but the last few of an unfinished word, of which only the text is forced."""
        ids, texts = self._spelt(spellings, chosen)
        lengths, places = tf.gather(self.tokens.lengths, chosen), tf.range(tf.shape(ids)[1])
        pieces = tf.gather(spellings, tf.maximum(ids, 0))
        word_starts = tf.where(tf.equal(tf.strings.substr(pieces, 0, 1), " "), places, 0)
        # No text could ask for an unknown token, so it is forced.
        starts = tf.where(ids > NO_TOKEN, tf.where(tf.equal(pieces, ""), places + 1, word_starts), 0)
        forced = tf.maximum(tf.reduce_max(starts, 1), lengths - _OPEN_TOKENS)
        forced = tf.where(self._is_closed(chosen), lengths, forced)
        ids = tf.where(places < forced[:, None], ids, NO_TOKEN)[:, : tf.reduce_max(forced)]
        return ForcedPrefix(spellings, ids, texts, lengths)

    def rests(
        self, spellings: tf.Tensor, chosen: tf.Tensor, ids: tf.Tensor, lengths: tf.Tensor, texts: tf.Tensor
    ) -> tf.Tensor:
        """Replace each of `texts` that has a prefix by what follows that prefix.

        The texts are translations of the `chosen` sentences, and each has `lengths` of the flat `ids`.
        """
        is_given = tf.gather(self.tokens.lengths, chosen) > 0

        def after_prefixes() -> tf.Tensor:
            count = tf.size(lengths)
            whole = join(tf.gather(spellings, ids), tf.repeat(tf.range(count), lengths), count)
            rests = after_bytes(whole, tf.strings.length(self._spelt(spellings, chosen)[1]))
            # `one_line` would strip the space with which the rest may begin.
            return tf.where(is_given, tf.strings.substr(one_line("." + valid_utf8(rests)), 1, -1), texts)

        return tf.cond(tf.reduce_any(is_given), after_prefixes, lambda: texts)

    def _spelt(self, spellings: tf.Tensor, chosen: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ids = self.tokens.padded(chosen, NO_TOKEN, NO_TOKEN)
        return ids, spell(spellings, ids) + tf.where(self._is_closed(chosen), " ", "")

    def _is_closed(self, chosen: tf.Tensor) -> tf.Tensor:
        return contains(tf.gather(self.shares.texts, chosen), " $")
