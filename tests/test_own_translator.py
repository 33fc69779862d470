"""`Translator` around a user's own vocabularies and model, against a greedy loop around the same layers."""

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
import tensorflow_text
from serving_session import open_session
from toys import WORDS, toy_corpus

from keras_transformer import InputError, Tokenizer, Transformer, Translator, evaluate, layers

LENGTH, MAX_TOKENS = 8, 20
# "Green" and "grün" are rare words, for which the model learns to read and write [UNK].
KNOWN = {source: target for source, target in WORDS.items() if source != "green"}
SOURCE = keras.layers.TextVectorization(vocabulary=[*"wxyz", *KNOWN], output_sequence_length=LENGTH)
TARGET = keras.layers.TextVectorization(
    vocabulary=["start", "end", *sorted(KNOWN.values())], output_sequence_length=LENGTH + 1
)
TEXTS = ["Red dog runs.", "Big cat sings here today.", "Bird."]


def own_model(attention):
    """It is wider than the vocabularies and has no masks, so it expects its sources' padding."""
    source, target = (keras.Input((None,), dtype="int64") for _ in range(2))
    memory, hidden = (
        layers.LearnedPositions(LENGTH)(keras.layers.Embedding(MAX_TOKENS, 32)(ids))
        for ids in (source, target)
    )
    hidden += attention(2, 16)(hidden, hidden, use_causal_mask=True)
    hidden = keras.layers.LayerNormalization()(hidden + attention(2, 16)(hidden, memory))
    return keras.Model([source, target], keras.layers.Dense(MAX_TOKENS)(hidden))


@pytest.fixture(scope="module")
def stock_model():
    keras.utils.set_random_seed(0)
    sources, targets = zip(*toy_corpus(3000), strict=True)
    targets = TARGET([f"start {text} end" for text in targets])
    model, loss = own_model(keras.layers.MultiHeadAttention), keras.losses.SparseCategoricalCrossentropy(True)
    model.compile(keras.optimizers.Adam(0.01), loss, jit_compile=False)
    model.fit((SOURCE(list(sources)), targets[:, :-1]), targets[:, 1:], batch_size=50, epochs=3, verbose=0)
    return model


@pytest.fixture(scope="module")
def stock(stock_model):
    return Translator(
        stock_model, Tokenizer.from_keras(SOURCE, TARGET, "start", "end"), beam_size=1, engine="eager"
    )


def greedy(model, text):
    ids, words = [2], TARGET.get_vocabulary()
    while ids[-1] != 3 and len(ids) <= LENGTH:
        ids.append(int(np.argmax(model([SOURCE([text]), tf.constant([ids])])[0, -1])))
    return " ".join(words[token] for token in ids[1:-1])


def test_stock_layers_and_ours_give_the_words_of_a_greedy_loop(stock, stock_model):
    ours = own_model(layers.MultiHeadAttention)
    for weight, trained in zip(ours.weights, stock_model.weights, strict=True):
        weight.assign(trained.numpy().reshape(weight.shape))
    texts = [*TEXTS, "Green dog."]
    expected = [greedy(stock_model, text) for text in texts]
    assert expected == ["rot hund rennt", "groß katze singt hier heute", "vogel", "[UNK] hund"]
    for translator in (stock, Translator(ours, stock.tokenizer, beam_size=3, engine="eager")):
        assert translator.translate(texts, protect=False) == expected
    assert evaluate(stock, zip(TEXTS, expected, strict=False)).bleu == pytest.approx(100)


def test_a_score_is_the_models_own(stock, stock_model):
    ids = TARGET(["start Rot katze. end"]).numpy()[:, :4]
    expected = reference.log_softmax(stock_model([SOURCE(TEXTS[:1]).numpy(), ids[:, :-1]]).numpy())[
        0, range(3), ids[0, 1:]
    ]
    (score,) = stock.score(TEXTS[:1], ["Rot katze."])
    assert (score.log_probability, score.token_count) == (pytest.approx(expected.sum(), abs=1e-3), 3)


def test_a_model_without_masks_does_not_depend_on_its_batch(stock, stock_model):
    unpadded = keras.layers.TextVectorization(vocabulary=SOURCE.get_vocabulary())
    translator = Translator(
        stock_model, Tokenizer.from_keras(unpadded, TARGET, "start", "end"), engine="eager"
    )
    alone = [translator.score([text], ["Rot."])[0] for text in TEXTS]
    assert translator.score(TEXTS, ["Rot."] * len(TEXTS)) == alone
    assert (stock.options.batch_size, stock.options.max_source_tokens) == (None, LENGTH)


