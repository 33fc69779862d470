"""Giving a model its engine, and keeping the traces for as long as they are valid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_transformer.engines.execution import Executor
from keras_transformer.engines.id_search import IdSearch
from keras_transformer.engines.keras_engine import KerasEngine
from keras_transformer.engines.litert import LiteEngine, LiteModel
from keras_transformer.engines.text_graph import TextGraph
from keras_transformer.machine import this_machine
from keras_transformer.model import Transformer
from keras_transformer.search import Rule, Strategy
from keras_transformer.text.tokenizer import Tokenizer


class Basis(NamedTuple):
    """What an executor's traces have built in."""

    models: list[Any]  # One `LiteModel`, or one or more Keras models.
    tokenizer: Tokenizer
    rules: Sequence[Rule]
    strategy: Strategy | None
    shortlist: tuple[str, ...] | None


class KeptExecutor:
    """Keeps the latest executor, since its traces take seconds to make and tens of megabytes to hold."""

    def __init__(self) -> None:
        self._kept: tuple[Basis, list[int], Executor] | None = None

    def get(self, basis: Basis) -> Executor:
        # Quantising or LoRA replaces a model's weights, and gives it a new revision.
        revisions = [model.revision for model in basis.models if isinstance(model, Transformer)]
        if (kept := self._kept) is None or kept[:2] != (basis, revisions):
            kept = self._kept = basis, revisions, _new_executor(basis)
        return kept[2]

    def with_any_shortlist(self, basis: Basis) -> Executor:
        """For what does not search."""
        return self.get(basis._replace(shortlist=self._kept[0].shortlist) if self._kept else basis)


def _new_executor(basis: Basis) -> Executor:
    models = basis.models
    is_converted = isinstance(models[0], LiteModel)
    machine = this_machine()._replace(gpus=0) if is_converted else this_machine()
    engine = LiteEngine(models[0], machine) if is_converted else KerasEngine(models)
    search = IdSearch(engine, basis.tokenizer, basis.rules, basis.strategy, basis.shortlist)
    return Executor(TextGraph(search, machine))
