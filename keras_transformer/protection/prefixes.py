"""The prefix with which a translation must begin, when its text has protected words.

A prefix is read like a text. The model must begin with it as it sees the source, with stand-ins and without
tags. What the model writes after that is restored without the words that the prefix already has:

    source "Send the <b>red</b> file to %s."      the model reads "Send the red file to X47."
    prefix "Senden Sie %s die <b>"                and must begin with "Senden Sie X47 die "
    result "Senden Sie %s die <b>" + "rote</b> Datei."
"""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.graphs import after_bytes
from keras_transformer.protection.icu import without_labels
from keras_transformer.protection.preparing import Protected
from keras_transformer.protection.words import SPACED, WordKind, Words, capitalized, lower, number_keys, upper
from keras_transformer.text.markers import (
    ANY_MARKER,
    CUT,
    PREFIX_END,
    any_in,
    contains,
    indices_of,
    join,
    matches,
    previous,
    rewrite,
    select,
    sum_before,
)

_COPIED = (WordKind.SPAN, WordKind.COUNT, WordKind.MARK, WordKind.OPEN, WordKind.CLOSE)
# The model may write these in its own way, and sees a stand-in only once it has failed to.
WRITTEN = (WordKind.NUMBER, WordKind.TIME, WordKind.TERM)
_LAST_WORDS = 8  # A number or a term in which a prefix ends is looked for among this many of its words.
_SWAP_SEPARATORS = ((",", CUT), (r"\.", ","), (CUT, "."))


