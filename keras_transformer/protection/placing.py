"""Where in a translation the tags belong, and the words that the model never saw or has lost.

A *gap* is a place between target words, and gap 0 is before the first. An *alignment* is a matrix of source
words by target words, whose columns sum to 1.
"""

from typing import Protocol

import tensorflow as tf

from keras_transformer.graphs import for_each
from keras_transformer.protection.retrying import Shown, ShownAs, is_positional_placeholder, may_be_spelt
from keras_transformer.protection.words import WordKind, Words, lower
from keras_transformer.text.markers import contains, following, indices_of, select

SLOTS_PER_GAP = 3  # At each gap come closing tags, then other insertions, and then the target word.

_NOTE = r"^<(?:su[bp]|r[pt]|g|x)\b"
_DAMPING, _SHARPNESS = 0.3, 1.5
_SAME_WORD = 0.5
_DIAGONAL, _DIAGONAL_WIDTH = 0.02, 0.2
_DECAY = 0.4  # How much less each further word counts in placing something next to its neighbours.
_MOST_SPELT = 3  # In one sentence, since each takes a run of the model.
_LEAST_SPELT_SHARE = 0.15  # A word that gives a missing count less of its attention does not spell it.
# Nats against a translation with the digit in place of the word that attends to it most, in place of the
# second, before the first, and after it. A model spells a count far more often than it drops one.
_HANDICAPS = (0.0, 2.0, 2.0, 4.0)


class Aligner(Protocol):
    """What the model can tell about a finished translation. Each word begins with the space before it."""

    def attention(self, source_words: tf.Tensor, target_words: tf.Tensor) -> tf.Tensor:
        """`(source words, target words)`"""

    def log_probabilities(self, source_words: tf.Tensor, translations: tf.Tensor) -> tf.Tensor:
        """That of each of a few whole translations."""


def place(
    words: Words, shown: Shown, target: Words, places: tf.Tensor, aligner: Aligner
) -> tuple[tf.Tensor, tf.Tensor]:
    """A key for each source word. Sorted by it, tags are nested as in the source, and marks keep their order.

    A key is `SLOTS_PER_GAP` times the word's gap, plus its slot there. With attention on equal words:

    "one <b> two </b>" and the translation "two one" -> `<b>` gets gap 0, and `</b>` gap 1

    Args:
        places: the target word that stands for each source word, or -1.
        aligner: it is asked only if needed.

    Returns:
        The keys, and `places` with the word in which the model has spelt out a count, as "un" for 1.
    """
    length, order = tf.size(target.texts), tf.range(tf.size(places))
    is_seen = ~shown.are(ShownAs.NOTHING)
    seen_before = tf.cumsum(tf.cast(is_seen, tf.int32), exclusive=True)
    at_start = ~is_seen & (seen_before == 0)
    at_end = ~is_seen & (seen_before == tf.reduce_sum(tf.cast(is_seen, tf.int32)))
    partners = _partners(words)

    def by_alignment() -> tuple[tf.Tensor, tf.Tensor]:
        attention = aligner.attention(shown.texts, target.gaps + target.texts)
        alignment = _alignment(attention, words, shown, target, places)
        # A note on a word is placed as if it closed a pair around that word.
        is_note = words.are(WordKind.MARK) & words.touches(r"\pL") & contains(words.texts, _NOTE)
        others = tf.where(is_note, order - 1, partners)
        starts, ends = _intervals(alignment, tf.minimum(order, others), tf.maximum(order, others))
        encloses_words = tf.not_equal(seen_before, tf.gather(seen_before, others))
        of_pairs = tf.where(order < others, starts, ends)
        gaps = tf.where(encloses_words, of_pairs, _points(alignment, seen_before, is_seen))
        return gaps, _with_spelt_counts(words, shown, target, places, alignment, aligner)

    is_open_question = ~words.are(WordKind.PLAIN) & (places < 0) & ~at_start & ~at_end
    # A pair that touches only one end of the sentence may move away from it.
    is_fixed = (at_start | at_end) & tf.gather(at_start | at_end, partners)
    is_needed = tf.reduce_any(is_open_question) & (length > 0)
    gaps, places = tf.cond(is_needed, by_alignment, lambda: (tf.zeros_like(order), places))
    # What stands before the sign that ends the source stays before the one that ends the translation.
    both_end = _ends_in_stop(shown.texts) & _ends_in_stop(target.texts)
    gaps = tf.where(both_end & ~at_end, tf.minimum(gaps, length - 1), gaps)
    gaps = tf.where(is_fixed, tf.where(at_start, 0, length), gaps)
    keys = tf.where(places >= 0, SLOTS_PER_GAP * places + 2, SLOTS_PER_GAP * gaps + 1)
    return _well_nested(words, keys, partners), places


