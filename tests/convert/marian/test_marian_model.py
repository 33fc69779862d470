"""An imported model against Hugging Face's `MarianMTModel`."""

import numpy as np
import pytest
import safetensors.numpy
from marian_models import SIZES, Reference, edit_json, new_model, tagged_corpus, write_tokenizer

from keras_transformer import import_pretrained

PAIRS = [*tagged_corpus(40, 1000), ("Dog 两 😀 ｒｕｎｓ.", "Hund 😀."), (">>xyz<< Cat.", "Katze.")]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


def assert_same_logits(translator, reference, pairs=PAIRS):
    inputs, _, expected = reference.run(pairs)
    np.testing.assert_allclose(translator.model(inputs), expected, rtol=0, atol=1e-4)


def test_marian_logits_and_scores_agree(imported, hugging_face):
    assert imported.model.tie_embeddings
    assert imported.model.target_embedding.zero_padding_embedding
    assert_same_logits(imported, hugging_face)
    assert_same_logits(imported, hugging_face, [("Red dog runs. " * 50, "Rot hund rennt. " * 50)])
    scores = [score.log_probability for score in imported.score(SOURCES, TARGETS)]
    np.testing.assert_allclose(scores, hugging_face.log_probabilities(PAIRS), atol=1e-3)


def test_marian_greedy_translations_are_identical(imported, hugging_face):
    expected = hugging_face.greedy(SOURCES)
    assert len(set(expected)) > 30
    assert imported.translate(SOURCES, beam_size=1, protect=False, stop_loops=False) == expected


def test_marian_beam_search_follows_the_tag_in_every_sentence(imported):
    assert imported.options.beam_size == 6
    texts = [">>deu<< Red dog. Big cat.", ">>eng<< Red dog. Big cat.", ""]
    assert imported.translate(texts) == ["Rot hund. Groß katze.", "Red dog. Big cat.", ""]


def test_marian_attention_is_labelled_with_pieces(imported):
    attention = imported.attention(">>deu<< Red dog.")
    assert attention.translation == "Rot hund."
    assert "".join(attention.source_tokens) == ">>deu<< Red dog.</s>"
    assert "".join(attention.target_tokens) == " Rot hund.</s>"


def test_marian_never_generates_padding_but_may_generate_unknown(marian_copy):
    import ctranslate2

    tensors = safetensors.numpy.load_file(marian_copy / "model.safetensors")
    tensors["final_logits_bias"][0, [-1, 1]] = 100, 50
    safetensors.numpy.save_file(tensors, marian_copy / "model.safetensors", {"format": "pt"})
    edit_json(marian_copy / "generation_config.json", max_length=6)
    translator = import_pretrained(marian_copy, prefix="")
    assert translator.attention("Dog.", beam_size=1, stop_loops=False).target_tokens == ["<unk>"] * 4
    assert Reference(marian_copy).greedy(["Dog."]) == [""]
    assert translator.translate(["Dog."], beam_size=1, stop_loops=False) == ["�"]
    engine = ctranslate2.Translator(str(translator.export(marian_copy / "exported", "ctranslate2")))
    assert (
        engine.translate_batch([["."]], beam_size=1, max_decoding_length=4)[0].hypotheses[0] == ["<unk>"] * 4
    )


def test_marian_generation_settings_are_followed(marian_copy, imported):
    first, second = (imported.tokenizer.encode(word, target=True)[0] for word in ("hund", "katze"))
    bans = {"bad_words_ids": [[first], [0]], "suppress_tokens": [second]}
    edit_json(marian_copy / "generation_config.json", max_length=7, **bans)
    assert import_pretrained(marian_copy, prefix="").translate(
        SOURCES, beam_size=1, protect=False, stop_loops=False
    ) == Reference(marian_copy).greedy(SOURCES)


@pytest.mark.parametrize(
    "options",
    [
        {
            "activation_function": "relu",
            "encoder_layers": 1,
            "decoder_layers": 2,
            "decoder_start_token_id": 5,
        },
        {"activation_function": "gelu", "share_encoder_decoder_embeddings": False},
        {"activation_function": "tanh", "tie_word_embeddings": False},
        {"activation_function": "sigmoid", "d_model": 15, **{key: 3 for key in SIZES if "heads" in key}},
    ],
    ids=lambda options: options["activation_function"],
)
def test_marian_variants_agree(marian_copy, hugging_face, options):
    model = new_model(hugging_face.tokenizer, init_std=0.3, **options)
    model.model.decoder.embed_tokens.weight.data[-1] = 0.5  # As after training in Hugging Face.
    model.generation_config.max_length = 8
    model.save_pretrained(marian_copy)
    translator, reference = import_pretrained(marian_copy, prefix=""), Reference(marian_copy)
    assert_same_logits(translator, reference)
    assert translator.translate(SOURCES[:3], beam_size=1, stop_loops=False) == reference.greedy(SOURCES[:3])


@pytest.mark.parametrize("form", ["pytorch", "shards", "float16", "bfloat16"])
def test_marian_weight_files_agree(marian_copy, form):
    import torch

    model = Reference(marian_copy).model
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    (marian_copy / "model.safetensors").unlink()
    if form == "pytorch":
        torch.save(tensors, marian_copy / "pytorch_model.bin")
        (marian_copy / "generation_config.json").unlink()
    elif form == "shards":
        model.save_pretrained(marian_copy, max_shard_size="40KB")
        assert len(list(marian_copy.glob("*.safetensors"))) > 1
    else:
        model.to(getattr(torch, form)).save_pretrained(marian_copy)
    assert_same_logits(import_pretrained(marian_copy, prefix=""), Reference(marian_copy))


def test_marian_of_full_size_agrees(tmp_path):
    sizes = {key: 6 if "layers" in key else 8 if "heads" in key else 2048 for key in SIZES}
    new_model(write_tokenizer(tmp_path, 58101), **{**sizes, "d_model": 512}).save_pretrained(tmp_path)
    translator = import_pretrained(tmp_path)
    assert translator.model.count_params() == 58101 * 513 + 6 * (3_152_384 + 4_204_032)
    assert_same_logits(translator, Reference(tmp_path), PAIRS[:2])
    (tmp_path / "model.safetensors").unlink()


@pytest.mark.real_model
def test_marian_real_model_agrees():
    name = "Helsinki-NLP/opus-mt-en-de"
    sources = ["A dog runs across the meadow.", "The café on the corner opens at 7:30, doesn't it?"]
    translator, reference = import_pretrained(name), Reference(name)
    expected = reference.greedy(sources)
    assert [[*ids, 0] for ids in translator.tokenizer.encode(sources)] == reference.tokenizer(
        sources
    ).input_ids
    assert_same_logits(translator, reference, list(zip(sources, expected, strict=True)))
    assert translator.translate(sources, beam_size=1) == expected
    assert "Hund" in expected[0]
