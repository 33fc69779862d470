"""Google's T5 weights, against `transformers`. The sentences are our own."""

import re
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub.constants import HF_HOME
from numpy.testing import assert_allclose
from serving_session import open_session

from keras_transformer import import_pretrained
from keras_transformer.model.copies import assign_weights
from keras_transformer.storage.model_folder import Stored
from keras_transformer.training.characters import weights_for

pytestmark = pytest.mark.pretrained

PREFIX = "translate English to German: "
SOURCES = [
    "The central bank raised interest rates on Thursday, citing persistent inflation.",
    "Hello!",
    "About 4,800 people, or 12% of the town, had left by 6 p.m.",
    "“We don't know yet,” said the café's owner, whose ﬁrst shop opened in Zürich.",
    "Although the committee had met twice during the summer to discuss the plans for the new bridge, which "
    "would link the harbour with the old town, it could not agree on who should pay for the work, and so the "
    "vote was put off until the spring of the following year.",
    "Click {name} to open the <file>.",
]


@pytest.fixture(scope="module", params=["google-t5/t5-small", "google/flan-t5-small"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def ours(name):
    return import_pretrained(name, source_language="en", target_language="de")


@pytest.fixture(scope="module")
def theirs(name):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    return AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name).requires_grad_(
        False
    )


@pytest.fixture(scope="module")
def their_greedy(theirs):
    tokenizer, model = theirs
    batch = tokenizer([PREFIX + source for source in SOURCES], padding=True, return_tensors="pt")
    outputs = model.generate(**batch, num_beams=1, max_new_tokens=120)
    return (
        batch,
        outputs,
        [text.strip() for text in tokenizer.batch_decode(outputs, skip_special_tokens=True)],
    )


def test_token_ids_are_equal(ours, theirs):
    texts = [*SOURCES, "  two   spaces\tand a tab ", "Größe ½ ™ Ａ", "两个人 🙂", "déjà vu", ""]
    tokenizer = ours.tokenizer
    for text, ids in zip(texts, tokenizer.encode(texts), strict=True):
        assert [*tokenizer.prefix_ids, *ids, tokenizer.end_id] == theirs[0](PREFIX + text)["input_ids"]


def test_logits_are_close(ours, theirs, their_greedy):
    batch, outputs, _ = their_greedy
    expected = theirs[1](**batch, decoder_input_ids=outputs).logits.numpy()
    assert_allclose(ours.model((batch["input_ids"].numpy(), outputs.numpy())), expected, atol=1e-3, rtol=0)


def test_greedy_translations_are_equal_in_python_and_under_the_servers_loader(ours, their_greedy, tmp_path):
    options = {"beam_size": 1, "split_sentences": False, "protect": False}
    translations = ours.translate(SOURCES, **options)
    # `transformers` deletes the characters that the vocabulary lacks, which we restore or mark.
    tokenizer = ours.tokenizer
    lacked = {
        ord(each): None for each in "".join(translations) if tokenizer.unknown_id in tokenizer.encode(each)
    }
    assert [text.translate(lacked | {ord("�"): None}) for text in translations] == their_greedy[2]
    with open_session(ours.export(tmp_path, **options)) as session:
        assert (
            session.run("translate", text=[text.encode() for text in SOURCES])["translation"] == translations
        )


def test_real_text_comes_through_in_python_and_under_the_servers_loader(tmp_path):
    translator = import_pretrained("google-t5/t5-small", target_language="de")
    options = {"beam_size": 1, "glossary": {"wallet": "Geldkatze"}}
    texts = ["- The <b>old house</b> has %d rooms.\n- THE DOG IS BIG.", "{name} has lost a wallet."]
    translations = translator.translate(texts, **options)
    assert translations[0] == "- Das <b>alte Haus</b> hat %d Zimmer.\n- DER HUND IST GROSS."
    assert translations[1].startswith("{name} hat") and "Geldkatze" in translations[1]
    with open_session(translator.export(tmp_path, **options)) as session:
        assert session.run("translate", text=[text.encode() for text in texts])["translation"] == translations


def test_new_letters_are_told_apart_before_any_training():
    start = import_pretrained("google-t5/t5-small", target_language="de")
    tokenizer = start.tokenizer.with_characters(["Ä", "Ö"])
    model = type(start.model)(**{**start.model.architecture(), "vocabulary_size": tokenizer.vocabulary_size})
    assign_weights(model, weights_for(tokenizer, Stored(start.model, start.tokenizer, start.options)))

    def log_odds_of_a(noun):
        """Of Ä against Ö, where the noun's translation begins."""
        source = [*tokenizer.prefix_ids, *tokenizer.encode(f"We talked about the {noun}."), tokenizer.end_id]
        target = [tokenizer.start_id, *tokenizer.encode("Wir sprachen über die Ä")[:-1]]
        logits = model((np.array([source]), np.array([target]))).numpy()[0, -1]
        return logits[tokenizer.pieces.index("Ä")] - logits[tokenizer.pieces.index("Ö")]

    with_a = list(map(log_odds_of_a, ["changes", "doctors", "similarity", "statement", "elders"]))
    with_o = list(map(log_odds_of_a, ["public", "opening", "economy", "ecology", "oil"]))
    assert min(with_a) > max(with_o)
    # A short run shifts the odds of all words towards the commoner letter, which must not close the gap.
    assert np.mean(with_a) - np.mean(with_o) > 1.5


def test_t5s_own_faults_are_repaired():
    fined = "A driver has been fined £2,000 after a fall of 300ft (91m) in 2009"
    cases = [
        ("The bus was late.", "", "Der Bus war .*"),
        ("Does it hurt?", "", "[A-Z].* es\\?"),
        ("The fridge was loud.", "Das ", "Das The fridge was loud."),
        ("The fridge was awful.", "Das", "Das (Kühlschrank war|The fridge was) .*"),
        ("The fridge was loud.", "Leider war das", "Leider war das Kühlschrank laut."),
        ("The pillow was old.", "Gestern war das", "Gestern war das Kissen alt."),
        ("Neither bed was clean.", "Der", "Der Neither bed was clean."),
        ("15 towels were wet.", "Das", "Das .*15 .*"),
        ("The train was late.", "Die", "Die Bahn war verspätet."),
        ("The car was old.", "Der", "Der Wagen war alt."),
        ("The flat was cheap.", "Das", "Das Apartment war billig."),
        ("You must go.", "Man", "Man muss gehen."),
        ("The coffee was expensive.", "Das", "Das (Kaffee war teuer|The coffee was expensive)."),
        ("The shower was cold.", "Das", "Das (Dusch.* war kalt|The shower was cold)."),
        ("No fridge was cold.", "Der", "Der (Kühlschrank war nicht kalt|No fridge was cold)."),
        ("-12.5 degrees were measured at night.", "", ".*-12[.,]5 Grad .*"),
        ("The end of {n, plural, one {# hour}}", "", "{n, plural, one {Ende # Stunde}}"),
        (f"{fined} with a child asleep on the back seat.", "", ".* Geldstrafe von £2,000 .*"),
    ]
    sources, prefixes, patterns = zip(*cases, strict=True)
    translator = import_pretrained("google-t5/t5-small", target_language="de")
    for pattern, found in zip(patterns, translator.translate(sources, prefixes=prefixes), strict=True):
        assert re.fullmatch(pattern, found)
    # These prefixes lead to an English sentence about a hotel, and to a list that never ends.
    greedy = translator.translate(["The room was cold."], prefixes=["Es"], beam_size=1)
    endless = translator.translate(["The bed was hard."], prefixes=["Hart"])
    assert re.search("kalt|cold", greedy[0]) and re.search("Bett|bed", endless[0])


def test_ctranslate2_translates_alike(ours, name, their_greedy, tmp_path):
    import ctranslate2

    tokenizer, expected = ours.tokenizer, their_greedy[2]
    ids = {piece: token for token, piece in enumerate(tokenizer.pieces)}
    sources = [
        [tokenizer.pieces[token] for token in tokenizer.prefix_ids + row] for row in tokenizer.encode(SOURCES)
    ]

    def greedy(folder):
        results = ctranslate2.Translator(str(folder)).translate_batch(sources, beam_size=1)
        return tokenizer.decode([[ids[piece] for piece in each.hypotheses[0]] for each in results])

    def log_probabilities(folder, end=()):
        targets = [[tokenizer.pieces[token] for token in row] for row in tokenizer.encode(expected)]
        results = ctranslate2.Translator(str(folder)).score_batch([[*row, *end] for row in sources], targets)
        return np.concatenate([each.log_probs for each in results])

    assert greedy(ours.export(tmp_path / "float32", "ctranslate2")) == expected
    # int8 changes some words, so its error is compared with that of CTranslate2's own converter.
    converter = ctranslate2.converters.TransformersConverter(name)
    exact = log_probabilities(tmp_path / "float32")
    our_int8 = log_probabilities(ours.export(tmp_path / "int8", "ctranslate2", "int8"))
    their_int8 = log_probabilities(converter.convert(str(tmp_path / "own"), quantization="int8"), ["</s>"])
    assert np.abs(our_int8 - exact).mean() < 1.5 * np.abs(their_int8 - exact).mean() < 0.5


def test_attention_weights_are_equal_and_can_be_drawn(ours, name, theirs, tmp_path):
    from transformers import AutoModelForSeq2SeqLM

    attention = ours.attention("The dog runs.", beam_size=1)
    model = AutoModelForSeq2SeqLM.from_pretrained(name, attn_implementation="eager").requires_grad_(False)
    batch = theirs[0](PREFIX + "The dog runs.", return_tensors="pt")
    target = model.generate(**batch, num_beams=1, max_new_tokens=50)[:, :-1]
    outputs = model(**batch, decoder_input_ids=target, output_attentions=True)
    assert_allclose(attention.cross, np.concatenate(outputs.cross_attentions), atol=1e-3)
    attention.save(tmp_path / "heads.png")
    assert (tmp_path / "heads.png").read_bytes().startswith(b"\x89PNG")


def test_a_hub_name_is_a_model_and_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [
        sys.executable,
        "-m",
        "keras_transformer",
        "translate",
        "google-t5/t5-small",
        "--target-language",
    ]
    first = subprocess.run([*command, "de"], input="Thank you.", capture_output=True, text=True, cwd=tmp_path)
    assert (first.stdout, "Imported" in first.stderr) == ("Vielen Dank.\n", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    second = subprocess.run(
        [*command, "French"], input="Thank you.", capture_output=True, text=True, cwd=tmp_path
    )
    assert ("merci" in second.stdout.lower(), second.stderr) == (True, "")
