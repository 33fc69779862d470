"""LiteRT exports against the Keras model from which they were converted."""

import dataclasses
import json
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from toys import VARIANTS, toy_corpus, toy_model

from keras_transformer import InputError, Transformer, Translator, search, train
from keras_transformer.convert import litert
from keras_transformer.convert.litert_int8 import quantized
from keras_transformer.engines.keras_engine import KerasEngine
from keras_transformer.engines.litert import LiteEngine, Session
from keras_transformer.machine import SMALL_MACHINE
from keras_transformer.manifests import read_versioned, write_versioned
from keras_transformer.storage.exports import save_litert_folder
from keras_transformer_cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "litert_without_tensorflow.py"
SOURCES, TARGETS = map(list, zip(*toy_corpus(60, seed=5), strict=True))


@pytest.fixture(scope="module")
def folder(model_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("litert") / "größe"
    main(["export", str(model_folder), str(folder), "--format", "litert", "--max-extra-tokens", "30"])
    return folder


@pytest.fixture(scope="module")
def shortlist(translator):
    return translator.learn_shortlist(toy_corpus(300))


@pytest.fixture(scope="module")
def listed_folder(translator, shortlist, tmp_path_factory):
    return translator.export(tmp_path_factory.mktemp("litert") / "listed", "litert", shortlist=shortlist)


@pytest.fixture(scope="module")
def lite(folder):
    return Translator.load(folder)


@pytest.fixture(scope="module")
def outlier(tokenizer):
    """Like T5, it has one huge column in its hidden vectors, which the scale of its last norm takes out."""
    options = {**VARIANTS["relative"], "normalize_first": True, "normalization": "rms"}
    model = toy_model(tokenizer.vocabulary_size, **options, tie_output=False, num_key_value_heads=1)
    weights, is_huge = model.named_weights(), np.arange(32) == 0
    weights["decoder/block_0/feed_forward/network/contract/bias"].assign(1000.0 * is_huge)
    weights["decoder/norm/scale"].assign(np.where(is_huge, 0.01, 150.0))
    return model, litert._convert(model)


def assert_same_results(lite, translator, texts, n, **options):
    ours, theirs = (each.translate_nbest(texts, n, **options) for each in (lite, translator))
    for found, expected in zip(ours, theirs, strict=True):
        assert found == [(text, pytest.approx(score, abs=1e-3), is_cut) for text, score, is_cut in expected]


def test_beams_and_scores_are_the_keras_models(lite, translator):
    assert lite.options == translator.options.replace(max_extra_tokens=30)
    texts = [*SOURCES, "", "Red <b>dog</b> runs. Cat sings."]
    for ours, theirs in zip(lite.translate_nbest(texts), translator.translate_nbest(texts), strict=True):
        assert ours[0].translation == theirs[0].translation
        assert [each.score for each in ours] == pytest.approx([each.score for each in theirs], abs=1e-3)
    wrong = TARGETS[::-1]
    np.testing.assert_allclose(lite.score(SOURCES, wrong), translator.score(SOURCES, wrong), atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"beam_margin": 3.0},
        {"max_output_tokens": 3},
        {"no_repeat_ngram_size": 1},
        {"banned_words": TARGETS[0].split()[:2]},
        {"temperature": 3.0, "top_k": 20, "seed": 1},
        {"prefixes": ["", TARGETS[1][:2], "", TARGETS[0], "Zebra ", "", "", ""]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_each_option_of_the_search_acts_as_with_the_keras_model(options, lite, translator):
    assert_same_results(lite, translator, SOURCES[:8], 2, max_extra_tokens=30, protect=False, **options)


def test_a_users_rule_and_strategy_act_as_with_the_keras_model(folder, translator):
    threads = set()

    class NotTheSourcesFirst(search.Rule):
        def __call__(self, log_probabilities, step):
            threads.add(threading.current_thread())
            tf.debugging.assert_non_negative(step.tokens)
            return log_probabilities - 3 * tf.one_hot(step.source_ids[:, 0], log_probabilities.shape[1])

    class Impatient(search.Likeliest):
        def __call__(self, log_probabilities, totals, step):
            bonus = tf.one_hot(translator.tokenizer.end_id, log_probabilities.shape[1], 5.0)
            return super().__call__(tf.nn.log_softmax(log_probabilities + bonus), totals, step)

    own = {"rules": [NotTheSourcesFirst()], "strategy": Impatient(), "engine": "eager", "protect": False}
    keras_model = Translator(translator.model, translator.tokenizer, **own)
    assert_same_results(Translator.load(folder, **own), keras_model, SOURCES[:3], 2, batch_size=2)
    assert threads == {threading.current_thread()}


def test_the_first_sentences_get_the_bits_of_the_graph(folder, lite):
    options = {"temperature": 2.0, "top_p": 0.9, "seed": 1, "prefixes": ["", "Zebra "], "protect": False}
    first = Translator.load(folder).translate_nbest(SOURCES[:2], 2, **options)
    assert first == lite.translate_nbest(SOURCES[:2], 2, engine="graph", **options)


def test_loops_and_rambling_are_stopped_as_with_the_keras_model(outlier, tokenizer):
    """An untrained model goes round in circles."""
    options = {"beam_size": 2, "max_extra_tokens": 150, "protect": False, "engine": "graph"}
    keras_model, lite = (Translator(model, tokenizer, **options) for model in outlier)
    for stop_loops in (True, False):
        assert_same_results(lite, keras_model, SOURCES[:3], 1, stop_loops=stop_loops)
    stopped, unstopped = (lite.translate(SOURCES[:3], stop_loops=is_on) for is_on in (True, False))
    assert all(map(str.__ne__, stopped, unstopped))


def test_scoring_holds_a_bounded_number_of_logits(folder, translator, monkeypatch):
    """An interpreter keeps the memory of its largest call, and verification scores many sentences."""
    sizes, read_whole, most = [], Session.logits, 100 * translator.tokenizer.vocabulary_size

    def logits(*arguments):
        found = read_whole(*arguments)
        sizes.append(found.size)
        return found

    monkeypatch.setattr(Session, "logits", logits)
    monkeypatch.setattr(LiteEngine, "most_logits", most)
    pairs = [*SOURCES] * 5, [*TARGETS] * 5
    np.testing.assert_allclose(Translator.load(folder).score(*pairs), translator.score(*pairs), atol=1e-3)
    assert max(sizes) <= most < sum(sizes)


def test_texts_without_a_sentence_need_no_search(lite):
    assert lite.translate(["", " "], protect=False) == ["", ""]


def test_cross_attention_is_the_keras_models(lite, translator):
    pair = tf.constant([[270, 280, 290, 3]]), tf.constant([[2, 300, 310]])
    expected = KerasEngine([translator.model]).cross_attention(*pair)
    np.testing.assert_allclose(
        LiteEngine(lite.model, SMALL_MACHINE).cross_attention(*pair), expected, atol=1e-5
    )


def test_requests_from_several_threads_share_a_few_interpreters(lite):
    expected = [best.translation for best, *_ in lite.translate_nbest(SOURCES)]
    idle = lite._text_model()[0].engine._idle
    before = sum(map(len, idle.values()))
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda text: lite.translate_nbest([text])[0][0].translation, SOURCES))
    assert found == expected
    assert sum(map(len, idle.values())) == before
    assert pickle.loads(pickle.dumps(lite)).model == lite.model


