"""CTranslate2 is an independent implementation, so agreement checks both the export and our own model."""

import sys

import numpy as np
import pytest
import sentencepiece
from toys import VARIANTS, toy_corpus, toy_model

from keras_transformer import InputError, Translator
from keras_transformer.layers import FeedForward
from keras_transformer.options.model import PRESETS

SOURCES, TARGETS = map(list, zip(*toy_corpus(60, seed=1), strict=True))


def open_export(folder):
    import ctranslate2

    pieces = sentencepiece.SentencePieceProcessor(str(folder / "sentencepiece.model"))
    return ctranslate2.Translator(str(folder), intra_threads=1), pieces


def greedy(folder, sources, **options):
    engine, pieces = open_export(folder)
    bans = {"suppress_sequences": [["<pad>"], ["<s>"]], "disable_unk": True, "min_decoding_length": 0}
    results = engine.translate_batch(pieces.encode(sources, out_type=str), beam_size=1, **bans, **options)
    return [result.hypotheses[0] for result in results], pieces


def assert_same_scores(translator, folder, sources, targets, **options):
    engine, pieces = open_export(folder)
    sides = (pieces.encode(texts, out_type=str) for texts in (sources, targets))
    theirs = [sum(result.log_probs) for result in engine.score_batch(*sides, max_input_length=0)]
    ours = [score.log_probability for score in translator.score(sources, targets, **options)]
    np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-3)


def random_translator(tokenizer, **options):
    """No bias is 0 and no scale is 1, so a weight that is left out shows."""
    model, generator = toy_model(tokenizer.vocabulary_size, **options), np.random.default_rng(0)
    model.set_weights([weight + generator.normal(0, 0.2, weight.shape) for weight in model.get_weights()])
    return Translator(model, tokenizer)


def test_a_trained_model_translates_and_scores_alike(translator, tmp_path):
    folder = translator.export(tmp_path / "export", "ctranslate2")
    hypotheses, pieces = greedy(folder, SOURCES)
    assert pieces.decode(hypotheses) == translator.translate(SOURCES, beam_size=1)
    assert_same_scores(translator, folder, SOURCES, TARGETS)


def test_a_shortlist_becomes_a_vocabulary_map(translator, tmp_path):
    shortlist = translator.learn_shortlist(toy_corpus(200), 8)
    folder = translator.export(tmp_path / "export", "ctranslate2", shortlist=shortlist)
    hypotheses, pieces = greedy(folder, SOURCES[:1], use_vmap=True, max_decoding_length=10)
    assert set(hypotheses[0]) <= {*shortlist, *pieces.encode(SOURCES[0], out_type=str)}
    assert hypotheses != greedy(folder, SOURCES[:1])[0]


def test_int8_is_small_and_close_and_leaves_the_model_alone(translator, tmp_path):
    before = [weight.copy() for weight in translator.model.get_weights()]
    full, small = (translator.export(tmp_path / name, "ctranslate2", name) for name in ("float32", "int8"))
    assert open_export(small)[0].compute_type.startswith("int8")
    assert (small / "model.bin").stat().st_size < (full / "model.bin").stat().st_size
    same = [a == b for a, b in zip(greedy(full, SOURCES)[0], greedy(small, SOURCES)[0], strict=True)]
    assert np.mean(same) >= 0.9
    assert all(map(np.array_equal, before, translator.model.get_weights()))


@pytest.mark.parametrize(
    "options",
    [
        {"num_layers": 2, "num_decoder_layers": 1},
        {**PRESETS["mini"], "num_layers": 1, "hidden_dim": 32},
        {"normalize_first": True, "tie_embeddings": False, "activation": "gelu", "num_decoder_layers": 2},
        {
            "activation": "swish",
            "output_bias": True,
            "position_layout": "halves",
            "zero_padding_embedding": True,
        },
        {"activation": "tanh", "hidden_dim": 15, "num_heads": 3},
        {"activation": "sigmoid", "num_heads": 1},
        {"position_encoding": "learned", "key_dim": 6, "tie_output": False, "attention_dropout": 0.1},
        VARIANTS["rotary"],
        {**VARIANTS["rotary_halves"], "num_key_value_heads": None},
        VARIANTS["relative"],
        {"lora_rank": 2},
    ],
    ids=lambda options: options.get("activation", "relu"),
)
def test_every_option_of_the_model(tokenizer, tmp_path, options):
    translator, sources = random_translator(tokenizer, **options), SOURCES[:3]
    folder = translator.export(tmp_path, "ctranslate2")
    assert_same_scores(translator, folder, sources, TARGETS[:3])
    hypotheses, pieces = greedy(folder, sources, max_decoding_length=5)
    ours = translator.translate(sources, beam_size=1, max_output_tokens=5, stop_loops=False)
    assert [text.split() for text in pieces.decode(hypotheses)] == [text.split() for text in ours]


def test_positions_reach_the_longest_translation(tokenizer, tmp_path):
    translator, text = random_translator(tokenizer), " ".join(["dog"] * 1074)
    assert len(tokenizer.encode(text)) == 1074
    folder = translator.export(tmp_path, "ctranslate2")
    assert_same_scores(translator, folder, [text], [text], max_source_tokens=1074)


def test_what_cannot_be_exported_leaves_nothing(tokenizer, tmp_path, monkeypatch):
    translator, folder = random_translator(tokenizer), tmp_path / "export"
    with pytest.raises(InputError, match="lacks the activation 'elu'"):
        random_translator(tokenizer, activation="elu").export(folder, "ctranslate2")
    with pytest.raises(InputError, match="quantization='int4'"):
        translator.export(folder, "ctranslate2", "int4")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="pip install 'ctranslate2"):
        patch.setitem(sys.modules, "ctranslate2", None)
        translator.export(folder, "ctranslate2")
    translator.model.weights[0].assign(translator.model.weights[0] * np.nan)
    with pytest.raises(InputError, match="not finite"):
        translator.export(folder, "ctranslate2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"num_key_value_heads": 1}, {"value_dim": 4}])
def test_an_option_that_it_cannot_reproduce_is_refused_by_name(tokenizer, tmp_path, options):
    with pytest.raises(InputError, match=f"{min(options)}=. cannot be exported"):
        random_translator(tokenizer, **options).export(tmp_path, "ctranslate2")


def test_an_export_that_disagrees_with_the_model_is_not_published(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(FeedForward, "call", lambda self, inputs: inputs)
    with pytest.raises(RuntimeError, match="disagrees with the Keras model"):
        random_translator(tokenizer).export(tmp_path / "export", "ctranslate2", "int8")
    assert not list(tmp_path.iterdir())


def test_a_folder_with_content_is_kept(tokenizer, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        random_translator(tokenizer).export(tmp_path, "ctranslate2")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