class Prefixes(NamedTuple):
    """The nth sentence of a prefix stands for the nth of its text. The model *continues* the last one."""

    words: Words  # Those that the model must write. Their `sentences` are the rows.
    origins: tf.Tensor  # For each of those words: the same protected word in the source, or -1.
    is_given: tf.Tensor  # For each word of the source: the prefix has it.
    endings: tf.Tensor  # For each word of the source: the rest of the number or term that the prefix ends in.
    is_continued: tf.Tensor  # For each sentence of the source.
    # The rest have an entry for each row.
    texts: tf.Tensor
    ends_in_space: tf.Tensor  # Opening tags may follow that space.
    last_spans: tf.Tensor  # The span, or the start of one, with which the prefix ends.
    completions: tf.Tensor  # The whole of that span, as the source has it.
    skipped: tf.Tensor  # The spans that the prefix has passed over. They follow its last word.

    def shown(self, stand_ins: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """How the model must begin each sentence, given each source word's stand-in, or `CUT` for none."""
        stand_ins = tf.strings.strip(tf.gather(tf.concat([[CUT], stand_ins], 0), self.origins + 1))
        stand_ins_once = tf.where(self.origins == previous(self.origins, -1), "", self.words.gaps + stand_ins)
        words = tf.where(stand_ins == CUT, self.words.gaps + self.words.readings, stand_ins_once)
        texts = tf.strings.regex_replace(
            join(words, self.words.sentences, tf.size(self.texts)), "^ +| +( )", r"\1"
        )
        return tf.where(self.is_continued, tf.gather(texts, rows), "")

    def before(self, rests: tf.Tensor) -> tf.Tensor:
        """Put each row's prefix before the `(rows, n)` rests of its translations."""
        unspaced = tf.strings.regex_replace(rests, f"^{PREFIX_END}? *", "")
        rests = tf.strings.regex_replace(rests, PREFIX_END, "")
        rests = tf.where(contains(self.texts, "[ 。！？]$")[:, None], unspaced, rests)
        word_ends = tf.strings.regex_replace(rests, r"(?s)^((?:[\pL\pM]|[.,:]?\d)*).*", r"\1", False)
        word_ends = tf.where(self.ends_in_space[:, None], "", word_ends)
        rests = self.skipped[:, None] + after_bytes(rests, tf.strings.length(word_ends))
        rests, last_spans = self.completions[:, None] + word_ends + rests, self.last_spans[:, None]
        sizes = tf.zeros_like(rests, tf.int32) + tf.strings.length(last_spans)
        repeats = tf.strings.substr(rests, 0 * sizes, sizes) == last_spans
        return self.texts[:, None] + after_bytes(rests, tf.where(repeats, sizes, 0))


def take_prefixes(protected: Protected) -> tuple[Protected, Prefixes]:
    """Take out the sentences of the prefixes, which come last, and blank those that they stand for.

    "Hi. Send %s to {0}." with the prefix "Hallo. Sende %s an "
        -> "Hi." is blanked, "Send %s to {0}." is continued, and of its words "%s" is given
    """
    sentences, words = protected.sentences, protected.words
    rows, count = sentences.request_rows, tf.size(sentences.prefixes)
    is_prefix = sentences.rows >= count
    is_covered, is_last, is_open = _progress(protected, is_prefix)

    # The prefix may have the words of the continued sentence, and the spans before and right after those.
    word_rows, word_in_prefix, word_is_open = (
        tf.gather(each, words.sentences) for each in (rows, is_prefix, is_open)
    )
    owners, parts = sentences.span_parts // 3, sentences.span_parts % 3
    span_rows, span_in_prefix = tf.gather(rows, owners), tf.gather(is_prefix, owners)
    is_passed = tf.gather(is_covered, owners) | (tf.gather(is_last, owners) & (parts != 1))
    is_passed &= ~contains(sentences.spans, "^&")
    texts = without_labels(words.texts)
    partners = _partners(
        tf.concat([without_labels(sentences.spans), number_keys(tf.where(word_is_open, texts, ""))], 0),
        tf.concat([span_rows, word_rows], 0),
        tf.concat([span_in_prefix, word_in_prefix], 0),
        tf.concat([is_passed, word_is_open & (words.are(*_COPIED) | contains(texts, r"^X?\d"))], 0),
    )
    span_is_given, partners = partners[: tf.size(owners)] >= 0, partners[tf.size(owners) :]
    is_given, origins = partners >= 0, tf.maximum(partners - tf.size(owners), -1)

    is_end, is_loud = contains(texts, f"{PREFIX_END}$"), tf.gather(protected.in_capitals, words.sentences)
    last_spans = join(tf.where(is_end, tf.strings.regex_replace(texts, PREFIX_END, ""), ""), word_rows, count)
    is_free = word_is_open & (~is_given | is_end)
    free_words = words._replace(sentences=word_rows, texts=tf.where(is_free, texts, CUT))
    ends = tf.math.unsorted_segment_max(tf.where(is_end, tf.range(tf.size(texts)), 0), word_rows, count)
    begun, endings = _begun(free_words, is_free & ~word_in_prefix, word_in_prefix, is_loud, ends)
    is_taken, origins = (begun >= 0) & ~word_in_prefix, tf.where(begun >= 0, begun, origins)

    # The vocabulary takes an unfinished word in capitals for an acronym, which the model would not finish.
    is_first, small = words.is_first(), lower(words.readings)
    is_loud &= matches(words.readings, r"\p{Lu}+")
    readings = tf.where(is_loud, tf.where(is_first, capitalized(small), small), words.readings)
    forced = _as_forced(words._replace(sentences=word_rows, readings=readings), is_first, origins, is_end)
    chosen = indices_of(word_in_prefix & word_is_open)
    forced = forced.at(chosen)
    ends_in_space = matches(join(forced.gaps + forced.texts, forced.sentences, count), "(?:.* <*)?")

    has_trail = any_in(span_is_given & (parts == 2), owners, tf.size(rows))
    is_skipped = is_passed & ~span_in_prefix & ~span_is_given
    is_skipped &= (parts != 2) | tf.gather(has_trail | is_covered, owners)
    is_word = ~contains(sentences.spans, r"^[<{}\\]")
    spaced = tf.where(tf.gather(ends_in_space, span_rows), sentences.spans + " ", " " + sentences.spans)
    skipped = tf.where(is_skipped, tf.where(is_word, spaced, sentences.spans), "")

    # A list marker is kept if the prefix ends where its line begins.
    keeps_lead = tf.gather(contains(sentences.prefixes, r"(?:^|\n)[-*+]?$"), rows) & matches(
        sentences.leads, r"[\s\d.)*+•-]*"
    )
    has_key = tf.gather(any_in(is_prefix & is_open & (protected.menu_keys != ""), rows, count), rows)
    protected = protected._replace(
        sentences=sentences._replace(
            leads=tf.where(is_covered | (is_last & ~keeps_lead), "", sentences.leads),
            bodies=tf.where(is_covered, "", sentences.bodies),
            trails=tf.where(is_covered | has_trail, "", sentences.trails),
        ),
        # A number that the model fails to finish is its own stand-in, so the next round forces all of it.
        digits=tf.where(words.are(WordKind.NUMBER) & (endings != ""), words.readings, protected.digits),
        has_letters=(protected.has_letters | is_open) & ~is_covered,
        menu_keys=tf.where(has_key & is_open, "", protected.menu_keys),
    )
    own_sentences, own_words = indices_of(~is_prefix), indices_of(~word_in_prefix)
    return protected.only(own_sentences, own_words), Prefixes(
        words=forced,
        origins=tf.gather(origins, chosen),
        is_given=tf.gather(is_given | is_taken, own_words),
        endings=tf.gather(endings, own_words),
        is_continued=tf.gather(is_open, own_sentences),
        texts=sentences.prefixes,
        ends_in_space=ends_in_space,
        last_spans=last_spans,
        completions=join(tf.where(is_taken & ~words.are(*WRITTEN), texts, ""), word_rows, count),
        skipped=join(skipped, span_rows, count),
    )


def _progress(protected: Protected, is_prefix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Which sentences come before the continued one, which are that one, and which belong to it.

    If a prefix has more sentences than its text, all the further ones belong to the last.
    """
    sentences = protected.sentences
    rows, count = sentences.request_rows, tf.size(sentences.prefixes)
    has_body = sentences.skeletons != ""
    bodies = tf.cast(has_body, tf.int32)
    ranks = sum_before(bodies, sentences.rows)
    of_text, of_prefix = (
        tf.math.unsorted_segment_sum(tf.where(side, bodies, 0), rows, count)
        for side in (~is_prefix, is_prefix)
    )
    # But one that has also ended the text's last line or block covers all of it.
    ends_line = any_in(is_prefix & (sentences.bodies == PREFIX_END) & ~sentences.follows_closely, rows, count)
    covers_all = (of_prefix > of_text) & (ends_line | (of_text == 0))
    last = tf.gather(tf.where(covers_all, of_text, tf.minimum(of_text, of_prefix) - 1), rows)
    is_last = has_body & (ranks == last)
    return ranks + bodies <= last, is_last, is_last | (is_prefix & (ranks > last))


def _begun(
    words: Words, is_wanted: tf.Tensor, in_prefix: tf.Tensor, is_loud: tf.Tensor, ends: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Find the first wanted span, number or term with whose beginning each prefix ends.

    A prefix that ends in "<b" takes "<b>". One that ends in "1.2" takes "1,208.40", whose ending is "08,40".

    Args:
        words: their `sentences` are the rows.
        ends: for each row, the word that ends its prefix.

    Returns:
        For that word and for those of the prefix that begin it, its index, and else -1. Also its ending.
    """
    wanted = indices_of(is_wanted & words.are(*_COPIED, *WRITTEN))
    candidates, steps, size = words.at(wanted), tf.range(_LAST_WORDS), tf.size(is_wanted)
    forms = _spellings(candidates, tf.gather(is_loud, wanted))
    # (candidates, _LAST_WORDS): the last words of each one's prefix, and the text from each to its end.
    places = tf.maximum(tf.gather(ends, candidates.sentences)[:, None] + steps - (_LAST_WORDS - 1), 0)
    pieces = tf.gather(tf.where(in_prefix, words.gaps + words.texts, CUT), places)
    tails = tf.strings.reduce_join(tf.where(steps >= steps[:, None], pieces[:, None], ""), 2)
    tails = tf.strings.regex_replace(tails, f"^ |{PREFIX_END}$", "")[:, :, None]

    # (candidates, _LAST_WORDS, spellings): whether that spelling begins with that tail.
    sizes = tf.strings.length(tails) + tf.zeros_like(forms, tf.int32)[:, None]
    forms = tf.broadcast_to(forms[:, None], tf.shape(sizes))
    fits = (tf.strings.substr(forms, 0 * sizes, sizes) == tails) & (sizes > 0)
    # The last word is the one with `PREFIX_END`. A span begins in it, and a number or a term before it.
    fits &= (candidates.are(*WRITTEN)[:, None] != (steps == _LAST_WORDS - 1))[:, :, None]

    # Each row takes its first fit: the earliest candidate, with the longest tail.
    found = tf.cast(tf.where(fits), tf.int32)
    rows = tf.gather(candidates.sentences, found[:, 0])
    found = select(found, rows != previous(rows, -1))
    candidate, first_step = found[:, 0], found[:, 1:2]
    taken = tf.gather(wanted, candidate)
    members = tf.concat([tf.where(steps >= first_step, tf.gather(places, candidate), -1), taken[:, None]], 1)
    begun = tf.math.unsorted_segment_max(taken[:, None] + 0 * members, members, size)
    endings = join(tf.gather_nd(after_bytes(forms, sizes), found), taken, size)
    return tf.maximum(begun, -1), tf.where(words.are(*WRITTEN), endings, "")


def _spellings(words: Words, is_loud: tf.Tensor) -> tf.Tensor:
    """`(words, 4)`: the ways in which a prefix may write each word.

    "1,208.40" -> itself, "1.208,40" and "1 208,40". The fourth has a capital, or is a time as it was typed.
    """
    texts = tf.where(words.are(*WRITTEN) & is_loud, upper(words.texts), words.texts)
    swapped = rewrite(texts, _SWAP_SEPARATORS)
    as_read = tf.where(words.are(WordKind.TIME), words.readings, capitalized(texts))
    return tf.stack([texts, swapped, tf.strings.regex_replace(swapped, r"\.", " "), as_read], 1)


def _partners(texts: tf.Tensor, rows: tf.Tensor, in_prefix: tf.Tensor, takes_part: tf.Tensor) -> tf.Tensor:
    """The index of each text's partner, or -1. The nth "%s" of a prefix pairs with its source's nth."""
    keys = tf.unique(tf.where(takes_part, tf.strings.as_string(rows) + " " + texts, "")).idx
    groups, size = 2 * keys + tf.cast(in_prefix & takes_part, tf.int32), tf.size(keys)
    order = tf.math.top_k(-groups, size).indices
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(groups), groups, 2 * size)
    starts, others = tf.cumsum(sizes, exclusive=True), tf.bitwise.bitwise_xor(groups, 1)
    ranks = tf.math.invert_permutation(order) - tf.gather(starts, groups)
    places = tf.where(ranks < tf.gather(sizes, others), tf.gather(starts, others) + ranks, size)
    return tf.gather(tf.concat([order, [-1]], 0), places)


def _as_forced(words: Words, is_first: tf.Tensor, origins: tf.Tensor, is_end: tf.Tensor) -> Words:
    """Words as the model must write them. Their `texts` are an outline: "<" for an opening tag, else "x"."""
    readings = tf.strings.regex_replace(words.readings, ANY_MARKER, "")
    kinds = words._replace(
        kinds=tf.where(origins < 0, words.kinds, tf.gather(words.kinds, tf.maximum(origins, 0)))
    )
    # A stand-in must not run into the word before it.
    is_apart = is_first | ((origins >= 0) & kinds.are(WordKind.SPAN, WordKind.COUNT) & words.touches(SPACED))
    is_nothing = is_end & (origins < 0) & (readings == "")
    outlines = tf.where(is_nothing, "", tf.where(kinds.are(WordKind.OPEN), "<", "x"))
    return words._replace(gaps=tf.where(is_apart, " ", words.gaps), readings=readings, texts=outlines)
