"""The rules that judge a pair by its text alone. They learn what is usual from the corpus itself."""

import collections
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from keras_transformer.data.readers.options import Pair
from keras_transformer.options.corpora import CleaningOptions
from keras_transformer.text.tags import split_tag

_LENGTH_ALLOWANCE = 10  # Characters that are added to both sides, since short ones may differ by any ratio.
_LEAST_SHARE_OF_SCRIPT = 0.1  # Of a side's letters. Names and terms may be in any script.
_HAN_AND_KANA = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA")


class _CharacterMap(dict[int, str]):
    """A table for `str.translate` that works out each character's entry when it first occurs."""

    def __init__(self, entry_for: Callable[[str], str]) -> None:
        self._entry_for = entry_for

    def __missing__(self, code: int) -> str:
        self[code] = self._entry_for(chr(code))
        return self[code]


class Rules:
    """Judges pairs of the corpus of which `sample` is an even sample.

    Args:
        excluded: the validation and test pairs.
    """

    def __init__(self, options: CleaningOptions, sample: Sequence[Pair], excluded: Iterable[Pair]) -> None:
        self._skipped, self._max_ratio = options.skip_rules or (), options.max_length_ratio
        self._essence = _CharacterMap(lambda c: "" if unicodedata.category(c)[0] in "PZC" else c.casefold())
        self._script_codes: dict[str, str] = {}
        self._scripts = _CharacterMap(self._script_code)
        self._excluded = {self._wording(text) for pair in excluded for text in pair}
        # Copies say nothing about the two languages.
        sample = [pair for pair in sample if self._wording(pair[0]) != self._wording(pair[1])]
        self._usual_ratio = statistics.median([len(target) / len(source) for source, target in sample] or [1])
        self._usual_scripts = [
            _commonest(_commonest(pair[side].translate(self._scripts)) for pair in sample) for side in (0, 1)
        ]

    def broken_by(self, source: str, target: str) -> str | None:
        """The name of the first rule that the pair breaks."""
        wordings = self._wording(source), self._wording(target)
        if not self._excluded.isdisjoint(wordings):
            return "overlap"
        if "copy" not in self._skipped and wordings[0] == wordings[1]:
            return "copy"
        if "script" not in self._skipped and any(map(self._lacks, (source, target), self._usual_scripts)):
            return "script"
        if "length_ratio" not in self._skipped and self._length_ratio(source, target) > self._max_ratio:
            return "length_ratio"
        return None

    def _wording(self, text: str) -> str:
        """The text without its tag, letter case, punctuation and spaces, unless nothing would be left."""
        return split_tag(text)[1].translate(self._essence) or text

    def _length_ratio(self, source: str, target: str) -> float:
        """Both lengths are measured in characters of the language that uses more of them."""
        lengths = len(source) * max(1, self._usual_ratio), len(target) * max(1, 1 / self._usual_ratio)
        return (max(lengths) + _LENGTH_ALLOWANCE) / (min(lengths) + _LENGTH_ALLOWANCE)

    def _lacks(self, text: str, script: str) -> bool:
        letters = split_tag(text)[1].translate(self._scripts)
        return letters.count(script) < _LEAST_SHARE_OF_SCRIPT * len(letters)

    def _script_code(self, character: str) -> str:
        """One character that stands for a letter's script, which begins its name in Unicode."""
        if not character.isalpha():
            return ""
        name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "UNKNOWN").split()[0]
        script = "CJK" if name in _HAN_AND_KANA else name
        return self._script_codes.setdefault(script, chr(len(self._script_codes) + 1))


def _commonest(codes: Iterable[str]) -> str:
    """Empty if there is none, which every text then counts as having."""
    counts = collections.Counter(filter(None, codes))
    return max(counts, key=counts.__getitem__, default="")
