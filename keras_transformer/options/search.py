"""How to search, and how much text to take. The first three defaults are the paper's (section 6.1)."""

import os
from collections.abc import Mapping
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.options.base import NOT_NEGATIVE, SEED, Options, Rule, option


class BeamOptions(Options):
    beam_size: int = option(4, "The width of the beam. 1 is greedy decoding.", may_change=True)
    length_penalty: float = option(
        0.6,
        "The α in the score, log-probability / ((5 + length) / 6)^α. A higher one favours longer text.",
        rule=Rule("between 0 and 10", lambda value: 0 <= value <= 10),
        may_change=True,
    )


class SentenceOptions(BeamOptions):
    max_extra_tokens: int = option(
        50, "How much longer than its source a translation may be.", rule=NOT_NEGATIVE
    )
    max_source_tokens: int = option(1024, "A longer sentence is cut.")
    max_output_tokens: int | None = option(None, "A limit on each translation, whatever its source.")


class ProtectionOptions(Options):
    """What is kept from the model, and put back around its output."""

    protect: bool = option(
        True, "Keep layout, placeholders, tags, numbers and capitals, whatever the model does."
    )
    protected_patterns: tuple[str, ...] = option(
        (),
        "Regular expressions, in RE2's syntax, for more spans that must come back unchanged.",
        rule=Rule(
            "a list of strings",
            lambda value: isinstance(value, list | tuple) and all(isinstance(item, str) for item in value),
        ),
        metavar="PATTERN",
    )
    glossary: Any = option(
        None,
        "Terms with the translations that they must get: a file of pairs, or a dictionary.",
        rule=Rule(
            "a dictionary or a path", lambda value: isinstance(value, Mapping | str | os.PathLike | None)
        ),
        metavar="FILE",
    )
    join_lines: bool = option(False, "Join the hard-wrapped lines of each paragraph into one.")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "protected_patterns", tuple(self.protected_patterns))


class SegmentOptions(ProtectionOptions, SentenceOptions):
    """The options for texts that are already divided into sentences, as those of a test set are."""


class TextOptions(SegmentOptions):
    split_sentences: bool = option(True, "Translate the sentences of a text one by one.")


class SearchOptions(TextOptions):
    """All the options of a `Translator`, which are stored with its model."""

    max_row_tokens: int = option(4096, "The most source tokens that an export takes from one row.")


class GenerationOptions(BeamOptions):
    """The options of `generate`, whose beam has a width of 1 unless it is given."""

    temperature: float | None = option(None, "Sample, from the logits divided by this. None searches.")
    top_k: int | None = option(None, "Sample among this many of the likeliest tokens.")
    top_p: float | None = option(
        None,
        "Sample among the fewest tokens that hold this share of the probability.",
        rule=Rule("above 0 and at most 1", lambda value: 0 < value <= 1),
    )
    seed: int | None = option(None, "Makes sampling repeatable.", rule=SEED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature is None and (self.top_k or self.top_p):
            raise InputError("`top_k` and `top_p` narrow sampling, so they need a `temperature`, such as 1.")
        if self.temperature is not None and self.beam_size > 1:
            raise InputError(
                f"temperature={self.temperature} samples and beam_size={self.beam_size} searches. "
                "Give only one of them."
            )
