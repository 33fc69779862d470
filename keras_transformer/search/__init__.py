"""Search strategies and rules on log-probabilities. Nothing here knows a model or a cache's content."""

from keras_transformer.search.rules import (
    BannedTokens,
    BannedWords,
    ForcedPrefix,
    NoRepeatedNgrams,
    Rule,
    StopLoops,
)
from keras_transformer.search.step import Continuations, Step
from keras_transformer.search.strategies import Likeliest, Sampling, Strategy

__all__ = [
    "BannedTokens",
    "BannedWords",
    "Continuations",
    "ForcedPrefix",
    "Likeliest",
    "NoRepeatedNgrams",
    "Rule",
    "Sampling",
    "Step",
    "StopLoops",
    "Strategy",
]
