"""What the model sees in place of each protected word, and translating again when it loses one.

A model copies a short code or a small number far more reliably than a placeholder or a long number. A word
that a translation loses is shown in its next form, and the sentence is translated again.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.graphs import Run, for_each, repeat_while
from keras_transformer.protection.prefixes import Prefixes
from keras_transformer.protection.preparing import Protected
from keras_transformer.protection.spans import POSITIONAL
from keras_transformer.protection.words import (
    DASH,
    GUARDED,
    SPACED,
    Lexicon,
    WordKind,
    Words,
    capitalized,
    lower,
    number_keys,
    split_words,
)
from keras_transformer.text.markers import (
    CUT,
    any_equal,
    any_in,
    contains,
    following,
    indices_of,
    join,
    matches,
    previous,
    rewrite,
    split,
    sum_before,
)
from keras_transformer.text.sentences import Translations, cut_sentences


class ShownAs(enum.IntEnum):
    """The forms that a word can have in the model's input."""

    ITSELF = 0
    TRANSLATION = 1  # The translation of a term, or a time on the 24-hour clock, put into the source.
    CODE = 2  # Such as "X47".
    DIGITS = 3  # Such as "47".
    NOTHING = 4  # The last resort, which cannot fail: the word is put back by the model's attention.


ROUNDS = 4
_FORMS = {
    WordKind.PLAIN: [ShownAs.ITSELF] * ROUNDS,
    WordKind.NUMBER: [ShownAs.ITSELF, ShownAs.DIGITS, ShownAs.CODE, ShownAs.NOTHING],
    WordKind.TIME: [ShownAs.ITSELF, ShownAs.TRANSLATION, ShownAs.DIGITS, ShownAs.NOTHING],
    WordKind.TERM: [ShownAs.ITSELF, ShownAs.TRANSLATION, ShownAs.CODE, ShownAs.NOTHING],
    WordKind.SPAN: [ShownAs.CODE, ShownAs.DIGITS, ShownAs.NOTHING, ShownAs.NOTHING],
    WordKind.COUNT: [ShownAs.DIGITS, ShownAs.CODE, ShownAs.NOTHING, ShownAs.NOTHING],
}
_TIDY = (("  +", " "), (r" ([.,;:!?)])( |$)", r"\1\2"))  # For the spaces that a word leaves behind.
_LONG_SENTENCE = 16  # Of words and signs. A model seldom skips a passage of a shorter one.
_FREQUENT_COST = 9.2  # By `Lexicon.cost`, that of a vocabulary's first 500 tokens.
_COPIED_FOR_EACH_NEW_WORD = 3  # A retry that takes this many words from its source is only a copy.
_FOUR_WORDS = r"(?:\pL\pL\PL.*){3}\pL\pL"  # With fewer, a copy may well be the translation.


class Shown(NamedTuple):
    """For each word, its form, and its text in the model's input with the space before it."""

    forms: tf.Tensor
    texts: tf.Tensor

    def at(self, indices: tf.Tensor) -> "Shown":
        return Shown(tf.gather(self.forms, indices), tf.gather(self.texts, indices))

    def are(self, *forms: ShownAs) -> tf.Tensor:
        return tf.gather([form in forms for form in ShownAs], self.forms)


class Attempt(NamedTuple):
    """Where the translation of some sentences stands after a round."""

    rounds: tf.Tensor
    is_due: tf.Tensor  # For each sentence: it is translated in the next round.
    failures: tf.Tensor  # For each word: how often a translation had lost it before the latest one.
    is_lost: tf.Tensor  # For each word: the latest translation lacks it, or has it too often.
    shown: Shown
    beginnings: tf.Tensor  # For each sentence: its prefix as the model had to write it.
    translations: Translations  # The latest of each sentence, which still hold the stand-ins.


