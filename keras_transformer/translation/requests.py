"""The options that a row of a request brings with it, as JSON. A bad one fails only its own row."""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.options.base import Option, between
from keras_transformer.options.search import (
    MAX_BANNED_CHARACTERS,
    MAX_BANNED_WORDS,
    NEEDS_TEMPERATURE,
    SearchOptions,
    SentenceOptions,
)
from keras_transformer.protection.glossary import MAX_ROW_TERM_BYTES, MAX_ROW_TERM_WORDS, RowTerms
from keras_transformer.text import json_objects
from keras_transformer.text.json_objects import Members, read_objects, strings_in, unquoted
from keras_transformer.text.markers import any_in, join, look_up, matches, select
from keras_transformer.text.sentences import is_blank, one_line
from keras_transformer.text.tokenizer import valid_utf8
from keras_transformer.translation.row_options import NUMBERS, UNSET, RowOptions

MAX_BYTES = 32_768
_NUMERIC = [SentenceOptions.declared()[name] for name in NUMBERS if name in SentenceOptions.declared()]
_NAMES = [*(option.name for option in _NUMERIC), "banned_words", "prefix", "glossary"]
# More of these means more work, so the export's own value is the most that a row may ask for.
_CAPPED = ("beam_size", "max_extra_tokens", "max_source_tokens", "max_output_tokens")


class Requests(NamedTuple):
    options: RowOptions
    terms: RowTerms
    errors: tf.Tensor  # (rows,): empty, or a message that holds none of the row's own text.


def read_requests(texts: tf.Tensor, exported: SearchOptions) -> Requests:
    """A row gets the export's options where it gives none or null, and all of them if it has an error."""
    count = tf.size(texts)
    is_long = tf.strings.length(texts) > MAX_BYTES
    members, is_valid = read_objects(valid_utf8(tf.where(is_long, "", texts)))
    places = look_up(_NAMES, members.names)
    given = _by_name(members, places, count)
    uses = tf.math.unsorted_segment_sum(tf.one_hot(places, len(_NAMES)), members.owners, count)

    numbers, number_faults = _read_numbers(given[:, : len(_NUMERIC)], exported)
    words, words_are_bad = _read_words(given[:, -3])
    prefix_is_bad = ~matches(given[:, -2], f"(?:{json_objects.STRING})?")
    terms, terms_are_bad = _read_terms(given[:, -1])
    options = RowOptions.shared(exported, count)
    options = RowOptions(
        tf.concat([numbers, options.numbers[:, len(_NUMERIC) :]], 1),
        tf.where(tf.equal(given[:, -3], ""), options.banned_words, words),
        unquoted(tf.where(prefix_is_bad, "", given[:, -2])),
    )
    is_narrowed = (options.number("top_k") > 0) | (options.number("top_p", tf.float32) > 0)
    has_terms = any_in(tf.ones_like(terms.rows, tf.bool), terms.rows, count)

    faults = {
        f"`options` may have at most {MAX_BYTES:,} bytes.": is_long,
        "`options` must be empty, or a JSON object as a string.": ~is_valid,
        f"`options` has an unknown name. The names are {', '.join(_NAMES)}.": any_in(
            places >= len(_NAMES), members.owners, count
        ),
        "`options` has a name twice.": tf.reduce_any(uses > 1, 1),
        **number_faults,
        f"`banned_words` must be {SentenceOptions.declared()['banned_words'].allowed.words}.": words_are_bad,  # type: ignore[union-attr]
        "`prefix` must be a string.": prefix_is_bad,
        f"`glossary` must be an object of terms of 1 to {MAX_ROW_TERM_WORDS} words, "
        f"with translations of 1 to {MAX_ROW_TERM_BYTES} bytes.": terms_are_bad,
        "`glossary` needs an export with `protect`.": has_terms & (not exported.protect),
        NEEDS_TEMPERATURE: is_narrowed & tf.equal(options.number("temperature", tf.float32), 0),
    }
    errors = functools.reduce(
        lambda later, message: tf.where(faults[message], message, later),
        reversed(faults),
        tf.fill((count,), ""),
    )
    is_good = tf.equal(errors, "")
    seeds = tf.random.uniform((count,), 0, 2**32, tf.int64)
    options = options.changed(
        "seed", tf.where((asked := options.number("seed", tf.int64, -1)) < 0, seeds, asked)
    )
    masks = (is_good[:, None], is_good, is_good)
    options = RowOptions(*map(tf.where, masks, options, RowOptions.shared(exported, count)))
    terms = RowTerms(*(select(field, tf.gather(is_good, terms.rows)) for field in terms))
    return Requests(options, terms, errors)


