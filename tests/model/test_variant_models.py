"""Whole models with the options that the paper lacks."""

import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import VARIANTS, random_options, toy_corpus, toy_model

from keras_transformer import InputError, Translator, make_dataset

SOURCES = ["Red dog runs.", "Big green bird sings here today."]


@pytest.mark.parametrize("seed", range(12))
def test_packed_rows_equal_padded_ones_and_the_reference(seed):
    model = reference.randomize(toy_model(11, tie_output=bool(seed % 2), **random_options(seed)), seed, 0.1)
    sources, targets = [[5, 6, 7, 8, 9, 4, 3], [9, 3]], [[2, 7], [2, 10, 4, 6, 5, 5, 8]]
    expected = list(map(reference.Transformer(model).logits, sources, targets))

    padded = model(
        tuple(np.array([np.pad(row, (0, 7 - len(row))) for row in side]) for side in (sources, targets))
    )
    ids = [np.array([[*side[0], *side[1], 0]]) for side in (sources, targets)]
    segments = [np.array([[1] * len(side[0]) + [2] * len(side[1]) + [0]]) for side in (sources, targets)]
    assert_allclose(model((*ids, *segments))[0, :9], np.concatenate(expected), atol=1e-4)
    assert_allclose(np.concatenate([padded[0, :2], padded[1]]), np.concatenate(expected), atol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.end_to_end
def test_it_trains_under_xla_and_exports(variant, tokenizer, tmp_path):
    model = toy_model(tokenizer.vocabulary_size, **VARIANTS[variant])
    before = {name: weight.numpy() for name, weight in model.named_weights().items()}
    model.compile("adam")
    losses = model.fit(
        make_dataset(toy_corpus(300), tokenizer, batch_tokens=200), epochs=2, verbose=0
    ).history["loss"]
    assert model.jit_compile
    assert losses[1] < losses[0] - 0.3
    assert all((weight.numpy() != before[name]).any() for name, weight in model.named_weights().items())

    # An export is published only if it agrees with the model.
    translator = Translator(model, tokenizer, max_output_tokens=3, protect=variant == "relative")
    version = translator.export(tmp_path)
    reloaded = Translator.load(version).model
    assert reloaded.architecture() == model.architecture()
    ids = tf.constant([[5, 6, 3]])
    assert_allclose(reloaded((ids, ids)), model((ids, ids)))


def test_learned_positions_limit_the_text_and_the_corpus(tokenizer):
    model = toy_model(tokenizer.vocabulary_size, position_encoding="learned", max_positions=5)
    ((_, score, truncated),) = Translator(model, tokenizer).translate_nbest(SOURCES[1:], 1)[0]
    assert truncated
    assert np.isfinite(score)
    with pytest.raises(InputError, match=r"max_positions=5.*max_length"):
        model.fit(make_dataset(toy_corpus(30), tokenizer))
