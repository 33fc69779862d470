"""Taking texts apart into layout, sentences and words, and marking the words that need care."""

import html.entities
from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

from keras_transformer.options.search import TextOptions
from keras_transformer.protection.glossary import Glossary
from keras_transformer.protection.spans import COUNT, take_out_spans
from keras_transformer.protection.words import (
    NUMBER,
    SMALL_WORD,
    Kind,
    Spelling,
    Words,
    in_ordinary_case,
    is_in_capitals,
    is_in_title_case,
    split_words,
    without_invisibles,
)
from keras_transformer.text import markers
from keras_transformer.text.markers import (
    ANY_SPAN,
    BLOCK,
    CLOSE,
    CUT,
    MARK,
    MARKERS,
    OPEN,
    WRAP,
    any_in,
    contains,
    fill,
    join,
    look_up,
    matches,
    previous,
    rewrite,
    select,
    split,
    spread,
)
from keras_transformer.text.sentences import (
    GERMAN_MONTHS,
    INVISIBLE,
    LINE_BREAKS,
    cut_sentences,
    take_language_tags,
)

MAX_SPANS = 64  # A sentence is divided after this many, which bounds the work of placing them.

_BLANK = rf"[\pZ\p{{Cc}}{INVISIBLE}]"
_BULLET = r"[-–—*+·•‣⁃◦▪▫■□●○►▸→>]|#{1,6}|>+|\[[ xX]\]"
_NUMBERING = r"\(?(?:\d{1,3}|[A-Za-z]|[ivx]{2,4})\)|(?:\d{1,3}\.)+(?:\d{1,3}\.\d{1,3})?|[a-h]\.|[ivx]{2,4}\."
_LIST_MARKER = rf"(?:(?:{_BULLET}|{_NUMBERING})(?:{CLOSE}*{_BLANK}|{MARK})|[•‣◦▪])"
# A tag that touches the first or the last word stays in the sentence, because that word may move.
_LEAD = rf"^(?:{OPEN}*(?:{_BLANK}|{_LIST_MARKER}|[{BLOCK}{MARK}{CLOSE}]))*"
_LEAD_BEFORE_DATE = rf"^({_BLANK}*)(\d\d?\.){CUT}?( +){CUT}({GERMAN_MONTHS})\b"
_TRAIL = rf"(?:(?:{_BLANK}|[{BLOCK}{MARK}{OPEN}]){CLOSE}*)+$"

_LINE_FEED = r"\p{Zs}*\r?\n[\p{Zs}\t]*"
_RULED = r"\||===|---"  # Of a table, or under a heading.
# Every line feed is first taken for a `WRAP`, and then those that end a paragraph or an item are taken back.
_JOIN_LINES = (
    (f"(?:{_LINE_FEED})+", rf"{WRAP}\0"),
    (f"{WRAP}({_LINE_FEED}(?:{_LINE_FEED}|{_LIST_MARKER}|{_RULED}|{BLOCK}|$))", r"\1"),
    (f"(^|{BLOCK}|{_RULED}|(?m:^)#+ .*){WRAP}", r"\1"),
    (rf"([\p{{Han}}\p{{Hiragana}}\p{{Katakana}}、，。]|\pL-){WRAP}{_LINE_FEED}", r"\1"),
    (WRAP + _LINE_FEED, " "),
)
_LINES = (
    (f"[{LINE_BREAKS}{BLOCK}]+", rf"{CUT}\0{CUT}"),
    (f"(?:[^{MARKERS}]*{ANY_SPAN}){{{MAX_SPANS}}}", rf"\0{CUT}"),
)


class Layout(NamedTuple):
    """Each field has an entry for each sentence. A row is the concatenation of the parts of its sentences."""

    parts: tf.Tensor  # (sentences, 3): what comes before the sentence, the sentence, and what comes after it.
    rows: tf.Tensor
    continues_line: tf.Tensor


