"""Verifying that a translation comes from its source, and translating again if the model invented it.

A model that has lost track of its source writes what it would have written anyway: "The bus was late."
becomes the German for "Breakfast was plentiful." Such a sentence is about as likely given an empty source as
given the real one. So each doubtful translation is scored given an empty source too, much as Sennrich, Vamvas
and Mohammadshahi (2024) contrast a source with another while they decode.
"""

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_transformer.graphs import after_bytes, repeat_while
from keras_transformer.options.search import SearchOptions
from keras_transformer.protection.retrying import copies_source
from keras_transformer.protection.spans import take_out_spans
from keras_transformer.protection.words import capitalized, lower
from keras_transformer.search.scoring import length_penalty
from keras_transformer.tensors import IMPOSSIBLE
from keras_transformer.text.markers import (
    CUT,
    any_equal,
    any_in,
    contains,
    indices_of,
    rewrite,
    split,
    spread,
)
from keras_transformer.text.sentences import (
    Translations,
    is_blank,
    one_line,
    split_sentences,
    take_language_tags,
)
from keras_transformer.text.tokenizer import as_strings
from keras_transformer.translation.row_options import RowOptions
from keras_transformer.translation.running import Runner
from keras_transformer.translation.scoring import PairScores, score_pairs
from keras_transformer.translation.searching import PlainSentences, TextModel

# What stands before the sentence in each attempt. A numbered clause or an answer looks unlike the kinds of
# text that a model invents, and the lead-in is the same in the translation, from which it is taken off again.
LEAD_INS = ("", "2.1 ", "14 - ", "A: ")
_FREE_ROUND = 1  # This attempt is made without the user's prefix, which may be what misled the model.

# Costs and gains are in nats for each token. The manual says on which sentences the values were chosen.
_SURE_COST = 0.35  # A translation that costs less than this is accepted without a second look.
_SURE_COST_IF_LONG = 0.6  # Scoring a long sentence takes time, and one that is invented costs more than this.
_SHORT_TOKENS = 20
_LEAST_TOKENS = 3.0  # What follows a prefix may cost as much as a word, a full stop and the end token.
# A translation is invented, or doubtful, if it costs less than the first number given an empty source, and
# its gain is a smaller share of that cost than the second.
_INVENTED, _DOUBTFUL = (3.0, 0.7), (4.0, 0.85)
_LEAST_GAIN = 1.5  # This much clears a long translation, or a retry.
_BETTER_GAIN = 0.25  # A retry must gain this much more than a translation that is only doubtful.
# After a prefix, another subject is taken for a synonym if the whole translation costs no more than the first
# number, and what follows the prefix no more than the second.
_SYNONYM_COST, _SYNONYM_COST_OF_ENDING = 0.7, 0.45
_SYNONYM_SHARE = 0.8  # A retry must also gain this share of its cost given an empty source.
_STEM = r"[b-df-hj-np-tv-xz]{3,}\pL|\pL{3}"  # Three letters, or as many more as it takes to reach a vowel.
_RAMBLING = 4  # No translation has this many times the bytes of its source.
# A person translates more freely than a model. So `check` clears a sentence that gains this much in all.
_FREE_TOTAL_GAIN = 15.0
_UNRELATED_GAIN = 0.5  # But it flags any that gains less than this for each token, fluent or not.


class Evidence(NamedTuple):
    """How well their sources account for some translations. A cost is a mean negative log-probability."""

    cost: tf.Tensor  # Given the source.
    cost_without_source: tf.Tensor

    @property
    def gain(self) -> tf.Tensor:
        return self.cost_without_source - self.cost

    def is_weak(self, fluent_cost: float, least_share: float) -> tf.Tensor:
        """The model is unsure of the sentence, which is fluent without its source and gains little from it.

        The gain is taken as a share. So a stock phrase such as "Thank you." passes, as does the output of a
        model for a small language, in which no sentence costs much.
        """
        is_fluent = self.cost_without_source < fluent_cost
        return (self.cost > _SURE_COST) & is_fluent & (self.gain < least_share * self.cost_without_source)


class Verdict(enum.IntEnum):
    """What is known about a translation. A higher one is worse."""

    FAITHFUL = 0
    DOUBTFUL = 1  # It is short, and a word or two may be invented.
    INVENTED = 2
    UNUSABLE = 3  # A retry that lacks its lead-in or its prefix, hit a limit, or only copies its source.


