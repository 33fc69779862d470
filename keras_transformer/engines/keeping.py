"""Giving a model its engine, and keeping the traces for as long as they are valid."""

from collections.abc import Sequence
from typing import NamedTuple

from keras_transformer.engines.execution import Executor
from keras_transformer.engines.id_search import IdSearch
from keras_transformer.engines.keras_engine import KerasEngine
from keras_transformer.engines.litert import LiteEngine
from keras_transformer.engines.litert_session import LiteModel
from keras_transformer.engines.text_graph import TextGraph
from keras_transformer.machine import this_machine
from keras_transformer.model import Transformer
from keras_transformer.search import Rule, Strategy
from keras_transformer.text.tokenizer import Tokenizer

Pieces = tuple[str, ...] | None


class _Kept(NamedTuple):
    """An executor, and what its traces have built in."""

    executor: Executor
    revisions: list[int]  # Quantising or LoRA replaces a model's weights.
    shortlist: Pieces


class KeptExecutor:
    """`models` are one `LiteModel`, or one or more Keras models."""

    def __init__(
        self,
        models: Sequence[Transformer | LiteModel],
        tokenizer: Tokenizer,
        rules: Sequence[Rule],
        strategy: Strategy | None,
    ) -> None:
        self._converted = models[0] if isinstance(models[0], LiteModel) else None
        self._models = [model for model in models if isinstance(model, Transformer)]
        self._search_arguments = tokenizer, rules, strategy
        self._kept: _Kept | None = None

    def with_shortlist(self, shortlist: Pieces) -> Executor:
        revisions, kept = [model.revision for model in self._models], self._kept
        if kept is None or (kept.revisions, kept.shortlist) != (revisions, shortlist):
            kept = self._kept = _Kept(self._new_executor(shortlist), revisions, shortlist)
        return kept.executor

    def with_any_shortlist(self, likeliest: Pieces) -> Executor:
        """For what does not search."""
        return self.with_shortlist(self._kept.shortlist if self._kept else likeliest)

    def _new_executor(self, shortlist: Pieces) -> Executor:
        machine = this_machine()._replace(gpus=0) if self._converted else this_machine()
        engine = LiteEngine(self._converted, machine) if self._converted else KerasEngine(self._models)
        return Executor(TextGraph(IdSearch(engine, *self._search_arguments, shortlist), machine))
