"""Cutting skeletons into sentences, and setting aside the layout around each."""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.options.search import TextOptions
from keras_transformer.text.markers import (
    ANY_SPAN,
    BLOCK,
    CLOSE,
    CUT,
    MARK,
    MARKERS,
    OPEN,
    WRAP,
    contains,
    previous,
    rewrite,
    split,
)
from keras_transformer.text.sentences import GERMAN_MONTHS, INVISIBLE, LINE_BREAKS, cut_sentences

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