def search_until_kept(
    protected: Protected,
    prefixes: Prefixes,
    search: Callable[[tf.Tensor, tf.Tensor], Translations],
    lexicon: Lexicon,
    n: tf.Tensor,
    run: Run,
    splits: bool,
    report: Callable[[Protected, Attempt], None] | None = None,
) -> Attempt:
    """Translate the sentences, and then again those whose best translation has lost a word.

    "Hi %s!" -> the model sees "Hi X67!". If it writes "Hallo!", it then sees "Hi 67!".

    `search` gets the model's inputs, and how their translations must begin. If it `splits` them into
    sentences, a long one may be given to it in halves. `report` hears of each round.
    """

    def one_round(attempt: Attempt) -> Attempt:
        planned, inputs, beginnings = run(
            _next_inputs, protected, prefixes, attempt, lexicon=lexicon, splits=splits
        )
        found = search(inputs, beginnings)
        attempt, to_review = run(_with_translations, protected, attempt, planned, inputs, found)
        attempt = for_each(
            to_review, lambda sentence, attempt: run(_review, sentence, protected, attempt), attempt
        )
        if report:
            report(protected, attempt)
        return attempt

    return repeat_while(
        lambda attempt: tf.reduce_any(attempt.is_due) & (attempt.rounds < ROUNDS),
        one_round,
        run(_before_first_round, protected, n),
    )


def _before_first_round(protected: Protected, n: tf.Tensor) -> Attempt:
    is_due, zeros = protected.is_translated(), tf.zeros_like(protected.words.kinds)
    shown, translations = Shown(zeros, protected.words.readings), Translations.empty(tf.size(is_due), n)
    translations = translations._replace(truncated=protected.is_skipped)
    return Attempt(
        tf.constant(0), is_due, zeros, tf.cast(zeros, tf.bool), shown, translations.texts[:, 0], translations
    )


def _next_inputs(
    protected: Protected, prefixes: Prefixes, attempt: Attempt, *, lexicon: Lexicon, splits: bool
) -> tuple[Attempt, tf.Tensor, tf.Tensor]:
    """Show each lost word in its next form. Also gives the inputs, empty unless due, and their prefixes."""
    words, sentences = protected.words, protected.sentences
    failures = attempt.failures + tf.cast(attempt.is_lost, tf.int32)
    shown = show(words, protected.digits, failures)
    is_skipped = _are_skipped(words, failures) & ~tf.gather(prefixes.is_continued, words.sentences) & splits
    texts = tf.cond(
        tf.reduce_any(is_skipped),
        lambda: _in_halves(words, shown.texts, is_skipped, lexicon),
        lambda: shown.texts,
    )
    inputs = join(texts, words.sentences, tf.size(sentences.rows))
    inputs = tf.where(protected.any_word(shown.are(ShownAs.NOTHING)), rewrite(inputs, _TIDY), inputs)
    inputs = tf.strings.strip(inputs)
    inputs = tf.where(
        inputs == "", tf.where(sentences.is_plain, sentences.bodies, ""), sentences.language_tags + inputs
    )
    is_as_typed = shown.are(ShownAs.ITSELF, ShownAs.TRANSLATION)
    stand_ins = tf.where(is_as_typed & ~is_completed(words, shown, prefixes.endings), CUT, shown.texts)
    beginnings = prefixes.shown(stand_ins, sentences.rows)
    planned = attempt._replace(failures=failures, shown=shown, beginnings=beginnings)
    # A closing space would force the model to add a word, although the next may be one that is left out.
    is_open = protected.any_word(shown.are(ShownAs.NOTHING) & words.are(*GUARDED))
    beginnings = tf.where(is_open, tf.strings.strip(beginnings), beginnings)
    return planned, tf.where(attempt.is_due, inputs, ""), beginnings


def _are_skipped(words: Words, failures: tf.Tensor) -> tf.Tensor:
    """A number that is lost twice is usually in a passage that the model skips."""
    return words.are(WordKind.NUMBER, WordKind.TIME) & tf.equal(failures, 2)


