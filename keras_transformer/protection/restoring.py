"""After the search: putting spans, tags, numbers and terms into translations, and those into their layout."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.graphs import Run, for_each
from keras_transformer.protection.icu import without_false_quotes, without_labels
from keras_transformer.protection.prefixes import WRITTEN, Prefixes
from keras_transformer.protection.preparing import Protected
from keras_transformer.protection.retrying import (
    Attempt,
    Shown,
    ShownAs,
    find,
    is_positional_placeholder,
    may_be_spelt,
)
from keras_transformer.protection.spans import ADDRESS, PRINTF, PROSE
from keras_transformer.protection.words import (
    SPACED,
    WordKind,
    Words,
    capitalized,
    lower,
    split_words,
    upper,
    with_menu_key,
)
from keras_transformer.tensors import IMPOSSIBLE
from keras_transformer.text.markers import (
    CLOSE,
    CUT,
    HYPHEN_OR_SPACE,
    JOINT,
    MARK,
    MARKERS,
    OPEN,
    PREFIX_END,
    SPAN,
    SPAN_END,
    any_in,
    contains,
    fill,
    following,
    indices_of,
    previous,
    rewrite,
    select,
)
from keras_transformer.text.sentences import Translations, join_sentences

# From the words of a source and a target, each with the space before it, to a matrix of attention.
Align = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_ESCAPES = (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"))
_ONE_AMPERSAND, _TWO_AMPERSANDS = " (&|&amp;) ", " (?:&|&amp;){2} "
_RULES = (
    (f"({OPEN}[{OPEN}{CLOSE}{JOINT}]*)( +)", r"\2\1"),  # An opening tag touches the word after it.
    (rf"{JOINT}({OPEN}*[\pL\pN{SPAN}]|[^ {MARKERS}]+[\pL\pN])", r" \1"),
    (f"{HYPHEN_OR_SPACE}({SPACED})", r" \1"),
    (f"[{JOINT}{HYPHEN_OR_SPACE}]", ""),
    (f"([%{{]){SPAN}", rf"\1 {SPAN}"),  # Otherwise `%d` could become `%%d`.
    ("  +", " "),
    (f"^([{OPEN}{CLOSE}]*) | ([{OPEN}{CLOSE}]*)$", r"\1\2"),
)
_INVENTED_PLACEHOLDER = rf"({PROSE})|{PRINTF}|\{{\w*\}}"


class Style(NamedTuple):
    """How the model's text must be written."""

    in_capitals: tf.Tensor
    escapes: tf.Tensor  # (..., 3): whether to escape each of `&`, `<` and `>`.


class Given(NamedTuple):
    """What a prefix has settled in one sentence."""

    words: tf.Tensor  # For each source word: the prefix has it.
    endings: tf.Tensor  # For each source word: what the prefix lacks of it, if it ends in that word.
    length: tf.Tensor  # The characters of the model's text that only repeat the prefix.
    is_closed: tf.Tensor  # The last word of that text is whole.
    # The prefix does not end in a space, so the rest keeps the one that it begins with.
    is_unfinished: tf.Tensor


def restore(
    protected: Protected, prefixes: Prefixes, attempt: Attempt, align: Align, run: Run
) -> Translations:
    """Replace the stand-ins in each hypothesis, and put in the tags and the words that the model never saw.

    "Hi <b>%s</b>!", shown as "Hi X67!" and translated as "Hallo X67!" -> "Hallo <b>%s</b>!"

    Of a sentence with a prefix, only what follows the prefix is left.
    """

    def restore_one(hypothesis: tf.Tensor, restored: Translations) -> Translations:
        return run(_restore_one, hypothesis, protected, prefixes, attempt, restored, align=align)

    restored, unfinished = run(_begin_restoring, protected, prefixes, attempt)
    return for_each(unfinished, restore_one, restored)


