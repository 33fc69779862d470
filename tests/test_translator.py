import copy
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import toy_corpus, toy_model, toy_translation

from keras_transformer import InputError, Translator
from keras_transformer.plots.recording import readable_tokens

SOURCES = [source for source, _ in toy_corpus(80, seed=1)]


def babbler(tokenizer, **options):
    """A model that only ever says "hund"."""
    model = toy_model(tokenizer.vocabulary_size, output_bias=True)
    model.output_bias.assign(100 * np.eye(tokenizer.vocabulary_size)[tokenizer.encode("hund")[0]])
    return Translator(model, tokenizer, stop_loops=False, **options)


def test_the_defaults_are_the_papers(tokenizer):
    options = babbler(tokenizer).options
    assert (options.beam_size, options.length_penalty, options.max_extra_tokens) == (4, 0.6, 50)


def test_a_trained_model_translates(translator):
    translations = translator.translate(iter(SOURCES))
    assert np.mean([toy_translation(s) == text for s, text in zip(SOURCES, translations, strict=True)]) >= 0.9


def test_alone_in_a_batch_in_another_order_eager_and_traced_all_agree(translator):
    def best(translator, texts):
        return [
            (h.translation, pytest.approx(h.score, abs=1e-4)) for (h,) in translator.translate_nbest(texts, 1)
        ]

    together = [(h.translation, h.score) for (h,) in translator.translate_nbest(SOURCES, 1)]
    assert together == best(translator, SOURCES[::-1])[::-1]
    assert together[:8] == [best(translator, [text])[0] for text in SOURCES[:8]]
    # A new translator runs its first short job eagerly.
    assert together[:4] == best(Translator(translator.model, translator.tokenizer), SOURCES[:4])


@pytest.mark.parametrize(("beam_size", "alpha"), [(1, 0.6), (3, 0.0), (4, 0.6)])
def test_hypotheses_and_scores_equal_an_uncached_numpy_search(translator, beam_size, alpha):
    tokenizer, paper = translator.tokenizer, reference.Transformer(translator.model)
    texts = ["Red dog runs.", "Cat."]
    search = {"beam_size": beam_size, "length_penalty": alpha, "max_extra_tokens": 3}
    results = translator.translate_nbest(texts, verify=False, **search)  # It would drop invented hypotheses.
    for source, hypotheses in zip(tokenizer.encode(texts), results, strict=True):

        def next_logits(ids, source=source):
            return paper.logits([*source, tokenizer.end_id], [tokenizer.start_id, *ids])[-1]

        limit = len(source) + 3
        expected = reference.beam_search(
            next_logits, tokenizer.end_id, tokenizer.banned_ids, limit, beam_size, alpha
        )
        assert [(h.translation, h.score) for h in hypotheses] == [
            (tokenizer.decode(ids), pytest.approx(score, abs=1e-3)) for score, ids in expected[:beam_size]
        ]


def test_pair_scores_equal_numpy(translator):
    tokenizer, paper = translator.tokenizer, reference.Transformer(translator.model)
    pairs = [("Red dog runs.", "Rot hund rennt."), ("Cat.", "Vogel singt heute hier."), ("Cat.", "")]
    for pair, result in zip(pairs, translator.score(*zip(*pairs, strict=True)), strict=True):
        source, labels = ([*ids, tokenizer.end_id] for ids in tokenizer.encode(pair))
        logits = paper.logits(source, [tokenizer.start_id, *labels[:-1]])
        expected = -reference.smoothed_cross_entropy(logits, labels, 0).sum()
        assert result == (pytest.approx(expected, abs=1e-3), len(labels), False)


def test_blank_in_blank_out(tokenizer):
    translator = babbler(tokenizer, max_extra_tokens=0)
    assert translator.translate(["", "dog", " \t", "\u3000\u200b"]) == ["", "hund", " \t", "\u3000\u200b"]
    assert translator.translate(["", " \t", "\u3000\u200b"], protect=False) == ["", "", ""]
    assert translator.translate([]) == []


def test_the_output_limit_grows_with_the_source(tokenizer, caplog):
    outputs = babbler(tokenizer, beam_size=1).translate(["dog", "dog " * 600])
    assert [len(text.split()) for text in outputs] == [51, 650]
    assert "2 of 2 texts hit a length limit" in caplog.text


def test_it_follows_the_models_weights(tokenizer):
    translator, texts = babbler(tokenizer, max_extra_tokens=0), ["dog"] * 200
    assert set(translator.translate(texts)) == {"hund"}
    translator.model.output_bias.assign(100 * np.eye(tokenizer.vocabulary_size)[tokenizer.encode("katze")[0]])
    assert set(translator.translate(texts)) == {"katze"}


def test_attention_weights_equal_numpy(translator):
    tokenizer, paper = translator.tokenizer, reference.Transformer(translator.model)
    attention = translator.attention("Red dog runs.")
    assert [attention.translation] == translator.translate(["Red dog runs."])
    assert "".join(attention.source_tokens) == " Red dog runs.</s>"
    assert "".join(attention.target_tokens) == f" {attention.translation}</s>"

    source, target = tokenizer.encode(["Red dog runs.", attention.translation])
    paper.logits([*source, tokenizer.end_id], [tokenizer.start_id, *target])
    for actual, expected in zip(
        (attention.encoder, attention.decoder, attention.cross), paper.seen, strict=True
    ):
        assert_allclose(actual, [expected], atol=1e-4)
    assert not np.triu(attention.decoder, 1).any()