def take_apart(skeletons: tf.Tensor, options: TextOptions) -> Layout:
    lines, rows = split(rewrite(skeletons, (*(_JOIN_LINES if options.join_lines else ()), *_LINES)))
    sentences, line_of = (
        cut_sentences(lines) if options.split_sentences else (lines, tf.range(tf.size(lines)))
    )
    marked = tf.strings.regex_replace(sentences, _LEAD, rf"\0{CUT}", replace_global=False)
    marked = tf.strings.regex_replace(marked, _LEAD_BEFORE_DATE, rf"\1{CUT}\2\3\4")
    leads, rests = tf.unstack(tf.reshape(split(marked)[0], (-1, 2)), axis=1)
    marked = tf.where(
        contains(rests, _TRAIL), tf.strings.regex_replace(rests, _TRAIL, rf"{CUT}\0"), rests + CUT
    )
    parts = tf.concat([leads[:, None], tf.reshape(split(marked)[0], (-1, 2))], 1)
    return Layout(parts, tf.gather(rows, line_of), tf.equal(line_of, previous(line_of, -1)))


_KINDS = {markers.SPAN: Kind.SPAN, markers.OPEN: Kind.OPEN, markers.CLOSE: Kind.CLOSE}
_NAMED = html.entities.name2codepoint | {"apos": ord("'")}
_REFERENCES = {f"&{name};": chr(code) for name, code in _NAMED.items()} | {
    reference: chr(code)
    for code in (*range(32, 127), *_NAMED.values())
    for reference in (f"&#{code};", f"&#x{code:x};", f"&#x{code:X};")
}
_LEADING_ZEROS = (("^&#0+", "&#"), ("^&#[xX]0*", "&#x"))


class Style(NamedTuple):
    """How the model's text for each sentence must be written."""

    in_capitals: tf.Tensor
    escapes: tf.Tensor  # (sentences, 3): whether to escape each of `&`, `<` and `>`.


class Prepared(NamedTuple):
    """All fields but `words` have an entry for each sentence. Leads, bodies and trails make up the rows."""

    rows: tf.Tensor
    language_tags: tf.Tensor
    leads: tf.Tensor
    bodies: tf.Tensor
    trails: tf.Tensor
    has_letters: tf.Tensor  # A sentence without any is copied.
    style: Style
    words: Words


def is_ordinary(
    texts: tf.Tensor, spelling: Spelling, options: TextOptions, glossary: Glossary | None
) -> tf.Tensor:
    """A quick test for plain sentences, in which `prepare` would find nothing."""
    letters, others = spelling.letters or "a", spelling.punctuation
    simple = rf"[{letters}][{letters}{others}]*(?: (?:[{letters}{others}]+|\d\d?))*"
    with_small_word = f"[^.!?]*(?:{SMALL_WORD})[^.!?]*"
    is_plain = matches(texts, f"(?:{simple}[.!?] )*{simple}[.!?。]?")
    is_plain &= matches(texts, f"(?:{with_small_word}[.!?]?)+")
    if options.protected_patterns:
        is_plain &= ~contains(texts, "|".join(f"(?:{pattern})" for pattern in options.protected_patterns))
    return is_plain if glossary is None else is_plain & ~glossary.could_match(texts)


