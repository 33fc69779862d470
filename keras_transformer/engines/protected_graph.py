"""Translating real text: the model gets plain sentences, and all else is put back around its output."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_transformer.engines.restorer import Restorer
from keras_transformer.engines.row_options import RowOptions
from keras_transformer.engines.text_graph import Translations
from keras_transformer.options.search import TextOptions
from keras_transformer.protection.glossary import Glossary
from keras_transformer.protection.preparing import Prepared, Style, is_ordinary, prepare
from keras_transformer.protection.restoring import styled
from keras_transformer.protection.stand_ins import GUARDED, ROUNDS, Form, Shown, free_numbers, show
from keras_transformer.protection.words import Kind, Spelling
from keras_transformer.tensors import IMPOSSIBLE, for_each, growing_shape
from keras_transformer.text.markers import any_in, indices_of, join, matches, previous, rewrite, select
from keras_transformer.text.sentences import join_sentences

# From sentences, their options, the number of hypotheses and the row of each sentence, to translations.
Search = Callable[[tf.Tensor, RowOptions, int, tf.Tensor], Translations]

_PLAIN_PREFIX = r"[\pL\pM ,;:'’„“”-]*[.!?]?"
_TIDY = (("  +", " "), (r" ([.,;:!?)])( |$)", r"\1\2"))  # For the spaces that a word leaves behind.


class _Attempt(NamedTuple):
    failures: tf.Tensor  # For each word: how often a translation had lost it before the latest one.
    is_lost: tf.Tensor  # For each word: the latest translation lacks it, or has it too often.
    best: Translations  # Of each sentence.


class ProtectedGraph:
    """Python runs this op by op around a search of its choice, and an export is a trace of it."""

    def __init__(
        self,
        search: Search,
        restorer: Restorer,
        spelling: Spelling,
        options: TextOptions,
        glossary: Glossary | None,
    ) -> None:
        self._search, self._restorer = search, restorer
        self._spelling, self._options, self._glossary = spelling, options, glossary

    def is_ordinary(self, texts: tf.Tensor) -> tf.Tensor:
        """Which texts can go to the model as they are."""
        return is_ordinary(texts, self._spelling, self._options, self._glossary)

    def translate(self, texts: tf.Tensor, rows: RowOptions, n: int = 1) -> tuple[Translations, tf.Tensor]:
        """The `n` best translations of valid UTF-8, and `(batch,)`: whether the best had a word put back.

        A translation that must begin with a prefix is tried in up to three ways: without it, as it may
        begin so anyway; with it, if it is only plain words; and with the text as it is, which cannot fail.
        """
        is_ordinary, has_plain_prefix = self.is_ordinary(texts), matches(rows.prefixes, _PLAIN_PREFIX)
        prefixes = rows.prefixes[:, None] + tf.fill((n,), "")
        lengths = tf.strings.length(prefixes)

        def one_try(number: tf.Tensor, is_due: tf.Tensor, last: tuple) -> tuple:
            is_plain = is_ordinary | (number > 1) | ((number > 0) & ~has_plain_prefix)
            forced = tf.where(is_due & (is_plain | (number > 0)), rows.prefixes, "")
            new = self._translate(tf.where(is_due, texts, ""), rows._replace(prefixes=forced), is_plain, n)
            due = indices_of(is_due)
            last = tf.nest.map_structure(
                lambda old, new: tf.tensor_scatter_nd_update(old, due[:, None], tf.gather(new, due)),
                last,
                new,
            )
            begins_so = tf.equal(tf.strings.substr(new[0].texts, tf.zeros_like(lengths), lengths), prefixes)
            return number + 1, is_due & ~is_plain & ~tf.reduce_all(begins_so, 1), last

        nothing = _nothing(tf.size(texts), n), tf.zeros_like(is_ordinary)
        start = tf.constant(0), tf.ones_like(is_ordinary), nothing
        shapes = tf.nest.map_structure(growing_shape, start)
        return tf.while_loop(lambda _, is_due, __: tf.reduce_any(is_due), one_try, start, shapes, 1)[2]

    def _translate(
        self, texts: tf.Tensor, row_options: RowOptions, is_plain: tf.Tensor, n: int
    ) -> tuple[Translations, tf.Tensor]:
        count = tf.size(texts)
        prepared = prepare(tf.where(is_plain, "", texts), self._spelling, self._options, self._glossary)
        rows, numbers = prepared.rows, free_numbers(prepared.words, tf.size(prepared.rows))
        plain_texts = tf.gather(tf.where(is_plain, texts, ""), rows)
        is_first = tf.not_equal(rows, previous(rows, -1))
        is_translated = prepared.has_letters | tf.gather(is_plain, rows)
        options = row_options.at(rows)
        options = options._replace(prefixes=tf.where(is_first, options.prefixes, ""))

        attempt = self._translate_until_kept(prepared, numbers, plain_texts, is_translated, options, n)
        bodies, is_put_back = self._restore(
            prepared, show(prepared.words, numbers, attempt.failures), attempt, n
        )
        bodies = tf.where(is_translated[:, None], bodies, prepared.bodies[:, None])
        # A copied part has one reading. With more, the n best of its row would repeat each other.
        is_copied_part = ~is_translated & tf.gather(any_in(is_translated, rows, count), rows)
        scores = tf.where(is_copied_part[:, None], tf.one_hot(0, n, 0.0, IMPOSSIBLE), attempt.best.scores)
        sentences = prepared.leads[:, None] + bodies + prepared.trails[:, None]
        joined, scores = join_sentences(sentences, scores, rows, separator="")
        truncated = any_in(attempt.best.truncated, rows, count)
        return Translations(joined, scores, truncated), any_in(is_put_back, rows, count)

    def _translate_until_kept(
        self,
        prepared: Prepared,
        numbers: tf.Tensor,
        plain_texts: tf.Tensor,
        is_due: tf.Tensor,
        options: RowOptions,
        n: int,
    ) -> _Attempt:
        """Translate, and then again those sentences whose best translation has lost a word."""
        words, count = prepared.words, tf.size(prepared.rows)
        has_guarded_words = any_in(words.are(*GUARDED), words.sentences, count)

        def one_round(number: tf.Tensor, is_due: tf.Tensor, last: _Attempt) -> tuple:
            failures = last.failures + tf.cast(last.is_lost, tf.int32)
            shown = show(words, numbers, failures)
            sources = join(shown.texts, words.sentences, count)
            has_holes = any_in(shown.are(Form.LEFT_OUT), words.sentences, count)
            sources = tf.strings.strip(tf.where(has_holes, rewrite(sources, _TIDY), sources))
            sources = tf.where(sources == "", plain_texts, prepared.language_tags + sources)
            new = self._search(tf.where(is_due, sources, ""), options, n, prepared.rows)
            masks = (is_due[:, None], is_due[:, None], is_due)
            best = Translations(*map(tf.where, masks, new, last.best))

            def review(sentence: tf.Tensor, is_lost: tf.Tensor) -> tf.Tensor:
                members = members_of(sentence)
                lost = self._restorer.find_lost(words.at(members), shown.at(members), best.texts[sentence, 0])
                return tf.tensor_scatter_nd_update(is_lost, members[:, None], lost)

            is_lost = for_each(indices_of(is_due & has_guarded_words), review, tf.zeros_like(last.is_lost))
            is_lost &= ~shown.are(Form.LEFT_OUT)
            return number + 1, any_in(is_lost, words.sentences, count), _Attempt(failures, is_lost, best)

        members_of = _members(prepared)
        start = (
            tf.constant(0),
            is_due,
            _Attempt(tf.zeros_like(words.kinds), tf.zeros_like(words.kinds, tf.bool), _nothing(count, n)),
        )
        shapes = tf.nest.map_structure(growing_shape, start)
        return tf.while_loop(
            lambda number, is_due, _: (number < ROUNDS) & tf.reduce_any(is_due), one_round, start, shapes, 1
        )[2]

    def _restore(
        self, prepared: Prepared, shown: Shown, attempt: _Attempt, n: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`(sentences, n)` finished translations, and for each best one whether a word was put back."""
        words, texts, members_of = prepared.words, attempt.best.texts, _members(prepared)
        # Only the best translation is known to have the words that the model saw as they are.
        needs_work = ~words.are(Kind.PLAIN) if n > 1 else ~shown.are(Form.OWN, Form.TARGET) | attempt.is_lost
        chosen = indices_of(
            prepared.has_letters & any_in(needs_work, words.sentences, tf.size(prepared.rows))
        )

        def restore_one(index: tf.Tensor, results: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
            sentence, rank = index // n, index % n
            members, style = members_of(sentence), Style(*(column[sentence] for column in prepared.style))
            new = self._restorer.restore(words.at(members), shown.at(members), texts[sentence, rank], style)
            return tuple(
                tf.tensor_scatter_nd_update(column, [[sentence, rank]], value[None])
                for column, value in zip(results, new, strict=True)
            )

        unchanged = styled(texts, Style(*(column[:, None] for column in prepared.style)))
        hypotheses = tf.reshape(n * chosen[:, None] + tf.range(n), (-1,))
        restored, is_put_back = for_each(hypotheses, restore_one, (unchanged, tf.zeros_like(texts, tf.bool)))
        return restored, is_put_back[:, 0]


def _nothing(count: tf.Tensor, n: int) -> Translations:
    return Translations(tf.fill((count, n), ""), tf.zeros((count, n)), tf.zeros((count,), tf.bool))


def _members(prepared: Prepared) -> Callable[[tf.Tensor], tf.Tensor]:
    """A function from a sentence to the indices of its words, without the late plain ones."""
    words = prepared.words
    is_member = words.is_early() | ~words.are(Kind.PLAIN)
    owners, indices = select(words.sentences, is_member), indices_of(is_member)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, tf.size(prepared.rows))
    ends = tf.cumsum(counts)
    return lambda sentence: indices[ends[sentence] - counts[sentence] : ends[sentence]]