class Judged(NamedTuple):
    """The translations of some sentences, with the `Evidence` and the `Verdict` of the best one of each."""

    translations: Translations
    evidence: Evidence
    verdicts: tf.Tensor
    is_strained: tf.Tensor  # It is short, follows a prefix, and costs more than a synonym would.

    def replaced(self, where: tf.Tensor, new: "Judged") -> "Judged":
        translations = self.translations.replaced(where, new.translations)
        evidence = Evidence(*map(tf.where, (where, where), new.evidence, self.evidence))
        verdicts = tf.where(where, new.verdicts, self.verdicts)
        return Judged(translations, evidence, verdicts, tf.where(where, new.is_strained, self.is_strained))


class Verification(NamedTuple):
    """Where the translation of some sentences stands after a round."""

    rounds: tf.Tensor
    is_due: tf.Tensor  # For each sentence: it is translated in the next round.
    best: Judged
    free: tf.Tensor  # For each sentence: its translation in the `_FREE_ROUND` if that was sound, or else "".


class _Candidates(NamedTuple):
    """The translations of one round, without their lead-in. The next fields are `(sentences, n)`."""

    translations: Translations
    log_probabilities: tf.Tensor  # Given the source, by the search's score.
    has_lead_in: tf.Tensor
    has_prefix: tf.Tensor  # It begins with the user's prefix, if there is one.
    is_usable: tf.Tensor
    is_short: tf.Tensor
    is_suspect: tf.Tensor  # It is scored given an empty source.
    is_rescored: tf.Tensor  # It is scored given its source too, since the search's score leaves out a prefix.
    own_costs: tf.Tensor  # Of what follows that prefix.


# It is told the sentences as the model saw them, what came of them, and the state after that round.
Report = Callable[[PlainSentences, Judged, Verification], None]


def search_until_faithful(
    sentences: PlainSentences,
    search: Callable[[PlainSentences], Translations],
    model: TextModel,
    runner: Runner,
    n: tf.Tensor,
    report: Report | None = None,
) -> Translations:
    """Translate the sentences, and then again those whose best translation may be invented.

    "The bus was late." -> "Das Frühstück war sehr reichhaltig.", which gains little from its source. So the
    model sees "2.1 The bus was late.", and writes "2.1 Der Bus war verspätet." -> "Der Bus war verspätet."
    """

    def one_round(state: Verification) -> Verification:
        shown = runner.run(_with_lead_in, sentences, state)
        candidates, pairs = runner.run(_candidates, sentences, shown, state, search(shown), model=model)
        scores = score_pairs(model, *pairs, runner)
        judged, state = runner.run(_judge, state, candidates, scores, sentences.prefixes.texts)
        if report:
            report(shown, judged, state)
        return state

    final = repeat_while(
        lambda state: tf.reduce_any(state.is_due), one_round, runner.run(_before_first_round, sentences, n)
    )
    return runner.run(_or_sources, sentences, final.best)


def _before_first_round(sentences: PlainSentences, n: tf.Tensor) -> Verification:
    count = tf.size(sentences.lines)
    nothing = Judged(
        Translations.empty(count, n),
        Evidence(*[tf.zeros((count,))] * 2),
        tf.fill((count,), Verdict.UNUSABLE.value),
        tf.fill((count,), False),
    )
    return Verification(tf.constant(0), tf.fill((count,), True), nothing, tf.fill((count,), ""))


def _with_lead_in(sentences: PlainSentences, state: Verification) -> PlainSentences:
    """The sentences that are due, each after this round's lead-in, which a forced prefix gets too.

    Until the last round is over, a translation has only its own share of its row's prefix.
    """
    lead_in, prefixes = tf.gather(LEAD_INS, state.rounds), sentences.prefixes
    tags, bodies = take_language_tags(sentences.lines)
    is_forced = tf.not_equal(prefixes.texts, "") & tf.not_equal(state.rounds, _FREE_ROUND)
    shares = tf.where(is_forced, lead_in + prefixes.texts, "")
    return sentences._replace(
        lines=tf.where(state.is_due, tags + lead_in + bodies, ""),
        prefixes=prefixes._replace(texts=shares, written=shares),
    )