def _in_halves(words: Words, texts: tf.Tensor, is_skipped: tf.Tensor, lexicon: Lexicon) -> tf.Tensor:
    """Make two sentences of a long one in which a number is skipped.

    The second begins near the middle, outside brackets: after a comma, or else with a frequent word that
    follows a number or a bracket.

    "... at up to 130mph (210km/h) with a hot drink ..." -> "... (210km/h). With a hot drink ..."
    """
    owners, ones = words.sentences, tf.ones_like(words.sentences)
    lengths, commas, skipped = (
        tf.gather(tf.math.segment_sum(tf.cast(counted, tf.int32), owners), owners)
        for counted in (ones, texts == ",", is_skipped)
    )
    distances = tf.abs(sum_before(ones, owners) / lengths - 0.5)  # From the middle.
    opens, closes = (tf.cast(contains(texts, signs), tf.int32) for signs in (r"[(\[]", r"[)\]]"))
    # Two commas may stand between a subject and its verb. One number is not worth the risk of parting those.
    is_worth_it = skipped >= tf.where(commas < 2, 1, 2)
    may_begin = is_worth_it & (lengths >= _LONG_SENTENCE) & (distances <= 0.3)
    may_begin &= words.are(WordKind.PLAIN) & matches(texts, r" \p{Ll}+")
    may_begin &= sum_before(opens - closes, owners) <= 0
    after_comma = matches(previous(texts, ""), " ?[,;:]")
    after_number = previous(words.are(WordKind.NUMBER, WordKind.TIME) | (texts == ")"), False)
    is_frequent = lexicon.cost(tf.where(may_begin & after_number, words.readings, "")) < _FREQUENT_COST
    may_begin &= after_comma | (after_number & is_frequent)

    # "91 m. With" would stay one sentence, like an abbreviation, and the model would drop the second half.
    starts, earlier = ". " + capitalized(words.readings), previous(previous(texts, ""), "")
    ends = previous(earlier, "") + earlier + tf.where(after_comma, "", previous(texts, ""))
    _, cut_words = cut_sentences(tf.where(may_begin, ends + starts, ""))
    may_begin &= any_in(tf.equal(cut_words, previous(cut_words, -1)), cut_words, tf.size(texts))

    costs = tf.where(may_begin, distances + tf.cast(~after_comma, tf.float64), tf.float64.max)
    is_best = may_begin & tf.equal(costs, tf.gather(tf.math.segment_min(costs, owners), owners))
    begins = is_best & tf.equal(sum_before(tf.cast(is_best, tf.int32), owners), 0)
    texts = tf.where(following(begins & after_comma, False), "", texts)
    return tf.where(begins, starts, texts)


def _with_translations(
    protected: Protected, last: Attempt, planned: Attempt, inputs: tf.Tensor, new: Translations
) -> tuple[Attempt, tf.Tensor]:
    """Keep the new translations. Also gives the indices of those in which a word could be lost.

    An export may refuse to search again, which shows as a cut translation without a score. Such a sentence
    stays as it was in the last round, so its lost words are put back. A retry that gives up translating and
    copies its source counts as untranslated.
    """
    may_be_halved = protected.any_word(_are_skipped(protected.words, planned.failures))
    gives_up = tf.cond(
        last.rounds > 0,
        lambda: _gives_up(inputs, last.translations, new, may_be_halved),
        lambda: tf.zeros_like(may_be_halved),
    )
    new = new._replace(untranslated=new.untranslated | gives_up)
    is_new = last.is_due & ~((last.rounds > 0) & new.truncated & tf.equal(new.scores[:, 0], 0))
    is_new_word = tf.gather(is_new, protected.words.sentences)
    attempt = Attempt(
        rounds=last.rounds + 1,
        is_due=tf.zeros_like(is_new),
        failures=tf.where(is_new_word, planned.failures, last.failures),
        is_lost=last.is_lost & ~is_new_word,
        shown=Shown(*(tf.where(is_new_word, *pair) for pair in zip(planned.shown, last.shown, strict=True))),
        beginnings=tf.where(is_new, planned.beginnings, last.beginnings),
        translations=last.translations.replaced(is_new, new),
    )
    return attempt, indices_of(is_new & protected.any_word(protected.words.are(*GUARDED)))


