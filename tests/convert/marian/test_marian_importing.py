"""Where models come from, and those that are refused."""

import datetime
import json
import sys

import numpy as np
import pytest
import reference
import safetensors.numpy
from marian_models import edit_json, train_pieces
from toys import toy_corpus

from keras_transformer import InputError, Translator, import_pretrained, train
from keras_transformer.convert.tasks import for_fine_tuning
from keras_transformer.options.corpora import TaskOptions
from keras_transformer_cli import main


def test_marian_command_needs_no_pytorch(marian_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    command = ["import", str(marian_folder), str(tmp_path / "model")]
    assert main(command) == 0
    assert Translator.load(tmp_path / "model").translate([">>deu<< Red dog."]) == ["Rot hund."]
    assert main(command) == 2
    assert "already exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config", "model_type", "bart"),
        ("config", "activation_function", "gelu_new"),
        ("config", "normalize_before", True),
        ("config", "normalize_embedding", True),
        ("config", "static_position_embeddings", False),
        ("config", "decoder_attention_heads", 4),
        ("config", "decoder_ffn_dim", 32),
        ("config", "decoder_vocab_size", 50),
        ("config", "d_model", "32"),
        ("config", "dropout", 1),
        ("config", "pad_token_id", 3),
        ("generation_config", "eos_token_id", [0, 5]),
        ("generation_config", "decoder_start_token_id", 9999),
        ("generation_config", "bad_words_ids", [[4, 5]]),
        ("generation_config", "suppress_tokens", [9999]),
        ("generation_config", "min_length", 5),
        ("generation_config", "no_repeat_ngram_size", 99),
        ("generation_config", "forced_bos_token_id", 0),
        ("tokenizer_config", "separate_vocabs", True),
        ("tokenizer_config", "sp_model_kwargs", {"enable_sampling": True}),
        ("tokenizer_config", "added_tokens_decoder", {"7": {"content": "<eop>"}}),
        ("special_tokens_map", "additional_special_tokens", ["<eop>"]),
        ("added_tokens", "<eop>", 7),
    ],
    ids=str,
)
def test_marian_settings_are_refused_by_name(marian_copy, tmp_path, file, key, value):
    edit_json(marian_copy / f"{file}.json", **{key: value})
    with pytest.raises(InputError) as error:
        import_pretrained(marian_copy, tmp_path / "output")
    assert f"{key}={json.dumps(value)} from {marian_copy / file}.json" in str(error.value)
    assert list(tmp_path.iterdir()) == [marian_copy]


def test_marian_dropout_that_we_lack_is_announced(marian_copy, caplog):
    edit_json(marian_copy / "config.json", activation_dropout=0.1, dropout=0.2)
    assert import_pretrained(marian_copy).model.architecture()["dropout"] == 0.2
    assert "activation_dropout=0.1" in caplog.text


@pytest.mark.parametrize(
    "name", ["config.json", "vocab.json", "source.spm", "target.spm", "model.safetensors"]
)
def test_marian_damaged_or_missing_files_are_named(marian_copy, name):
    path = marian_copy / name
    for content in (path.read_bytes()[:-40], b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match=name):
            import_pretrained(marian_copy)
    path.unlink()
    with pytest.raises(InputError, match=name):
        import_pretrained(marian_copy)


def test_marian_vocabularies_are_refused(marian_copy):
    (marian_copy / "target.spm").write_bytes(train_pieces(["a dog"], vocab_size=300, byte_fallback=True))
    with pytest.raises(InputError, match=r"target\.spm uses byte_fallback"):
        import_pretrained(marian_copy)
    edit_json(marian_copy / "vocab.json", **{"<s>": 0})
    with pytest.raises(InputError, match="must give one to each id"):
        import_pretrained(marian_copy)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("encoder.layers.1.fc1.bias", None, "lack encoder.layers.1.fc1.bias"),
        ("encoder.layers.1.fc1.bias", np.zeros(3), r"is \(3,\), but config.json says \(64,\)"),
        ("encoder.layers.1.fc1.bias", np.full(64, np.nan), "not finite"),
        ("encoder.layer_norm.weight", np.ones(32), "hold encoder.layer_norm.weight"),
        ("decoder.embed_positions.weight", np.zeros((512, 32)), "is not Marian's sinusoids"),
    ],
)
def test_marian_tensors_are_refused_by_name(marian_copy, name, tensor, message):
    tensors = {**safetensors.numpy.load_file(marian_copy / "model.safetensors"), f"model.{name}": tensor}
    tensors = {key: value for key, value in tensors.items() if value is not None}
    safetensors.numpy.save_file(tensors, marian_copy / "model.safetensors")
    with pytest.raises(InputError, match=message):
        import_pretrained(marian_copy)


