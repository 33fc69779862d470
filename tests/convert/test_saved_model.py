import contextlib
import errno
import gc
import json
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from mixtures import assert_holds, mixture
from toys import toy_model

from keras_transformer import InputError, Transformer, Translator
from keras_transformer.convert import saved_model
from keras_transformer.convert.saved_model import Service, check_agreement

# Exports twice, unchecked to save time, and waits for a line on standard input just before each rename.
PAUSING_EXPORTS = """
import sys
from keras_transformer import Translator
from keras_transformer.convert import saved_model

publish = saved_model.publish

def pause_and_publish(staging, destination):
    print(destination.name, flush=True)
    input()
    publish(staging, destination)

saved_model.publish = pause_and_publish
saved_model.check_agreement = lambda *arguments: None
translator = Translator.load(sys.argv[1], beam_size=1, protect=False)
translator.export(sys.argv[2])
translator.export(sys.argv[2])
"""


@pytest.fixture(scope="module")
def reloaded(export_folder):
    return tf.saved_model.load(str(export_folder / "1"))


@pytest.fixture
def version(export_folder, tmp_path):
    """A copy that may be damaged."""
    return shutil.copytree(export_folder / "1", tmp_path / "copy" / "1")


def served_names(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def test_the_reloaded_object_translates_a_list_of_strings(reloaded):
    outputs = reloaded.translate(["Red dog runs.", ""])
    assert outputs["translation"].numpy().tolist() == [b"Rot hund rennt.", b""]


def test_an_export_alone_gives_back_the_model_and_the_tokenizer(version, translator):
    for path in (version, version.parent):
        loaded = Translator.load(path)
        assert loaded.model.architecture() == translator.model.architecture()
        assert loaded.tokenizer.fingerprint() == translator.tokenizer.fingerprint()
        for found, expected in zip(loaded.model.get_weights(), translator.model.get_weights(), strict=True):
            np.testing.assert_array_equal(found, expected)


def test_the_weights_are_stored_once(version, translator):
    stored = dict(tf.train.list_variables(str(version / "variables" / "variables")))
    del stored["_CHECKPOINTABLE_OBJECT_GRAPH"]
    assert sum(np.prod(shape) for shape in stored.values()) == translator.model.count_params()
    row = translator.model.output_embeddings.numpy()[7].tobytes()
    assert sum(path.read_bytes().count(row) for path in version.rglob("*") if path.is_file()) == 1


@pytest.mark.end_to_end
def test_options_a_shortlist_and_a_half_precision_model_become_a_float32_export(translator, version):
    half = Transformer(**translator.model.architecture(), dtype="mixed_bfloat16")
    half.set_weights(translator.model.get_weights())
    version.rename(version.with_name("9"))
    (version.parent / "notes").mkdir()
    options = {"beam_size": 2, "split_sentences": False, "max_row_tokens": 4, "protect": False}
    options |= {"beam_margin": 30.0, "shortlist": translator.tokenizer.pieces[300:]}
    path = Translator(half, translator.tokenizer).export(version.parent, **options)

    assert path == version.with_name("10")
    assert Translator.load(version.parent).options == translator.options.replace(**options)  # 10 is after 9.
    loaded = tf.saved_model.load(str(path))
    outputs = loaded.translate_nbest(["Red dog runs.", "Red dog runs. Big cat."])
    expected = translator.translate_nbest(["Red dog runs."], **options)[0]
    unlisted = translator.translate_nbest(["Red dog runs."], beam_size=2)[0]
    assert expected[0].score > unlisted[0].score + 0.001  # The listed tokens share all the probability.
    np.testing.assert_allclose(outputs["scores"], [[found.score for found in expected]] * 2, atol=1e-4)
    assert outputs["truncated"].numpy().tolist() == [False, True]


@pytest.mark.end_to_end
def test_racing_exports_both_survive_and_a_killed_one_leaves_no_version(model_folder, tmp_path):
    folder = tmp_path / "served"
    command = [sys.executable, "-c", PAUSING_EXPORTS, model_folder, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        try:
            assert other.stdout.readline() == "1\n"
            assert served_names(folder) == []
            assert Translator.load(model_folder).export(folder, beam_size=2, protect=False) == folder / "1"
            print(end="\n\n", file=other.stdin, flush=True)  # It finds 1 taken, and publishes 2.
            assert [other.stdout.readline(), other.stdout.readline()] == ["2\n", "3\n"]
        finally:
            other.kill()
    assert served_names(folder) == ["1", "2"]
    assert [Translator.load(folder / name).options.beam_size for name in "12"] == [2, 1]
    assert Translator.load(folder).options.beam_size == 1


def test_an_export_that_disagrees_with_the_model_is_not_published(model_folder, tmp_path, monkeypatch):
    translator, save = Translator.load(model_folder, protect=False), tf.saved_model.save

    def save_other_weights(*arguments):
        weights = translator.model.get_weights()
        translator.model.set_weights([value * 1.05 for value in weights])
        save(*arguments)
        translator.model.set_weights(weights)

    monkeypatch.setattr(tf.saved_model, "save", save_other_weights)
    with pytest.raises(
        RuntimeError, match=r"in serving_default, translate, .*_nbest, .*_options, score, so it"
    ):
        translator.export(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def answers(export_folder, translator):
    """What the export and the Keras model make of the first samples."""
    samples, service = saved_model.SAMPLES[0], Service(translator._stored(translator.options))
    with saved_model._reloaded(export_folder / "1") as ask:
        return ask(samples), saved_model._expected(service, samples)


@pytest.mark.parametrize(
    ("signature", "output", "change"),
    [
        ("serving_default", "translation", lambda texts: texts + b"!"),
        ("translate", "truncated", np.logical_not),
        ("translate_nbest", "scores", lambda scores: scores - [0, 0, 0, 0.1]),
        ("translate_with_options", "error", lambda errors: errors[::-1] + b"!"),
        ("score", "log_probability", lambda values: values * np.nan),
    ],
)
def test_the_check_compares_every_signature(answers, monkeypatch, signature, output, change):
    served, expected = answers
    tampered = {**served, signature: {**served[signature], output: change(served[signature][output])}}
    monkeypatch.setattr(saved_model, "_reloaded", lambda path: contextlib.nullcontext(lambda rows: tampered))
    monkeypatch.setattr(saved_model, "_expected", lambda service, rows: expected)
    with pytest.raises(RuntimeError, match=f"Keras model in {signature}, so"):
        check_agreement("unused", None)


def test_an_export_protects_text_as_python_does(reloaded, translator):
    sources = [mixture(seed) for seed in range(12)]
    texts = [source.text for source in sources] + ["RED DOG RUNS.", "Red <b>dog</b> runs.", "7", ""]
    served = [text.decode() for text in reloaded.translate(tf.constant(texts))["translation"].numpy()]
    assert served == translator.translate(texts)
    n_best = reloaded.translate_nbest(tf.constant(texts[:3]))["translations"].numpy()
    for source, translations in zip(sources[:3], n_best, strict=True):
        for translation in translations:
            assert_holds(source, translation.decode())


def test_short_rows_are_not_padded_to_a_long_neighbour(translator, monkeypatch):
    shapes, encode = [], Transformer.encode

    def record(model, source_ids, *arguments):
        shapes.append(tuple(source_ids.shape))
        return encode(model, source_ids, *arguments)

    monkeypatch.setattr(Transformer, "encode", record)
    options = translator.options.replace(max_output_tokens=2, protect=False)
    service = Service(translator._stored(options))
    rows = tf.constant(["Red dog runs."] * 10 + ["dog " * 5000] + ["Red dog runs."] * 10)
    service.translate(rows)
    service.score(rows, rows)
    assert sum(batch * length for batch, length in shapes) == 2 * (20 * 5 + 1025)


def test_the_check_runs_on_the_cpu(export_folder, monkeypatch):
    def report_the_device(*arguments):
        raise LookupError(tf.constant(0).device)

    def report_the_gpus(graph, config):
        raise LookupError(dict(config.device_count))

    monkeypatch.setattr(tf.compat.v1, "Session", report_the_gpus)
    with pytest.raises(LookupError, match="'GPU': 0"):
        check_agreement(export_folder / "1", None)
    monkeypatch.setattr(saved_model, "_reloaded", lambda path: contextlib.nullcontext(dict))
    monkeypatch.setattr(saved_model, "_expected", report_the_device)
    with tf.Graph().as_default(), pytest.raises(LookupError, match="CPU:0"):  # A graph leaves ops unplaced.
        check_agreement("unused", None)


def test_a_disk_without_room_is_named_and_nothing_is_left(translator, tmp_path, monkeypatch):
    save, limits = tf.saved_model.save, resource.getrlimit(resource.RLIMIT_FSIZE)

    def save_only_the_weights(module, path, *arguments):  # Tracing would take long.
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            save(tf.train.Checkpoint(weights=module.weights), path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(tf.saved_model, "save", save_only_the_weights)
    with pytest.raises(OSError) as error:
        translator.export(tmp_path, protect=False)
    assert (error.value.errno, error.value.filename) == (errno.EFBIG, str(tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_weights_that_are_not_finite_are_not_exported(tokenizer, tmp_path):
    model = toy_model(tokenizer.vocabulary_size)
    model.weights[-1].assign(model.weights[-1] * np.nan)
    with pytest.raises(InputError, match="not finite"):
        Translator(model, tokenizer).export(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_version_or_a_file_is_no_destination(translator, version):
    with pytest.raises(InputError, match="is one version of an export"):
        translator.export(version)
    with pytest.raises(InputError, match=r"saved_model\.pb is a file"):
        translator.export(version / "saved_model.pb" / "inside")


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [flip_a_byte, lambda path: path.write_bytes(path.read_bytes()[:100]), lambda path: path.unlink()],
)
@pytest.mark.parametrize(
    "name",
    [
        "saved_model.pb",
        "variables/variables.index",
        "variables/variables.data-00000-of-00001",
        "assets.extra/model.json",
        "assets.extra/sentencepiece.model",
    ],
)
def test_a_damaged_or_incomplete_export_is_refused(version, name, damage):
    damage(version / name)
    with pytest.raises(InputError, match=r"damaged|missing") as error:
        Translator.load(version.parent)
    assert str(version / name.split("/")[0]) in str(error.value)


@pytest.mark.parametrize("name", ["export.json", "model.json", "tokenizer.json"])
def test_a_newer_format_is_refused(version, name):
    path = version / "assets.extra" / name
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        Translator.load(version)


def test_a_half_copied_newest_version_is_not_passed_over(version):
    version.with_name("2").mkdir()
    with pytest.raises(InputError, match=r"2.assets\.extra is incomplete"):
        Translator.load(version.parent)


def test_what_is_no_model_is_named(version, tmp_path):
    for path, message in [
        (tmp_path / "absent", "does not exist"),
        (version / "saved_model.pb", "is not a folder"),
        (tmp_path, "holds no model"),
    ]:
        with pytest.raises(InputError, match=message):
            Translator.load(path)
    with pytest.raises(InputError, match="has no checkpoint 'last'"):
        Translator.load(version, "last")


@pytest.mark.parametrize(("name", "columns"), [("translate", 1), ("translate_nbest", 1), ("score", 2)])
def test_a_method_outlives_the_loaded_object(export_folder, name, columns):
    method = getattr(tf.saved_model.load(export_folder / "1"), name)
    gc.collect()
    assert method(*[["Red dog runs."]] * columns)["truncated"].numpy().tolist() == [False]
