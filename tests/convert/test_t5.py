"""Small T5 models that Hugging Face's own classes build, with random weights."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from marian_models import edit_json, train_pieces
from numpy.testing import assert_allclose
from toys import toy_corpus

from keras_transformer import InputError, Translator, import_pretrained, make_dataset
from keras_transformer.data.inspection import describe_unknown_characters
from keras_transformer_cli import main

TASKS = {
    "summarization": {"prefix": "big: "},
    "translation_en_to_de": {"prefix": "red dog: "},
    "translation_en_to_fr": {"prefix": "green cat: "},
}
SIZES = {"vocab_size": 340, "d_model": 16, "d_kv": 6, "d_ff": 24, "num_heads": 2, "num_layers": 2}
FORMS = {
    "original": {"task_specific_params": TASKS},
    "v1.1": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
    "mt5": {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 6},
    "madlad": {
        **{"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        **{"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": 2},
    },
}
PAIRS = [("Red dog runs.", "Rot hund rennt."), ("Big green bird sings here today.", "Groß.")]


def write_t5(folder, form):
    """Returns the model. Its weights are saved as in the published files, with an output matrix if untied."""
    import torch
    import transformers

    torch.manual_seed(0)
    kind = "MT5" if form == "mt5" else "T5"
    settings = {**SIZES, "decoder_start_token_id": 0, **FORMS[form]}
    model = getattr(transformers, f"{kind}ForConditionalGeneration")(
        getattr(transformers, f"{kind}Config")(**settings)
    )
    if form != "original":
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))
    for weight in model.requires_grad_(False).parameters():
        weight += 0.2 * torch.randn_like(weight)
    folder.mkdir()
    tensors = {
        name: value.numpy().copy() for name, value in model.state_dict().items() if "embed_tokens" not in name
    }
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    tie = {"tie_word_embeddings": False} if form == "mt5" else {}
    (folder / "config.json").write_text(json.dumps({"model_type": kind.lower(), **settings, **tie}))
    roles = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    if form == "madlad":
        roles = {
            "vocab_size": 330,
            "byte_fallback": True,
            "user_defined_symbols": ["<2de>", "<2pt>", "<2pt_br>"],
        }
    texts = [f"{text}:" for pair in toy_corpus(200) for text in pair]
    (folder / "spiece.model").write_bytes(train_pieces(texts, **roles))
    return model.eval()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    write_t5(folder := tmp_path_factory.mktemp("t5") / "model", "original")
    return folder


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.mark.parametrize("form", FORMS)
def test_scores_equal_those_of_transformers_with_the_prefix(form, tmp_path):
    import sentencepiece
    import torch
    import transformers

    theirs = write_t5(tmp_path / "theirs", form)
    task = {"target_language": "de"} if form in ("original", "madlad") else {"prefix": "red dog: "}
    import_pretrained(tmp_path / "theirs", tmp_path / "ours", **task)
    translator = Translator.load(tmp_path / "ours")
    assert sum(weight.shape == (340, 16) for weight in translator.model.weights) == 1 + (form != "original")

    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "theirs" / "spiece.model"))
    exported = import_pretrained(translator.export(tmp_path / "exported", "huggingface"))
    assert exported.tokenizer.prefix_ids == translator.tokenizer.prefix_ids
    again = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "exported").requires_grad_(False)
    prefix = "<2de> " if form == "madlad" else "red dog: "
    for (source, target), score in zip(PAIRS, translator.score(*zip(*PAIRS, strict=True)), strict=True):
        inputs, labels = (
            torch.tensor([pieces.encode(text, add_eos=True)]) for text in (prefix + source, target)
        )
        assert_allclose(again(inputs, labels=labels).logits, theirs(inputs, labels=labels).logits, atol=1e-4)
        assert_allclose(
            score.log_probability, -theirs(inputs, labels=labels).loss * labels.numel(), rtol=1e-4
        )


def test_the_prefix_goes_before_every_sentence_in_translation_and_training(original):
    with_prefix = import_pretrained(original, source_language="English", target_language="fr-CA")
    without = import_pretrained(original, prefix="")
    options = {"max_output_tokens": 3, "beam_size": 1}
    ((_, score, _),), blank = with_prefix.translate_nbest(["Dog runs. Cat sings.", " "], **options)
    typed = without.translate_nbest(["green cat: Dog runs.", "green cat: Cat sings."], **options)
    assert score == pytest.approx(sum(best.score for (best,) in typed), abs=1e-4)
    assert blank[0].translation == " "

    pairs = [*PAIRS, ("", "Leer.")]
    ((inputs, *_),) = make_dataset(pairs, with_prefix.tokenizer)
    ((expected, *_),) = make_dataset([(f"green cat: {s}", t) for s, t in PAIRS], without.tokenizer)
    assert all(map(np.array_equal, inputs, expected))
    assert with_prefix.tokenizer.fingerprint() != without.tokenizer.fingerprint()


def test_choosing_a_task(original, tmp_path, capsys):
    with pytest.raises(InputError, match=r"several language pairs.*en to de, en to fr, or .* --prefix"):
        import_pretrained(original)
    with pytest.raises(InputError, match="no prefix for de to en"):
        import_pretrained(original, source_language="de", target_language="en")
    with pytest.raises(InputError, match="cannot spell the prefix"):
        import_pretrained(original, prefix="<2de>")
    assert main(["import", str(original), str(tmp_path / "model"), "--target-language", "de"]) == 0
    assert Translator.load(tmp_path / "model").tokenizer.prefix == "red dog: "
    assert Translator.load(tmp_path / "model", target_language="fr").tokenizer.prefix == "green cat: "


def test_the_model_and_its_prefix_decide_whether_it_translates(original, tmp_path):
    def task(translator):
        return translator.options.task

    assert task(import_pretrained(original, tmp_path / "de", target_language="de")) == "translation"
    assert task(import_pretrained(original, prefix="big: ")) == "text"
    assert task(import_pretrained(original, prefix="big: ", task="translation")) == "translation"
    assert task(Translator.load(tmp_path / "de", prefix="big: ")) == "text"

    write_t5(flan := tmp_path / "flan", "v1.1")
    assert task(import_pretrained(flan)) == "text"
    assert task(import_pretrained(flan, target_language="de")) == "translation"
    edit_json(flan / "config.json", task_specific_params=TASKS)
    import_pretrained(flan, tmp_path / "general")
    assert task(Translator.load(tmp_path / "general")) == "text"
    assert task(Translator.load(tmp_path / "general", target_language="de")) == "translation"


def test_a_typed_prefix_gives_way_to_languages_only_if_the_model_lists_it(original, tmp_path, caplog):
    for index, (typed, expected) in enumerate([("red dog:", "green cat: "), ("bird:", "bird:")]):
        import_pretrained(original, tmp_path / str(index), prefix=typed)
        assert Translator.load(tmp_path / str(index), target_language="fr").tokenizer.prefix == expected
        assert ("keeps its own prefix" in caplog.text) == (typed == expected)


def test_a_regional_tag_does_not_shadow_its_language(tmp_path):
    write_t5(tmp_path / "model", "madlad")
    for language, tag in (("pt", "<2pt>"), ("pt-BR", "<2pt_br>")):
        assert import_pretrained(tmp_path / "model", target_language=language).tokenizer.prefix == tag


def test_tokens_without_text_and_characters_without_tokens(original):
    tokenizer = import_pretrained(original, prefix="").tokenizer
    assert tokenizer.decode([339, *tokenizer.encode("red{ dog"), 0, 1]) == "red dog"
    sentence = describe_unknown_characters([*PAIRS, ("{dog}", "hund"), ("dog", "{")], tokenizer)
    assert "cannot spell 2 of 4 pairs (50.0%)" in sentence
    assert sentence.endswith("2 of their characters, most often: { }")
    assert describe_unknown_characters(PAIRS, tokenizer) is None


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config", "model_type", "umt5"),
        ("config", "feed_forward_proj", "gated-mish"),
        ("config", "dense_act_fn", "gelu"),
        ("config", "d_kv", "64"),
        ("config", "eos_token_id", 5),
        ("config", "quantization_config", {"bits": 4}),
        ("generation_config", "repetition_penalty", 1.2),
        ("tokenizer_config", "tokenizer_class", "ByT5Tokenizer"),
        ("added_tokens", "{", 340),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(copy, file, key, value):
    edit_json(copy / f"{file}.json", **{key: value})
    with pytest.raises(InputError) as error:
        import_pretrained(copy, prefix="")
    assert f"{key}={json.dumps(value)} from {copy / file}.json" in str(error.value)


@pytest.mark.parametrize(("token", "taken"), [("²", "2"), ("\n", " ")])
def test_an_added_token_that_transformers_takes_for_other_text_is_refused(copy, token, taken):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(copy)
    theirs.add_tokens([token])
    theirs.save_pretrained(copy)
    assert len(theirs) - 1 in theirs(f"red{taken}dog")["input_ids"]
    with pytest.raises(InputError, match=f"is normalised, so it takes every '{taken}'"):
        import_pretrained(copy, prefix="")


def test_a_prefix_goes_out_with_the_space_that_parts_it_from_the_sentence(original, tmp_path):
    folder = import_pretrained(original, prefix="big cat:").export(tmp_path / "out", "huggingface")
    assert json.loads((folder / "config.json").read_text())["prefix"] == "big cat: "


def test_tokenizer_json_wins_over_a_sentencepiece_file_with_other_pieces(copy):
    from transformers import AutoTokenizer

    before = import_pretrained(copy, prefix="").tokenizer
    AutoTokenizer.from_pretrained(copy).save_pretrained(copy)
    assert import_pretrained(copy, prefix="").tokenizer.files() == before.files()
    described = json.loads((copy / "tokenizer.json").read_text(encoding="utf-8"))
    described["model"]["vocab"][before.pieces.index("ß")][0] = "{"
    edit_json(copy / "tokenizer.json", **described)
    ids = import_pretrained(copy, prefix="").tokenizer.encode("red{ dog")
    assert [*ids, 1] == AutoTokenizer.from_pretrained(copy)("red{ dog")["input_ids"]
    assert before.unknown_id not in ids


def test_generation_settings_that_we_have_are_carried_over_and_back(copy, tmp_path):
    theirs = {
        "no_repeat_ngram_size": 3,
        "do_sample": True,
        "temperature": 0.7,
        "top_p": 0.9,
        "max_length": 31,
    }
    edit_json(copy / "generation_config.json", **theirs)
    translator = import_pretrained(copy, prefix="", top_k=7)
    ours = {"no_repeat_ngram_size": 3, "temperature": 0.7, "top_p": 0.9, "top_k": 7, "max_output_tokens": 30}
    assert ours.items() <= translator.options.values().items()
    written = json.loads(
        (translator.export(tmp_path / "out", "huggingface") / "generation_config.json").read_text()
    )
    assert {**theirs, "top_k": 7}.items() <= written.items()
