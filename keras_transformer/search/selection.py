"""Finding the best continuations of a beam among all of its `beam_size * vocabulary_size`."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_transformer.search.step import Continuations, Step
from keras_transformer.tensors import IMPOSSIBLE, sizes

CHUNK = 64


def best_continuations(
    logits: tf.Tensor, log_probabilities: tf.Tensor, banned_ids: Sequence[int], step: Step
) -> Continuations:
    """The top `beam_size` of `log_probabilities[..., None] + log_softmax(logits)`, found in two stages.

    The best k entries lie in the k chunks of the vocabulary with the best maxima. So only the maxima and
    those few chunks are ranked, and only they are ever normalised. The result is exact.

    Args:
        logits: `(rows, vocabulary_size)`. A size that is not known while tracing is a multiple of `CHUNK`.
        log_probabilities: `(batch, beam_size)`, of the hypotheses so far.
        banned_ids: tokens that are never chosen. They keep their share of the probability.
        step: says which hypotheses have a row of logits. The others must be IMPOSSIBLE.
    """
    rows = step.rows
    beam_size, vocabulary_size = log_probabilities.shape[1], sizes(logits)[1]
    is_known = isinstance(vocabulary_size, int)
    chunk = _chunk_size(vocabulary_size) if is_known else CHUNK
    num_chunks = -(-vocabulary_size // chunk)
    if is_known and (padding := num_chunks * chunk - vocabulary_size):
        banned_ids = [*banned_ids, *range(vocabulary_size, vocabulary_size + padding)]
        logits = tf.pad(logits, [(0, 0), (0, padding)], constant_values=IMPOSSIBLE)
    chunks = tf.reshape(logits, (-1, chunk))
    maxima = tf.reshape(tf.reduce_max(chunks, -1), (-1, num_chunks))
    highest = tf.reduce_max(maxima, -1, keepdims=True)
    log_total = highest + tf.math.log(tf.reduce_sum(tf.exp(logits - highest), -1, keepdims=True))
    offsets = log_probabilities[:, :, None] - rows.to_places(log_total)

    # A chunk's maximum may be a banned token, so one more chunk is kept for each chunk that holds one.
    spare = len({token // chunk for token in banned_ids})
    count = beam_size * (min if is_known else tf.minimum)(1 + spare, num_chunks)
    ranks = tf.reshape(rows.to_places(maxima) + offsets, (-1, beam_size * num_chunks))
    kept = tf.math.top_k(ranks, count).indices
    kept_parents, kept_chunks = kept // num_chunks, kept % num_chunks
    kept_rows = tf.gather(rows.row_of_place, kept_parents, batch_dims=1)

    # The last row of this table bans nothing, and stands for all later chunks.
    bans = np.zeros((max(banned_ids, default=0) // chunk + 2, chunk), np.float32)
    bans.put(banned_ids, 4 * IMPOSSIBLE)
    candidates = (
        tf.gather(chunks, kept_rows * num_chunks + kept_chunks)
        + tf.gather(offsets, kept_parents, batch_dims=1)
        + tf.gather(bans, tf.minimum(kept_chunks, len(bans) - 1))
    )
    best, places = tf.math.top_k(tf.reshape(candidates, (-1, count * chunk)), beam_size)
    chosen = tf.gather(kept, places // chunk, batch_dims=1)
    tokens = chosen % num_chunks * chunk + places % chunk
    return Continuations(best, chosen // num_chunks, tokens)


def _chunk_size(vocabulary_size: int) -> int:
    """About `CHUNK`; if possible a divisor of the vocabulary's size, so that the logits need no padding."""
    return min(range(32, 129), key=lambda size: (vocabulary_size % size > 0, size % 8 > 0, abs(size - CHUNK)))
