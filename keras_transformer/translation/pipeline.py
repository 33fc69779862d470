"""A translation from top to bottom. `Translator` runs these functions, and an export is a trace of them."""

import dataclasses

import numpy as np
import tensorflow as tf

from keras_transformer.options.search import TextOptions
from keras_transformer.protection.glossary import Glossary
from keras_transformer.protection.prefixes import take_prefixes
from keras_transformer.protection.preparing import LOOKS_ORDINARY, SplitRules, protect, split_texts
from keras_transformer.protection.restoring import join_texts, restore
from keras_transformer.protection.retrying import search_until_kept
from keras_transformer.protection.words import Lexicon, WordLexicon
from keras_transformer.text.markers import contains
from keras_transformer.text.sentences import Translations, join_sentences
from keras_transformer.translation.allowance import RowAllowance
from keras_transformer.translation.explaining import Explanation
from keras_transformer.translation.row_options import RowOptions
from keras_transformer.translation.running import Runner
from keras_transformer.translation.scoring import ModelAligner
from keras_transformer.translation.searching import PlainSentences, TextModel
from keras_transformer.translation.verifying import search_until_faithful


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """The steps of a translation, for one request. Call it to get the `n` best translations of each text."""

    model: TextModel
    runner: Runner
    options: TextOptions  # Only those that shape the graph are read here. The others travel as `RowOptions`.
    glossary: Glossary
    n: tf.Tensor
    explanation: Explanation | None = None  # It takes notes, which only Python can.
    allowance: RowAllowance | None = None  # It bounds the work on each row, as a server must.

    def translate(self, texts: tf.Tensor, options: RowOptions, is_plain: tf.Tensor) -> Translations:
        """The model gets plain sentences, and all else is put back around its output.

        A text for which `is_plain` is true passes through protection untouched.
        """
        run, lexicon, splits = self.runner.run_protection, self.model.lexicon, self.options.split_sentences
        sentences = run(split_texts, texts, options.prefixes, is_plain, rules=SplitRules.of(self.options))
        protected = run(protect, sentences, self.glossary, lexicon=lexicon)
        if self.allowance:
            protected = self.allowance.limit_restoring(protected, self.n)
        protected, prefixes = run(take_prefixes, protected)
        rows = protected.sentences.rows
        options = run(RowOptions.for_sentences, options, rows, is_plain)

        def search(shown: tf.Tensor, beginnings: tf.Tensor) -> Translations:
            found = self.search(shown, options._replace(prefixes=options.prefixes + beginnings), rows)
            return (
                run(lexicon.with_unknown_words, shown, found) if isinstance(lexicon, WordLexicon) else found
            )

        report = self.explanation.note_losses if self.explanation else None
        attempt = search_until_kept(protected, prefixes, search, lexicon, self.n, run, splits, report)
        restored = restore(protected, prefixes, attempt, ModelAligner(self.model), run)
        return run(join_texts, protected, prefixes, restored)

    def search(self, texts: tf.Tensor, options: RowOptions, owners: tf.Tensor) -> Translations:
        """What the model makes of plain texts. Those of one owner are parts of one row of the request.

        Every translation passes through here, whether or not its text has anything to protect.
        """
        model, runner = self.model, self.runner
        sentences = runner.run(model.split, texts, options, owners, splits=self.options.split_sentences)
        # A user's rule or strategy may ask for an unlikely translation, which would be taken for invented.
        if self.options.verifies and not model.is_steered_by_user:
            report = self.explanation.note_verdicts if self.explanation else None
            found = search_until_faithful(sentences, self._search_once, model, runner, self.n, report)
        else:
            found = self._search_once(sentences)
        if tf.executing_eagerly() and len(sentences.rows) == len(texts):  # Each text is one sentence.
            return found
        return runner.run(join_sentences, found, sentences.rows)

    def _search_once(self, sentences: PlainSentences) -> Translations:
        model, run, beam_size = self.model, self.runner.run, self.options.beam_size
        tokenized, plan = run(model.tokenize, sentences, beam_size=beam_size)
        if self.allowance:
            limits = model.limits(tokenized.lengths, tokenized.options)
            tokenized = self.allowance.admit(tokenized, limits, sentences.owners)
            plan = model.plan(tokenized, beam_size)
        indices, hypotheses = model.search(tokenized, plan, self.n, beam_size, self.runner)
        if self.allowance:
            self.allowance.charge(tokenized, indices, hypotheses, self.n, sentences.owners)
        found = run(model.detokenize, tokenized, indices, hypotheses, self.n)
        if self.explanation:
            self.explanation.note_search(sentences, found)
        return found

    def __call__(self, texts: tf.Tensor, options: RowOptions) -> Translations:
        """Translate `(batch,)` strings, and leave out the steps that they do not need."""
        if not self.options.protect:
            return self.search(texts, options, _row_numbers(texts))
        run, patterns = self.runner.run_protection, self.options.protected_patterns
        texts, is_cut = run(self.model.valid_rows, texts)
        is_plain = run(
            needs_no_protection, texts, self.glossary, lexicon=self.model.lexicon, patterns=patterns
        )
        # A graph takes no shortcut here, since it would then hold the search twice.
        if tf.executing_eagerly() and is_plain.numpy().all():
            translations = self.search(texts, options, _row_numbers(texts))
        else:
            translations = self.translate(texts, options, is_plain)
        return translations._replace(truncated=translations.truncated | is_cut)


def _row_numbers(texts: tf.Tensor) -> tf.Tensor:
    """Op by op, TensorFlow's `range` takes as long as a whole traced step."""
    if tf.executing_eagerly():
        return tf.constant(np.arange(len(texts), dtype=np.int32))
    return tf.range(tf.size(texts))


def needs_no_protection(
    texts: tf.Tensor, glossary: Glossary, *, lexicon: Lexicon, patterns: tuple[str, ...]
) -> tf.Tensor:
    """A quick test for texts in which `split_texts` and `protect` would find nothing."""
    has_span = contains(texts, "|".join(f"(?:{pattern})" for pattern in (LOOKS_ORDINARY, *patterns)))
    return lexicon.is_ordinary(texts) & ~glossary.could_match(texts) & ~has_span
