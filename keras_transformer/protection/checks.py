"""Signs that a translation should not be trusted."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.options.search import TextOptions
from keras_transformer.protection.glossary import Glossary
from keras_transformer.protection.icu import ICU_START, in_whole_sentences, without_labels
from keras_transformer.protection.retrying import count_uses
from keras_transformer.protection.spans import POSITIONAL, take_out_spans
from keras_transformer.protection.words import (
    DASH,
    NUMBER,
    SPELT_MINUS,
    WordKind,
    Words,
    lower,
    number_keys,
    split_words,
    without_invisibles,
)
from keras_transformer.text.letters import LOST_MARK
from keras_transformer.text.markers import (
    AMPERSAND,
    ANY_SPAN,
    ENTITY,
    contains,
    matches,
    select,
    spread,
    without_markers,
)
from keras_transformer.text.sentences import LINE_BREAKS
from keras_transformer.text.tokenizer import as_strings

PUT_BACK = "put back: the model lost a span, a number or a term, which was placed by its attention"
LEFT_UNTRANSLATED = "untranslated: a sentence is given as in the source, since no attempt was faithful"

_SYLLABLE_LOOP = re.compile(r"([^\W\d_]{2,8}?)\1{2,}")  # As in "Benenenen", or in a script without spaces.
# Words three times in a row, or five words or more twice.
_WORD_LOOP = re.compile(r" ((?:\S+ ){1,4}?)\1{2,}| ((?:\S+ ){5,20}?)\2")
_POSITIONAL = re.compile(POSITIONAL)
_ICU_START = re.compile(ICU_START)
_WIDE = re.compile("[\u3040-\u9fff\uac00-\ud7af]")  # Each says about as much as three letters.
_DOTTED_DATE = r"\b(\d\d?)\.(\d\d?)\.(\d{4})\b"  # It is three numbers, as one with slashes is.
_OTHER_CLOCK = {hour: hour + 12 for hour in range(1, 12)} | {12: 0, 24: 0}
_LATE_IN_THE_DAY = re.compile(
    "(?i)afternoon|evening|night|nachmittag|abend|nacht|après-midi|soir|nuit|amiaz|seara|noapte|tarde|noche"
)
_MIN_UNTRANSLATED_WORDS = 4
_MIN_SOURCE_SIZE, _MIN_LENGTH_RATIO = 25, 0.4


class _Text(NamedTuple):
    words: list[str]  # The runs of letters, in lower case.
    numbers: dict[str, str]  # As they are written, by their keys.
    negatives: set[str]  # The keys of those that surely have a minus sign.
    dashed: set[str]  # The keys of all those after a dash.
    spans: list[str]
    prose: str  # Without the spans.


def warnings_for(
    sources: Sequence[str], translations: Sequence[str], options: TextOptions, glossary: Glossary
) -> list[list[str]]:
    """The warnings for each pair. Each begins with its kind and a colon."""
    source_texts, source_words = _read(sources, options)
    target_texts, target_words = _read(translations, options)
    warnings = [list(_compare(*pair)) for pair in zip(source_texts, target_texts, strict=True)]
    if options.glossary:
        for row, term in _missed_terms(glossary, source_words, target_words):
            warnings[row].append(f"missed term: the translation lacks {term!r}")
    return warnings


def _compare(source: _Text, target: _Text) -> Iterator[str]:
    yield from _changed_numbers(source, target)
    missing = collections.Counter(source.spans) - collections.Counter(target.spans)
    # A name may have become the first part of a compound, as in ".env-Datei".
    missing -= collections.Counter(span.rpartition("-")[0] for span in target.spans)
    for span in missing:
        yield f"missing span: the translation lacks {span!r}"
    positional = [[span for span in text.spans if _POSITIONAL.fullmatch(span)] for text in (source, target)]
    if not missing and positional[0] != positional[1]:
        yield f"changed placeholders: {' '.join(positional[0])} became {' '.join(positional[1])}"
    if target.prose.count(LOST_MARK) > source.prose.count(LOST_MARK):
        word = next(word for word in target.prose.split() if LOST_MARK in word)
        yield f"lost letter: the model could not write a character in {word!r}"
    if source.prose[:1].isupper() and target.prose[:1].islower() and not (source.spans or target.spans):
        yield "lost capital: the translation begins in lower case, so its first letter may be missing"
    has_branches = any(map(_ICU_START.match, source.spans))  # They repeat each other by design.
    if (loop := _repetition(target)) and not _repetition(source) and not has_branches:
        yield f"repetition: the translation repeats {loop!r}"
    if len(source.words) >= _MIN_UNTRANSLATED_WORDS and source.words == target.words:
        yield "untranslated: the translation has the same words as its source"
    source_size, target_size = (
        len(text.prose) + 2 * len(_WIDE.findall(text.prose)) for text in (source, target)
    )
    is_short = source_size >= _MIN_SOURCE_SIZE and target_size < _MIN_LENGTH_RATIO * source_size
    if source.words and (is_short or not target.words):
        yield f"too short: the translation has {target_size / source_size:.0%} of its source's length"


def _changed_numbers(source: _Text, target: _Text) -> Iterator[str]:
    """A bare "5" may become "17 Uhr". "5 pm" may become "5 Uhr nachmittags", but not just "5 Uhr"."""
    in_source = _meanings(source, r"\d\d?(:\d\d)?")
    in_target = _meanings(
        target, r"\d\d?(\D+\d\d)?" if _LATE_IN_THE_DAY.search(target.prose) else r"24(\D\d\d)?"
    )
    shared = set().union(*in_source.values()) & set().union(*in_target.values())
    lost, invented = ([key for key in side if not side[key] & shared] for side in (in_source, in_target))
    # A short number may be spelt out, so it counts only if another appears.
    if changed := [key for key in lost if _is_long(key) or invented]:
        yield f"changed number: the translation lacks {', '.join(source.numbers[key] for key in changed)}"
    elif added := [key for key in invented if _is_long(key)]:
        yield f"changed number: the source lacks {', '.join(target.numbers[key] for key in added)}"
    elif (unsigned := source.negatives - target.dashed) and not _may_have_sign(source, target):
        yield f"changed number: the translation lacks the minus sign of {source.numbers[min(unsigned)]}"


def _may_have_sign(source: _Text, target: _Text) -> bool:
    """The sign may be a word. A dash that begins the source may also mark a speaker or an item."""
    is_marker = re.match(DASH, source.prose) and re.match(r"\W", target.prose)
    return bool(is_marker or re.search(SPELT_MINUS, target.prose))


def _meanings(text: _Text, open_hour: str) -> dict[str, set[str]]:
    """The keys that each number may stand for. One that matches `open_hour` may be on either clock."""
    meanings = {key: {key} for key in text.numbers}
    for key, written in text.numbers.items():
        hour, separator, minutes = key.partition(";")
        if re.fullmatch(open_hour, written) and hour.isdigit() and int(hour) in _OTHER_CLOCK:
            meanings[key].add(f"{_OTHER_CLOCK[int(hour)]}{separator}{minutes}")
    return meanings


def _is_long(number: str) -> bool:
    return sum(map(str.isdigit, number)) >= 3


def _repetition(text: _Text) -> str | None:
    line = f" {' '.join(text.words)} "
    could_repeat_words = len(set(text.words)) <= len(text.words) - 2
    loop = _SYLLABLE_LOOP.search(line) or (could_repeat_words and _WORD_LOOP.search(line))
    return loop[loop.lastindex or 0].strip() if loop else None


def _missed_terms(glossary: Glossary, sources: Words, targets: Words) -> Iterator[tuple[int, str]]:
    marked, _ = glossary.mark_terms(sources, sources.sentences)
    rows, terms = (select(column, marked.are(WordKind.TERM)) for column in (marked.sentences, marked.texts))
    targets = targets._replace(texts=lower(targets.texts))
    for row, term in dict.fromkeys(zip(rows.numpy().tolist(), terms.numpy().tolist(), strict=True)):
        target = targets.at(tf.where(targets.sentences == row)[:, 0])
        if not count_uses(lower([term]), target)[0]:
            yield row, term.decode()


def _read(texts: Sequence[str], options: TextOptions) -> tuple[list[_Text], Words]:
    messages = in_whole_sentences(without_markers(as_strings(texts)), tf.constant(True))
    skeletons = take_out_spans(messages, options.protected_patterns)
    lines = tf.strings.regex_replace(without_invisibles(skeletons.texts), f"[{LINE_BREAKS}]", " ")
    words = split_words(tf.strings.regex_replace(lines, _DOTTED_DATE, r"\1/\2/\3"))
    is_span = matches(words.texts, ANY_SPAN)
    spans = tf.where(
        matches(words.texts, f"[{AMPERSAND}{ENTITY}]"),
        "",
        spread(without_labels(skeletons.spans), is_span, ""),
    )
    prose = tf.strings.strip(tf.strings.regex_replace(lines, f" ?{ANY_SPAN}", ""))
    letters = tf.strings.regex_replace(lower(prose), r"[^\pL\pM]+", " ")
    read = [
        _Text(runs.decode().split(), {}, set(), set(), [], text.decode())
        for runs, text in zip(letters.numpy(), prose.numpy(), strict=True)
    ]
    is_notable = (spans != "") | contains(words.texts, r"^X?\d")
    after_signs = words.follow_minus(), words.touches(DASH)
    signs = tf.stack([flags | words.follow_with_currency(flags) for flags in after_signs], 1)
    signs &= matches(words.texts, NUMBER)[:, None]
    columns = [select(each, is_notable) for each in (words.texts, words.sentences, spans, signs)]
    columns.append(number_keys(columns[0]))
    rows = zip(*(each.numpy().tolist() for each in columns), strict=True)
    for word, row, span, (is_negative, is_dashed), key in rows:
        if span:
            read[row].spans.append(span.decode())
        else:
            read[row].numbers[key.decode()] = word.decode()
            if is_negative:
                read[row].negatives.add(key.decode())
            if is_dashed:
                read[row].dashed.add(key.decode())
    return read, words
