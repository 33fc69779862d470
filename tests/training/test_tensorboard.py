"""What the callbacks measure, as TensorBoard's own reader sees it."""

import functools
import html
import math
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import sacrebleu
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace
from toys import toy_corpus
from werkzeug.test import Client

from keras_transformer import InputError, Transformer, Translator, make_dataset, train
from keras_transformer.callbacks import AttentionImages, Checkpoints, TrainingCurves, Validation


def test_curves_are_right_and_continue_over_a_resume(new_model, dataset, read_events, tmp_path):
    steps = {}

    def fit(last_step):
        def note(batch, logs):
            steps[model.step] = model.last_step()
            if model.step == last_step:
                raise RuntimeError

        model = new_model()
        curves = TrainingCurves(tmp_path / "logs", every=2, hyperparameters={"corpus": ["toy"]})
        callbacks = [
            curves,
            Checkpoints(tmp_path, every=4),
            keras.callbacks.LambdaCallback(on_train_batch_end=note),
        ]
        model.fit(dataset, steps_per_epoch=9, callbacks=callbacks, verbose=0)

    with pytest.raises(RuntimeError):
        fit(7)
    fit(None)
    curves = read_events(tmp_path / "logs/training")
    assert curves.pop("_hparams_/session_start_info")
    assert {tag: [step for step, _ in points] for tag, points in curves.items()} == {
        f"train/{tag}": [2, 4, 6, 8, 9]
        for tag in ("loss", "perplexity", "accuracy", "learning_rate", "gradient_norm", "tokens_per_second")
    }
    loss, negative_log_likelihood, correct, tokens, norm, _ = np.add(steps[5], steps[6])
    expected = [
        loss / tokens,
        math.exp(negative_log_likelihood / tokens),
        correct / tokens,
        steps[6].learning_rate,
        norm / 2,
    ]
    tags = ("loss", "perplexity", "accuracy", "learning_rate", "gradient_norm")
    assert [dict(curves[f"train/{tag}"])[6] for tag in tags] == pytest.approx(expected, rel=1e-5)
    assert [path.name for path in (tmp_path / "logs").iterdir()] == ["training"]


def test_validation_samples_and_attention(translator, read_events, tmp_path):
    markup = "<b>x</b> | *y* [z](u) `w` &amp; \\"
    pairs = [*toy_corpus(3, seed=5), ("Big red dog runs here today.", markup)]
    sources, references = map(list, zip(*pairs, strict=True))
    model, tokenizer = Transformer(**translator.model.architecture()), translator.tokenizer
    model.set_weights(translator.model.get_weights())
    model.compile(
        keras.optimizers.SGD(0.0), keras.losses.SparseCategoricalCrossentropy(True), run_eagerly=True
    )
    dataset = make_dataset(pairs, tokenizer)
    callbacks = [
        Validation(pairs, tokenizer, log_dir=tmp_path),
        AttentionImages(tokenizer, ["Dog."], tmp_path),
    ]
    logs = model.fit(dataset, callbacks=callbacks, verbose=0).history

    events = read_events(tmp_path / "validation")
    translations = translator.translate(sources, beam_size=1)
    bleu = sacrebleu.corpus_bleu(translations, [references]).score
    assert 0 < bleu < 100
    assert logs["val_bleu"] == [pytest.approx(bleu)]
    assert events["validation/bleu"] == [(1, pytest.approx(bleu))]
    assert events["validation/chrf"] == [
        (1, pytest.approx(sacrebleu.corpus_chrf(translations, [references]).score))
    ]
    assert events["validation/loss"] == [(1, pytest.approx(logs["loss"][0], rel=1e-4))]

    cells = re.findall("<td>(.*?)</td>", markdown_to_safe_html(events["validation/samples"][0][1]))
    assert "<" not in "".join(cells)
    assert list(map(html.unescape, cells[-3:])) == [sources[-1], translations[-1], markup]
    ((step, (*_, png)),) = read_events(tmp_path / "attention")["attention/1"]
    assert (step, png[:4]) == (1, b"\x89PNG")


