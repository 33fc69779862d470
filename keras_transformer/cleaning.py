"""Dropping bad pairs from a corpus. The text streams, and only a few bytes of each pair are kept."""

import collections
import hashlib
import itertools
import logging
import os
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
from tqdm import tqdm

from keras_transformer.data.corpus import Corpus
from keras_transformer.data.mixture import Mixture
from keras_transformer.errors import InputError, require
from keras_transformer.files import StrPath
from keras_transformer.formats.reading import Pair
from keras_transformer.manifests import NewerFormatError, read_versioned, write_versioned
from keras_transformer.model.copies import weights_of
from keras_transformer.options.corpora import CLEANING_RULES, CleaningOptions, plain_value
from keras_transformer.options.keywords import CleaningKeywords
from keras_transformer.storage.exports import ConvertedModel
from keras_transformer.text.vocabulary import checked_pair, sample_pairs, split_tag
from keras_transformer.translator import Translator

FORMAT_VERSION = 1  # Of the cached scores.
REASONS = (None, "empty", "overlap", *CLEANING_RULES, "score")
_SAMPLE_PAIRS, _PAIRS_PER_CALL = 10_000, 2000
_MANIFEST, _SCORES = "scores.json", "scores"

logger = logging.getLogger(__name__)


class CleanedCorpus:
    """The kept pairs. Each iteration reads the corpus again.

    Attributes:
        kept: the number of pairs that are kept.
        dropped: the number of pairs for each reason that occurred, apart from an empty side.
        empty_pairs: the number of pairs with an empty side.
    """

    def __init__(self, corpus: Iterable[Pair], verdicts: np.ndarray) -> None:
        self._corpus, self._verdicts = corpus, verdicts
        self.paths = getattr(corpus, "paths", ())
        self.kept, self.empty_pairs, *counts = np.bincount(verdicts, minlength=len(REASONS)).tolist()
        self.dropped = {reason: count for reason, count in zip(REASONS[2:], counts, strict=True) if count}
        self.dropped_share = sum(counts) / max(1, self.kept + sum(counts))

    def __iter__(self) -> Iterator[Pair]:
        return (pair for pair, reason in self.verdicts() if reason is None)

    def verdicts(self) -> Iterator[tuple[Pair, str | None]]:
        """Every pair of the corpus, with the reason for which it is dropped, or None."""
        for pair, verdict in itertools.zip_longest(_all_pairs(self._corpus), self._verdicts.tobytes()):
            if pair is None or verdict is None:
                raise InputError("The corpus has changed since it was cleaned. Clean it again.")
            yield pair, REASONS[verdict]

    def summary(self) -> str:
        total = self.kept + sum(self.dropped.values())
        reasons = ", ".join(f"{count:,} for {reason}" for reason, count in self.dropped.items())
        text = f"Cleaning keeps {self.kept:,} of {total:,} pairs"
        text += f" of {' and '.join(map(str, self.paths))}" if self.paths else ""
        text += f", and drops {self.dropped_share:.1%}: {reasons}." if reasons else "."
        return text + (f" Another {self.empty_pairs:,} have an empty side." if self.empty_pairs else "")


