"""Running the steps from Python on made-up machines."""

import pytest
from toys import toy_corpus

from keras_transformer import Translator
from keras_transformer.engines.batching import Plan
from keras_transformer.machine import GIB, Machine

SOURCES, TARGETS = zip(*toy_corpus(300, seed=4), strict=True)


@pytest.mark.parametrize(
    ("machine", "batches"),
    [(Machine(4, 32 * GIB, 1, 24 * GIB), 1), (Machine(64, 256 * GIB), 8)],
    ids=["GPU", "server"],
)
def test_a_machine_and_the_batch_size_change_the_batches_but_no_result(
    translator, monkeypatch, machine, batches
):
    def run(translator, **options):
        sizes.clear()
        scores = [score.log_probability for score in translator.score(SOURCES, TARGETS, **options)]
        scored = sizes.copy()
        sizes.clear()
        return translator.translate(SOURCES, **options), scores, scored

    def noted(plan, lanes):
        sizes.extend(map(len, found := take(plan, lanes)))
        return found

    sizes, take = [], Plan.batches
    monkeypatch.setattr(Plan, "batches", noted)
    texts, scores, _ = run(translator)
    monkeypatch.setattr("keras_transformer.translator.this_machine", lambda: machine)
    other = Translator(translator.model, translator.tokenizer)

    found, found_scores, scored = run(other)
    assert (found, found_scores) == (texts, pytest.approx(scores, abs=1e-3))
    assert len(sizes) == len(scored) == batches
    found, found_scores, scored = run(other, batch_size=30)
    assert (found, found_scores) == (texts, pytest.approx(scores, abs=1e-3))
    assert max(sizes) == max(scored) == 30
