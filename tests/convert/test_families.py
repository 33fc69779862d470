"""Every family against `transformers`: on the way in, in each of our exports, and on the way back out."""

import functools
import json
import random
import shutil
import sys

import hub_models
import keras
import numpy as np
import pytest
import tensorflow as tf
from marian_models import SIZES, Reference, edit_json
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from toys import toy_corpus, toy_model

from keras_transformer import InputError, Transformer, Translator, import_pretrained, make_dataset
from keras_transformer.convert.hub import HubFiles
from keras_transformer.convert.importing import convert_pretrained
from keras_transformer.model.copies import assign_weights
from keras_transformer.storage.model_folder import Stored, save_model_folder
from keras_transformer.training.characters import weights_for

PAIRS = toy_corpus(30, 1000)
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
LIMIT = 40  # Of tokens, since a model this small sometimes loops.
GREEDY = {"beam_size": 1, "max_output_tokens": LIMIT, "protect": False, "stop_loops": False}
TO_GERMAN = {"source_language": "en", "target_language": "de"}
NOT_NFC = "\N{DEVANAGARI LETTER ZA}"
all_families = pytest.mark.parametrize("family", hub_models.TASKS, scope="module")


@pytest.fixture(scope="module")
def folder(built_once, family):
    return built_once(family, functools.partial(hub_models.write_trained, family=family))


@pytest.fixture(scope="module")
def ours(folder):
    return import_pretrained(folder, **TO_GERMAN)


@pytest.fixture(scope="module")
def theirs(folder, family):
    return hub_models.reference(folder, family)


@pytest.fixture(scope="module")
def expected(theirs):
    translations = greedy(theirs)
    assert len(set(translations)) > 20
    return translations


def greedy(reference):
    forced = next(iter(reference.forced), None)
    return reference.greedy(SOURCES, forced_bos_token_id=forced, max_length=1 + len(reference.forced) + LIMIT)


def assert_same_ids(tokenizer, reference, texts):
    sources = [[*tokenizer.prefix_ids, *ids, tokenizer.end_id] for ids in tokenizer.encode(texts)]
    assert sources == reference.tokenizer([reference.prefix + text for text in texts])["input_ids"]
    targets = [
        [*tokenizer.start_ids[1:], *ids, tokenizer.end_id] for ids in tokenizer.encode(texts, target=True)
    ]
    assert targets == reference.tokenizer(text_target=texts)["input_ids"]


def assert_same_logits(model, reference, pairs=PAIRS):
    inputs, labels, logits = reference.run(pairs)
    is_real = labels != model.padding_id
    np.testing.assert_allclose(np.array(model(inputs))[is_real], logits[is_real], rtol=0, atol=1e-4)


def random_texts(parts):
    generator = random.Random(0)
    return ["".join(generator.choices(parts, k=12)).strip() or "dog" for _ in range(300)]


@all_families
def test_ids_are_identical(ours, theirs):
    parts = [*"dogcat runs.üß两²ﬁ  ", "hund", " katze", "gru\u0308n"]
    assert_same_ids(ours.tokenizer, theirs, [*SOURCES, *TARGETS, *random_texts(parts)])


@all_families
def test_logits_scores_and_greedy_translations_agree(ours, theirs, expected):
    assert_same_logits(ours.model, theirs, [*PAIRS, ("Red dog runs. " * 20, "Rot hund rennt. " * 20)])
    scores = [score.log_probability for score in ours.score(SOURCES, TARGETS)]
    np.testing.assert_allclose(scores, theirs.log_probabilities(PAIRS), atol=1e-3)
    assert ours.translate(SOURCES, **GREEDY) == expected


@all_families
def test_a_stored_model_switches_to_another_target(ours, tmp_path):
    ours.save(tmp_path / "model")
    assert Translator.load(tmp_path / "model").tokenizer.fingerprint() == ours.tokenizer.fingerprint()
    english = Translator.load(tmp_path / "model", target_language="en-US")
    assert english.tokenizer.fingerprint() != ours.tokenizer.fingerprint()
    assert (ours.translate(["Dog."]), english.translate(["Dog."])) == (["Hund."], ["Dog."])


@all_families
@pytest.mark.parametrize("pack", [False, True])
def test_training_batches_give_the_same_loss(ours, theirs, pack):
    ((inputs, labels, weights),) = make_dataset(PAIRS, ours.tokenizer, pack=pack)
    losses = keras.losses.sparse_categorical_crossentropy(labels, ours.model(inputs), from_logits=True)
    _, labels, logits = theirs.run(PAIRS)
    their_losses = np.array(keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True))
    assert np.sum(losses * weights) == pytest.approx(
        their_losses[labels != ours.model.padding_id].sum(), abs=1e-2
    )


