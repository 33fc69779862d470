"""Reading flat JSON objects with graph ops, none of which any text can make fail.

A value is a number, a string, true, false, null, a list of strings or an object of strings.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.text.markers import ANY_MARKER, CUT, join, look_up, matches, rewrite, select, split

STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
NUMBER = r"-?(?:0|[1-9]\d{0,11})(?:\.\d{1,20})?(?:[eE][-+]?0?\d)?"


def _series(item: str) -> str:
    return rf"\s*(?:{item}\s*(?:,\s*{item}\s*)*)?"


LIST = rf"\[{_series(STRING)}\]"
_PAIR = rf"{STRING}\s*:\s*{STRING}"
TABLE = rf"\{{{_series(_PAIR)}\}}"
_VALUE = rf"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null|{STRING}|{LIST}|{TABLE}"
_MEMBER = rf"({STRING})\s*:\s*({_VALUE})"
_SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


class Members(NamedTuple):
    names: tf.Tensor
    values: tf.Tensor  # Still as JSON.
    owners: tf.Tensor


def read_objects(texts: tf.Tensor) -> tuple[Members, tf.Tensor]:
    """The members of `(batch,)` objects in UTF-8, and whether each is well formed. A blank text is `{}`."""
    texts = tf.strings.regex_replace(texts, ANY_MARKER, " ")
    is_valid = matches(texts, rf"\s*(?:\{{{_series(_MEMBER)}\}}\s*)?")
    parts, owners = _found(tf.where(is_valid, texts, ""), _MEMBER, 2)
    return Members(unquoted(parts[:, 0]), parts[:, 1], owners), is_valid


def strings_in(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The strings of lists or objects, in order, and the index of the value that has each."""
    parts, owners = _found(values, f"({STRING})", 1)
    return unquoted(parts[:, 0]), owners


def unquoted(strings: tf.Tensor) -> tf.Tensor:
    """The text of JSON strings. It is put together in UTF-16, in which an emoji is two escapes."""
    rules = (('^"|"$', ""), (r"\\(?:u....|.)", rf"{CUT}\0{CUT}"))
    pieces, owners = split(rewrite(strings, rules))
    short = look_up([f"\\{letter}" for letter in _SHORT_ESCAPES], pieces)
    plain = tf.where(short < len(_SHORT_ESCAPES), tf.gather([*_SHORT_ESCAPES.values(), ""], short), pieces)
    is_unit = matches(pieces, r"\\u....")
    digits = tf.strings.lower(tf.where(is_unit, pieces, r"\u0000"))
    hexadecimal = [f"{byte:02x}" for byte in range(256)]
    raw = np.array([bytes([byte]) for byte in range(256)], object)
    high, low = (tf.gather(raw, look_up(hexadecimal, tf.strings.substr(digits, at, 2))) for at in (2, 4))
    units = tf.where(is_unit, high + low, tf.strings.unicode_transcode(plain, "UTF-8", "UTF-16-BE"))
    return tf.strings.unicode_transcode(join(units, owners, tf.size(strings)), "UTF-16-BE", "UTF-8")


def _found(texts: tf.Tensor, pattern: str, groups: int) -> tuple[tf.Tensor, tf.Tensor]:
    """`(matches, groups)` of a pattern that begins with a string, and the index of the text of each."""
    kept = "".join(rf"\{group + 1}{CUT}" for group in range(groups))
    pieces, owners = split(rewrite(texts, [(f'[^"]*{pattern}[^"]*', kept), (f"^[^{CUT}]*$", "")]))
    is_match = tf.not_equal(pieces, "")
    return tf.reshape(select(pieces, is_match), (-1, groups)), select(owners, is_match)[::groups]