def test_attention_has_every_layer_and_head(tokenizer):
    model = toy_model(tokenizer.vocabulary_size, num_layers=2, num_decoder_layers=3, num_heads=4)
    attention = Translator(model, tokenizer).attention("red dog", max_extra_tokens=2, beam_size=1)
    target = len(attention.target_tokens)
    shapes = {"encoder": (2, 4, 3, 3), "decoder": (3, 4, target, target), "cross": (3, 4, target, 3)}
    for kind, shape in shapes.items():
        assert getattr(attention, kind).shape == shape
        assert_allclose(getattr(attention, kind).sum(-1), 1, atol=1e-5)


def test_attention_splits_sentences_as_translation_does(translator):
    text = "Red dog runs. Big cat."
    both, second = translator.attention(text), translator.attention("Big cat.")
    assert [both.translation] == translator.translate([text])
    rows, columns = second.cross.shape[2:]
    assert_allclose(both.cross[..., -rows:, -columns:], second.cross)
    assert not both.cross[..., -rows:, :-columns].any()
    assert translator.attention(text, split_sentences=False).source_tokens.count("</s>") == 1


def test_a_character_in_bytes_is_readable(tokenizer):
    assert readable_tokens(tokenizer, tokenizer.encode("dog 狗")) == [" dog", " ", "", "", "狗"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: Translator(toy_model(50), t.tokenizer), "does not match the model.*vocabulary_size=50"),
        (lambda t: Translator(t.tokenizer, t.model), "must be a Keras model"),
        (lambda t: Translator.load("no/such/folder"), "no/such/folder"),
        (lambda t: t.translate("Dog."), "not one string"),
        (lambda t: t.translate([None]), "texts=None"),
        (lambda t: t.translate(["Dog."], beam_size=0), "beam_size=0"),
        (lambda t: t.translate(["Dog."], length_penalty=-1), "length_penalty=-1"),
        (lambda t: t.translate(["Dog."], beams=2), "no option 'beams'"),
        (lambda t: t.translate_nbest(["Dog."], 5), "n=5"),
        (lambda t: t.score(["a", "b"], ["c"]), "2 sources but 1 targets"),
        (lambda t: t.attention("\u200b"), "a string with text"),
    ],
)
def test_bad_arguments(tokenizer, call, message):
    with pytest.raises(InputError, match=message):
        call(babbler(tokenizer))


def test_a_loaded_model_is_ready_to_fit_and_numpy_integers_are_stored(translator, tokenizer, tmp_path):
    Translator(translator.model, tokenizer, beam_size=np.int64(2)).save(tmp_path / "model")
    loaded = Translator.load(tmp_path / "model")
    assert loaded.options.beam_size == 2
    loaded.model.fit((np.array([[5, 3]]), np.array([[2, 6]])), np.array([[6, 3]]), verbose=0)
    assert loaded.model.step == 1


def test_loading_draws_no_weights_but_later_models_are_random(translator, tmp_path, monkeypatch):
    translator.save(tmp_path / "model")
    with monkeypatch.context() as patch:
        for name in ("normal", "uniform", "truncated_normal"):
            patch.delattr(tf.random, f"stateless_{name}")
        loaded = Translator.load(tmp_path / "model").model
    assert np.std(loaded.source_embedding.embeddings_initializer((8, 8))) > 0
    assert np.std(type(loaded).from_config(loaded.get_config()).output_embeddings) > 0


def test_junk_is_cut_long_before_its_limit(tokenizer):
    ((found,),) = babbler(tokenizer, beam_size=1).translate_nbest(
        ["dog " * 1000], stop_loops=True, engine="graph"
    )
    assert found.truncated and 50 < len(found.translation.split()) < 200


def test_the_languages_choose_the_columns_of_a_glossary_in_any_call(model_folder, tmp_path):
    (path := tmp_path / "terms.csv").write_text("de,en\nKöter,dog\n")
    translator = Translator.load(model_folder, target_language="de")
    (warning,) = translator.check(["Red dog."], ["Rot hund."], glossary=path)[0]
    assert "Köter" in warning
    tasked = copy.copy(translator.tokenizer)
    tasked.prefix, tasked.task_prefixes = "german:", [("en", "de", "german:")]
    assert Translator(translator.model, tasked, glossary=path).options.glossary == {"dog": "Köter"}


def test_weights_that_may_not_be_read_are_not_called_damaged(model_folder, monkeypatch):
    def deny_weights(path, *arguments, open=Path.open, **options):
        if path.suffix == ".safetensors":
            raise PermissionError  # Root may read anything, so a mode would not do.
        return open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", deny_weights)
    with pytest.raises(InputError, match=r"no permission to read .*weights\.safetensors"):
        Translator.load(model_folder)