def join_texts(protected: Protected, prefixes: Prefixes, restored: Translations) -> Translations:
    """Put the translations of the sentences back into the layout of their rows, after the prefixes.

    "- Hi. Run!\\n42", whose sentences became "Hallo." and "Lauf!" -> "- Hallo. Lauf!\\n42"
    """
    sentences, has_letters = protected.sentences, protected.has_letters
    is_translated = protected.is_translated()
    rows, n = sentences.rows, tf.shape(restored.scores)[1]
    # Whether two translated sentences have a space between them depends on the target language.
    leads = tf.where(
        sentences.follows_closely & has_letters & previous(has_letters, False), JOINT, sentences.leads
    )
    # A sentence that is left untranslated comes back as it was written, and not as the model saw it.
    is_left = restored.untranslated & ~sentences.is_plain & ~prefixes.is_continued
    bodies = tf.where((is_translated & ~is_left)[:, None], restored.texts, sentences.bodies[:, None])
    # A copied sentence has only one hypothesis. With more, the n best of its row would repeat each other.
    is_copied = ~is_translated & tf.gather(any_in(is_translated, rows, tf.size(rows)), rows)
    scores = tf.where(is_copied[:, None], tf.one_hot(0, n, 0.0, IMPOSSIBLE), restored.scores)
    # reStructuredText's `::` takes the place of the sign with which the model ended the sentence.
    announces_code = (has_letters & contains(sentences.trails, "^ ?::"))[:, None]
    bodies = tf.where(announces_code, tf.strings.regex_replace(bodies, " ?[.:]$", ""), bodies)
    # A label's `&&` is an ampersand that marks no menu key. A model writes it only once.
    doubles = contains(sentences.bodies, _TWO_AMPERSANDS) & ~contains(sentences.bodies, _ONE_AMPERSAND)
    bodies = tf.where(doubles[:, None], tf.strings.regex_replace(bodies, _ONE_AMPERSAND, r" \1\1 "), bodies)
    texts = leads[:, None] + bodies + sentences.trails[:, None]
    joined = join_sentences(restored._replace(texts=without_labels(texts), scores=scores), rows, separator="")
    return joined._replace(texts=prefixes.before(without_false_quotes(joined.texts)))


def _begin_restoring(
    protected: Protected, prefixes: Prefixes, attempt: Attempt
) -> tuple[Translations, tf.Tensor]:
    """Give every hypothesis its style. Also gives the sentence and the rank of each that needs more."""
    found = attempt.translations
    n = tf.shape(found.scores)[1]
    style = Style(protected.in_capitals[:, None], protected.sentences.escapes[:, None])
    # Only the best translation is known to have the words that the model saw as they are.
    was_changed = ~attempt.shown.are(ShownAs.ITSELF, ShownAs.TRANSLATION) | attempt.is_lost
    needs_work = protected.any_word(tf.where(n > 1, ~protected.words.are(WordKind.PLAIN), was_changed))
    needs_work |= prefixes.is_continued | (protected.menu_keys != "")
    unfinished = tf.where(tf.tile((protected.has_letters & needs_work)[:, None], (1, n)))
    return found._replace(texts=_styled(found.texts, style)), tf.cast(unfinished, tf.int32)


def _restore_one(
    hypothesis: tf.Tensor,
    protected: Protected,
    prefixes: Prefixes,
    attempt: Attempt,
    restored: Translations,
    *,
    align: Align,
) -> Translations:
    sentence, rank = tf.unstack(hypothesis, 2)
    members = protected.words_of(sentence)
    style = Style(protected.in_capitals[sentence], protected.sentences.escapes[sentence])
    words, shown = protected.words.at(members), attempt.shown.at(members)
    given = Given(
        tf.gather(prefixes.is_given, members),
        tf.gather(prefixes.endings, members),
        _lengths(tf.strings.strip(attempt.beginnings[sentence])),
        contains(attempt.beginnings[sentence], " $"),
        prefixes.is_continued[sentence] & ~prefixes.ends_in_space[protected.sentences.rows[sentence]],
    )
    text, is_put_back = _write(words, shown, given, attempt.translations.texts[sentence, rank], style, align)
    is_left = restored.untranslated[sentence]
    text, is_put_back = tf.where(is_left, _as_in_source(words, given, style), text), is_put_back & ~is_left
    text = tf.strings.regex_replace(
        with_menu_key(text, protected.menu_keys[sentence]), f"[{CUT}{SPAN_END}]", ""
    )
    is_put_back = tf.where(tf.equal(rank, 0), is_put_back, restored.put_back[sentence])
    return restored._replace(
        texts=tf.tensor_scatter_nd_update(restored.texts, hypothesis[None], text[None]),
        put_back=tf.tensor_scatter_nd_update(restored.put_back, [[sentence]], is_put_back[None]),
    )


def _as_in_source(words: Words, given: Given, style: Style) -> tf.Tensor:
    """An untranslated sentence as it follows its prefix, without the spans and tags that the prefix has.

    "Send <b>%s</b> now." after "Sende <b>%s" -> " Send</b> now."
    """
    texts = tf.where(words.are(WordKind.PLAIN), words.texts, CUT + words.texts + SPAN_END)
    texts = tf.where(words.are(WordKind.TIME, WordKind.TERM), _styled(words.readings, style), texts)
    texts = words.gaps + tf.where(given.words & ~words.are(WordKind.PLAIN, *WRITTEN), "", texts)
    start = tf.where(given.is_unfinished, PREFIX_END + " ", "")
    return start + tf.strings.regex_replace(tf.strings.reduce_join(texts), "^ +| +$| +( )", r"\1")


