"""Telling translations from other pairs, such as questions with their answers.

Each sign of another task is counted pair by pair, and is believed only if chance could hardly have put it
into so many pairs of a translation. Sharing words is no such sign, since close languages do that too.
"""

import difflib
import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_transformer.formats.languages import language_tag
from keras_transformer.formats.reading import Pair
from keras_transformer.options.corpora import task_of_prefix
from keras_transformer.text.vocabulary import sample_pairs, split_tag

_SAMPLED_PAIRS, _COMPARED_PAIRS, _COMPARED_CHARACTERS = 2000, 200, 150
_FEWEST_PAIRS = 8  # Fewer pairs may lack every sign by chance.
_CHANCE = 0.001
_WORDS_IN_LABEL = 4
_DENSE = re.compile("[\u3040-\u9fff\uac00-\ud7af]")  # Each says about as much as two letters and a half.
_WORD = re.compile(rf"{_DENSE.pattern}|[^\W\d_]+")
# Tags, entities, placeholders and addresses are the same in every language.
_MARKUP = re.compile(r"<[^<>]*>|&\w+;|\{[^{}]*\}|%(?:\(\w+\))?[a-z]|https?://\S+")
_QUESTION_MARK = re.compile("[?？؟]")
_SLACK = 5  # Characters that are added to each length, so that very short texts cannot differ by much.
_MOST_LENGTH_RATIO, _USUAL_SPREAD = 2.0, 1.5

logger = logging.getLogger(__name__)


class Finding(NamedTuple):
    """The task that a corpus shows, or None if it cannot tell. `reason` is given unless it translates."""

    task: str | None
    reason: str = ""


class _Sign(NamedTuple):
    """Something that few pairs of a translation have."""

    reason: str
    in_pairs: Sequence[bool] | np.ndarray
    usual_share: float  # No corpus of translations is expected to have it in more of its pairs than this.
    least_share: float = 0.5

    def is_common(self) -> bool:
        return sum(self.in_pairs) > self.least_share * len(self.in_pairs)

    def chance(self) -> float:
        """The binomial probability of a common sign in at least this many pairs of a translation."""
        size, share = len(self.in_pairs), self.usual_share
        return sum(
            math.exp(math.log(math.comb(size, k)) + k * math.log(share) + (size - k) * math.log1p(-share))
            for k in range(int(sum(self.in_pairs)), size + 1)
        )


def choose_task(pairs: Iterable[Pair], names_languages: bool, expected: str, option: str) -> str:
    """The task of the pairs, or else the `expected` one. It says why, unless they are plainly translations.

    Args:
        option: how the user gives a task, such as "--task {}".
    """
    found, reason = find_task(pairs, names_languages)
    task = found or expected
    effect, other = {
        "text": ("read each input whole, and nothing will be copied into its output", "translation"),
        "translation": ("translate sentence by sentence, with protection and verification", "text"),
    }[task]
    if reason:
        verdict = "do not look like translations" if found else "may or may not be translations"
        logger.log(
            logging.WARNING if task == "text" else logging.INFO,
            f"The pairs {verdict}: {reason}. The model will {effect}. "
            f"If that is wrong, give {option.format(other)}.",
        )
    return task


def find_task(pairs: Iterable[Pair], names_languages: bool = False) -> Finding:
    """What a sample of the pairs shows. If their two languages are known, only the gross signs count."""
    # A pair that is repeated is no further evidence.
    sample = [
        pair for pair in dict.fromkeys(sample_pairs(pairs, _SAMPLED_PAIRS)) if all(map(str.strip, pair))
    ]
    tagged = [split_tag(source) for source, _ in sample]
    names_languages |= any(language_tag(tag.strip("<>")) for tag in {tag for tag, _ in tagged} if tag)
    # An instruction before every source is not part of its text.
    beginnings = {source[: source.index(": ") + 2] if ": " in source else "" for _, source in tagged}
    instruction = beginnings.pop() if len(beginnings) == 1 else ""
    if instruction and task_of_prefix(instruction, ()) == "translation":
        return Finding("translation")
    sample = [(text[len(instruction) :], pair[1]) for (_, text), pair in zip(tagged, sample, strict=True)]
    # Two regions of one language leave many texts as they are, and change the words of others.
    is_restyled = [source != target and _words(source) == _words(target) for source, target in sample]
    # Figures, and names or code that are left as they are, say nothing about the task.
    sample = [(source, target) for source, target in sample if source != target and _words(source)] or sample
    if not sample:
        return Finding(None, "there are none")

    sources, targets = zip(*sample, strict=True)
    words = [list(map(_words, side)) for side in (sources, targets)]
    signs = list(_gross_signs(sources, targets))
    if not names_languages:
        signs += _finer_signs(sources, targets, *words)
        restyling = "the targets are in the language of their sources, and differ only in case or punctuation"
        signs.append(_Sign(restyling, is_restyled, 0.4, 0.8))
    common = [sign for sign in signs if sign.is_common()]
    if reason := next((sign.reason for sign in common if sign.chance() < _CHANCE), None):
        return Finding("text", reason)
    if names_languages:
        return Finding("translation")
    if common or len(sample) < _FEWEST_PAIRS:
        return Finding(None, "they are too few to tell")
    kept = sum((Counter(source) & Counter(target)).total() for source, target in zip(*words, strict=True))
    if kept > 0.6 * sum(map(len, words[1])) or _language_likeness(*words) > 0.85:
        return Finding(None, "both sides have the same words, as close languages or mixed directions also do")
    return Finding("translation")


