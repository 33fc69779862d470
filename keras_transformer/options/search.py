"""The options of translating, generating and exporting.

The defaults of the beam's width, the length penalty and the length limit are the paper's (section 6.1).
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.options.base import SEED, Constraint, Options, between, option
from keras_transformer.options.corpora import PurposeOptions

MAX_BANNED_WORDS, MAX_BANNED_CHARACTERS = 200, 50
NEEDS_TEMPERATURE = "`top_k` and `top_p` narrow sampling, so they need a `temperature`, such as 1."
_TOKENS = between(1, 1_000_000)
_SEED_STEP = 0x9E3779B1  # It is odd, so the rows of one input all get different seeds.


def _are_words(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) <= MAX_BANNED_WORDS
        and all(
            isinstance(word, str) and re.fullmatch(rf"(?=.*\S).{{1,{MAX_BANNED_CHARACTERS}}}", word)
            for word in value
        )
    )


class BeamOptions(Options):
    beam_size: int = option(
        4, "The width of the beam. 1 is greedy decoding.", allowed=between(1, 512), may_change=True
    )
    length_penalty: float = option(
        0.6,
        "The α in the score, log-probability / ((5 + length) / 6)^α. A higher one favours longer text.",
        allowed=between(0, 10),
        may_change=True,
    )


class SamplingOptions(Options):
    temperature: float | None = option(
        None, "Sample, from the logits divided by this, in place of searching.", allowed=between(0.001, 1000)
    )
    top_k: int | None = option(None, "Sample among this many of the likeliest tokens.", allowed=_TOKENS)
    top_p: float | None = option(
        None,
        "Sample among the fewest tokens that hold this share of the probability.",
        allowed=between(0.001, 1),
    )
    seed: int | None = option(None, "Makes sampling repeatable.", allowed=SEED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature is None and (self.top_k or self.top_p):
            raise InputError(NEEDS_TEMPERATURE)


def seed_of_row(seed: Any, index: Any) -> Any:
    """The seed with which the row at `index` of an input samples.

    Give it as the seed of a part of the input that starts at that row, and the part gets the same samples
    as it would within the whole.
    """
    return None if seed is None else (seed + index * _SEED_STEP) % 2**32


class SentenceOptions(SamplingOptions, BeamOptions):
    """The options that may differ from row to row of a request to an export."""

    max_extra_tokens: int = option(
        50, "How much longer than its source a translation may be.", allowed=between(0, 100_000)
    )
    max_source_tokens: int = option(1024, "A longer sentence is cut.", allowed=_TOKENS)
    max_output_tokens: int | None = option(
        None, "A limit on each translation, whatever its source.", allowed=_TOKENS
    )
    beam_margin: float | None = option(
        None,
        "Drop a hypothesis whose log-probability is this far behind the best in its beam. It saves time.",
        allowed=between(0, 1000),
    )
    stop_loops: bool = option(True, "Keep a translation from repeating itself, unless its source does.")
    no_repeat_ngram_size: int = option(
        0, "No run of this many tokens may occur twice in a sentence. 0 allows all.", allowed=between(0, 32)
    )
    banned_words: tuple[str, ...] = option(
        (),
        "Words or phrases that the model may not write, in any letter case.",
        allowed=Constraint(
            f"a list of up to {MAX_BANNED_WORDS} words or phrases of 1 to {MAX_BANNED_CHARACTERS} characters",
            _are_words,
        ),
        metavar="WORD",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "banned_words", tuple(self.banned_words))


class BatchOptions(Options):
    """How the model is run. These change the speed, and change a result only by rounding."""

    engine: str | None = option(
        None,
        "Run a traced graph, or run op by op. By default a graph is traced once there is enough work for it.",
        choices=("graph", "eager"),
    )
    batch_size: int | None = option(
        None,
        "The most sentences in a batch. By default it is picked to suit the machine and the model.",
        allowed=between(1, 10_000),
    )


class ProtectionOptions(Options):
    """Which parts of a text are hidden from the model, and put back into its translation."""

    protect: bool = option(
        True, "Keep layout, placeholders, tags, numbers and capitals, whatever the model does."
    )
    protected_patterns: tuple[str, ...] = option(
        (),
        "Regular expressions, in RE2's syntax, for more spans that must come back unchanged.",
        allowed=Constraint(
            "a list of strings",
            lambda value: isinstance(value, list | tuple) and all(isinstance(item, str) for item in value),
        ),
        metavar="PATTERN",
    )
    glossary: Any = option(
        None,
        "Terms with the translations that they must get: a file of pairs, or a dictionary.",
        allowed=Constraint(
            "a dictionary or a path", lambda value: isinstance(value, Mapping | str | os.PathLike | None)
        ),
        metavar="FILE",
    )
    join_lines: bool = option(False, "Join the hard-wrapped lines of each paragraph into one.")
    verify: bool = option(
        True,
        "Translate a sentence again if the model invented its translation, and give the source if that "
        "fails. It needs `protect`.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "protected_patterns", tuple(self.protected_patterns))

    @property
    def verifies(self) -> bool:
        """Without `protect`, a translation is the model's own output."""
        return self.protect and self.verify


class ShortlistOptions(Options):
    shortlist: Any = option(
        None,
        "Write only these tokens and the source's, which saves time: a file from the `shortlist` command, "
        "or a list of pieces. An empty one, as in --shortlist '', turns a stored one off.",
        allowed=Constraint(
            "a path or a list", lambda value: isinstance(value, str | os.PathLike | list | tuple | None)
        ),
        metavar="FILE",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        pieces = tuple(self.shortlist) if isinstance(self.shortlist, list) else self.shortlist
        object.__setattr__(self, "shortlist", pieces or None)


class SegmentOptions(BatchOptions, ShortlistOptions, ProtectionOptions, PurposeOptions, SentenceOptions):
    """The options for texts that are already divided into sentences, as those of a test set are."""


class TextOptions(SegmentOptions):
    """The options for running text, which may have several sentences."""

    split_sentences: bool = option(True, "Translate the sentences of a text one by one.")
    explain: bool = option(
        False, "Write to stderr what the model read and wrote for each sentence, and why it was tried again."
    )


class SearchOptions(TextOptions):
    """All the options of a `Translator`, which are stored with its model."""

    max_row_tokens: int = option(
        4096, "The most source tokens that an export takes from one row.", allowed=between(1, 10_000_000)
    )

    def in_effect(self) -> "SearchOptions":
        """These options, with the steps that only a translation takes turned off for any other task."""
        return self.replace(split_sentences=False, protect=False) if self.task == "text" else self


class GenerationOptions(SamplingOptions, BeamOptions):
    """The options of `generate`, whose beam has a width of 1 unless it is given."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature is not None and self.beam_size > 1:
            raise InputError(
                f"temperature={self.temperature} samples and beam_size={self.beam_size} searches. "
                "Give only one of them."
            )


class ExportOptions(Options):
    format: str = option(
        "savedmodel",
        "What will run the model. A SavedModel is for TF Serving.",
        choices=("savedmodel", "litert", "ctranslate2", "huggingface"),
    )
    quantization: str | None = option(
        None, "The type of the weights, for LiteRT and CTranslate2.", choices=("float32", "int8")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format in ("savedmodel", "huggingface") and self.quantization is not None:
            raise InputError(
                f"`quantization` needs the format litert or ctranslate2: {self.format} is always float32."
            )