def _write(
    words: Words, shown: Shown, given: Given, translation: tf.Tensor, style: Style, align: Align
) -> tuple[tf.Tensor, tf.Tensor]:
    """One translation, with `CUT` and `SPAN_END` around each span, and whether a lost word was put back."""
    target = split_words(translation[None])
    found = find(words, shown, target)
    keys, places = place(
        words, shown, target, found.places, lambda: align(shown.texts, target.gaps + target.texts)
    )
    found = found._replace(places=places, is_missing=found.is_missing & (places < 0))

    # A number that the model copied stays as the model wrote it, since its separators may be localised.
    has_stand_in = (found.places >= 0) & shown.are(ShownAs.CODE, ShownAs.DIGITS)
    is_inserted = has_stand_in | found.is_missing | words.are(WordKind.MARK, WordKind.OPEN, WordKind.CLOSE)
    kept = tf.where(
        found.is_surplus, "", _without_stand_ins(target, words, tf.where(has_stand_in, found.places, -1))
    )
    is_moved = tf.not_equal(keys, SLOTS_PER_GAP * found.places + 2)

    # What the prefix has is left out, and all else comes after it.
    sizes = _lengths(target.gaps + target.texts)
    repeated = tf.minimum(tf.nn.relu(given.length - tf.cumsum(sizes, exclusive=True)), sizes)
    kept = tf.strings.substr(kept, tf.minimum(repeated, _lengths(kept)), sizes, "UTF8_CHAR")
    keys = tf.maximum(keys, SLOTS_PER_GAP * tf.reduce_sum(tf.sign(repeated)))
    # The number or the term in which the prefix ends is finished here, unless the model has done that.
    ending = tf.strings.reduce_join(tf.where(is_inserted, given.endings, ""))
    kept = tf.where((repeated > 0) & (ending != ""), "", kept)
    kept = tf.where((repeated > 0) & given.is_closed, tf.strings.regex_replace(kept, "^[^ ]+", ""), kept)
    is_inserted &= ~given.words
    # Until `Prefixes.before` removes it, this keeps a space at the start from being stripped.
    start = tf.where(given.is_unfinished, PREFIX_END + ending + tf.where(given.length > 0, "", JOINT), "")

    # Target words come first, so that a span follows the space of the stand-in that it replaces.
    length = tf.size(kept)
    all_keys = tf.concat([SLOTS_PER_GAP * tf.range(length) + 2, select(keys, is_inserted)], 0)
    order = tf.math.top_k(-all_keys, tf.size(all_keys)).indices
    pieces = tf.concat([kept, select(_spaced_markers(words, is_moved), is_inserted)], 0)
    skeleton = start + tf.strings.reduce_join(tf.gather(pieces, order))
    has_spans = tf.reduce_any(words.are(WordKind.SPAN, WordKind.COUNT))
    skeleton = tf.where(has_spans, tf.strings.regex_replace(skeleton, _INVENTED_PLACEHOLDER, r"\1"), skeleton)
    skeleton = _styled(rewrite(skeleton, _RULES), style)

    begins_sentence = (
        (found.places == 0) & contains(words.readings[0], r"^\p{Lu}") & ~contains(words.texts, r"\p{Lu}")
    )
    terms = _styled(tf.where(begins_sentence, capitalized(words.texts), words.texts), style)
    spans = select(tf.where(words.are(WordKind.TERM), terms, CUT + words.texts + SPAN_END), is_inserted)
    spans = tf.gather(spans, select(order, order >= length) - length)
    return fill(skeleton[None], spans)[0][0], tf.reduce_any(found.is_missing & ~given.words)