@pytest.mark.usefixtures("stand_in_translator")
def test_named_sets_are_scored_apart_and_their_mean_counts(translator):
    right = toy_corpus(3, seed=5)
    sets = {"right": right, "wrong": [(source, "Heute singt vogel hier.") for source, _ in right[:2]]}
    validation = Validation(sets, translator.tokenizer)
    validation.set_model(translator.model)
    mean, translations = validation.measure()
    for name, part in (("right", translations[:3]), ("wrong", translations[3:])):
        expected = sacrebleu.corpus_chrf(part, [[target for _, target in sets[name]]]).score
        assert validation.by_name[name].chrf == pytest.approx(expected)
    assert validation.by_name["wrong"].loss > 1 > validation.by_name["right"].loss
    assert mean == pytest.approx(np.mean(list(validation.by_name.values()), axis=0))


@pytest.mark.usefixtures("stand_in_translator")
def test_chrf_is_advised_and_decides_where_bleu_is_blind(translator, caplog):
    pairs = [("Red dog.", "Rot hund.")]
    Validation([("Big red dog runs.", "Groß rot hund rennt.")], translator.tokenizer)
    validation = Validation(pairs, translator.tokenizer, monitor="chrf")
    assert not caplog.text
    Validation(pairs, translator.tokenizer)
    assert "--monitor chrf" in caplog.text

    validation.set_model(translator.model)
    perfect, _ = validation.measure()
    assert (perfect.bleu, perfect.chrf) == (0, 100)
    validation.history = [perfect._replace(chrf=50, loss=0), perfect, perfect._replace(chrf=60, bleu=1)]
    assert validation.best() is perfect


@pytest.mark.parametrize("size", [1, 3])
def test_a_first_validation_rounds_as_later_ones_do(translator, size):
    """A resumed run's first validation is a later one of the unbroken run."""
    validation = Validation(toy_corpus(size, seed=5), translator.tokenizer)
    validation.set_model(translator.model)
    assert len({validation.measure()[0] for _ in range(8)}) == 1


@pytest.mark.usefixtures("stand_in_translator")
def test_a_run_writes_labelled_embeddings_and_a_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("toy.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in toy_corpus(30)))
    sizes = {"num_layers": 1, "hidden_dim": 16, "tie_embeddings": False, "optimizer": "adam", "xla": False}
    run = functools.partial(train, "toy.tsv", "run", steps=3, validate_every=2, **sizes)
    for steps, message in (("4,5", "has only 3"), ((3, 2), "the first and the last step")):
        with pytest.raises(InputError, match=message):
            run(profile_steps=steps)
    run(profile_steps=(2, 2))
    Path("run").rename("moved")

    (profile,) = Path("moved/logs/training").glob("plugins/profile/*/*.xplane.pb")
    planes = XSpace.FromString(profile.read_bytes()).planes
    steps = [
        stat.int64_value or stat.uint64_value
        for plane in planes
        for line in plane.lines
        for event in line.events
        for stat in event.stats
        if plane.stat_metadata[stat.metadata_id].name == "step_num"
    ]
    assert steps == [2]

    provider = MultiplexerDataProvider(EventMultiplexer().AddRunsFromDirectory("moved/logs"), "moved/logs")
    routes = ProjectorPlugin(TBContext(logdir="moved/logs", data_provider=provider)).get_plugin_apps()
    translator = Translator.load("moved", "last")
    for layer in (translator.model.source_embedding, translator.model.target_embedding):
        labels, tensor = (
            Client(routes[route]).get(query_string={"run": "embeddings", "name": layer.name}).data
            for route in ("/metadata", "/tensor")
        )
        assert labels.decode().splitlines() == translator.tokenizer.pieces
        assert tensor == layer.embeddings.numpy().tobytes()
    assert len(list(Path("moved/logs/embeddings").glob("*.index"))) == 1
