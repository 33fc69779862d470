"""Search strategies and rules on log-probabilities. Nothing here knows a model or a cache's content."""

from keras_transformer.search.loops import StopLoops
from keras_transformer.search.rules import BannedTokens, NoRepeatedNgrams, Rule
from keras_transformer.search.step import Continuations, Step
from keras_transformer.search.strategies import Likeliest, Sampling, Strategy
from keras_transformer.search.text_rules import BannedWords, ForcedPrefix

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