def prepare(
    texts: tf.Tensor, spelling: Spelling, options: TextOptions, glossary: Glossary | None
) -> Prepared:
    language_tags, texts = take_language_tags(texts)
    skeletons = take_out_spans(texts, options.protected_patterns)
    parts, rows, continues_line = take_apart(skeletons.texts, options)
    filled, part_of_span = fill(tf.reshape(parts, (-1,)), skeletons.spans)
    leads, bodies, trails = tf.unstack(tf.reshape(filled, (-1, 3)), axis=1)
    count = tf.size(rows)

    words = _read_words(parts[:, 1], select(skeletons.spans, part_of_span % 3 == 1))
    readable = join(words.gaps + tf.where(words.are(Kind.PLAIN), words.readings, ""), words.sentences, count)
    in_capitals = is_in_capitals(readable)
    words = _guard(words, rows, spelling, glossary, in_capitals, is_in_title_case(tf.strings.strip(readable)))
    is_text = words.are(Kind.TERM) | (words.are(Kind.PLAIN) & contains(words.readings, r"\pL"))
    has_letters = any_in(is_text, words.sentences, count)

    # Whether two translated sentences have a space between them depends on the target language.
    is_joint = (leads == " ") | ((leads == "") & ~contains(parts[:, 1], f"^{markers.OPEN}"))
    is_joint &= continues_line & has_letters & previous(has_letters, False)
    # Markup whose author left `&` or `>` bare is not read strictly, so the translation leaves them bare too.
    is_bare = [contains(skeletons.texts, "&"), tf.zeros_like(texts, tf.bool), contains(skeletons.texts, ">")]
    style = Style(in_capitals, tf.gather(skeletons.is_markup[:, None] & ~tf.stack(is_bare, 1), rows))
    leads = tf.where(is_joint, markers.JOINT, leads)
    return Prepared(rows, tf.gather(language_tags, rows), leads, bodies, trails, has_letters, style, words)


def _read_words(skeletons: tf.Tensor, spans: tf.Tensor) -> Words:
    """The words of sentences, with the spans in the places of their markers."""
    words = split_words(without_invisibles(skeletons))
    is_span = matches(words.texts, markers.ANY_SPAN)
    texts = tf.where(is_span, spread(spans, is_span, ""), words.texts)
    characters = tf.gather(
        without_invisibles([*_REFERENCES.values(), markers.MARK]),
        look_up(list(_REFERENCES), rewrite(texts, _LEADING_ZEROS)),
    )
    readings = tf.where(words.texts == markers.ENTITY, characters, words.texts)
    words = words._replace(texts=texts, readings=tensorflow_text.normalize_utf8(readings, "NFC"))
    words = words.turned_into(Kind.MARK, matches(readings, markers.ANY_SPAN))
    for marker, kind in _KINDS.items():
        words = words.turned_into(kind, readings == marker)
    return words


def _guard(
    words: Words,
    rows: tf.Tensor,
    spelling: Spelling,
    glossary: Glossary | None,
    in_capitals: tf.Tensor,
    in_title_case: tf.Tensor,
) -> Words:
    """Find the numbers, the terms and the words that the vocabulary cannot spell."""
    written = words.readings
    words = in_ordinary_case(words, in_capitals, in_title_case, spelling)
    is_early = words.are(Kind.PLAIN) & words.is_early()
    is_number = matches(written, f"X?(?:{NUMBER})") & contains(written, r"\d.*\d.*\d")
    is_unknown = spelling.lacks(tf.where(is_early, words.readings, ""))
    words = words.turned_into(Kind.NUMBER, is_early & is_number).turned_into(Kind.MARK, is_unknown)
    words = words.turned_into(Kind.SPAN, is_unknown & contains(written, r"[\pL\pN\p{Sc}]"))
    # An amount stays with a currency sign that the model cannot see, or the model would invent one.
    is_amount = previous(is_unknown, False) & words.touches(r"\p{Sc}") & matches(written, NUMBER)
    words = words.turned_into(Kind.SPAN, is_amount)

    is_in_term = tf.zeros_like(is_early)
    if glossary is not None:
        marked, is_in_term = glossary.mark_terms(
            words._replace(readings=tf.where(is_early, written, markers.MARK)), rows
        )
        words = marked._replace(readings=words.readings)
    # Neighbouring spans need only one stand-in.
    is_span = words.are(Kind.SPAN) & ~is_in_term
    continues_span = is_span & previous(is_span, False) & ~words.is_first()
    words = words.merged(is_in_term | continues_span)
    texts = tf.where(words.are(Kind.TERM), tf.strings.strip(words.texts), words.texts)
    return words._replace(texts=texts).turned_into(Kind.COUNT, words.are(Kind.SPAN) & matches(texts, COUNT))