def _by_name(members: Members, places: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """`(rows, names)` values as JSON, which are empty where none is given."""
    entries = tf.stack([members.owners, places], 1)
    numbered = tf.range(tf.size(places)) + 1
    chosen = tf.tensor_scatter_nd_max(tf.zeros((count, len(_NAMES) + 1), tf.int32), entries, numbered)
    values = tf.where(tf.equal(members.values, "null"), "", members.values)
    return tf.reshape(tf.gather(tf.concat([[""], values], 0), chosen[:, :-1]), (-1, len(_NAMES)))


def _read_numbers(given: tf.Tensor, exported: SearchOptions) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
    is_number = matches(given, json_objects.NUMBER)
    values = tf.strings.to_number(tf.where(is_number, given, "0"), tf.float64)
    values += tf.cast(tf.equal(given, "true"), tf.float64)
    is_flag, is_real = ([option.kind is kind for option in _NUMERIC] for kind in (bool, float))
    is_of_kind = tf.where(is_flag, matches(given, "true|false"), is_number)
    is_of_kind &= tf.equal(values, tf.floor(values)) | is_real
    least, most = np.array([_bounds(option, exported) for option in _NUMERIC], np.float64).T
    is_given, is_allowed = tf.not_equal(given, ""), is_of_kind & (values >= least) & (values <= most)

    defaults = [getattr(exported, option.name) for option in _NUMERIC]
    numbers = tf.where(is_given, values, np.array([UNSET if x is None else x for x in defaults], np.float64))
    faults = tf.unstack(is_given & ~is_allowed, len(_NUMERIC), 1)
    messages = (_message(option, exported) for option in _NUMERIC)
    return numbers, dict(zip(messages, faults, strict=True))


def _bounds(option: Option, exported: SearchOptions) -> tuple[float, float]:
    least, most = option.bounds or (0, 1)
    cap = getattr(exported, option.name) if option.name in _CAPPED else None
    return least, most if cap is None else cap


def _message(option: Option, exported: SearchOptions) -> str:
    if option.kind is bool:
        return f"`{option.name}` must be true or false."
    kind = "an integer" if option.kind is int else "a number"
    scope = " in this export" if option.name in _CAPPED else ""
    return f"`{option.name}` must be {kind} {between(*_bounds(option, exported)).words}{scope}."


def _read_words(given: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    count, is_list = tf.size(given), matches(given, f"(?:{json_objects.LIST})?")
    words, rows = strings_in(tf.where(is_list, given, ""))
    words = tf.strings.regex_replace(one_line(words), r"\pZ+", " ")
    is_bad = is_blank(words) | (tf.strings.length(words, "UTF8_CHAR") > MAX_BANNED_CHARACTERS)
    are_many = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count) > MAX_BANNED_WORDS
    lines = tf.strings.strip(join(words + "\n", rows, count))
    return lines, ~is_list | are_many | any_in(is_bad, rows, count)


def _read_terms(given: tf.Tensor) -> tuple[RowTerms, tf.Tensor]:
    is_table = matches(given, f"(?:{json_objects.TABLE})?")
    strings, rows = strings_in(tf.where(is_table, given, ""))
    terms = RowTerms(strings[::2], strings[1::2], rows[::2])
    return terms, ~is_table | any_in(terms.are_unusable(), terms.rows, tf.size(given))