def test_protection_only_adds_to_what_the_model_wrote(stock):
    expected = {
        "Red dog runs. Big cat sings.": "rot hund rennt groß katze singt",
        "- <b>Red dog runs.</b>\n- BIG BIRD": "- <b>rot hund rennt</b>\n- GROß VOGEL".replace("ß", "SS"),
        "Zebulon runs today.": "Zebulon rennt heute",
        "Big {name} sings here.": "groß {name} singt hier",
        "Dog runs 1,250.5 today.": "hund rennt 1,250.5 heute",
        "Big cat sings, bird runs!": "groß katze singt vogel rennt",
    }
    assert stock.translate(expected) == list(expected.values())
    glossary = {"dog": "Hund", "cat": "Kater"}
    assert stock.translate(["Red dog runs.", "Big cat sings."], glossary=glossary) == [
        "rot hund rennt",
        "groß Kater singt",
    ]


def test_the_options_of_the_search_use_the_targets_vocabulary(stock):
    shortlist = stock.learn_shortlist([("Red dog.", "Rot hund.")], size=3)
    assert {"rot", "hund"} < set(shortlist)
    assert stock.translate(["Red dog."], shortlist=shortlist) == ["rot hund"]
    assert stock.translate(["Red dog runs."], prefixes=["groß"])[0] == "groß hund rennt"
    assert "hund" not in stock.translate(["Red dog runs."], banned_words=["hund"])[0]
    ((whole,), (cut,)) = stock.translate_nbest(["dog " * LENGTH, "dog " * (LENGTH + 1)], protect=False)
    assert whole.translation.count("hund") > 3 and cut.truncated


def test_a_transformer_with_two_vocabularies_is_stored_and_drawn(stock, tmp_path):
    model = Transformer(MAX_TOKENS + 5, 1, 8, 2, 8, target_vocabulary_size=MAX_TOKENS)
    translator = Translator(model, stock.tokenizer, max_output_tokens=3, engine="eager")
    translator.save(tmp_path / "model")
    assert Translator.load(tmp_path / "model").translate_nbest(TEXTS) == translator.translate_nbest(TEXTS)
    assert translator.attention("Red dog.").source_tokens == [" red", " dog"]


def test_what_cannot_be_done_is_named(stock, stock_model, tmp_path):
    def in_python(texts):
        return tf.ensure_shape(tf.py_function(tf.identity, [texts], tf.string), (None,))

    def layer(size, **options):
        return keras.layers.TextVectorization(
            vocabulary=["[start]", "[end]", *map(str, range(size))], **options
        )

    for attempt, message in (
        (lambda: stock.save(tmp_path / "new"), "Keras model of your own.*SavedModel"),
        (lambda: stock.export(tmp_path / "new", "litert"), "cannot hold one from `Tokenizer.from_keras`"),
        (lambda: stock.attention("Dog."), "takes a `Transformer`"),
        (
            lambda: Translator(stock_model, Tokenizer.from_keras(SOURCE, layer(30))),
            "34 tokens for the target",
        ),
        (
            lambda: Translator(stock_model, Tokenizer.from_keras(layer(30), layer(3))),
            "34 tokens for the source",
        ),
        (
            lambda: Translator(stock_model, Tokenizer.from_keras(layer(3, standardize=in_python))).export(
                tmp_path / "new"
            ),
            "TF Serving has no Python",
        ),
    ):
        with pytest.raises(InputError, match=message):
            attempt()
    assert not (tmp_path / "new").exists()


@pytest.mark.end_to_end
def test_stock_layers_and_wordpieces_answer_in_the_servers_loader(stock, stock_model, tmp_path):
    """These WordPieces have the ids of `SOURCE`, but the full stop is a token, and nothing is padded."""
    (path := tmp_path / "pieces.txt").write_text("\n".join(["[PAD]", *SOURCE.get_vocabulary()[1:]]))
    bert = tensorflow_text.BertTokenizer(str(path), lower_case=True)
    translator = Translator(stock_model, Tokenizer.from_keras(bert, TARGET, "start", "end"), beam_size=2)
    texts = ["Big red dog runs here today", "Big {name} sings", ""]
    version = translator.export(tmp_path / "served")
    with open_session(version) as session:
        served = session.run("translate", text=texts)["translation"]
    assert served == translator.translate(texts, engine="eager")
    assert served[0].startswith("groß rot hund rennt") and "{name}" in served[1]
    with pytest.raises(InputError, match=r"Keras model of your own.*tf.saved_model.load"):
        Translator.load(version)
