"""The rule that ends loops."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_transformer.search.rules import Rule, rule_out
from keras_transformer.search.step import NO_TOKEN, Continuations, Step
from keras_transformer.tensors import IMPOSSIBLE, sizes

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


def ends_in_loop(ids: tuple[int, ...]) -> bool:
    """For one hypothesis in Python, whether `StopLoops` could object to its last token."""
    return ids[-1] in ids[-1 - _LONGEST_PERIOD : -1] and any(
        ids[-length:] == ids[-length - period : -period] for period, length in _LOOPS
    )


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