def _candidates(
    sentences: PlainSentences,
    shown: PlainSentences,
    state: Verification,
    found: Translations,
    *,
    model: TextModel,
) -> tuple[_Candidates, tuple[tf.Tensor, tf.Tensor, RowOptions]]:
    """Take the lead-in off the translations. Also gives the pairs that must be scored to judge them."""
    options, is_retry = sentences.options, state.rounds > 0
    tags, bodies = take_language_tags(sentences.lines)
    prefixes, is_forced = sentences.prefixes.texts[:, None], tf.not_equal(shown.prefixes.texts, "")[:, None]
    texts, has_lead_in = _without_lead_in(found.texts, state, is_forced)
    has_prefix = is_forced | tf.equal(prefixes + _after(prefixes, texts), texts)
    is_usable = ~is_retry | (has_lead_in & ~copies_source(bodies, texts) & ~found.truncated[:, None])

    totals, is_short, costs = _first_look(found, shown, model)
    is_unsure = costs > tf.where(is_short, _SURE_COST, _SURE_COST_IF_LONG)
    # A translation that a limit has cut is no whole sentence, and is judged only if it rambles. A sample is
    # meant to be a draw from the model as it is.
    rambles = tf.strings.length(texts[:, 0]) > _RAMBLING * tf.strings.length(bodies)
    is_open = state.is_due & (~found.truncated | rambles)
    is_open &= tf.equal(options.number("temperature", tf.float32), 0)
    is_suspect = is_open[:, None] & is_usable & (is_unsure | is_retry) & (found.scores > IMPOSSIBLE / 2)
    is_rescored = is_suspect & is_forced

    # An empty source keeps its language tag, without which the model could not know what to write in.
    sources, targets = tf.stack([tags, shown.lines]), tf.stack([texts, found.texts])
    chosen = tf.where(tf.stack([is_suspect, is_rescored]))  # Each is a kind of pair, a sentence and a rank.
    pairs = tf.gather_nd(sources, chosen[:, :2]), tf.gather_nd(targets, chosen), options.at(chosen[:, 1])
    flags = has_lead_in, has_prefix, is_usable, is_short, is_suspect, is_rescored
    return _Candidates(found._replace(texts=texts), totals, *flags, costs), pairs


