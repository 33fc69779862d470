"""Rules that change the log-probabilities of the next token, usually by ruling some tokens out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.graphs import after_bytes, for_each
from keras_transformer.search.step import NO_TOKEN, Continuations, Step, token_mask
from keras_transformer.tensors import IMPOSSIBLE, sizes


class Rule:
    """A change to the log-probabilities of the next token, written in TensorFlow's ops.

    A rule may lower them, but must not raise them: the search stops when no hypothesis can win any more.
    Where it would leave a hypothesis no token at all, it is passed over.

    Example:
        ```python
        class AtLeastFiveTokens(search.Rule):
            def __call__(self, log_probabilities, step):
                is_end = tf.range(tokenizer.vocabulary_size) == tokenizer.end_id
                return tf.where(is_end & (step.index < 5), -np.inf, log_probabilities)
        ```
    """

    def __call__(self, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
        """From and to `(rows, vocabulary_size)`."""
        raise NotImplementedError

    def applies(self, step: Step) -> tf.Tensor | bool:
        """Whether it could change anything in this step. If not, it is skipped."""
        return True

    def interferes(self, step: Step, likeliest: Continuations) -> tf.Tensor | bool:
        """Whether it could change these continuations. A step in which no rule could is much faster."""
        return self.applies(step)


class BannedTokens(Rule):
    """Tokens that are never chosen."""

    def __init__(self, ids: Sequence[int]) -> None:
        self.ids = list(ids)

    def __call__(self, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
        is_banned = np.isin(np.arange(log_probabilities.shape[1]), self.ids)
        return tf.where(is_banned, IMPOSSIBLE, log_probabilities)


class NoRepeatedNgrams(Rule):
    """No run of `size` tokens occurs twice. `size` is one number or one for each sentence; 0 allows all."""

    def __init__(self, size: tf.Tensor | int) -> None:
        self._size = tf.cast(size, tf.int32)
        self._is_on = tf.reduce_any(self._size > 0)

    def applies(self, step: Step) -> tf.Tensor:
        return self._is_on

    def __call__(self, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
        ids, size = step.ids, step.rows_of(self._size)[:, None]
        # An earlier token is ruled out if the `size - 1` tokens before it are also the latest ones.
        distances = tf.range(1, tf.maximum(tf.reduce_max(size), 1))
        padded = tf.pad(ids, [(0, 0), (1, 0)], constant_values=NO_TOKEN)
        places = tf.maximum(tf.range(step.index + 1)[:, None] - distances + 1, 0)
        contexts = tf.gather(padded, places, axis=1)
        agrees = tf.equal(contexts[:, :-1], contexts[:, -1:]) | (distances >= size[:, :, None])
        return rule_out(log_probabilities, ids, tf.reduce_all(agrees, 2) & (size > 0))


def rule_out(log_probabilities: tf.Tensor, tokens: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    """Make impossible those of each row's `tokens` that are `chosen`. Both are `(rows, any)`."""
    places = tf.where(chosen)
    entries = tf.stack([places[:, 0], tf.cast(tf.gather_nd(tokens, places), tf.int64)], 1)
    return tf.tensor_scatter_nd_update(log_probabilities, entries, tf.fill(sizes(entries)[:1], IMPOSSIBLE))


# Rules about text. `ForcedPrefix` and `BannedWords` take `spellings`, `(vocabulary_size,)`, which holds the
# bytes of each token, with a space before a new word.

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


# Loops. The *period* of a loop is the number of tokens that it repeats.

