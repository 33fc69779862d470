"""A search with a shortlist, against a model whose bias rules out the other tokens."""

import copy
import json

import numpy as np
import pytest
import reference
from toys import toy_corpus, toy_model

from keras_transformer import InputError, Transformer, Translator
from keras_transformer_cli import main

PAIRS = toy_corpus(40, seed=7)
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
PLAIN = {"protect": False, "max_extra_tokens": 2, "beam_size": 3}


@pytest.fixture(scope="module")
def translator(translator):
    """A shortlist would discard the traces that other files share."""
    return copy.copy(translator)


class Sharper(Transformer):
    def logits(self, hidden, *arguments):
        return 2 * super().logits(hidden, *arguments)


def assert_same(found, expected):
    assert [each.translation for each in found] == [each.translation for each in expected]
    assert [each.score for each in found] == pytest.approx([each.score for each in expected], abs=1e-3)


@pytest.mark.parametrize("kind", ["tied", "untied", "int8", "subclass"])
def test_each_sentence_is_searched_among_the_list_and_its_own_tokens(kind, tokenizer):
    generator, size = np.random.default_rng(0), tokenizer.vocabulary_size
    model = toy_model(size, output_bias=True, tie_output=kind != "untied", num_layers=1)
    if kind == "subclass":
        model = Sharper.from_config(model.get_config())
    if kind == "int8":
        model.quantize("int8")
    bias = generator.normal(size=size)
    bias[tokenizer.banned_ids] = 6  # They would win if the shortlist lifted their ban.
    model.output_bias.assign(bias)
    listed = generator.choice(np.arange(270, size), 20, replace=False).tolist()
    texts, prefixes = ["Red dog.", "Qux cat sings", "Dog."], ["", "", "Zürich "]
    steered = {} if kind == "tied" else {"engine": "eager"}

    fast = Translator(model, tokenizer, shortlist=[tokenizer.pieces[token] for token in listed], **PLAIN)
    found = fast.translate_nbest(texts, prefixes=prefixes, **{"engine": "graph", **steered})
    plain = Translator(model, tokenizer, engine="eager", **PLAIN)
    for text, prefix, hypotheses in zip(texts, prefixes, found, strict=True):
        own = [*tokenizer.encode(text), *tokenizer.encode(prefix.strip())]
        is_allowed = np.isin(np.arange(size), [*listed, *own, *tokenizer.banned_ids, tokenizer.end_id])
        model.output_bias.assign(np.where(is_allowed, bias, -1e9))
        assert_same(hypotheses, plain.translate_nbest([text], prefixes=[prefix])[0])


@pytest.mark.parametrize("beam_size", [1, 3])
def test_a_prefix_that_ends_inside_a_word_is_completed_with_unlisted_tokens(beam_size, translator):
    options = {"prefixes": ["Katz", "Grün hu"], "beam_size": beam_size, "engine": "eager", "protect": False}
    texts, listed = ["Cat runs.", "Green dog runs."], translator.tokenizer.encode("Hier rennt.")
    found = translator.translate(texts, shortlist=[translator.tokenizer.pieces[t] for t in listed], **options)
    assert found[0] == "Katze rennt."
    assert found[1].startswith("Grün hund")


def test_a_stored_shortlist_can_be_turned_off_and_does_not_follow_another_task(translator, tmp_path):
    Translator(translator.model, translator.tokenizer, shortlist=["<0x41>"]).save(tmp_path / "saved")
    assert Translator.load(tmp_path / "saved").options.shortlist == ("<0x41>",)
    assert Translator.load(tmp_path / "saved", shortlist="").options.shortlist is None
    assert Translator.load(tmp_path / "saved", prefix="big: ").options.shortlist is None


def test_an_ensemble_takes_a_shortlist(translator, tokenizer):
    options = {"shortlist": tokenizer.pieces[300:], "engine": "eager", **PLAIN}
    twice = Translator([translator.model] * 2, tokenizer, **options)
    assert_same(twice.translate_nbest(SOURCES[:1])[0], translator.translate_nbest(SOURCES[:1], **options)[0])


def test_tokens_are_ranked_by_their_count_and_probability_outside_the_source(translator, tokenizer):
    counts = np.zeros(tokenizer.vocabulary_size)
    for source, target in PAIRS[:8]:
        source, target = tokenizer.encode(source), tokenizer.encode(target)
        source_ids = np.array([[*source, tokenizer.end_id]])
        logits = translator.model((source_ids, np.array([[tokenizer.start_id, *target]])))[0].numpy()
        of_pair = np.exp(reference.log_softmax(logits)).sum(0) + np.isin(np.arange(len(counts)), target)
        of_pair[source_ids] = 0
        counts += of_pair
    found = [tokenizer.pieces.index(piece) for piece in translator.learn_shortlist(PAIRS[:8], 40)]
    np.testing.assert_allclose(counts[found], np.sort(counts)[::-1][:40], rtol=1e-3)


def test_the_command_learns_from_either_input_and_the_list_is_stored(model_folder, tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in PAIRS), "utf-8")
    (tmp_path / "sources.txt").write_text("\n".join(SOURCES), "utf-8")
    file, lists = tmp_path / "list.json", []
    for inputs in ([tmp_path / "pairs.tsv"], ["--sources", tmp_path / "sources.txt"]):
        main(list(map(str, ["shortlist", model_folder, *inputs, "--output", file, "--size", 60])))
        lists.append(json.loads(file.read_text("utf-8"))["shortlist"])
    assert len(lists[0]) == 60
    assert set(lists[0][:10]) <= set(lists[1])

    Translator.load(model_folder, shortlist=file).save(tmp_path / "saved")
    file.unlink()
    saved = Translator.load(tmp_path / "saved")
    assert saved.options.shortlist == tuple(lists[1])
    assert saved.translate(SOURCES[:2]) == TARGETS[:2]
    assert saved.translate(SOURCES[:1], shortlist=["<0x41>"]) != TARGETS[:1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 1, "shortlist": ["▁unheard"]}', "'▁unheard', which this model's vocabulary"),
        ('{"format_version": 1, "shortlist": []}', "holds no shortlist"),
        ('{"format_version": 1}', "holds no shortlist"),
        ('{"format_version": 2}', "newer"),
        ("dog\ncat\n", r"list\.json is damaged"),
        (None, "There is no file"),
    ],
)
def test_a_bad_shortlist_is_refused(content, message, translator, tmp_path):
    if content:
        (tmp_path / "list.json").write_text(content, "utf-8")
    with pytest.raises(InputError, match=message):
        translator.translate(["Red dog."], shortlist=tmp_path / "list.json")


def test_nothing_to_learn_from_is_refused(translator):
    with pytest.raises(InputError, match="no sentences"):
        translator.learn_shortlist([])