def _lengths(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.length(texts, unit="UTF8_CHAR")


def _without_stand_ins(target: Words, words: Words, places: tf.Tensor) -> tf.Tensor:
    """Each target word with its space. Of a stand-in, only the space is left."""
    replaces = tf.equal(places[:, None], tf.range(tf.size(target.texts)))
    # If the model has copied the word that a span touched, as in "file{0}", the two touch again.
    has_same_neighbour = tf.equal(previous(words.readings, "")[:, None], previous(target.texts, ""))
    touches = tf.reduce_any(replaces & has_same_neighbour & words.touches(SPACED)[:, None], 0)
    return tf.where(touches, "", target.gaps) + tf.where(tf.reduce_any(replaces, 0), "", target.texts)


def _spaced_markers(words: Words, is_moved: tf.Tensor) -> tf.Tensor:
    """Each word's marker and its spaces. A moved span has no stand-in to take them from."""
    space_before, space_after = words.gaps != "", following(words.gaps, " ") != ""
    # A mark that touches one of its neighbours is spaced as a tag on that side would be.
    marks = tf.where(space_before, tf.where(space_after, f" {MARK}{JOINT}", OPEN), CLOSE)
    # The model may give a number an ending, and join a placeholder by a hyphen. An address takes neither.
    spans = tf.where(words.are(WordKind.SPAN, WordKind.COUNT) & space_after, SPAN + HYPHEN_OR_SPACE, SPAN)
    spans = tf.where(contains(words.texts, f"(?:{ADDRESS})$"), SPAN + JOINT, spans)
    spans = tf.where(is_moved, f" {SPAN}{JOINT}", spans)
    tags = tf.where(words.are(WordKind.OPEN), OPEN, tf.where(words.are(WordKind.CLOSE), CLOSE, marks))
    return tf.where(words.are(WordKind.MARK, WordKind.OPEN, WordKind.CLOSE), tags, spans)


def _styled(texts: tf.Tensor, style: Style) -> tf.Tensor:
    """The model's text in capitals and with markup escaped, where `style` says so."""
    texts = tf.where(style.in_capitals, upper(texts), texts)
    for index, (character, reference) in enumerate(_ESCAPES):
        texts = tf.where(
            style.escapes[..., index], tf.strings.regex_replace(texts, character, reference), texts
        )
    return texts


# Placing what the model never saw. A *gap* is a place between target words, and gap 0 is before the first.
# An *alignment* is a matrix of source words by target words, whose columns sum to 1.

SLOTS_PER_GAP = 3  # At each gap come closing tags, then other insertions, and then the target word.

_NOTE = r"^<(?:su[bp]|r[pt]|g|x)\b"
_DAMPING, _SHARPNESS = 0.3, 1.5
_SAME_WORD = 0.5
_SPELT_SHARE = 0.5  # A word that gives a missing count this much of its attention stands for it.
_DIAGONAL, _DIAGONAL_WIDTH = 0.02, 0.2
_DECAY = 0.4  # How much less each further word counts in placing something next to its neighbours.


def place(
    words: Words, shown: Shown, target: Words, places: tf.Tensor, attention: Callable[[], tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """A key for each source word. Sorted by it, tags are nested as in the source, and marks keep their order.

    A key is `SLOTS_PER_GAP` times the word's gap, plus its slot there. With attention on equal words:

    "one <b> two </b>" and the translation "two one" -> `<b>` gets gap 0, and `</b>` gap 1

    Args:
        places: the target word that stands for each source word, or -1.
        attention: gives the model's attention from target words to source words. It is called only if needed.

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
        alignment = _alignment(attention(), words, shown, target, places)
        # A note on a word is placed as if it closed a pair around that word.
        is_note = words.are(WordKind.MARK) & words.touches(r"\pL") & contains(words.texts, _NOTE)
        others = tf.where(is_note, order - 1, partners)
        starts, ends = _intervals(alignment, tf.minimum(order, others), tf.maximum(order, others))
        encloses_words = tf.not_equal(seen_before, tf.gather(seen_before, others))
        of_pairs = tf.where(order < others, starts, ends)
        # In "d'un", the elided word attends to the count as much as the one that spells it.
        is_whole = contains(target.texts, r"^\pL") & ~contains(following(target.texts, ""), "^['’]")
        # A model may also drop the count. Then it is the counted noun that attends to it, and that must stay.
        is_noun = tf.one_hot(following(tf.argmax(alignment, 1, tf.int32), -1), length, True, False)
        shares = tf.where(is_whole & ~is_noun, alignment, 0.0)
        is_spelt = may_be_spelt(words, shown) & (places < 0) & (tf.reduce_max(shares, 1) > _SPELT_SHARE)
        gaps = tf.where(encloses_words, of_pairs, _points(alignment, seen_before, is_seen))
        return gaps, tf.where(is_spelt, tf.argmax(shares, 1, tf.int32), places)

    is_open_question = ~words.are(WordKind.PLAIN) & (places < 0) & ~at_start & ~at_end
    # A pair that touches only one end of the sentence may move away from it.
    is_fixed = (at_start | at_end) & tf.gather(at_start | at_end, partners)
    is_needed = tf.reduce_any(is_open_question) & (length > 0)
    gaps, places = tf.cond(is_needed, by_alignment, lambda: (tf.zeros_like(order), places))
    gaps = tf.where(is_fixed, tf.where(at_start, 0, length), gaps)
    keys = tf.where(places >= 0, SLOTS_PER_GAP * places + 2, SLOTS_PER_GAP * gaps + 1)
    return _well_nested(words, keys, partners), places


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