def _gives_up(
    inputs: tf.Tensor, last: Translations, new: Translations, may_be_halved: tf.Tensor
) -> tf.Tensor:
    """Which retries copy their source, or its second half, although the last attempt did not."""
    had_copied = copies_source(inputs, last.texts)[:, 0] & ~last.untranslated
    is_copy = copies_source(inputs, new.texts)[:, 0] & contains(inputs, _FOUR_WORDS)
    halves, ends = (tf.strings.regex_replace(each, r"^.*\. (\p{Lu})", r"\1") for each in (inputs, new.texts))
    is_copy |= may_be_halved & copies_source(halves, ends)[:, 0] & contains(halves, r" \p{Ll}\p{Ll}")
    return is_copy & ~had_copied


def copies_source(sources: tf.Tensor, translations: tf.Tensor) -> tf.Tensor:
    """For `(sentences, n)` translations, whether nearly all the words of each, if any, are its source's.

    A copy keeps every stand-in and gains much from its source, so it would be preferred to a translation.
    """
    texts = tf.concat([sources[:, None], translations], 1)
    words, owners = split(tf.strings.regex_replace(lower(tf.reshape(texts, (-1,))), r"[^\pL\pM]+", CUT))
    sentences, columns = owners // tf.shape(texts)[1], owners % tf.shape(texts)[1]
    is_copied = any_equal(tf.equal(columns, 0), words, sentences)
    votes = tf.where(tf.equal(words, ""), 0, tf.where(is_copied, 1, -_COPIED_FOR_EACH_NEW_WORD))
    return tf.reshape(tf.math.segment_sum(votes, owners), tf.shape(texts))[:, 1:] >= 0


def _review(sentence: tf.Tensor, protected: Protected, attempt: Attempt) -> Attempt:
    """Note the words that one sentence's best translation has lost. If there are any, it is due again."""
    members = protected.words_of(sentence)
    shown, target = attempt.shown.at(members), split_words(attempt.translations.texts[sentence, :1])
    words = protected.words.at(members)
    found = find(words, shown, target)
    is_missing = found.is_missing & ~may_be_spelt(words, shown)
    # A stand-in may be what made the model invent, so an untranslated sentence is tried with other forms too.
    is_suspect = attempt.translations.untranslated[sentence] & words.are(*GUARDED)
    is_lost = (is_missing | found.is_repeated | is_suspect) & ~shown.are(ShownAs.NOTHING)
    return attempt._replace(
        is_due=tf.tensor_scatter_nd_update(attempt.is_due, [[sentence]], [tf.reduce_any(is_lost)]),
        is_lost=tf.tensor_scatter_nd_update(attempt.is_lost, members[:, None], is_lost),
    )


def show(words: Words, digits: tf.Tensor, failures: tf.Tensor) -> Shown:
    """The form of each word, given how often a translation has lost it.

    "Hi <b>%s</b>!" -> "Hi X67!" at first, "Hi 67!" after one failure, and "Hi!" after two
    """
    table = [[form.value for form in _FORMS.get(kind, [ShownAs.NOTHING] * ROUNDS)] for kind in WordKind]
    forms = tf.gather_nd(table, tf.stack([words.kinds, failures], 1))
    forms = tf.where((forms >= ShownAs.CODE.value) & (digits == ""), ShownAs.NOTHING.value, forms)
    # A stand-in must not run into the word before it, nor two words into each other where a mark stood.
    apart = tf.where(words.touches(SPACED), " ", "")
    parts_words = words.are(WordKind.MARK) & contains(following(words.readings, ""), f"^{SPACED}")
    left_out = tf.where(parts_words, apart, "")
    choices = [words.readings, words.texts, apart + "X" + digits, apart + digits, left_out]
    return Shown(forms, words.gaps + tf.gather(tf.stack(choices, 1), forms, batch_dims=1))