def clean_corpus(
    corpus: Iterable[Pair],
    *,
    exclude: Iterable[Pair] = (),
    translator: Translator | None = None,
    cache: StrPath | None = None,
    **options: Unpack[CleaningKeywords],
) -> CleanedCorpus:
    """Drop duplicates, copies, and pairs of unlikely lengths, in the wrong script or with a low score.

    Args:
        corpus: (source, target) strings. An iterator, which can be read only once, is loaded into memory.
        exclude: validation and test pairs. No kept pair has one of their sentences.
        translator: scores the pairs for `min_score`, in place of `score_model`.
        cache: a folder that keeps the scores for later calls.
        **options: `skip_rules`, `max_length_ratio`, `score_model` and `min_score`.

    Returns:
        The kept pairs, which can be iterated many times. `verdicts()` gives every pair with its reason for
        being dropped, or None, and `summary()` counts them.

    Example:
        ```python
        pairs = generated_corpus(100)
        kept = clean_corpus([*pairs, pairs[50], ("Hello.", "Hello.")], exclude=pairs[:10])
        print(kept.summary())
        ```
    """
    given = {name: plain_value(name, value) for name, value in options.items() if value is not None}
    chosen = CleaningOptions().replace(**given)
    for name, pairs in (("corpus", corpus), ("exclude", exclude)):
        require(not isinstance(pairs, str | os.PathLike), name, "pairs, as from `read_corpus`", pairs)
    if isinstance(corpus, Mixture):
        raise InputError("Clean each corpus before `mix`, since the rules learn what is usual in one corpus.")
    if (translator is None and chosen.score_model is None) != (chosen.min_score is None):
        raise InputError("Cleaning by a model's score takes both `score_model` and `min_score`.")
    if translator is None and chosen.score_model is not None:
        translator = Translator.load(chosen.score_model)
    corpus = list(corpus) if isinstance(corpus, Iterator) else corpus

    sample = [pair for pair in sample_pairs(_progress(corpus, "Sampling"), _SAMPLE_PAIRS) if _has_text(pair)]
    verdicts, hashes = _judge(
        corpus, CleaningRules(chosen, sample, map(checked_pair, exclude, itertools.count()))
    )
    if "duplicate" not in (chosen.skip_rules or ()):
        kept = np.flatnonzero(verdicts == 0)
        verdicts[np.delete(kept, np.unique(hashes[kept], return_index=True)[1])] = REASONS.index("duplicate")
    if translator is not None:
        kept = np.flatnonzero(verdicts == 0)
        scores = _cached_scores(CleanedCorpus(corpus, verdicts), hashes[kept], translator, cache)
        verdicts[kept[scores < chosen.min_score]] = REASONS.index("score")
    return CleanedCorpus(corpus, verdicts)


def _all_pairs(corpus: Iterable[Pair]) -> Iterator[Pair]:
    return corpus.with_empty_pairs() if isinstance(corpus, Corpus) else iter(corpus)


def _has_text(pair: Pair) -> bool:
    return bool(pair[0].strip() and pair[1].strip())


def _progress(pairs: Iterable[Pair], title: str, total: int | None = None) -> Iterable[Pair]:
    return tqdm(pairs, title, total, unit=" pairs", unit_scale=True, delay=5, mininterval=2)


def _judge(corpus: Iterable[Pair], rules: "CleaningRules") -> tuple[np.ndarray, np.ndarray]:
    """For each pair, an index into `REASONS`, and a 64-bit hash that is the same in every process."""
    verdicts, hashes = bytearray(), bytearray()
    for source, target in _progress(_all_pairs(corpus), "Cleaning"):
        verdicts.append(
            REASONS.index(rules.broken_by(source, target) if _has_text((source, target)) else "empty")
        )
        text = f"{len(source)} {source}{target}".encode(errors="surrogatepass")
        hashes += hashlib.blake2b(text, digest_size=8).digest()
    return np.frombuffer(verdicts, np.uint8), np.frombuffer(hashes, np.uint64)


def _cached_scores(
    corpus: CleanedCorpus, hashes: np.ndarray, translator: Translator, cache: StrPath | None
) -> np.ndarray:
    """The scores, which `cache` keeps under a digest of the pairs, the vocabulary and the weights."""
    if cache is None:
        return _scores(corpus, translator)
    digest = hashlib.sha256(hashes.tobytes() + translator.tokenizer.fingerprint().encode())
    if isinstance(translator.model, ConvertedModel):
        for _, content in sorted(translator.model.files.items()):
            digest.update(content)
    else:
        for _, weight in sorted(weights_of(translator.model).items()):
            digest.update(weight.tobytes())
    folder = Path(cache, f"scores-{digest.hexdigest()[:32]}")
    try:
        return np.frombuffer(read_versioned(folder, _MANIFEST, FORMAT_VERSION)[1][_SCORES], "<f4")
    except NewerFormatError:
        raise
    except (InputError, KeyError):
        if folder.exists():
            logger.warning(f"Scoring again, because {folder} is damaged.")
    scores = _scores(corpus, translator)
    write_versioned(folder, _MANIFEST, FORMAT_VERSION, {}, {_SCORES: scores.tobytes()})
    return scores


