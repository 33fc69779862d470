"""Ways to choose the next hypotheses, given the log-probabilities that the rules have left."""

import tensorflow as tf

from keras_transformer.search.step import Continuations, Step


class Strategy:
    """Chooses the continuations of each beam, in TensorFlow's ops.

    Example:
        ```python
        class TwoFromEachParent(search.Likeliest):
            def __call__(self, log_probabilities, totals, step):
                second = tf.math.top_k(log_probabilities, 2).values[:, 1:]
                kept = tf.where(log_probabilities < second, -1e9, log_probabilities)
                return super().__call__(kept, totals, step)
        ```
    """

    def __call__(self, log_probabilities: tf.Tensor, totals: tf.Tensor, step: Step) -> Continuations:
        """Choose from the next token's `log_probabilities`, `(rows, vocabulary_size)`.

        `totals`, `(batch, beam_size)`, are the log-probabilities of the hypotheses so far. They are -1e9 at
        the places that have no row. `step.rows.to_places` turns rows into places.
        """
        raise NotImplementedError

    def interferes(self, step: Step, likeliest: Continuations) -> tf.Tensor | bool:
        """Whether it could choose other continuations than these."""
        return True


class Likeliest(Strategy):
    """Beam search: the likeliest continuations among those of all the hypotheses."""

    def __call__(self, log_probabilities: tf.Tensor, totals: tf.Tensor, step: Step) -> Continuations:
        beam_size, size = step.rows.beam_size, log_probabilities.shape[1]
        count = min(beam_size, size)
        best, tokens = map(step.rows.to_places, tf.math.top_k(log_probabilities, count))
        best, choices = tf.math.top_k(
            tf.reshape(totals[:, :, None] + best, (-1, beam_size * count)), beam_size
        )
        tokens = tf.gather(tf.reshape(tokens, (-1, beam_size * count)), choices, batch_dims=1)
        return Continuations(best, choices // count, tokens)


class Sampling(Strategy):
    """Each place of a beam draws its own tokens, from the logits divided by `temperature`.

    Each argument is one number, or one for each sentence. The draws depend on the seed, the place and the
    step alone, so sentences with equal seeds get equal draws.

    Args:
        temperature: a sentence for which it is 0 is not sampled, but left to `otherwise`.
        top_k: only this many of the likeliest tokens are drawn from.
        top_p: of those, only the fewest that hold this share of their probability.
    """

    def __init__(
        self,
        temperature: tf.Tensor | float,
        seed: tf.Tensor | int,
        top_k: tf.Tensor | int = 2**30,
        top_p: tf.Tensor | float = 1.0,
        otherwise: Strategy | None = None,
    ) -> None:
        self._temperature, self._top_p = tf.cast(temperature, tf.float32), tf.cast(top_p, tf.float32)
        self._seed, self._top_k = tf.cast(seed, tf.int64), tf.cast(top_k, tf.int32)
        self._is_on, self._otherwise = tf.reduce_any(self._temperature > 0), otherwise

    def interferes(self, step: Step, likeliest: Continuations) -> tf.Tensor:
        if self._otherwise is None:
            return self._is_on
        return self._is_on | self._otherwise.interferes(step, likeliest)

    def __call__(self, log_probabilities: tf.Tensor, totals: tf.Tensor, step: Step) -> Continuations:
        others = (self._otherwise or Likeliest())(log_probabilities, totals, step)
        return tf.cond(
            self._is_on, lambda: self._draw(log_probabilities, totals, step, others), lambda: others
        )

    def _draw(
        self, log_probabilities: tf.Tensor, totals: tf.Tensor, step: Step, others: Continuations
    ) -> Continuations:
        to_places, temperature = step.rows.to_places, step.rows_of(self._temperature)[:, None]
        top_k = tf.where(temperature > 0, step.rows_of(self._top_k)[:, None], 1)
        count = tf.minimum(tf.reduce_max(top_k), log_probabilities.shape[1])
        ranked, tokens = tf.math.top_k(log_probabilities, count)
        weights = tf.exp(tf.math.divide_no_nan(ranked - ranked[:, :1], temperature))
        cumulative = tf.cumsum(tf.where(tf.range(count) < top_k, weights, 0.0), 1)
        # The nucleus ends with the first token at which the sum reaches its share.
        last = tf.searchsorted(cumulative, step.rows_of(self._top_p)[:, None] * cumulative[:, -1:])
        nucleus = tf.gather(cumulative, tf.minimum(last, count - 1), batch_dims=1)

        targets = self._uniform(step) * to_places(nucleus[:, 0])
        ranks = tf.searchsorted(tf.reshape(to_places(cumulative), (-1, count)), tf.reshape(targets, (-1, 1)))
        ranks = tf.reshape(tf.minimum(ranks, count - 1), (-1, step.rows.beam_size))
        entries = tf.stack([step.rows.row_of_place, ranks], 2)
        # In the first step only the first place is live, and every place continues it.
        parents = tf.zeros_like(ranks) + tf.range(step.rows.beam_size) * tf.sign(step.index)
        totals_now = tf.gather(totals, parents, batch_dims=1) + tf.gather_nd(ranked, entries)
        drawn = Continuations(totals_now, parents, tf.gather_nd(tokens, entries))
        is_sampled = to_places(temperature[:, 0]) > 0
        return Continuations(*(tf.where(is_sampled, *pair) for pair in zip(drawn, others, strict=True)))

    def _uniform(self, step: Step) -> tf.Tensor:
        """`(batch, beam_size)` numbers above 0 and at most 1: hashes of the seed, the place and the step."""
        seeds = step.rows.to_places(step.rows_of(self._seed))
        places = tf.zeros_like(seeds) + tf.range(step.rows.beam_size, dtype=tf.int64)
        keys = tf.stack([seeds, places, tf.zeros_like(seeds) + tf.cast(step.index, tf.int64)], 2)
        hashes = tf.bitcast(tf.fingerprint(tf.reshape(keys, (-1, 3))), tf.int64)
        return tf.reshape(tf.cast(hashes % 2**24 + 1, tf.float32) / 2**24, (-1, step.rows.beam_size))