class Matches(NamedTuple):
    """Where a translation has the words that its source must keep."""

    places: tf.Tensor  # For each source word, the target word that stands for it, or -1.
    is_missing: tf.Tensor  # For each source word: it must come back, and the translation lacks it.
    is_repeated: tf.Tensor  # For each source word: the translation has it too often.
    is_surplus: tf.Tensor  # For each target word: it is a repetition of that kind, or out of order.


def find(words: Words, shown: Shown, target: Words) -> Matches:
    """Look for the guarded words of one sentence in one of its translations.

    "Hi X67 !" in "X67 , hallo !" -> places -1, 0, -1
    """
    is_term = words.are(WordKind.TERM) & shown.are(ShownAs.ITSELF, ShownAs.TRANSLATION)
    is_copied = words.are(*GUARDED) & ~is_term & ~shown.are(ShownAs.NOTHING)
    keys = tf.where(is_term, words.texts, number_keys(tf.strings.strip(shown.texts)))
    order = tf.range(tf.size(keys))
    is_earlier = order < order[:, None]
    is_same = tf.equal(keys, keys[:, None]) & tf.equal(is_term, is_term[:, None]) & (is_term | is_copied)
    ranks = tf.reduce_sum(tf.cast(is_earlier & is_same, tf.int32), 1)

    # A dash before a number counts as its sign only if the source has that negative number.
    found_keys = number_keys(target.texts)
    is_negative = target.touches(DASH) & tf.reduce_any(tf.equal(keys[:, None], "-" + found_keys), 0)
    is_equal = is_copied[:, None] & tf.equal(keys[:, None], tf.where(is_negative, "-", "") + found_keys)
    is_match = is_equal & tf.equal(tf.cumsum(tf.cast(is_equal, tf.int32), 1, exclusive=True), ranks[:, None])
    places = tf.reduce_sum(tf.where(is_match, tf.range(tf.size(target.texts)) + 1, 0), 1) - 1
    is_positional = is_positional_placeholder(words)
    is_overtaken = tf.reduce_any(is_earlier & is_positional & (places > places[:, None]), 1)
    places = tf.where(is_positional & is_overtaken, -1, places)
    is_surplus = tf.reduce_any(is_equal, 0) & ~tf.reduce_any(is_match & (places >= 0)[:, None], 0)

    is_used = is_term & (count_uses(tf.where(is_term, words.texts, ""), target) > ranks)
    is_missing = words.are(*GUARDED) & (places < 0) & ~is_used
    return Matches(places, is_missing, tf.reduce_any(is_equal & is_surplus, 1), is_surplus)


def may_be_spelt(words: Words, shown: Shown) -> tf.Tensor:
    """Which words are counts that the model sees as one digit, and may rightly write as a word."""
    with_next = shown.texts + following(shown.texts, "")
    return words.are(WordKind.COUNT) & matches(with_next, r" ?[1-9](?:[^\pL\pN].*)?")


def is_completed(words: Words, shown: Shown, endings: tf.Tensor) -> tf.Tensor:
    """Which terms the model is made to write whole, as it has failed to finish what a prefix began."""
    return words.are(WordKind.TERM) & shown.are(ShownAs.TRANSLATION) & (endings != "")


def is_positional_placeholder(words: Words) -> tf.Tensor:
    return words.are(WordKind.SPAN, WordKind.COUNT) & contains(words.texts, POSITIONAL)


def count_uses(terms: tf.Tensor, target: Words) -> tf.Tensor:
    """How often each term starts a word of one translation. It may be inflected, or begin with a capital."""
    translation = tf.strings.reduce_join(" " + target.texts)

    def count(term: tf.Tensor) -> tf.Tensor:
        spaced = tf.strings.reduce_join(" " + split_words(term[None]).texts)
        return tf.size(tf.raw_ops.StringSplitV2(input=translation[None], sep=spaced).values) - 1

    def add(index: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        term, capital = terms[index], capitalized(terms[index])
        total = count(term) + tf.where(tf.equal(term, capital), 0, count(capital))
        return tf.tensor_scatter_nd_update(counts, [[index]], [total])

    return for_each(indices_of(terms != ""), add, tf.zeros_like(terms, tf.int32))