def test_steps_equal_whole_sequences_as_hypotheses_branch_and_end_and_sentences_leave(outlier, monkeypatch):
    monkeypatch.setattr("keras_transformer.engines.litert._SPARE_BYTES", 0)  # So the cache fills up often.
    (model, converted), random = outlier, np.random.default_rng(0)
    sources = np.array([[7, 8, 9, 10, 3], [11, 3, 0, 0, 0], [12, 13, 3, 0, 0]], np.int32)
    session = Session(converted)
    session.start(sources, np.full((3, 1), 2), 3)
    sentences, ids, is_live = np.arange(3), np.full((3, 3, 1), 2), np.tile([True, False, False], (3, 1))
    for position in range(1, 41):
        if position in (9, 30):
            sentences, ids, is_live = sentences[1:], ids[1:], is_live[1:]
        parents = np.array([random.choice(np.flatnonzero(live), 3) for live in is_live])
        tokens = random.integers(4, 300, parents.shape)
        ids = np.concatenate([ids[np.arange(len(ids))[:, None], parents], tokens[..., None]], 2)
        is_live = (random.random(parents.shape) < 0.7) | (np.arange(3) == position % 3)
        logits = session.step(position, sentences, np.where(is_live, tokens, -1), parents).copy()
        if position in (1, 9, 20, 40):
            expected = model((sources[sentences[is_live.nonzero()[0]]], ids[is_live]))[:, -1]
            np.testing.assert_allclose(logits, expected, atol=1e-3)


