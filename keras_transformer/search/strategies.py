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
        """The Gumbel-max trick, as a race: the token with the highest weight for its waiting time is drawn.

        A token's time goes with its id and not with its rank, which rounding decides among tied tokens.
        """
        to_places, temperature = step.rows.to_places, step.rows_of(self._temperature)[:, None]
        top_k = tf.where(temperature > 0, step.rows_of(self._top_k)[:, None], 1)
        top_p, size = step.rows_of(self._top_p)[:, None], log_probabilities.shape[1]

        def weights_of(values: tf.Tensor) -> tf.Tensor:
            return tf.exp(tf.math.divide_no_nan(values - tf.reduce_max(values, 1, True), temperature))

        def among_all() -> tf.Tensor:
            times = self._waiting_times(step, tf.range(size))
            return tf.argmax(to_places(weights_of(log_probabilities)) / times, 2, tf.int32)

        def among_likeliest() -> tf.Tensor:
            ranked, tokens = tf.math.top_k(log_probabilities, tf.minimum(tf.reduce_max(top_k), size))
            ranks = tf.range(tf.shape(ranked)[1])
            weights = tf.where(ranks < top_k, weights_of(ranked), 0.0)
            # The nucleus ends with the first token at which the sum reaches its share.
            cumulative = tf.cumsum(weights, 1)
            last = tf.where(top_p < 1, tf.searchsorted(cumulative, top_p * cumulative[:, -1:]), size)
            count = tf.minimum(tf.reduce_max(last) + 1, tf.size(ranks))
            weights, tokens = tf.where(ranks <= last, weights, 0.0)[:, :count], to_places(tokens[:, :count])
            winners = tf.argmax(to_places(weights) / self._waiting_times(step, tokens), 2, tf.int32)
            return tf.gather(tokens, winners, batch_dims=2)

        tokens = tf.cond(tf.reduce_all((top_k >= size) & (top_p >= 1)), among_all, among_likeliest)
        # In the first step only the first place is live, and every place continues it.
        parents = tf.zeros_like(tokens) + tf.range(step.rows.beam_size) * tf.sign(step.index)
        costs = tf.gather_nd(log_probabilities, tf.stack([step.rows.row_of_place, tokens], 2))
        drawn = Continuations(tf.gather(totals, parents, batch_dims=1) + costs, parents, tokens)
        is_sampled = to_places(temperature[:, 0]) > 0
        return Continuations(*(tf.where(is_sampled, *pair) for pair in zip(drawn, others, strict=True)))

    def _waiting_times(self, step: Step, tokens: tf.Tensor) -> tf.Tensor:
        """`(batch, beam_size, tokens)` exponential draws: hashes of the seed, place, step and token."""
        seeds = step.rows.to_places(step.rows_of(self._seed))
        places = tf.zeros_like(seeds) + tf.range(step.rows.beam_size, dtype=tf.int64)
        keys = tf.stack([seeds, places, tf.zeros_like(seeds) + tf.cast(step.index, tf.int64)], 2)
        hashes = tf.reshape(tf.fingerprint(tf.reshape(keys, (-1, 3))), (-1, step.rows.beam_size, 2, 1, 4))
        stride, offset = tf.unstack(tf.bitcast(hashes, tf.uint32), axis=2)
        # A fingerprint for each token would be slow, so their ids go through MurmurHash3's finaliser.
        bits = tf.bitcast(tokens, tf.uint32) * tf.bitwise.bitwise_or(stride, 1) + offset
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
        # The shares stay above 0 and below 1, and are finest near 0, where an unlikely token can win.
        signed = tf.cast(tf.bitcast(bits, tf.int32), tf.float32)
        return -tf.math.log1p((tf.abs(signed) + 0.5) * (-(1 - 2**-23) / 2**31))
