"""Restoring the letters for which a model writes its unknown token, as graph ops.

T5's vocabulary lacks "Ä", so it writes "<unk>nderung". The token stands exactly where the letter belongs, and
the neighbouring letters, its *context*, tell which one that is.
"""

import collections
import importlib.resources
import json
import re

import tensorflow as tf
import tensorflow_text

from keras_transformer.formats.languages import is_same_language
from keras_transformer.text.markers import (
    CUT,
    contains,
    following,
    join,
    look_up,
    matches,
    previous,
    rewrite,
    split,
)
from keras_transformer.text.pieces import LOST
from keras_transformer.text.tokenizer import Tokenizer

LOST_MARK = "\ufffd"  # The reader sees this replacement character where the letter could not be restored.

# A context is the letter before a lost one, "_", and the five after it, with dots beyond the ends of the
# word. "cœur" has the context "c_ur...", and "Änderung" has "._nderu". A short one has three letters after.
LONG_CONTEXT, SHORT_CONTEXT = 7, 5
_TO_CONTEXT = (
    (rf"(?s).*?(\pL?){LOST}(\pL{{0,5}}).*", r".\1_\2....."),
    (r"^.?(._.{5}).*", r"\1"),
)
_NO_NEIGHBOURS = "._..."
_BEFORE_SENTENCE = r'[^\pL\pN]*|.*(?:[.!?:«„]|\s["“])\s*'
_SPECIAL_PIECE = re.compile("<.+>")
TABLE_FILE = "letters.json"  # `benchmarks/lost_letters.py` learns it.


def loses_letters(tokenizer: Tokenizer) -> bool:
    """Whether a model may write the unknown token, and cannot spell in bytes instead."""
    is_written = tokenizer.unknown_id not in tokenizer.banned_ids and "<0x80>" not in tokenizer.pieces
    return is_written and not tokenizer.is_from_keras  # There it stands for a whole word.


def known_characters(tokenizer: Tokenizer) -> set[str]:
    return set("".join(piece for piece in tokenizer.pieces if not _SPECIAL_PIECE.fullmatch(piece)))


class LetterRestorer:
    """Puts letters in the places of a model's unknown tokens, which its vocabulary spells as `LOST`.

    Args:
        spellings: the bytes of each token. The attribute of that name has `LOST` for the unknown one.
    """

    def __init__(self, tokenizer: Tokenizer, spellings: tf.Tensor) -> None:
        # Until fine-tuning has taught it an added character, a model still writes the unknown token for it.
        known = known_characters(tokenizer) - set(tokenizer.added_characters)
        self._lacking = rf"[^\s\pZ{LOST}{re.escape(''.join(sorted(known)))}]+"
        table = {context: letter for context, letter in _table_for(tokenizer).items() if letter not in known}
        with tf.init_scope():
            self.spellings = tf.tensor_scatter_nd_update(spellings, [[tokenizer.unknown_id]], [LOST])
            self._contexts = tf.constant(list(table), tf.string)
            self._letters = tf.constant([*table.values(), LOST_MARK])

    def restore(self, sources: tf.Tensor, translations: tf.Tensor) -> tf.Tensor:
        """Replace each `LOST` in `(sentences, n)` translations. In this example it is shown as "?":

        "Doctors from Århus", "?rzte aus ?rhus, ?qx" -> "Ärzte aus Århus, �qx"

        What the source has in the same context comes first, and then the table. A glossary needs no step of
        its own: when a translation misspells a term, protection puts that term into the source for a retry.
        """
        has_lost = tf.reduce_any(contains(translations, LOST))
        return tf.cond(has_lost, lambda: self._restored(sources, translations), lambda: translations)

    def _restored(self, sources: tf.Tensor, translations: tf.Tensor) -> tf.Tensor:
        texts = tf.concat([tensorflow_text.normalize_utf8(sources, "NFKC")[:, None], translations], 1)
        shape, flat = tf.shape(texts), tf.reshape(texts, (-1,))
        # One unknown token stands for a whole run of characters, so each run becomes one piece.
        pieces, owners = split(rewrite(flat, [(f"({LOST})+|({self._lacking})", rf"{CUT}\1\2{CUT}")]))
        before = previous(pieces, "")
        long = rewrite(tf.strings.join([before, following(pieces, "")], LOST), _TO_CONTEXT)
        short = tf.strings.substr(long, 0, SHORT_CONTEXT, "UTF8_CHAR")

        guesses = self._from_table(long, short, matches(before, _BEFORE_SENTENCE))
        letters = self._from_source(pieces, tf.strings.as_string(owners // shape[1]) + short, guesses)
        restored = join(tf.where(tf.equal(pieces, LOST), letters, pieces), owners, tf.size(flat))
        return tf.reshape(restored, shape)[:, 1:]

    def _from_table(self, long: tf.Tensor, short: tf.Tensor, begins_sentence: tf.Tensor) -> tf.Tensor:
        # The table lists long contexts first, so they overrule short ones.
        entries = tf.minimum(look_up(self._contexts, long), look_up(self._contexts, short))
        letters = tf.gather(self._letters, entries)
        # A letter that is a word, as the French "À" is, could as well be any symbol inside a sentence.
        inside = tf.where(tf.equal(short, _NO_NEIGHBOURS), LOST_MARK, letters)
        return tf.where(begins_sentence, tf.strings.upper(letters, "utf-8"), inside)

    def _from_source(self, pieces: tf.Tensor, keys: tf.Tensor, defaults: tf.Tensor) -> tf.Tensor:
        """For each piece, the characters that are written out under the same key, if there is no doubt."""
        (distinct, ids), groups, count = tf.unique(pieces), tf.unique(keys).idx, tf.size(pieces)
        is_written = matches(pieces, self._lacking)
        lowest = tf.math.unsorted_segment_min(tf.where(is_written, ids, count), groups, count)
        highest = tf.math.unsorted_segment_max(tf.where(is_written, ids, 0), groups, count)
        lowest, highest = tf.gather(lowest, groups), tf.gather(highest, groups)
        return tf.where(tf.equal(lowest, highest), tf.gather(distinct, highest), defaults)


def _table_for(tokenizer: Tokenizer) -> dict[str, str]:
    """The letter for each context, in the target language of the task prefix. Long contexts come first.

    If that language is not known, the tables of all languages are used within words, unless they disagree.
    """
    stored = importlib.resources.files(__package__).joinpath(TABLE_FILE).read_text("utf-8")
    prefix = (tokenizer.prefix or "").strip()
    targets = [target for _, target, listed in tokenizer.task_prefixes if listed.strip() == prefix]
    candidates = collections.defaultdict(set)
    for language, table in json.loads(stored)["languages"].items():
        if not targets or is_same_language(targets[0], language):
            for letter, contexts in table.items():
                for context in contexts.split():
                    candidates[context].add(letter)
    if not targets:
        candidates.pop(_NO_NEIGHBOURS)
    ordered = sorted(candidates.items(), key=lambda entry: -len(entry[0]))
    return {context: letters.pop() for context, letters in ordered if len(letters) == 1}
