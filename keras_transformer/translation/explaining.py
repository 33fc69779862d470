"""An account of what the model read and wrote for each sentence, for the option `explain`."""

import collections
from collections.abc import Iterator, Sequence

import tensorflow as tf

from keras_transformer.protection.preparing import Protected
from keras_transformer.protection.retrying import Attempt
from keras_transformer.text.markers import sum_before
from keras_transformer.text.sentences import Translations
from keras_transformer.translation.searching import PlainSentences
from keras_transformer.translation.verifying import Judged, Verdict, Verification

_REASONS = {
    Verdict.FAITHFUL: "the prefix may have misled the model",
    Verdict.DOUBTFUL: "a part of that may be invented, with a gain of {gain:.2f}",
    Verdict.INVENTED: "that seems to be invented, with a gain of {gain:.2f}",
    Verdict.UNUSABLE: "that lacks the lead-in or the prefix, was cut, or only copies the source",
}


class Explanation:
    """Collects notes while one request is translated in Python, and sorts them by text and by sentence."""

    def __init__(self) -> None:
        # The key is a row of the request, the index of a text that was searched, and a sentence of that.
        self._notes: dict[tuple[int, int, int], list[str]] = collections.defaultdict(list)

    def note_search(self, shown: PlainSentences, found: Translations) -> None:
        read, written = shown.lines.numpy(), found.texts.numpy()[:, 0]
        for index, notes in self._of(shown):
            if prefix := shown.prefixes.written.numpy()[index].decode():
                notes.append(f"Prefix: {prefix}")
            notes += [f"Read:   {read[index].decode()}", f"Wrote:  {written[index].decode()}"]

    def note_verdicts(self, shown: PlainSentences, new: Judged, state: Verification) -> None:
        verdicts, gains, is_due = new.verdicts.numpy(), new.evidence.gain.numpy(), state.is_due.numpy()
        kept, kept_verdicts = state.best.translations.texts.numpy()[:, 0], state.best.verdicts.numpy()
        for index, notes in self._of(shown):
            if is_due[index]:
                notes.append(f"Retry:  {_REASONS[verdicts[index]].format(gain=gains[index])}")
            elif kept_verdicts[index] == Verdict.INVENTED:
                notes.append("Failed: no attempt gave a faithful translation")
            elif state.rounds > 1:
                notes.append(f"Kept:   {kept[index].decode()}")

    def note_losses(self, protected: Protected, attempt: Attempt) -> None:
        """Note the words that a round of protection has lost, each as the model saw it."""
        rows, owners = protected.sentences.rows.numpy(), protected.words.sentences.numpy()
        words, is_lost = tf.strings.strip(attempt.shown.texts).numpy(), attempt.is_lost.numpy()
        is_left = attempt.translations.untranslated.numpy()
        lost = collections.defaultdict(list)
        for owner, word in zip(owners[is_lost], words[is_lost], strict=True):
            lost[owner].append(word.decode())
        for owner, missing in lost.items():
            reason = "the model may have been confused by" if is_left[owner] else "that lost or repeated"
            self._notes[rows[owner], owner, 0].append(f"Retry:  {reason} {', '.join(missing)}")

    def lines(self, texts: Sequence[str], translations: Translations) -> Iterator[str]:
        """For each text of the request: itself, the notes on each of its sentences, and its translation."""
        by_row: dict[int, list[str]] = collections.defaultdict(list)
        for (row, *_), notes in sorted(self._notes.items()):
            by_row[row] += notes
        for row, (text, translation) in enumerate(zip(texts, translations.texts.numpy()[:, 0], strict=True)):
            yield f"Text:     {text!r}"
            yield from (f"  {note}" for note in by_row[row])
            yield f"Result:   {translation.decode()!r}"

    def _of(self, shown: PlainSentences) -> Iterator[tuple[int, list[str]]]:
        """The index and the notes of each sentence that the model read."""
        ranks = sum_before(tf.ones_like(shown.rows), shown.rows)
        columns = (column.numpy().tolist() for column in (shown.lines, shown.owners, shown.rows, ranks))
        for index, (line, owner, row, rank) in enumerate(zip(*columns, strict=True)):
            if line:
                yield index, self._notes[owner, row, rank]
