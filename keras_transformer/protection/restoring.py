"""After the search: putting spans, tags, numbers and terms into translations, and those into their layout."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.graphs import Run, for_each
from keras_transformer.protection.icu import without_false_quotes, without_labels
from keras_transformer.protection.placing import SLOTS_PER_GAP, Aligner, place
from keras_transformer.protection.prefixes import WRITTEN, Prefixes
from keras_transformer.protection.preparing import Protected
from keras_transformer.protection.retrying import Attempt, Shown, ShownAs, find, is_completed
from keras_transformer.protection.spans import ADDRESS, PRINTF, PROSE
from keras_transformer.protection.words import (
    SPACED,
    WordKind,
    Words,
    capitalized,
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
    previous,
    rewrite,
    select,
    spread,
)
from keras_transformer.text.sentences import Translations, join_sentences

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
    protected: Protected, prefixes: Prefixes, attempt: Attempt, aligner: Aligner, run: Run
) -> Translations:
    """Replace the stand-ins in each hypothesis, and put in the tags and the words that the model never saw.

    "Hi <b>%s</b>!", shown as "Hi X67!" and translated as "Hallo X67!" -> "Hallo <b>%s</b>!"

    Of a sentence with a prefix, only what follows the prefix is left.
    """

    def restore_one(hypothesis: tf.Tensor, restored: Translations) -> Translations:
        return run(_restore_one, hypothesis, protected, prefixes, attempt, restored, aligner=aligner)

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
    aligner: Aligner,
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
    text, is_put_back = _write(
        words, shown, given, attempt.translations.texts[sentence, rank], style, aligner
    )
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
    words: Words, shown: Shown, given: Given, translation: tf.Tensor, style: Style, aligner: Aligner
) -> tuple[tf.Tensor, tf.Tensor]:
    """One translation, with `CUT` and `SPAN_END` around each span, and whether a lost word was put back."""
    target = split_words(translation[None])
    found = find(words, shown, target)
    keys, places = place(words, shown, target, found.places, aligner)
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
    is_unwritten = is_inserted | is_completed(words, shown, given.endings)
    ending = tf.strings.reduce_join(tf.where(is_unwritten, given.endings, ""))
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
    flags = tf.stack([words.are(WordKind.NUMBER, WordKind.TIME), found.is_missing], 1)
    flags = tf.gather(tf.pad(select(flags, is_inserted), [(length, 0), (0, 0)]), order)
    skeleton = start + _apart_from_numbers(tf.gather(pieces, order), flags[:, 0], flags[:, 1])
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


def _apart_from_numbers(pieces: tf.Tensor, marks_number: tf.Tensor, is_put_back: tf.Tensor) -> tf.Tensor:
    """Join the pieces, with brackets around a number that is put back beside another.

    "1 000 130 Pfund" would read as one number, so it is "1 000 (130) Pfund".
    """
    is_word = contains(pieces, r"[^ \p{Sc}]")
    is_number = select(marks_number | contains(pieces, r"\d"), is_word)
    has_neighbour = spread(previous(is_number, False) | following(is_number, False), is_word, False)
    needs_brackets = marks_number & is_put_back & has_neighbour
    return tf.strings.reduce_join(tf.where(needs_brackets, f" ({SPAN}){JOINT}", pieces))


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