@all_families
def test_ctranslate2_agrees(ours, theirs, expected, tmp_path):
    exported = Translator.load(ours.export(tmp_path, "ctranslate2"), engine="eager")
    assert exported.translate(SOURCES, **GREEDY) == expected
    scores = [score.log_probability for score in exported.score(SOURCES, TARGETS)]
    np.testing.assert_allclose(scores, theirs.log_probabilities(PAIRS), atol=0.05)  # Padding has no share.
    assert Translator.load(tmp_path, target_language="en-US").translate(["Dog."]) == ["Dog."]


@all_families
@pytest.mark.end_to_end
def test_the_saved_model_agrees(ours, theirs, expected, tmp_path):
    version = ours.export(tmp_path, **GREEDY)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:  # The loader that TF Serving uses.
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(version)).signature_def

        def run(name, output, **inputs):
            feed = {signatures[name].inputs[key].name: rows for key, rows in inputs.items()}
            return session.run(signatures[name].outputs[output].name, feed)

        assert [text.decode() for text in run("translate", "translation", text=SOURCES)] == expected
        assert run("translate", "translation", text=np.array([], object)).shape == (0,)
        scores = run("score", "log_probability", source=SOURCES, target=TARGETS)
    np.testing.assert_allclose(scores, theirs.log_probabilities(PAIRS), atol=1e-3)
    assert_same_logits(Translator.load(tmp_path).model, theirs)


@pytest.mark.parametrize("family", ["m2m100"], scope="module")
def test_litert_and_attention_start_from_the_language_token_too(ours, expected, tmp_path):
    lite = Translator.load(ours.export(tmp_path, "litert"))
    assert lite.translate(SOURCES, **GREEDY) == expected
    for found, wanted in zip(
        lite.translate_nbest(SOURCES[:5]), ours.translate_nbest(SOURCES[:5]), strict=True
    ):
        assert found == [(text, pytest.approx(score, abs=1e-3), is_cut) for text, score, is_cut in wanted]
    attention = ours.attention("Dog.")
    assert "".join(attention.target_tokens) == "__de__ Hund.</s>"
    assert attention.cross.shape[2:] == (len(attention.target_tokens), len(attention.source_tokens))


def as_if_fine_tuned(translator):
    """With new characters, a LoRA update, and every other weight moved a little."""
    tokenizer = translator.tokenizer.with_characters(["Ä", "œ", "{"])
    model = Transformer(**{**translator.model.architecture(), "vocabulary_size": tokenizer.vocabulary_size})
    assign_weights(
        model, weights_for(tokenizer, Stored(translator.model, translator.tokenizer, translator.options))
    )
    model.enable_lora(2)
    generator = np.random.default_rng(0)
    model.set_weights([weight + generator.normal(0, 0.01, weight.shape) for weight in model.get_weights()])
    return Translator(model, tokenizer, **translator.options.values())


@all_families
def test_a_fine_tuned_model_goes_out_to_transformers_and_back_in(ours, family, tmp_path, monkeypatch):
    tuned = as_if_fine_tuned(ours)
    with monkeypatch.context() as patch:
        for module in ("torch", "transformers", "tokenizers"):
            patch.setitem(sys.modules, module, None)
        folder = tuned.export(tmp_path / "out", "huggingface", max_output_tokens=LIMIT)
    # The files alone tell `transformers` the languages.
    theirs = Reference(folder, json.loads((folder / "config.json").read_text()).get("prefix", ""))
    texts = ["Rot hœnd Äœ{ groÄ.", "Ärot œ katze"]
    assert_same_ids(tuned.tokenizer, theirs, [*texts, *random_texts([*"dog Äœ{两", "hund"])])
    ids = tuned.tokenizer.encode(texts, target=True)
    assert (
        theirs.tokenizer.batch_decode(ids, skip_special_tokens=True) == tuned.tokenizer.decode(ids) == texts
    )
    assert_same_logits(tuned.model, theirs, [*PAIRS, texts])
    translations = tuned.translate(SOURCES, **GREEDY)
    assert theirs.greedy(SOURCES) == translations

    theirs.model.save_pretrained(tmp_path / "saved")
    theirs.tokenizer.save_pretrained(tmp_path / "saved")
    again = import_pretrained(tmp_path / "saved")
    assert again.tokenizer.encode(texts, target=True) == ids
    assert again.translate(SOURCES, **GREEDY) == translations