def _gross_signs(sources: Sequence[str], targets: Sequence[str]) -> Iterator[_Sign]:
    ratios = _sizes(targets) / _sizes(sources)
    yield _Sign("the targets are much shorter than their sources", ratios < 1 / _MOST_LENGTH_RATIO, 0.05)
    yield _Sign("the targets are much longer than their sources", ratios > _MOST_LENGTH_RATIO, 0.05)
    target_of = dict(zip(sources, targets, strict=True))
    labels = [target for target in target_of.values() if len(_words(target)) <= _WORDS_IN_LABEL]
    is_repeat = np.arange(len(target_of)) < len(labels) - len(set(labels))
    yield _Sign("many different sources have the same few labels as targets", is_repeat, 0.15, 0.6)


def _finer_signs(
    sources: Sequence[str],
    targets: Sequence[str],
    source_words: list[list[str]],
    target_words: list[list[str]],
) -> Iterator[_Sign]:
    pairs, sizes = list(zip(sources, targets, strict=True)), np.log([_sizes(sources), _sizes(targets)])
    ratios = sizes[1] - sizes[0]
    # A corpus may have both directions, so a sign must also hold once they are turned the same way.
    directions = _directions(source_words, target_words)
    deviations = (abs(values - np.median(values)) for values in (ratios, ratios * directions))
    is_off = min((values > math.log(_USUAL_SPREAD) for values in deviations), key=np.count_nonzero)
    yield _Sign("the targets' lengths do not follow those of their sources", is_off, 0.2, 0.4)
    lacks_number = [bool(_digits(source) - _digits(target)) for source, target in pairs]
    yield _Sign("most targets lack a number of their source", lacks_number, 0.1)
    # Some languages, such as Greek and Thai, ask without a question mark, so the sides must share words.
    is_answer = [
        bool(_QUESTION_MARK.search(source)) and not _QUESTION_MARK.search(target) for source, target in pairs
    ]
    if not {word for text in source_words for word in text}.isdisjoint(_commonest(target_words)):
        yield _Sign("the sources are questions, but the targets are not", is_answer, 0.1)

    # However loosely a close language follows the wording, a longer source has a longer translation.
    lengths_agree = np.var(ratios) < 0.3 * np.var(sizes, axis=1).sum()
    compared = list(zip(source_words, target_words, strict=True))
    turned = [pair[::step] for pair, step in zip(compared, directions, strict=True)]
    likeness = min(_language_likeness(*zip(*each, strict=True)) for each in (compared, turned))
    if likeness > 0.5 and not lengths_agree:
        differs = [_resemblance(*pair) < 0.55 for pair in compared[:: len(pairs) // _COMPARED_PAIRS + 1]]
        yield _Sign("the targets are in the language of their sources, but say something else", differs, 0.25)


def _sizes(texts: Sequence[str]) -> np.ndarray:
    return np.array([len(text) + 1.5 * len(_DENSE.findall(text)) + _SLACK for text in texts])


def _words(text: str) -> list[str]:
    return _WORD.findall(_MARKUP.sub(" ", text).lower())


def _digits(text: str) -> Counter[int]:
    return Counter(map(int, re.findall(r"\d", text)))


def _commonest(texts: list[list[str]]) -> list[str]:
    return [word for word, _ in Counter(word for text in texts for word in text).most_common(10)]


def _directions(sources: list[list[str]], targets: list[list[str]]) -> list[int]:
    """For each pair 1, or -1 if its spelling fits the other pairs better with its sides exchanged.

    Exchanging those parts the languages of a corpus that has both directions. It cannot part a dialogue.
    """
    spellings = [
        [{f" {word} "[start : start + 3] for word in text for start in range(len(word))} for text in pair]
        for pair in zip(sources, targets, strict=True)
    ]
    leaning: Counter[str] = Counter()  # How many more sources than targets have each group of letters.
    directions = [0] * len(sources)
    for _ in range(3):
        for index, (first, second) in enumerate(spellings):
            own = dict.fromkeys(first - second, 1) | dict.fromkeys(second - first, -1)
            fit = sum(leaning[letters] * side - directions[index] for letters, side in own.items())
            if change := (1 if fit >= 0 else -1) - directions[index]:
                leaning.update({letters: side * change for letters, side in own.items()})
                directions[index] += change
    return directions


def _resemblance(source: list[str], target: list[str]) -> float:
    """The share of their first characters that the two have in common, in the same order."""
    first, second = (" ".join(words)[:_COMPARED_CHARACTERS] for words in (source, target))
    return difflib.SequenceMatcher(None, first, second, autojunk=False).ratio()


def _language_likeness(sources: Sequence[list[str]], targets: Sequence[list[str]]) -> float:
    """Near 1 if both sides are in one language, and near 0 if not, however many pairs there are.

    It is how often a word occurs on the opposite side of another pair, against how often it does on its own.
    """
    sides = [list(map(set, side)) for side in (sources, targets)]
    counts = [Counter(word for text in side for word in text) for side in sides]
    shares = []
    for own, other in ((0, 1), (1, 0)):
        places = [(word, twin) for text, twin in zip(sides[own], sides[other], strict=True) for word in text]
        opposite = sum(counts[other][word] > (word in twin) for word, twin in places)
        shares.append(opposite / (sum(counts[own][word] > 1 for word, _ in places) + 3))
    return min(shares)
