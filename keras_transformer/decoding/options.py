"""How to search, and how much text to take."""

import dataclasses
import math
from typing import Any

from keras_transformer.errors import InputError, require
from keras_transformer.layers.base import require_positive


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    """The first three defaults are the paper's (section 6.1)."""

    beam_size: int = 4  # 1 is greedy decoding.
    length_penalty: float = 0.6  # The α of `log-probability / ((5 + length) / 6)^α`.
    max_extra_tokens: int = 50  # How much longer than its source a translation may be.
    max_source_tokens: int = 1024  # A longer sentence is cut.
    max_output_tokens: int | None = None  # A limit on translations, whatever their source.
    max_row_tokens: int = 4096  # What an export takes from all the sentences of one row together.
    split_sentences: bool = True

    def __post_init__(self) -> None:
        require_positive(
            beam_size=self.beam_size,
            max_source_tokens=self.max_source_tokens,
            max_row_tokens=self.max_row_tokens,
        )
        if self.max_output_tokens is not None:
            require_positive(max_output_tokens=self.max_output_tokens)
        penalty, extra = self.length_penalty, self.max_extra_tokens
        is_number = isinstance(penalty, int | float) and math.isfinite(penalty)
        require(is_number and 0 <= penalty <= 10, "length_penalty", "between 0 and 10", penalty)
        require(isinstance(extra, int) and extra >= 0, "max_extra_tokens", "an integer of at least 0", extra)

    def replace(self, **changes: Any) -> "SearchOptions":
        if unknown := changes.keys() - vars(self):
            raise InputError(f"There is no option {min(unknown)!r}. The options are {', '.join(vars(self))}.")
        return dataclasses.replace(self, **changes) if changes else self