def test_marian_output_matrix_that_contradicts_the_tie_is_not_used(marian_copy, caplog):
    tensors = safetensors.numpy.load_file(marian_copy / "model.safetensors")
    shared = tensors["model.shared.weight"]
    safetensors.numpy.save_file(
        {**tensors, "lm_head.weight": shared[::-1].copy()}, marian_copy / "model.safetensors"
    )
    translator = import_pretrained(marian_copy)
    assert "lm_head.weight" in caplog.text
    assert np.array_equal(translator.model.output_embeddings.numpy(), shared)
    assert translator.translate([">>deu<< Red dog."]) == ["Rot hund."]


def test_marian_positions_that_went_through_float16_are_accepted(marian_copy):
    tensors = safetensors.numpy.load_file(marian_copy / "model.safetensors")
    exact = reference.add_positions(np.zeros((512, 32)), layout="halves")
    tensors["model.encoder.embed_positions.weight"] = rounded = exact.astype(np.float16).astype(np.float32)
    assert np.abs(rounded - exact).max() > 2e-4
    safetensors.numpy.save_file(tensors, marian_copy / "model.safetensors")
    assert import_pretrained(marian_copy).model.hidden_dim == 32


def test_marian_tag_as_a_stored_prefix(marian_folder):
    assert import_pretrained(marian_folder, prefix=">>eng<<").translate(["Red dog. Big cat."]) == [
        "Red dog. Big cat."
    ]


def test_marian_pickles_give_tensors_only(marian_copy, monkeypatch):
    import torch

    (marian_copy / "model.safetensors").unlink()
    torch.save({"saved": datetime.date(2020, 1, 1)}, marian_copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="more than named tensors") as error:
        import_pretrained(marian_copy)
    assert "Weights only load failed" in str(error.value.__cause__)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="pip install 'torch"):
        import_pretrained(marian_copy)


def test_the_language_chooses_the_tag(marian_folder, tmp_path):
    import_pretrained(marian_folder, tmp_path / "model", target_language="de-AT")
    assert Translator.load(tmp_path / "model").tokenizer.prefix == ">>deu<<"
    english = Translator.load(tmp_path / "model", target_language="English")
    assert english.translate(["Red dog."]) == ["Red dog."]
    with pytest.raises(InputError, match=r"no prefix for any to fr.*any to deu"):
        import_pretrained(marian_folder, target_language="fr")


def test_a_model_of_several_targets_does_not_run_without_a_tag(marian_folder, tmp_path):
    translator = import_pretrained(marian_folder, tmp_path / "model")
    assert translator.translate([">>eng<< Red dog.", " "]) == ["Red dog.", " "]
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in toy_corpus(50)), encoding="utf-8")
    for refused in (
        lambda: translator.translate([">>eng<< Red dog.", "Red dog."]),
        lambda: translator.translate([">>fra<< Red dog."]),
        lambda: translator.score(["Red dog."], ["Rot hund."]),
        lambda: translator.attention("Red dog."),
        lambda: translator.export(tmp_path / "export"),
        lambda: train(tmp_path / "pairs.tsv", tmp_path / "run", init_from=tmp_path / "model"),
    ):
        with pytest.raises(InputError, match=r"writes several languages\. Choose with --target-language"):
            refused()


def test_a_model_of_one_pair_refuses_another_but_may_learn_it(marian_copy):
    vocabulary = (marian_copy / "vocab.json").read_text().replace(">>", "tag")
    (marian_copy / "vocab.json").write_text(vocabulary)
    edit_json(marian_copy / "tokenizer_config.json", source_lang="en", target_lang="de")
    tokenizer = import_pretrained(marian_copy, source_language="en-GB", target_language="German").tokenizer
    assert tokenizer.prefix_ids == []
    with pytest.raises(InputError, match="translates en to de, and not de to en"):
        import_pretrained(marian_copy, source_language="de", target_language="en")
    taught = for_fine_tuning(tokenizer, TaskOptions(target_language="nl"), needs_pair=True)
    assert taught.task_prefixes == [("en", "nl", "")]
    edit_json(marian_copy / "tokenizer_config.json", source_lang="ROMANCE")
    assert import_pretrained(marian_copy, source_language="fr").tokenizer.task_prefixes == [("", "de", "")]
    edit_json(marian_copy / "tokenizer_config.json", target_lang="ilo")
    with pytest.raises(InputError, match="translates any to ilo, and not any to de"):
        import_pretrained(marian_copy, target_language="de")