@pytest.mark.parametrize("family", ["t5", "marian", "m2m100"], scope="module")
def test_added_tokens_come_in_and_go_out(folder, family, tmp_path):
    from transformers import AddedToken

    changed = hub_models.reference(folder, family)
    if family == "m2m100":  # The published tokenizer lists these, so its further ids come after them.
        changed.tokenizer.add_tokens(list(changed.tokenizer.lang_token_to_id), special_tokens=True)
    changed.tokenizer.add_tokens(["Ä", "<br>", "<br>s", "big dog", "<mask>"])
    changed.tokenizer.add_tokens([AddedToken(NOT_NFC, normalized=False)])
    changed.tokenizer.add_special_tokens({"sep_token": "<sep>"})
    size = max(changed.tokenizer.get_vocab().values()) + 1
    changed.model.resize_token_embeddings(size, mean_resizing=False)
    changed.model.save_pretrained(tmp_path / "added")
    changed.tokenizer.save_pretrained(tmp_path / "added")

    translator = import_pretrained(tmp_path / "added", **TO_GERMAN)
    texts = random_texts([*"s Ä", "dog", "big ", "<br>", "<sep>", "<mask>", NOT_NFC])
    for theirs in (tmp_path / "added", translator.export(tmp_path / "out", "huggingface")):
        reference = hub_models.reference(theirs, family)
        assert_same_ids(translator.tokenizer, reference, texts)
        ids = translator.tokenizer.encode(texts, target=True)
        spelt = reference.tokenizer.batch_decode(ids, skip_special_tokens=True)
        assert translator.tokenizer.decode(ids) == [text.strip() for text in spelt]
    traced = tf.function(translator.tokenizer.tokenize, input_signature=[tf.TensorSpec([None], tf.string)])
    assert traced(texts).to_list() == translator.tokenizer.encode(texts)
    assert translator.tokenizer.encode([]) == []


@all_families
def test_a_damaged_vocabulary_is_named(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    generator = random.Random(0)
    for path in (path for pattern in ("*.spm", "*.model", "tokenizer.json") for path in copy.glob(pattern)):
        whole = path.read_bytes()
        damaged = [b"", whole[:-40], generator.randbytes(200)]
        if path.suffix == ".json":
            described = json.loads(whole)
            wrong = [{"model": None}, {"model": {"vocab": [["a", 0.0]] * 2}}, {"added_tokens": [3]}]
            damaged += [json.dumps({**described, **change}).encode() for change in wrong]
        else:  # A file that ends between two pieces is still a valid message.
            damaged.append(ModelProto(pieces=ModelProto.FromString(whole).pieces[:20]).SerializeToString())
        for content in damaged:
            path.write_bytes(content)
            with pytest.raises(InputError, match=path.name):
                import_pretrained(copy, **TO_GERMAN)
        path.write_bytes(whole)


@pytest.mark.parametrize("family", ["m2m100", "nllb"], scope="module")
def test_both_languages_are_needed_and_must_be_the_models(folder, tmp_path):
    for message, task in {
        "Give --source-language": {"target_language": "de"},
        "Give --target-language": {"source_language": "en"},
        "lacks the target language 'tlh'": {"source_language": "en", "target_language": "tlh"},
        "takes no --prefix": {"prefix": "dog"},
    }.items():
        with pytest.raises(InputError, match=message):
            import_pretrained(folder, **task)
    save_model_folder(tmp_path, convert_pretrained(HubFiles(folder)))  # As in the cache, without languages.
    with pytest.raises(InputError, match="Give --source-language"):
        Translator.load(tmp_path, task="text")
    copy = shutil.copytree(folder, tmp_path / "copy")
    edit_json(copy / "generation_config.json", forced_bos_token_id=5)
    with pytest.raises(InputError, match=r"forced_bos_token_id=5 .* not the token of a language"):
        import_pretrained(copy, **TO_GERMAN)


@pytest.mark.parametrize("family", ["m2m100"], scope="module")
def test_m2m100_of_full_width_agrees(folder, theirs, tmp_path):
    shutil.copytree(folder, tmp_path / "wide")
    sizes = {key: 1 if "layers" in key else 16 if "heads" in key else 4096 for key in SIZES}
    model = hub_models.new_m2m100(theirs.model.config.vocab_size, **{**sizes, "d_model": 1024}, init_std=0.02)
    model.save_pretrained(tmp_path / "wide")
    wide, reference = (
        import_pretrained(tmp_path / "wide", **TO_GERMAN),
        hub_models.reference(tmp_path / "wide", "m2m100"),
    )
    assert_same_logits(wide.model, reference, [PAIRS[0], ("Red dog runs. " * 20, "Rot hund rennt. " * 20)])


@pytest.mark.parametrize("family", ["marian"], scope="module")
@pytest.mark.parametrize(
    "change", [{"normalize_first": True}, {"activation": "elu"}, {"key_dim": 8}], ids=str
)
def test_a_model_that_fits_no_class_is_refused_with_the_option(ours, change, tmp_path):
    model = Transformer(**{**ours.model.architecture(), **change})
    ((name, value),) = change.items()
    with pytest.raises(InputError, match=f"Unlike Marian, which is the nearest, it has {name}={value!r}"):
        Translator(model, ours.tokenizer).export(tmp_path / "out", "huggingface")
    assert not list(tmp_path.iterdir())


def test_a_model_that_was_not_imported_is_refused(tokenizer, tmp_path):
    translator = Translator(toy_model(tokenizer.vocabulary_size, position_encoding="rotary"), tokenizer)
    with pytest.raises(InputError, match=r"position_encoding='rotary'.*a vocabulary that was not imported"):
        translator.export(tmp_path / "out", "huggingface")