@pytest.mark.parametrize(("size", "count"), [(640, 4), (1009, 5), (40, 3)], ids=["whole", "padded", "small"])
def test_the_ranking_in_chunks_equals_a_sort(size, count):
    logits = np.random.default_rng(0).normal(-50, 5, (6, size)).astype(np.float32)
    found = litert._likeliest(tf.constant(logits), tf.constant(count))
    ids = np.argsort(-logits)[:, :count]
    np.testing.assert_array_equal(found["best_ids"], ids)
    expected = np.take_along_axis(logits - np.logaddexp.reduce(logits, 1, keepdims=True), ids, 1)
    np.testing.assert_allclose(found["best_log_probabilities"], expected, atol=1e-4)


@pytest.mark.parametrize("beam_size", [1, 4, litert._MOST_RANKED + 1])
def test_the_models_own_ranking_gives_the_results_of_numpys(beam_size, folder, monkeypatch):
    """The likeliest word of the first sentence is banned, so that the model ranks a banned token first."""
    lite, ranked = Translator.load(folder, engine="eager", protect=False, beam_size=beam_size), []
    banned = [*lite.tokenizer.banned_ids, lite.tokenizer.encode(TARGETS[0])[0]]
    monkeypatch.setattr(type(lite.tokenizer), "banned_ids", banned, raising=False)
    likeliest = Session.likeliest

    def noted(session):
        ranked.extend(likeliest(session)[1][:, 0].tolist())
        return likeliest(session)

    results = []
    for method in (noted, lambda session: None):
        monkeypatch.setattr(Session, "likeliest", method)
        results.append(lite.translate_nbest(SOURCES[:3], max_output_tokens=6))
    assert banned[-1] in ranked
    for found, expected in zip(*results, strict=True):
        assert found == [(text, pytest.approx(score, abs=1e-4), is_cut) for text, score, is_cut in expected]


def test_int8_is_small_and_close_even_with_outliers_in_the_hidden_vectors(outlier, tokenizer):
    model, converted = outlier
    content = quantized(converted.content, tokenizer.vocabulary_size)
    matrices = sum(weight.numpy().size for weight in model.weights if len(weight.shape) == 2)
    assert len(converted.content) - len(content) > matrices
    ids = np.random.default_rng(0).integers(4, 300, (4, 9), np.int32)
    expected = model((ids, ids)).numpy()
    session = Session(dataclasses.replace(converted, content=content))
    assert 0 < np.abs(session.logits(ids, ids) - expected).mean() < 0.05 * expected.std()


@pytest.mark.parametrize(
    "options",
    [
        {**VARIANTS["learned"], "tie_embeddings": False, "output_bias": True, "lora_rank": 2},
        pytest.param({**VARIANTS["rotary"], "zero_padding_embedding": True}, marks=pytest.mark.end_to_end),
        pytest.param(VARIANTS["rotary_halves"], marks=pytest.mark.end_to_end),
    ],
    ids=["learned", "rotary", "rotary_halves"],
)
def test_variants_convert(options, tokenizer, tmp_path):
    model = toy_model(tokenizer.vocabulary_size, **options)
    lite = Translator.load(Translator(model, tokenizer).export(tmp_path / "lite", "litert", "int8"))
    assert lite.model.max_length == model.max_length
    ids = np.random.default_rng(0).integers(4, 300, (2, 40), np.int32)
    expected = model((ids, ids)).numpy()
    assert 0 < np.abs(Session(lite.model).logits(ids, ids) - expected).mean() < 0.05 * expected.std()


def test_a_built_in_shortlist_gives_the_keras_models_results(listed_folder, lite, translator, shortlist):
    listed, texts = Translator.load(listed_folder), SOURCES[:12]
    untraced = Translator(translator.model, translator.tokenizer)
    assert listed.options.shortlist == tuple(shortlist)
    for converted, pieces in (
        (listed, shortlist),
        (listed, shortlist[5:]),
        (lite, shortlist),
        (listed, None),
    ):
        options = {"shortlist": pieces, "engine": "eager", "protect": False, "max_extra_tokens": 1}
        prefixes = ["Zebra", *[""] * (len(texts) - 1)]
        assert_same_results(converted, untraced, texts, 1, prefixes=prefixes, **options)
    wrong = TARGETS[::-1]
    np.testing.assert_allclose(listed.score(SOURCES, wrong), translator.score(SOURCES, wrong), atol=1e-3)
    assert listed.translate(["Red <b>dog</b> runs."]) == translator.translate(["Red <b>dog</b> runs."])


def test_in_int8_a_listed_tokens_logit_does_not_depend_on_the_other_tokens(listed_folder):
    model = Translator.load(listed_folder).model
    session = Session(dataclasses.replace(model, content=quantized(model.content, model.vocabulary_size)))
    listed, ids = np.array(model.shortlist), np.array([[270, 280, 3]], np.int32)
    other = np.setdiff1d(np.arange(model.vocabulary_size), listed)[:1]
    alone, beside = (session.logits(ids, ids, wanted) for wanted in (listed, np.append(listed, other)))
    np.testing.assert_array_equal(alone, beside[..., :-1])