_PERIODS = np.arange(1, 25)
_IS_SHORT = _PERIODS <= 4
# A loop is this many tokens in a row that each equal the one a period before. That is the third copy of a
# short period but for its last token, which could be spelt otherwise, or the second copy of a long one.
_LOOP_LENGTHS = np.where(_IS_SHORT, np.maximum(2 * _PERIODS - 1, 2), np.minimum(_PERIODS, 8))
_LOOPS = list(zip(_PERIODS.tolist(), _LOOP_LENGTHS.tolist(), strict=True))
_LONGEST_PERIOD = int(_PERIODS.max())
_ECHO_LENGTHS = np.minimum(_PERIODS, 4)  # In a source, less is taken for repetition.
_WINDOW = int(np.max(_PERIODS + _LOOP_LENGTHS))
_FIRST_REVIEW, _STEPS_BETWEEN_REVIEWS, _REVIEWED_TOKENS = 96, 16, 48
_SENTENCE_SALT = 0x9E3779B97F4A7
_OTHER, _DIGITS, _LETTERS, _WORD_START = range(4)


class StopLoops(Rule):
    """A hypothesis may not go round in circles, unless its source gives it a reason.

    A number may repeat, punctuation may if the source has it, and anything may if the source repeats
    itself. These reasons hold until the hypothesis is about twice as long as its source.

    Args:
        sources: `(batch, source_length)` ids, padded with -1.
        kinds: what `token_kinds` gives.
        is_on: for all sentences or for each.
    """

    def __init__(self, sources: tf.Tensor, kinds: tf.Tensor, is_on: tf.Tensor | bool = True) -> None:
        self._sources, self._kinds, self._is_on = sources, kinds, is_on
        self._any_is_on, self._source_repeats = tf.reduce_any(is_on), self._repeats(sources)
        self._patience = 2 * tf.reduce_sum(tf.cast(sources > NO_TOKEN, tf.int32), 1) + 8

    @staticmethod
    def token_kinds(spellings: tf.Tensor) -> tf.Tensor:
        """What sort of text each token is, from its bytes, which begin with a space if it begins a word."""
        kinds = tf.fill(tf.shape(spellings), _LETTERS)
        for kind, pattern in ((_OTHER, r"\PL*"), (_DIGITS, r"\PL*\pN\PL*"), (_WORD_START, r" .*\pL.*")):
            kinds = tf.where(tf.strings.regex_full_match(spellings, pattern), kind, kinds)
        return kinds

    def interferes(self, step: Step, likeliest: Continuations) -> tf.Tensor:
        latest, earlier = _compared(_window(likeliest.histories(step)), _LOOP_LENGTHS)
        is_possible = (likeliest.log_probabilities > IMPOSSIBLE / 2)[:, :, None]
        return tf.reduce_any(tf.reduce_all(tf.equal(latest, earlier), -1) & is_possible) & self._any_is_on

    def __call__(self, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
        window = _window(tf.pad(step.ids, [(0, 0), (0, 1)]))  # The last place stands for the next token.
        latest, earlier = _compared(window, _LOOP_LENGTHS)
        tokens, would_loop = earlier[:, :, 0], tf.reduce_all(tf.equal(latest, earlier)[:, :, 1:], -1)

        in_unit = tf.reduce_max(self._kinds_of(earlier), -1)
        is_in_source = tf.reduce_any(tf.equal(tokens[:, :, None], step.rows_of(self._sources)[:, None]), -1)
        has_reason = tf.equal(in_unit, _DIGITS) | (tf.equal(in_unit, _OTHER) & is_in_source)
        has_reason |= step.rows_of(self._source_repeats)
        is_allowed = has_reason & (step.index < step.rows_of(self._patience)[:, None])
        is_on = step.rows_of(self._is_on)[:, None]
        return rule_out(log_probabilities, tokens, would_loop & is_on & ~is_allowed)

    def is_rambling(self, ids: tf.Tensor, step: Step) -> tf.Tensor:
        """`(batch,)`: whether a long hypothesis, `(batch, length)`, says hardly anything new.

        A model that is kept from one loop often wanders among several. So its latest runs of three tokens
        are looked up in its past. Half may be found there, and more if the source repeats its own.
        """

        def review() -> tf.Tensor:
            sources = tf.gather(self._sources, step.sentences)
            is_real = tf.cast(sources[:, 2:] > NO_TOKEN, tf.float32)
            repeated = tf.reduce_sum(_recurs(sources, tf.shape(is_real)[1]) * is_real, 1)
            allowed = (1 + tf.math.divide_no_nan(repeated, tf.reduce_sum(is_real, 1))) / 2
            is_on = tf.gather(tf.broadcast_to(self._is_on, tf.shape(self._patience)), step.sentences)
            return (tf.reduce_mean(_recurs(ids, _REVIEWED_TOKENS), 1) > allowed) & is_on

        return tf.cond(is_review_due(step.index), review, lambda: step.sentences < 0)

    def _kinds_of(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.where(ids < 0, _OTHER, tf.gather(self._kinds, tf.maximum(ids, 0)))

    def _repeats(self, sources: tf.Tensor) -> tf.Tensor:
        """`(batch, periods)`: with which periods each source lets its translation repeat.

        Words twice in a row, or a loop of letters, allow all. A phrase that recurs allows the long ones.
        """
        places = tf.range(tf.shape(sources)[1])[:, None] + tf.range(1 - _WINDOW, 1)
        windows = _at(sources, places)

        def has(lengths: np.ndarray, kind: int) -> tf.Tensor:
            latest, earlier = _compared(windows, lengths)
            is_repeated = tf.reduce_all(tf.equal(latest, earlier), -1)
            return tf.reduce_any(is_repeated & (tf.reduce_max(self._kinds_of(latest), -1) >= kind), 1)

        echoes, loops = has(_ECHO_LENGTHS, _WORD_START), has(_LOOP_LENGTHS, _LETTERS)
        stutters = tf.reduce_any((echoes | loops) & _IS_SHORT, 1, keepdims=True)
        return stutters | (tf.reduce_any(echoes, 1, keepdims=True) & ~_IS_SHORT)


def is_review_due(index: Any) -> Any:
    """Whether `is_rambling` looks at the step with this index, which is a number or a tensor."""
    return (index >= _FIRST_REVIEW) & (index % _STEPS_BETWEEN_REVIEWS == 0)


def loop_at_end(ids: tuple[int, ...]) -> tuple[int, ...]:
    """For one hypothesis in Python: its last few tokens if `StopLoops` could object to them, or else none."""
    for period, length in _LOOPS if ids[-1] in ids[-1 - _LONGEST_PERIOD : -1] else ():
        if ids[-length:] == ids[-length - period : -period]:
            return ids[-length - period :]
    return ()


def _recurs(ids: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """For the last `count` runs of three tokens, 1 where the same run came before: `(batch, count)`."""
    ids = tf.cast(ids, tf.int64)
    runs = (ids[:, :-2] * 2**20 + ids[:, 1:-1]) * 2**20 + ids[:, 2:]
    batch, length = sizes(runs)
    # Numbering the runs in the order of their first use needs no table of all pairs.
    keys = tf.reshape(runs + tf.range(batch, dtype=tf.int64)[:, None] * _SENTENCE_SALT, (-1,))
    distinct, numbers = tf.unique(keys)
    places = tf.range(tf.size(keys))
    firsts = tf.gather(tf.math.unsorted_segment_min(places, numbers, tf.size(distinct)), numbers)
    return tf.reshape(tf.cast(firsts < places, tf.float32), (batch, length))[:, length - count :]


def _window(ids: tf.Tensor) -> tf.Tensor:
    return _at(ids, tf.shape(ids)[-1] + np.arange(-_WINDOW, 0, dtype=np.int32))


def _at(ids: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Places before the first token get negative numbers that all differ."""
    return tf.where(places < 0, places - 1, tf.gather(ids, tf.maximum(places, 0), axis=ids.shape.rank - 1))


def _compared(windows: tf.Tensor, lengths: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    """For each period, the latest `lengths` tokens, latest first, and those a period before them.

    Both are `(..., periods, longest)`, in which a shorter run repeats its earliest token.
    """
    latest = _WINDOW - 1 - np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    axis = windows.shape.rank - 1
    return tf.gather(windows, latest, axis=axis), tf.gather(windows, latest - _PERIODS[:, None], axis=axis)