def _scores(corpus: CleanedCorpus, translator: Translator) -> np.ndarray:
    """The mean log-probability per token of each target."""

    def each_score() -> Iterator[float]:
        pairs = iter(_progress(corpus, "Scoring", corpus.kept))
        while chunk := list(itertools.islice(pairs, _PAIRS_PER_CALL)):
            for score in translator.score(*zip(*chunk, strict=True)):
                yield score.log_probability / max(1, score.token_count)

    return np.fromiter(each_score(), "<f4")


# The rules.


_LENGTH_ALLOWANCE = 10  # Characters that are added to both sides, since short ones may differ by any ratio.
_LEAST_SHARE_OF_SCRIPT = 0.1  # Of a side's letters. Names and terms may be in any script.
_HAN_AND_KANA = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA")


class CleaningRules:
    """The rules that judge one pair at a time.

    Args:
        sample: pairs from all over the corpus, which show its usual scripts and its usual ratio of lengths.
        excluded: the validation and test pairs.
    """

    def __init__(self, options: CleaningOptions, sample: Sequence[Pair], excluded: Iterable[Pair]) -> None:
        self._skipped, self._max_ratio = options.skip_rules or (), options.max_length_ratio
        self._bare_letters = _CharacterMap(
            lambda c: "" if unicodedata.category(c)[0] in "PZC" else c.casefold()
        )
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
        if "script" not in self._skipped and any(
            map(self._lacks_script, (source, target), self._usual_scripts)
        ):
            return "script"
        if "length_ratio" not in self._skipped and self._length_ratio(source, target) > self._max_ratio:
            return "length_ratio"
        return None

    def _wording(self, text: str) -> str:
        """The text without its tag, letter case, punctuation and spaces, unless nothing would be left."""
        return split_tag(text)[1].translate(self._bare_letters) or text

    def _length_ratio(self, source: str, target: str) -> float:
        """Both lengths are measured in characters of the language that uses more of them."""
        lengths = len(source) * max(1, self._usual_ratio), len(target) * max(1, 1 / self._usual_ratio)
        return (max(lengths) + _LENGTH_ALLOWANCE) / (min(lengths) + _LENGTH_ALLOWANCE)

    def _lacks_script(self, text: str, script: str) -> bool:
        letters = split_tag(text)[1].translate(self._scripts)
        return letters.count(script) < _LEAST_SHARE_OF_SCRIPT * len(letters)

    def _script_code(self, character: str) -> str:
        """One character that stands for a letter's script, which begins its name in Unicode."""
        if not character.isalpha():
            return ""
        name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "UNKNOWN").split()[0]
        script = "CJK" if name in _HAN_AND_KANA else name
        return self._script_codes.setdefault(script, chr(len(self._script_codes) + 1))


class _CharacterMap(dict[int, str]):
    """A table for `str.translate` that works out each character's entry when it first occurs."""

    def __init__(self, entry_for: Callable[[str], str]) -> None:
        self._entry_for = entry_for

    def __missing__(self, code: int) -> str:
        self[code] = self._entry_for(chr(code))
        return self[code]


def _commonest(codes: Iterable[str]) -> str:
    """The most frequent script code. Without any it is "", and no text lacks that script."""
    counts = collections.Counter(filter(None, codes))
    return max(counts, key=counts.__getitem__, default="")