@pytest.mark.parametrize("fixture", ["folder", "listed_folder"])
def test_the_example_translates_without_tensorflow(fixture, request):
    folder = request.getfixturevalue(fixture)
    program = (
        "import runpy, sys; sys.modules.update(tensorflow=None, keras=None, keras_transformer=None);"
        f"runpy.run_path({str(EXAMPLE)!r})"
    )
    command = [sys.executable, "-c", program, folder, *SOURCES[:5]]
    assert (
        subprocess.run(command, capture_output=True, check=True).stdout.decode().splitlines() == TARGETS[:5]
    )


def test_a_conversion_that_computes_something_else_is_not_published(lite, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(litert, "_convert", lambda *_: lite.model)
    with pytest.raises(RuntimeError, match="disagrees"):
        Translator(toy_model(tokenizer.vocabulary_size), tokenizer).export(tmp_path / "lite", "litert")
    assert not list(tmp_path.iterdir())


@pytest.mark.end_to_end
def test_an_op_that_litert_lacks_is_named(tokenizer, tmp_path):
    class Bessel(Transformer):
        def logits(self, hidden, *arguments):
            return super().logits(tf.math.bessel_i0e(hidden), *arguments)

    model = Bessel(tokenizer.vocabulary_size, 1, 8, 1, 8)
    with pytest.raises(InputError, match="lacks the ops BesselI0e"):
        Translator(model, tokenizer).export(tmp_path / "lite", "litert")


def test_what_needs_the_keras_model_is_refused(lite, folder, translator, tmp_path):
    corpus = tmp_path / "pairs.tsv"
    corpus.write_text("".join(f"{source}\t{target}\n" for source, target in toy_corpus(300)), "utf-8")
    for attempt in (
        lambda: lite.attention("Red dog."),
        lambda: lite.export(tmp_path / "again", "litert"),
        lambda: lite.export(tmp_path / "served"),
        lambda: lite.save(tmp_path / "saved"),
        lambda: Translator.load([folder, folder]),
        lambda: train(corpus, tmp_path / "run", init_from=str(folder)),
    ):
        with pytest.raises(InputError, match="LiteRT export"):
            attempt()
    with pytest.raises(InputError, match="ensemble"):
        Translator([translator.model] * 2, translator.tokenizer).export(tmp_path / "two", "litert")
    with pytest.raises(InputError, match="quantization"):
        translator.export(tmp_path / "int4", "litert", "int4")


def test_a_missing_runtime_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(InputError, match="`litert` extra"):
        Translator.load(folder)


def test_a_damaged_or_newer_folder_is_refused(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "model.tflite").write_bytes((folder / "model.tflite").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"model\.tflite is damaged"):
        Translator.load(copy)
    (copy / "litert.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer"):
        Translator.load(copy)


def test_a_model_with_an_op_of_tensorflows_is_not_loaded(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    fields, files = read_versioned(copy, "litert.json", 2)
    model, builder = schema.ModelT.InitFromPackedBuf(files["model.tflite"]), flatbuffers.Builder()
    model.operatorCodes[0].customCode = "FlexAbs"
    builder.Finish(model.Pack(builder), b"TFL3")
    kept = {name: fields[name] for name in ("model", "tokens", "search")}
    write_versioned(copy, "litert.json", 2, kept, {"model.tflite": bytes(builder.Output())})
    with pytest.raises(InputError, match="own ops"):
        Translator.load(copy)


def test_int8_states_the_runtime_that_tensorflow_states_for_its_own_int8_products(folder, lite, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((1, 64))])
    def product(row):
        return row @ np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [product.get_concrete_function()], tf.Module()
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    theirs = schema.ModelT.InitFromPackedBuf(converter.convert())
    (stated,) = (theirs.buffers[each.buffer] for each in theirs.metadata if b"runtime" in each.name)

    content = quantized(lite.model.content, lite.model.vocabulary_size)
    save_litert_folder(
        tmp_path, dataclasses.replace(lite.model, content=content), lite.tokenizer, lite.options
    )
    plain, rounded = (json.loads((each / "litert.json").read_text()) for each in (folder, tmp_path))
    assert rounded["min_runtime_version"].encode() == stated.data.tobytes().rstrip(b"\0")
    assert plain["min_runtime_version"] != rounded["min_runtime_version"]
