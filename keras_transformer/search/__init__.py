"""Search strategies and rules on log-probabilities. Nothing here knows a model or a cache's content."""

import importlib
from typing import TYPE_CHECKING

# These are written in TensorFlow's ops, and are imported on first use, since the search in Python needs none.
_PUBLIC = {
    **dict.fromkeys(
        ("BannedTokens", "BannedWords", "ForcedPrefix", "NoRepeatedNgrams", "Rule", "StopLoops"), "rules"
    ),
    **dict.fromkeys(("Continuations", "Step"), "step"),
    **dict.fromkeys(("Likeliest", "Sampling", "Strategy"), "strategies"),
}

if TYPE_CHECKING:
    from keras_transformer.search.rules import BannedTokens as BannedTokens
    from keras_transformer.search.rules import BannedWords as BannedWords
    from keras_transformer.search.rules import ForcedPrefix as ForcedPrefix
    from keras_transformer.search.rules import NoRepeatedNgrams as NoRepeatedNgrams
    from keras_transformer.search.rules import Rule as Rule
    from keras_transformer.search.rules import StopLoops as StopLoops
    from keras_transformer.search.step import Continuations as Continuations
    from keras_transformer.search.step import Step as Step
    from keras_transformer.search.strategies import Likeliest as Likeliest
    from keras_transformer.search.strategies import Sampling as Sampling
    from keras_transformer.search.strategies import Strategy as Strategy
else:
    __all__ = sorted(_PUBLIC)

    def __getattr__(name: str) -> object:
        if name not in _PUBLIC:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_PUBLIC[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
