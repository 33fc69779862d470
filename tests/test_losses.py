import keras
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from keras_transformer import InputError
from keras_transformer.losses import SmoothedCrossEntropy, score_tokens
from keras_transformer.metrics import TokenAccuracy

GENERATOR = np.random.default_rng(0)
LOGITS = GENERATOR.normal(0, 3, (2, 4, 7)).astype("float32")
WEIGHTS = GENERATOR.random((2, 4)).astype("float32")
LABELS = np.array([[3, 6, 0, 0], [1, 2, 5, 4]])


def value_and_gradients(tf, function, *arrays):
    tensors = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        values = function(*tensors)
    return [values, *tape.gradient(values, tensors, tf.constant(WEIGHTS))]


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("padding_id", [0, 6])
def test_mean_over_real_tokens(smoothing, padding_id):
    each, is_real = reference.smoothed_cross_entropy(LOGITS, LABELS, smoothing), padding_id != LABELS
    loss = SmoothedCrossEntropy(smoothing, padding_id)
    for given, weights in ((None, 1), (WEIGHTS, WEIGHTS), (WEIGHTS[:, 0], WEIGHTS[:, :1])):
        assert_allclose(loss(LABELS, LOGITS, given), np.average(each, weights=is_real * weights), rtol=1e-5)


def test_labels_without_a_length_axis():
    expected = np.average(reference.smoothed_cross_entropy(LOGITS[1], LABELS[1]), weights=WEIGHTS[1])
    assert_allclose(SmoothedCrossEntropy()(LABELS[1], LOGITS[1], WEIGHTS[1]), expected, rtol=1e-5)


def test_only_padding_gives_zero_and_large_logits_stay_finite():
    assert SmoothedCrossEntropy()(LABELS * 0, LOGITS) == 0
    large = (LOGITS * 3000).astype("float16")
    expected = reference.smoothed_cross_entropy(large, LABELS)[LABELS > 0].mean()
    assert_allclose(SmoothedCrossEntropy()(LABELS, large), expected, rtol=1e-5)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_written_gradient_equals_autodiff_of_the_stock_loss(smoothing, tf):
    def stock(logits):
        return keras.losses.categorical_crossentropy(tf.one_hot(LABELS, 7), logits, True, smoothing)

    ours = value_and_gradients(tf, lambda logits: score_tokens(logits, LABELS, smoothing).loss, LOGITS)
    for actual, expected in zip(ours, value_and_gradients(tf, stock, LOGITS), strict=True):
        assert_allclose(actual, expected, atol=1e-5)


def test_surprise_is_not_smoothed():
    expected = reference.smoothed_cross_entropy(LOGITS, LABELS, 0)
    assert_allclose(score_tokens(LOGITS, LABELS, 0.1).negative_log_likelihood, expected, atol=1e-5)


def test_accuracy_counts_each_real_token_once_over_batches():
    metric = TokenAccuracy()
    metric.update_state([[1, 2, 0, 0]], np.eye(4)[[[1, 3, 0, 0]]])
    metric.update_state([[1, 2, 3, 3]], np.eye(4)[[[1, 2, 3, 0]]])
    assert_allclose(metric.result(), 4 / 6)


def test_configs_round_trip():
    loss = keras.losses.deserialize(keras.losses.serialize(SmoothedCrossEntropy(0.2, 5)))
    metric = keras.metrics.deserialize(keras.metrics.serialize(TokenAccuracy(5)))
    assert (loss.smoothing, loss.padding_id, metric.padding_id) == (0.2, 5, 5)


def test_bad_smoothing():
    with pytest.raises(InputError, match="smoothing=1"):
        SmoothedCrossEntropy(1)
