"""Running the steps from Python: op by op or traced, and on made-up machines."""

import types

import pytest
import tensorflow as tf
from toys import toy_corpus, toy_model

from keras_transformer import InputError, Transformer, Translator, search
from keras_transformer.machine import GIB, SMALL_MACHINE, Machine
from keras_transformer.translation import running
from keras_transformer.translation.running import Plan, Traces, plan_batches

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

    def noted(plan):
        sizes.extend(map(len, found := take(plan)))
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


def test_the_first_sentences_get_the_bits_of_the_graph_without_a_trace(tokenizer, monkeypatch):
    """The model is wide enough for a product to be shared among threads, and has ops that could be fused."""
    widths = {"num_layers": 1, "hidden_dim": 256, "num_heads": 4, "intermediate_dim": 1024}
    model = Transformer(tokenizer.vocabulary_size, **widths, activation="silu", gated=True)
    translator = Translator(model, tokenizer, beam_size=2, max_output_tokens=4)

    def results(engine):
        found = [translator.translate_nbest(SOURCES[:count], engine=engine) for count in (1, 5)]
        steered = {"prefixes": ["Ro", ""], "temperature": 0.7, "top_p": 0.9, "seed": 1}
        found.append(translator.translate_nbest(SOURCES[:2], engine=engine, **steered))
        return found, translator.score(SOURCES[:5], TARGETS[:5], engine=engine)

    with monkeypatch.context() as patch:
        patch.setattr(running, "_EAGER_CHARACTERS", 10_000)
        patch.setattr(running, "_Trace", None)
        first = results(None)
    assert first == results("graph")


def test_a_rule_raises_its_own_error_from_the_first_sentence(translator):
    class Refusing(search.Rule):
        def __call__(self, log_probabilities, step):
            raise InputError("Not today.")

    with pytest.raises(InputError, match=r"^Not today\.$"):
        Translator(translator.model, translator.tokenizer, rules=[Refusing()]).translate(["Dog."])


def test_a_translator_follows_a_model_that_is_put_in_place_of_its_own(translator):
    swapped, other = (
        Translator(translator.model, translator.tokenizer),
        toy_model(translator.model.vocabulary_size),
    )
    pair = SOURCES[:1], TARGETS[:1]
    before, swapped.model = swapped.score(*pair), other
    assert before != swapped.score(*pair) == Translator(other, translator.tokenizer).score(*pair)


def test_only_a_request_that_has_had_no_other_batches_gives_one_all_the_cores():
    announced = []
    traces = Traces(types.SimpleNamespace(expect=announced.append), SMALL_MACHINE)
    for request in ([4, 1], [1, 1]):
        runner = traces.runner_for([], "graph")
        for count in request:
            ones = tf.ones(count, tf.int32)
            runner.run_python_batches(lambda _: (), plan_batches(ones, ones, 2), ())
    assert [batches == 1 for batches in announced] == [False, False, True, True]
