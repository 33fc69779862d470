"""Rules on the text that a hypothesis spells, however it is divided into tokens.

Both take `spellings`, `(vocabulary_size,)`: the bytes of each token, with a space before a new word.
"""

import tensorflow as tf

from keras_transformer.search.rules import Rule
from keras_transformer.search.step import NO_TOKEN, Continuations, Step, token_mask
from keras_transformer.tensors import IMPOSSIBLE, for_each

_CANDIDATES = 128
_BOUNDARY = r"[\pP\pZ\s$+<=>^`|~]"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


class ForcedPrefix(Rule):
    """Each hypothesis begins with given tokens, and then with any tokens that go on to spell a given text.

    Args:
        ids: `(batch, length)`, padded with -1.
        texts: `(batch,)`, which begin with what `ids` spell. The last token may reach beyond the text.
        lengths: `(batch,)`, the number of tokens in which the texts are usually spelt.
    """

    def __init__(self, spellings: tf.Tensor, ids: tf.Tensor, texts: tf.Tensor, lengths: tf.Tensor) -> None:
        self._spellings, self._texts, self._lengths = spellings, texts, lengths
        self._ids = tf.pad(ids, [(0, 0), (0, 1)], constant_values=NO_TOKEN)
        self._last_step = tf.shape(ids)[1] + tf.reduce_max(tf.strings.length(self._unspelt(texts, ids)))

    def applies(self, step: Step) -> tf.Tensor:
        return step.index < self._last_step

    def __call__(self, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
        forced = step.rows_of(self._ids[:, tf.minimum(step.index, tf.shape(self._ids)[1] - 1)])
        is_forced = forced > NO_TOKEN
        is_allowed = tf.equal(tf.range(log_probabilities.shape[1]), forced[:, None]) | ~is_forced[:, None]
        rests = tf.where(is_forced, "", self._unspelt(step.rows_of(self._texts), step.ids))

        def narrow(row: tf.Tensor, is_allowed: tf.Tensor) -> tf.Tensor:
            return tf.tensor_scatter_nd_update(is_allowed, [[row]], self._fitting(rests[row])[None])

        is_allowed = for_each(tf.where(tf.not_equal(rests, ""))[:, 0], narrow, is_allowed)
        return tf.where(is_allowed, log_probabilities, IMPOSSIBLE)

    def without_cost(self, chosen: Continuations, step: Step) -> Continuations:
        """Within a prefix, the best of each beam gets a log-probability of 0.

        Otherwise the length penalty would reward a hypothesis for diluting an unlikely prefix with more text.
        """
        best = tf.reduce_max(chosen.log_probabilities, 1, keepdims=True)
        is_free = (step.index < tf.gather(self._lengths, step.sentences))[:, None] & (best > IMPOSSIBLE / 2)
        return chosen._replace(log_probabilities=chosen.log_probabilities - tf.where(is_free, best, 0.0))

    def needed_tokens(self) -> tf.Tensor:
        """`(batch, vocabulary_size)`: each token by which a hypothesis could follow its prefix."""
        rests = tf.strings.regex_replace(self._unspelt(self._texts, self._ids), " $", "")
        lengths = tf.strings.length(rests)

        def add(place: tf.Tensor, is_needed: tf.Tensor) -> tf.Tensor:
            sentence, start = tf.unstack(tf.cast(place, tf.int32))
            fitting = is_needed[sentence] | self._fitting(after_bytes(rests[sentence], start))
            return tf.tensor_scatter_nd_update(is_needed, [[sentence]], fitting[None])

        places = tf.where(tf.range(tf.reduce_max(lengths)) < lengths[:, None])
        return for_each(places, add, token_mask(self._ids, self._spellings.shape[0]))

    def _unspelt(self, texts: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        return after_bytes(texts, tf.strings.length(spell(self._spellings, ids)))

    def _fitting(self, rest: tf.Tensor) -> tf.Tensor:
        """Which tokens begin `rest`, or begin with it."""
        lengths = tf.strings.length(self._spellings)
        starts = tf.strings.substr(rest, tf.zeros_like(lengths), lengths)
        return tf.equal(tf.strings.substr(self._spellings, 0, tf.strings.length(rest)), starts) & (
            lengths > 0
        )


class BannedWords(Rule):
    """No token may complete one of some words or phrases, in any letter case.

    Comparing text is slow, so a sentence with banned words chooses among its 128 likeliest tokens.

    Args:
        words: `(batch,)` valid UTF-8, in which a line feed stands between two words.
    """

    def __init__(self, spellings: tf.Tensor, words: tf.Tensor) -> None:
        self._spellings, self._words = spellings, words
        self._is_on = tf.reduce_any(tf.not_equal(words, ""))

    def applies(self, step: Step) -> tf.Tensor:
        return self._is_on

    def __call__(self, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
        words, texts = step.rows_of(self._words), spell(self._spellings, step.ids)
        size = log_probabilities.shape[1]

        def ban(some_words: tf.Tensor, log_probabilities: tf.Tensor) -> tf.Tensor:
            entries = tf.raw_ops.StringSplitV2(input=some_words[None], sep="\n").values
            rows, pattern = tf.where(tf.equal(words, some_words)), _pattern(entries)
            # A word that the next token completes lies within this many of the last bytes, with its boundary.
            reach, tails = tf.reduce_max(tf.strings.length(entries)) + 8, tf.gather_nd(texts, rows)
            tails = after_bytes(tails, tf.maximum(tf.strings.length(tails) - reach, 0))
            best, tokens = tf.math.top_k(tf.gather_nd(log_probabilities, rows), min(_CANDIDATES, size))
            # A forced prefix may hold a banned word already, which must not count against what follows.
            before = tf.strings.regex_replace(tails, pattern, " \x01 ")
            longer = before[:, None] + tf.gather(self._spellings, tokens)
            is_clean = tf.equal(tf.strings.regex_replace(longer, pattern, ""), longer)
            nothing = tf.fill((tf.size(rows), size), IMPOSSIBLE)
            places = tf.stack([tf.range(tf.size(rows))[:, None] + tf.zeros_like(tokens), tokens], 2)
            kept = tf.tensor_scatter_nd_update(nothing, places, tf.where(is_clean, best, IMPOSSIBLE))
            return tf.tensor_scatter_nd_update(log_probabilities, rows, kept)

        lists = tf.unique(tf.concat([[""], words], 0)).y[1:]
        return for_each(lists, ban, log_probabilities)


def spell(spellings: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """The bytes that `(..., length)` ids spell. They may be padded with -1."""
    return tf.strings.reduce_join(tf.where(ids > NO_TOKEN, tf.gather(spellings, tf.maximum(ids, 0)), ""), -1)


def after_bytes(texts: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Each text without its first `counts` bytes."""
    lengths = tf.strings.length(texts)
    return tf.strings.substr(texts, tf.minimum(counts, lengths), lengths)


def _pattern(words: tf.Tensor) -> tf.Tensor:
    """A regular expression for any of the words. Those of a script without spaces need no boundaries."""
    entries = tf.strings.regex_replace(words, "[[:punct:]]", r"\\\0")
    is_unspaced = tf.strings.regex_full_match(entries, f".*{_UNSPACED}.*")

    def any_of(chosen: tf.Tensor) -> tf.Tensor:
        never = [r"\b\B"]
        return tf.strings.reduce_join(
            tf.concat([never, tf.gather_nd(entries, tf.where(chosen))], 0), 0, separator="|"
        )

    parts = [f"(?i)(?:^|{_BOUNDARY})(?:", any_of(~is_unspaced), f")(?:$|{_BOUNDARY})|", any_of(is_unspaced)]
    return tf.strings.join(parts)