def _without_lead_in(
    texts: tf.Tensor, state: Verification, is_forced: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Take this round's lead-in off `(sentences, n)` translations. Also gives which had it, just once.

    "2.1 tut es weh?" -> "Tut es weh?", if the best so far has a capital. A name such as "iPhone" stays.
    """
    lead_in = tf.gather(LEAD_INS, state.rounds)
    rests = _after(lead_in, texts)
    is_doubled = (lead_in != "") & tf.equal(lead_in + _after(lead_in, rests), rests)
    has_lead_in = tf.equal(lead_in + rests, texts) & ~is_doubled
    texts = tf.where(has_lead_in, rests, texts)
    had_capital = contains(state.best.translations.texts[:, :1], r"^\p{Lu}") & ~is_forced
    lost_capital = had_capital & contains(texts, r"^\p{Ll}+(?:\PL|$)")
    return tf.where(lost_capital, capitalized(texts), texts), has_lead_in


def _first_look(
    found: Translations, shown: PlainSentences, model: TextModel
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """By the search's scores: each log-probability, which translations are short, and their costs."""
    tokens, _ = model.encode(tf.reshape(found.texts, (-1,)), tf.int32.max, target=True)
    lengths = tf.cast(tf.reshape(tokens.lengths + 1, tf.shape(found.scores)), tf.float32)
    exponents = shown.options.number("length_penalty", tf.float32)[:, None]
    totals, is_short = found.scores * length_penalty(lengths, exponents), lengths <= _SHORT_TOKENS
    # The score leaves out a forced prefix. A user answers for that, and the model for the rest.
    forced = tf.strings.length(shown.prefixes.texts)[:, None] / tf.maximum(tf.strings.length(found.texts), 1)
    own_lengths = tf.maximum(lengths * (1 - tf.cast(forced, tf.float32)), tf.minimum(lengths, _LEAST_TOKENS))
    return totals, is_short, -totals / own_lengths


def _after(prefixes: tf.Tensor, texts: tf.Tensor) -> tf.Tensor:
    return after_bytes(texts, tf.zeros_like(texts, tf.int32) + tf.strings.length(prefixes))


def _letters(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(lower(texts), r"\PL+", "")


def _judge(
    state: Verification, candidates: _Candidates, scores: PairScores, prefixes: tf.Tensor
) -> tuple[Judged, Verification]:
    """Keep the better of each sentence's translations. It is due again while that may be invented."""
    found = candidates.translations
    is_repeated = tf.equal(found.texts, state.best.translations.texts[:, :1])
    evidence, own_verdicts = _weigh(candidates, scores, state.rounds > 0, is_repeated)
    is_free = tf.equal(state.rounds, _FREE_ROUND) & (own_verdicts[:, 0] < Verdict.INVENTED.value)
    free = tf.where(is_free, found.texts[:, 0], state.free)
    verdicts = tf.where(candidates.has_prefix, own_verdicts, Verdict.UNUSABLE.value)
    is_costly = (evidence.cost > _SYNONYM_COST) | (candidates.own_costs > _SYNONYM_COST_OF_ENDING)
    is_strained = candidates.is_rescored & candidates.is_short & is_costly
    of_best = tf.nest.map_structure(lambda field: field[:, 0], (evidence, verdicts, is_strained))
    new = Judged(_without_invented(found, verdicts), *of_best)
    old, is_same = state.best, is_repeated[:, 0]
    old_verdicts, new_verdicts = tf.cond(
        tf.reduce_any((prefixes != "") & (free != "")),
        lambda: (_held_against(free, prefixes, old, False), _held_against(free, prefixes, new, ~is_same)),
        lambda: (old.verdicts, new.verdicts),
    )
    old, new = old._replace(verdicts=old_verdicts), new._replace(verdicts=new_verdicts)

    is_sound = new.verdicts < Verdict.INVENTED.value
    is_better = (new.evidence.gain > old.evidence.gain + _BETTER_GAIN) & ~is_same
    is_better |= old.verdicts >= Verdict.INVENTED.value
    is_taken = state.is_due & (tf.equal(state.rounds, 0) | (is_sound & is_better))
    best = old.replaced(is_taken, new)
    # A doubt is settled once a sound retry gives the same translation, or none that is better. Nor is it
    # worth another lead-in if the model has dropped this one.
    is_settled = is_sound & (is_same | ~is_taken)
    is_settled |= ~candidates.has_lead_in[:, 0] & tf.equal(best.verdicts, Verdict.DOUBTFUL.value)
    is_open = (best.verdicts > Verdict.FAITHFUL.value) & ~is_settled
    is_open |= best.is_strained & (state.rounds < _FREE_ROUND)
    is_due = state.is_due & is_open & (state.rounds + 1 < len(LEAD_INS))
    return new, Verification(state.rounds + 1, is_due, best, free)


def _weigh(
    candidates: _Candidates, scores: PairScores, is_retry: tf.Tensor, is_repeated: tf.Tensor
) -> tuple[Evidence, tf.Tensor]:
    """The evidence and the `Verdict` of each candidate, given the scores of the pairs that it asked for."""
    is_scored = tf.stack([candidates.is_suspect, candidates.is_rescored])

    def in_place(values: tf.Tensor, default: float) -> tf.Tensor:
        return tf.reshape(spread(values, tf.reshape(is_scored, (-1,)), default), tf.shape(is_scored))

    without_source, with_source = tf.unstack(in_place(scores.log_probability, 0.0), 2)
    with_source = tf.where(candidates.is_rescored, with_source, candidates.log_probabilities)
    counts = in_place(tf.cast(scores.token_count, tf.float32), 1.0)[0]
    evidence = Evidence(-with_source / counts, -without_source / counts)
    verdicts = verdicts_on(evidence, candidates.is_short, is_retry, candidates.is_rescored & ~is_repeated)
    verdicts = tf.where(candidates.is_suspect, verdicts, Verdict.FAITHFUL.value)
    return evidence, tf.where(candidates.is_usable, verdicts, Verdict.UNUSABLE.value)


def verdicts_on(
    evidence: Evidence, is_short: tf.Tensor, is_retry: tf.Tensor, is_new_ending: tf.Tensor
) -> tf.Tensor:
    """A short first translation is rejected readily, since a retry can still confirm it.

    A retry that gains little is rejected even if it is not fluent, as a lead-in may only confuse a model.
    A prefix that does not suit the source, such as an article of another gender, makes the model look for
    another subject under any lead-in. So a short retry that gives a prefix a new ending must gain the share,
    and a doubtful first ending must gain as much as it costs.
    """
    gains_little, (_, least_share) = evidence.gain < _LEAST_GAIN, _INVENTED
    is_invented = tf.where(
        is_retry,
        evidence.is_weak(np.inf, least_share) & (gains_little | (is_short & is_new_ending)),
        evidence.is_weak(*_INVENTED) & (is_short | gains_little),
    )
    is_doubtful = is_short & evidence.is_weak(*_DOUBTFUL)
    is_invented |= is_doubtful & is_new_ending & (evidence.gain < evidence.cost)
    return tf.where(is_invented, Verdict.INVENTED.value, tf.cast(is_doubtful, tf.int32))


def _without_invented(found: Translations, verdicts: tf.Tensor) -> Translations:
    """Drop the invented entries after the first from each n-best list."""
    is_dropped = (verdicts >= Verdict.INVENTED.value) & (tf.range(tf.shape(verdicts)[1]) > 0)
    scores, order = tf.math.top_k(tf.where(is_dropped, IMPOSSIBLE, found.scores), tf.shape(verdicts)[1])
    texts = tf.where(is_dropped, found.texts[:, :1], found.texts)
    return found._replace(texts=tf.gather(texts, order, batch_dims=1), scores=scores)


def _held_against(free: tf.Tensor, prefixes: tf.Tensor, forced: Judged, is_new: tf.Tensor) -> tf.Tensor:
    """The verdicts on translations that follow a prefix, by the `free` ones where those are known.

    Any sentence gains from its source after a beginning that is unlikely, so the usual gain proves little.
    A retry whose ending `is_new` shows that the model is in doubt, and must gain more to change the subject.
    """
    words = compare_words(prefixes, forced.translations.texts[:, 0], free)
    is_unproven = is_new & forced.evidence.is_weak(np.inf, _SYNONYM_SHARE)
    is_invented = words.lacks_subject & (is_unproven | (words.goes_on_anew & forced.is_strained))
    verdicts = tf.where(is_invented, Verdict.INVENTED.value, forced.verdicts)
    verdicts = tf.where(words.agrees, Verdict.FAITHFUL.value, verdicts)
    applies = (prefixes != "") & (free != "") & (forced.verdicts < Verdict.UNUSABLE.value)
    return tf.where(applies, verdicts, forced.verdicts)


class Comparison(NamedTuple):
    """The examples are for the free translation "Die Tür war laut." and the prefix "Nur das"."""

    agrees: tf.Tensor  # It has all the words but the article, and adds none: "Nur das Tür war laut."
    lacks_subject: tf.Tensor  # "Nur das war laut."
    goes_on_anew: tf.Tensor  # Its first word after the prefix is new: "Nur das Zimmer war laut."


def compare_words(prefixes: tf.Tensor, forced: tf.Tensor, free: tf.Tensor) -> Comparison:
    """Compare each translation that was `forced` after a prefix with the `free` one.

    A short first word of the free one is taken for an article, and the next for the subject.
    """
    own = _stems(tf.strings.regex_replace(_after(tf.strings.strip(prefixes), forced), r"^[\pL\pM]+", ""))
    needed = _stems(tf.strings.regex_replace(free, r"^\pP*\pL{1,3}[ '’]", ""))
    stems, known = tf.stack([needed, own]), _stems(tf.stack([forced, free]))
    firsts = tf.strings.regex_replace(stems, f"{CUT}.*", "")
    has_all, has_first = tf.unstack(_are_among(tf.stack([stems, firsts]), tf.stack([known, known])), 2)
    return Comparison(tf.reduce_all(has_all, 0), ~has_first[0], ~has_first[1])


def _stems(texts: tf.Tensor) -> tf.Tensor:
    """The numbers, and the `_STEM` of each word that has one, as the rest may be inflected.

    "Die 15 Türen, ja, schwer." -> "die", "15", "tur" and "schwe", each before a `CUT`
    """
    plain = tf.strings.regex_replace(tensorflow_text.normalize_utf8(lower(texts), "NFD"), r"\pM", "")
    return rewrite(plain, ((rf"({_STEM})\pL*|(\d+)|.", rf"\1\2{CUT}"), (f"^{CUT}+|({CUT})+", r"\1")))


def _are_among(stems: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """For each entry of `stems`, whether the same entry of `others` has them all."""
    count = tf.size(stems)
    words, owners = split(tf.reshape(tf.stack([stems, others]), (-1,)))
    is_known = any_equal(owners >= count, words, owners % count)
    return tf.reshape(~any_in(~is_known, owners % count, count), tf.shape(stems))


def _only(texts: tf.Tensor, found: Translations) -> Translations:
    """N-best lists in which `texts` take the place of the best entries, and the others are dropped."""
    is_best = tf.equal(tf.range(tf.shape(found.scores)[1]), 0)
    return found._replace(
        texts=tf.broadcast_to(texts[:, None], tf.shape(found.texts)),
        scores=tf.where(is_best, found.scores, IMPOSSIBLE),
        truncated=tf.zeros_like(found.truncated),
    )


def _or_sources(sentences: PlainSentences, best: Judged) -> Translations:
    """Give the source in place of an invented translation. It follows a prefix as a new word."""
    prefixes, (_, bodies) = sentences.prefixes, take_language_tags(sentences.lines)
    found = best.translations._replace(texts=_after(prefixes.texts[:, None], best.translations.texts))
    is_left = tf.equal(best.verdicts, Verdict.INVENTED.value)
    sources = tf.where(contains(prefixes.texts, "[^ ]$"), " ", "") + bodies
    found = found.replaced(is_left, _only(sources, found))
    return found._replace(texts=prefixes.written[:, None] + found.texts, untranslated=is_left)


def invented_sentences(
    sources: Sequence[str],
    translations: Sequence[str],
    model: TextModel,
    options: SearchOptions,
    runner: Runner,
) -> list[list[str]]:
    """For each pair, whoever translated it, the sentences of the translation that seem to be invented."""

    def cost(sources: tf.Tensor, targets: tf.Tensor, counts: tf.Tensor | None = None) -> tf.Tensor:
        scores = score_pairs(model, sources, targets, RowOptions.shared(options, tf.size(sources)), runner)
        return -scores.log_probability / tf.cast(scores.token_count if counts is None else counts, tf.float32)

    rows, lines, targets = _sentence_pairs(sources, translations, options)
    tags, bodies = take_language_tags(lines)
    counts = model.encode(targets, options.max_source_tokens, target=True)[0].lengths + 1
    without_source = cost(tags, targets)
    # A model may find a right translation unlikely only because it would invent another. So a suspect is
    # cleared if its source accounts for it after any lead-in.
    for lead_in in LEAD_INS:
        evidence = Evidence(cost(tags + lead_in + bodies, lead_in + targets, counts), without_source)
        is_slight = evidence.gain * tf.cast(counts, tf.float32) < _FREE_TOTAL_GAIN
        # A model cannot judge text that it finds less likely than tokens drawn at random.
        is_familiar = without_source < np.log(len(model.tokenizer.pieces))
        is_unrelated = is_familiar & (evidence.gain < _UNRELATED_GAIN)
        suspects = indices_of((evidence.is_weak(*_INVENTED) & is_slight) | is_unrelated)
        rows, tags, bodies, targets, counts, without_source = (
            tf.gather(column, suspects) for column in (rows, tags, bodies, targets, counts, without_source)
        )
    invented: list[list[str]] = [[] for _ in sources]
    for row, target in zip(rows.numpy(), targets.numpy(), strict=True):
        invented[row].append(target.decode())
    return invented


def _sentence_pairs(
    sources: Sequence[str], translations: Sequence[str], options: SearchOptions
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The row, the source and the translation of each sentence that has words, without protected spans.

    Texts are paired line by line, and lines sentence by sentence, wherever their numbers are equal.
    """
    line_pairs = []
    for row, pair in enumerate(zip(sources, translations, strict=True)):
        left, right = (text.split("\n") for text in pair)
        line_pairs += [
            (row, *each) for each in (zip(left, right, strict=True) if len(left) == len(right) else [pair])
        ]
    owners, sources, translations = zip(*line_pairs, strict=True)
    wholes = [
        one_line(take_out_spans(as_strings(texts), options.protected_patterns).texts)
        for texts in (sources, translations)
    ]
    parts = [split_sentences(lines) for lines in wholes]
    is_aligned = np.equal(*(np.bincount(rows, minlength=len(sources)) for _, rows in parts))
    lines, targets = (
        tf.concat([sentences[is_aligned[rows]], whole[~is_aligned]], 0)
        for whole, (sentences, rows) in zip(wholes, parts, strict=True)
    )
    rows = parts[0][1].numpy()
    rows = tf.gather(owners, np.concatenate([rows[is_aligned[rows]], np.flatnonzero(~is_aligned)]))
    has_words = (
        ~is_blank(lines) & contains(targets, r"\pL") & tf.not_equal(_letters(lines), _letters(targets))
    )
    return rows[has_words], lines[has_words], targets[has_words]
