"""Choosing a step's continuations under rules and a strategy, at no cost in steps that they leave alone."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from keras_transformer.search.rules import BannedTokens, Rule
from keras_transformer.search.selection import best_continuations
from keras_transformer.search.shortlist import Shortlist
from keras_transformer.search.step import Continuations, Step
from keras_transformer.search.strategies import Strategy
from keras_transformer.tensors import IMPOSSIBLE, traced_on_first_call


class Steering:
    """Finds the likeliest continuations quickly, and does the step again in full if anything interferes.

    Args:
        banned_ids: tokens that only the first rule can force. They keep their share of the probability.
        rules: where they conflict, the earlier one holds.
        shortlist: the tokens that the logits are of, if not all. Its shared ones include `banned_ids`.
    """

    def __init__(
        self,
        banned_ids: Sequence[int],
        rules: Sequence[Rule],
        strategy: Strategy,
        shortlist: Shortlist | None = None,
    ) -> None:
        self._banned_ids, self._rules, self._strategy = banned_ids, rules, strategy
        self._shortlist = shortlist
        # Inlined, each of its ops would take time even in the steps that skip it.
        self._in_full = traced_on_first_call(self._choose_in_full, inline=False)

    def __call__(self, logits: tf.Tensor, totals: tf.Tensor, step: Step) -> Continuations:
        """`logits` are `(rows, tokens)`, and `totals` the log-probabilities of the hypotheses."""
        if (shortlist := self._shortlist) is None:
            likeliest = best_continuations(logits, totals, self._banned_ids, step)
        else:
            logits = shortlist.masked(logits, step)
            banned_columns = shortlist.shared.searchsorted(self._banned_ids).tolist()
            best, parents, columns = best_continuations(logits, totals, banned_columns, step)
            likeliest = Continuations(best, parents, tf.gather(shortlist.tokens, columns))
        doubts = [rule.interferes(step, likeliest) for rule in self._rules]
        doubts.append(self._strategy.interferes(step, likeliest))
        return tf.cond(
            tf.convert_to_tensor(functools.reduce(tf.logical_or, doubts)),
            lambda: self._in_full(logits, totals, step),
            lambda: likeliest,
        )

    def _choose_in_full(self, logits: tf.Tensor, totals: tf.Tensor, step: Step) -> Continuations:
        log_probabilities = tf.nn.log_softmax(self._shortlist.widened(logits) if self._shortlist else logits)
        for rule in (*self._rules[:1], BannedTokens(self._banned_ids), *self._rules[1:]):
            log_probabilities = _under(rule, log_probabilities, step)
        chosen = self._strategy(log_probabilities, totals, step)
        chosen = chosen._replace(log_probabilities=tf.maximum(chosen.log_probabilities, IMPOSSIBLE))
        return Continuations(*(tf.ensure_shape(field, totals.shape) for field in chosen))


def _under(rule: Rule, log_probabilities: tf.Tensor, step: Step) -> tf.Tensor:
    def ruled() -> tf.Tensor:
        changed = tf.ensure_shape(rule(log_probabilities, step), log_probabilities.shape)
        is_stuck = tf.reduce_max(changed, 1, keepdims=True) < IMPOSSIBLE / 2
        return tf.cond(
            tf.reduce_any(is_stuck), lambda: tf.where(is_stuck, log_probabilities, changed), lambda: changed
        )

    applies = rule.applies(step)
    return (
        ruled()
        if applies is True
        else tf.cond(tf.convert_to_tensor(applies), ruled, lambda: log_probabilities)
    )