def _ends_in_stop(words: tf.Tensor) -> tf.Tensor:
    return contains(tf.strings.reduce_join(words), "[.!?。！？] *$")


def _with_spelt_counts(
    words: Words, shown: Shown, target: Words, places: tf.Tensor, alignment: tf.Tensor, aligner: Aligner
) -> tf.Tensor:
    """Give each missing count one of the two words that attend to it most, if the digit can take its place.

    Attention alone cannot tell, since the counted noun attends to a count that was dropped. So the model
    chooses: for "End of 1 day" and "Ende eines Tages", it prefers "Ende 1 Tages" to "Ende 1 eines Tages".
    """
    # In "d'un", the elided word attends to the count as much as the one that spells it.
    is_whole = contains(target.texts, r"^\pL") & ~contains(following(target.texts, ""), "^['’]")
    shares, order = tf.where(is_whole, alignment, 0.0), tf.range(tf.size(target.texts))

    def look_for(count: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        best_shares, best = tf.math.top_k(tf.pad(shares[count], [(0, 1)]), 2)
        digit, word = tf.strings.strip(shown.texts[count]), target.texts[best[0]]
        second = tf.where(best_shares[1] > _LEAST_SPELT_SHARE, best[1], best[0])
        replaced = tf.stack([best[0], second, best[0], best[0]])
        choices = tf.stack([digit, digit, digit + " " + word, word + " " + digit])
        texts = target.gaps + tf.where(tf.equal(order, replaced[:, None]), choices[:, None], target.texts)
        scores = aligner.log_probabilities(shown.texts, tf.strings.reduce_join(texts, 1)) - _HANDICAPS
        choice = tf.argmax(scores)
        is_spelt = (choice < 2) & tf.reduce_all(tf.not_equal(places, replaced[choice]))
        return tf.tensor_scatter_nd_update(places, [[count]], [tf.where(is_spelt, replaced[choice], -1)])

    is_sought = may_be_spelt(words, shown) & (places < 0) & (tf.reduce_max(shares, 1) > _LEAST_SPELT_SHARE)
    return for_each(indices_of(is_sought)[:_MOST_SPELT], look_for, places)


def _partners(words: Words) -> tf.Tensor:
    """For each tag, the other tag of its pair. A word that has none in this sentence gets its own index."""
    is_open, is_close = words.are(WordKind.OPEN), words.are(WordKind.CLOSE)
    depths = tf.cumsum(tf.cast(is_open, tf.int32) - tf.cast(is_close, tf.int32))
    order = tf.range(tf.size(depths))
    could_close = (
        is_open[:, None] & is_close & (order > order[:, None]) & tf.equal(depths, depths[:, None] - 1)
    )
    closes = could_close & (tf.cumsum(tf.cast(could_close, tf.int32), 1) == 1)
    distances = tf.where(closes, order - order[:, None], 0)
    return order + tf.reduce_sum(distances, 1) - tf.reduce_sum(distances, 0)


def _alignment(
    attention: tf.Tensor, words: Words, shown: Shown, target: Words, places: tf.Tensor
) -> tf.Tensor:
    """Attention, corrected by copied words and by the glossary, and by word order where it says nothing."""
    seen, length = tf.cast(~shown.are(ShownAs.NOTHING), tf.float32), tf.size(target.texts)
    source_shares = (tf.cumsum(seen) - 0.5) / tf.maximum(tf.reduce_sum(seen), 1.0)
    target_shares = (tf.cast(tf.range(length), tf.float32) + 0.5) / tf.cast(length, tf.float32)
    nearness = tf.exp(-tf.abs(source_shares[:, None] - target_shares) / _DIAGONAL_WIDTH) * seen[:, None]
    is_same = tf.equal(lower(tf.strings.strip(shown.texts))[:, None], lower(target.texts))
    is_stand_in = tf.equal(places[:, None], tf.range(length))
    # A word that draws attention from everywhere, as a full stop does, says little about any one word.
    attention = _normalized(attention)
    attention = (attention / (tf.reduce_sum(attention, 1, keepdims=True) + _DAMPING)) ** _SHARPNESS
    weights = _normalized(attention) * (1 + 4 * tf.cast(is_same, tf.float32))
    weights += _DIAGONAL * _normalized(nearness)
    weights += _SAME_WORD * tf.cast(is_same, tf.float32) * nearness
    # A term's translation stands for that term, wherever the model looked while a prefix made it write that.
    is_term = words.are(WordKind.TERM)[:, None] & tf.equal(lower(words.texts)[:, None], lower(target.texts))
    weights += 100 * _normalized(tf.where(is_term, weights, 0.0))
    return _normalized(weights + 100 * tf.cast(is_stand_in, tf.float32))


def _normalized(weights: tf.Tensor) -> tf.Tensor:
    return weights / tf.maximum(tf.reduce_sum(weights, 0), 1e-9)


def _intervals(alignment: tf.Tensor, firsts: tf.Tensor, lasts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each range of source words, the gaps around the target words that attend more to it than not."""
    totals = tf.cumsum(alignment, 0, exclusive=True)
    shares = tf.gather(totals, lasts) - tf.gather(totals, firsts)
    gains = tf.pad(tf.cumsum(shares - 0.5, 1), [(0, 0), (1, 0)])
    is_before = tf.range(tf.shape(gains)[1]) <= tf.argmax(shares, 1, tf.int32)[:, None]
    starts = tf.argmin(tf.where(is_before, gains, gains.dtype.max), 1, tf.int32)
    return starts, tf.argmax(tf.where(is_before, gains.dtype.min, gains), 1, tf.int32)


def _points(alignment: tf.Tensor, seen_before: tf.Tensor, is_seen: tf.Tensor) -> tf.Tensor:
    """For each source word, the gap that best parts the words on its left from those on its right."""
    offsets = tf.cast(seen_before[:, None] - seen_before, tf.float32) - 0.5
    sides = tf.sign(offsets) * _DECAY ** tf.abs(offsets) * tf.cast(is_seen, tf.float32)
    return tf.argmax(tf.pad(tf.cumsum(tf.matmul(sides, alignment), 1), [(0, 0), (1, 0)]), 1, tf.int32)


def _in_source_order(keys: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    """Deal out the keys of the chosen words again, lowest first."""
    values = select(keys, chosen)
    ascending = -tf.math.top_k(-values, tf.size(values)).values
    return tf.tensor_scatter_nd_update(keys, indices_of(chosen)[:, None], ascending)


def _well_nested(words: Words, keys: tf.Tensor, partners: tf.Tensor) -> tf.Tensor:
    """Change the keys as little as will leave each tag and span inside the same pairs of tags.

    If no smaller change does that, they take their order in the source, which always does.
    """
    order = tf.range(tf.size(keys))
    is_tag, is_mark = words.are(WordKind.OPEN, WordKind.CLOSE), words.are(WordKind.MARK)
    is_checked = is_tag | is_mark | words.are(WordKind.SPAN, WordKind.COUNT)
    keys = _in_source_order(_in_source_order(keys, is_mark), is_positional_placeholder(words))
    is_lone = is_tag & tf.equal(partners, order)

    def precedes(keys: tf.Tensor) -> tf.Tensor:
        return (keys[:, None] < keys) | (tf.equal(keys[:, None], keys) & (order[:, None] < order))

    def is_right(keys: tf.Tensor) -> tf.Tensor:
        is_swapped = tf.not_equal(precedes(keys), precedes(order))
        # A word has entered or left a pair if it has passed just one of the two tags.
        is_wrong = tf.not_equal(is_swapped, tf.gather(is_swapped, partners)) | (is_swapped & is_lone[:, None])
        return ~tf.reduce_any(is_wrong & is_checked)

    closes_first = keys - tf.cast((partners < order) & (keys > tf.gather(keys, partners)), tf.int32)
    chosen = _in_source_order(keys, is_checked)
    for better in (_in_source_order(keys, is_tag | is_mark), closes_first, keys):
        chosen = tf.where(is_right(better), better, chosen)
    return chosen
