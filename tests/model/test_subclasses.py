"""Whatever a user changes in a layer or in the model is what trains, searches, reloads and exports."""

import json

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import toy_corpus, toy_model

from keras_transformer import InputError, Transformer, Translator, layers, make_dataset
from keras_transformer.callbacks import Checkpoints, Validation

SIZES = {"num_layers": 1, "hidden_dim": 32, "num_heads": 2, "intermediate_dim": 64, "normalize_first": True}
IDS = (np.array([[5, 6, 7, 3]]), np.array([[2, 7, 5]]))


class MixingBlock(layers.DecoderBlock):
    """It knows nothing of a cache, and reads the memory outside attention."""

    def call(self, inputs, memory, self_attention_mask=None, cross_attention_mask=None, training=False):
        outputs = super().call(inputs, memory, self_attention_mask, cross_attention_mask, training)
        return outputs + tf.tanh(inputs) + 0.5 * memory[:, :1]


class MixingDecoder(layers.Decoder):
    block_class = MixingBlock


@keras.saving.register_keras_serializable("tests")
class Changed(Transformer):
    decoder_class = MixingDecoder

    def __init__(self, *args, gain=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.gain = gain

    def encode(self, source_ids, segments=None, training=False):
        return self.gain * super().encode(source_ids, segments, training)

    def call(self, inputs, training=False):
        return 0.5 * super().call(inputs, training)

    def get_config(self):
        return {**super().get_config(), "gain": self.gain}


@pytest.fixture(scope="module")
def changed(translator):
    model = Changed(translator.model.vocabulary_size, **SIZES, gain=0.8)
    model.set_weights(translator.model.get_weights())
    return Translator(model, translator.tokenizer, length_penalty=0.0, max_output_tokens=6, stop_loops=False)


def test_the_search_scores_what_the_changed_model_scores(changed, translator):
    sources, end = ["Red dog runs.", "Big cat sings.", "Bird."], changed.tokenizer.end_id
    for source, hypotheses in zip(sources, changed.translate_nbest(sources, 2), strict=True):
        ids = np.array([[*changed.tokenizer.encode(source), end]])

        def next_logits(prefix, ids=ids):
            return changed.model((ids, np.array([[changed.tokenizer.start_id, *prefix]])))[0, -1]

        expected = reference.beam_search(next_logits, end, changed.tokenizer.banned_ids, 6, 4, 0.0)[:2]
        assert_allclose([each.score for each in hypotheses], [score for score, _ in expected], atol=1e-3)
        assert abs(hypotheses[0].score - translator.translate_nbest([source], 1)[0][0].score) > 0.1


def test_a_subclass_comes_back_as_itself_from_every_format(changed, tmp_path):
    changed.save(tmp_path / "folder")
    changed.model.save(tmp_path / "model.keras")
    version = changed.export(tmp_path / "export")
    models = [Translator.load(path).model for path in (tmp_path / "folder", version)]
    for model in (*models, keras.saving.load_model(tmp_path / "model.keras")):
        assert type(model) is Changed
        assert_allclose(model(IDS), changed.model(IDS))
    served = tf.saved_model.load(version).translate(["Red dog runs."])["score"]
    assert_allclose(served, changed.translate_nbest(["Red dog runs."], 1)[0][0].score, atol=1e-3)


@pytest.mark.parametrize("name", ["elsewhere>Other", "this.Transformer", "keras_transformer>Encoder"])
def test_a_class_that_has_not_been_imported_is_refused_by_name(changed, tmp_path, name, capsys):
    changed.save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    manifest.pop("checksum", None)
    (tmp_path / "model.json").write_text(json.dumps({**manifest, "model_class": name}))
    with pytest.raises(InputError, match=f"is a {name}, a subclass of Transformer. Import"):
        Translator.load(tmp_path)
    assert not capsys.readouterr().out  # Importing the module `this` would print.


def test_a_layer_that_was_swapped_in_afterwards_is_not_silently_lost(tokenizer, tmp_path):
    model = toy_model(tokenizer.vocabulary_size)
    model.decoder.blocks[0].__class__ = MixingBlock
    Translator(model, tokenizer).save(tmp_path)
    with pytest.raises(InputError, match="layers of the class MixingBlock"):
        Translator.load(tmp_path)


class Extended(Transformer):
    """It adds a layer in its constructor, and has an argument that its configuration leaves out."""

    def __init__(self, *args, scale=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.scale, self.extra = scale, layers.FeedForward(8, name="extra")

    def decode(self, inputs, training=False):
        return self.scale * self.extra(super().decode(inputs, training))


class Fixed(Transformer):
    def __init__(self, size):
        super().__init__(size, **SIZES)


@pytest.mark.parametrize("make", [Fixed, lambda size: Extended(size, **SIZES)])
def test_subclasses_with_constructors_of_their_own_reload_also_with_lora(make, tokenizer, tmp_path):
    model = make(tokenizer.vocabulary_size)
    model.enable_lora(2)
    Translator(reference.randomize(model), tokenizer).save(tmp_path)
    reloaded = Translator.load(tmp_path).model
    assert (type(reloaded), len(reloaded.trainable_weights)) == (type(model), len(model.trainable_weights))
    assert_allclose(reloaded(IDS), model(IDS), atol=1e-5)


def test_a_copy_that_would_differ_is_never_used(tokenizer, tmp_path, caplog):
    model = Extended(tokenizer.vocabulary_size, **SIZES, scale=5.0)
    Translator(model, tokenizer).save(tmp_path)
    assert "will not be able to open" in caplog.text
    with pytest.raises(InputError, match=r"Extended cannot be built again.*other logits"):
        Translator.load(tmp_path)
    with pytest.raises(InputError, match="Extended cannot be built again"):
        model.fit(make_dataset(toy_corpus(8), tokenizer), callbacks=[Validation(toy_corpus(2), tokenizer)])
    assert model.step == 0

    stock = toy_model(tokenizer.vocabulary_size, lora_rank=2)
    stock.decoder.blocks[0].feed_forward.sublayer.activation = tf.tanh
    with pytest.raises(InputError, match="other logits"):
        Translator(stock, tokenizer).export(tmp_path / "export")


def test_ctranslate2_refuses_code_that_it_cannot_run(changed, tmp_path):
    with pytest.raises(InputError, match=r"Changed\.call, Changed\.encode, MixingBlock"):
        changed.export(tmp_path / "export", "ctranslate2")
    assert not list(tmp_path.iterdir())


def test_a_change_that_no_cache_can_follow_is_searched_without_one(tokenizer, tmp_path):
    class Summing(Transformer):
        def logits(self, hidden):
            return super().logits(tf.cumsum(hidden, 1))

    model = Summing(tokenizer.vocabulary_size, **SIZES)
    translator = Translator(model, tokenizer, length_penalty=0.0, max_output_tokens=4, stop_loops=False)
    source = np.array([[*tokenizer.encode("Dog."), tokenizer.end_id]])

    def next_logits(prefix):
        return model((source, np.array([[tokenizer.start_id, *prefix]])))[0, -1]

    (score, _), *_ = reference.beam_search(next_logits, tokenizer.end_id, tokenizer.banned_ids, 4, 4, 0.0)
    assert translator.translate_nbest(["Dog."], 1)[0][0].score == pytest.approx(score, abs=1e-3)
    with pytest.raises(InputError, match=r"LiteRT cannot run.*other logits token by token"):
        translator.export(tmp_path / "export", "litert")


def test_a_subclass_validates_and_resumes_as_itself(tokenizer, tmp_path):
    pairs, model = toy_corpus(8), Changed(tokenizer.vocabulary_size, **SIZES, gain=3.0)
    model.compile(jit_compile=False)
    for epochs in (1, 2):
        callbacks = [Checkpoints(tmp_path), validation := Validation(pairs[:2], tokenizer)]
        model.fit(make_dataset(pairs, tokenizer, pack=False), epochs=epochs, callbacks=callbacks, verbose=0)
    scores = Translator(model, tokenizer).score(*zip(*pairs[:2], strict=True))
    loss = -sum(score.log_probability for score in scores) / sum(score.token_count for score in scores)
    assert [row.step for row in validation.history] == [1, 2]
    assert validation.history[-1].loss == pytest.approx(loss, rel=1e-4)
    assert type(Translator.load(tmp_path).model) is Changed


@pytest.mark.parametrize("accumulation_steps", [1, 2])
def test_an_override_of_compute_loss_is_trained_and_reported(accumulation_steps):
    class Doubled(Transformer):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            return 2 * super().compute_loss(x, y, y_pred, sample_weight)

    inputs, labels = tuple(ids.repeat(2, 0) for ids in IDS), np.array([[7, 5, 3], [7, 3, 0]])
    results = []
    for kind in (Transformer, Doubled):
        keras.utils.set_random_seed(0)
        model = kind(11, **SIZES, dropout=0.0)
        start = model.get_weights()[0]
        model.compile("sgd", jit_compile=False, accumulation_steps=accumulation_steps)
        results.append((model.train_on_batch(inputs, labels)[0], model.get_weights()[0] - start))
    for plain, doubled in zip(*results, strict=True):
        assert_allclose(doubled, 2 * plain, atol=1e-5)
