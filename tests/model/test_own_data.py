"""A user's own batches, losses and metrics, against NumPy and against plain padded arrays."""

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from numpy.testing import assert_allclose
from toys import toy_model

from keras_transformer import InputError, Transformer
from keras_transformer.losses import SmoothedCrossEntropy, TokenFunction
from keras_transformer.metrics import TokenAccuracy

SOURCE = np.array([[5, 6, 12, 3], [9, 3, 0, 0], [4, 3, 0, 0]])
TARGET = np.array([[2, 7, 0, 0, 0], [2, 10, 4, 6, 5], [2, 0, 0, 0, 0]])
LABELS = np.array([[7, 3, 0, 0, 0], [10, 4, 6, 5, 3], [3, 0, 0, 0, 0]])
IS_REAL = LABELS > 0


def new_model(*arguments, **options):
    model = toy_model(13, target_vocabulary_size=11)
    model.compile(*arguments, **{"run_eagerly": True, **options})
    return model


def each_loss(model):
    return reference.smoothed_cross_entropy(model((SOURCE, TARGET)), LABELS, 0)


def ragged(rows):
    return tf.RaggedTensor.from_tensor(rows, padding=0)


@keras.saving.register_keras_serializable("tests")
def masked_loss(labels, logits):
    each = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="none")(labels, logits)
    mask = tf.cast(labels != 0, each.dtype)
    return tf.reduce_sum(each * mask) / tf.reduce_sum(mask)


def unmasked_loss(labels, logits):
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


@keras.saving.register_keras_serializable("tests")
def masked_accuracy(labels, logits):
    is_right = (tf.cast(labels, tf.int64) == tf.argmax(logits, 2)) & (labels != 0)
    return tf.reduce_sum(tf.cast(is_right, tf.float32)) / tf.reduce_sum(tf.cast(labels != 0, tf.float32))


def perplexity(labels, logits):
    return tf.exp(masked_loss(labels, logits))


@pytest.mark.parametrize(
    ("place", "name", "bad", "size"), [(0, "source_ids", 13, 13), (1, "target_ids", 11, 11), (2, "y", -1, 11)]
)
def test_an_id_outside_the_vocabulary_is_refused_wherever_it_is(place, name, bad, size):
    *inputs, labels = arrays = [SOURCE.copy(), TARGET.copy(), LABELS.copy()]
    arrays[place][2, 0] = bad
    model, batches = new_model(), tf.data.Dataset.from_tensor_slices((tuple(inputs), labels)).batch(2)
    refused = pytest.raises(
        InputError, match=f"`{name}` has the id {bad}, but its vocabulary has {size} tokens"
    )
    with refused:
        model.fit((SOURCE, TARGET), LABELS, validation_data=(inputs, labels), verbose=0)
    assert model.step == 0
    for run in (
        lambda: model.fit(batches, verbose=0),
        lambda: model.evaluate((batch for batch in batches), verbose=0),
        lambda: model.train_on_batch(inputs, labels),
        lambda: model.predict(batches, verbose=0),
    )[: 3 if name == "y" else 4]:
        with refused:
            run()
    assert model.step == 1


def test_ids_are_checked_inside_graphs_too():
    model, source = new_model(run_eagerly=False, jit_compile=False, steps_per_execution=2), SOURCE.copy()
    source[2, 0] = 99
    batches = tf.data.Dataset.from_tensor_slices(((source, TARGET), LABELS)).batch(1)
    for run in (model.evaluate, model.predict):
        with pytest.raises(InputError, match=r"^`source_ids` has the id 99.*vocabulary\.$"):
            run(batches, verbose=0)


def test_a_label_of_minus_100_is_padding():
    model, ignoring = new_model(), np.where(IS_REAL, LABELS, -100)
    logits = model((SOURCE, TARGET))
    expected = reference.smoothed_cross_entropy(logits, LABELS)[IS_REAL].mean()
    best = np.where(IS_REAL, np.argmax(logits[..., 1:], -1) + 1, -100)
    assert_allclose(model.evaluate((SOURCE, TARGET), ignoring, verbose=0)[0], expected, 1e-5)
    assert_allclose(SmoothedCrossEntropy()(ignoring, logits), expected, 1e-5)
    assert TokenAccuracy()(best, logits - 99 * np.eye(11, dtype="float32")[0]) == 1


@pytest.mark.parametrize(
    "given",
    [
        "sparse_categorical_crossentropy",
        "SparseCategoricalCrossentropy",
        "crossentropy",
        keras.losses.sparse_categorical_crossentropy,
    ],
)
def test_cross_entropy_by_name_reads_logits_as_a_loss_and_as_a_metric(given):
    model = new_model("sgd", given, metrics=[given, keras.metrics.SparseCategoricalCrossentropy("object")])
    expected = each_loss(model)[IS_REAL].mean()
    assert_allclose(model.evaluate((SOURCE, TARGET), LABELS, batch_size=2, verbose=0), [expected] * 3, 1e-5)


@pytest.mark.parametrize(
    "options", [{"loss": "categorical_crossentropy"}, {"loss": "mse"}, {"metrics": ["categorical_accuracy"]}]
)
def test_a_name_that_cannot_read_integer_labels_and_logits_is_refused(options):
    with pytest.raises(InputError, match="logits for integer labels"):
        new_model(**options)


@pytest.mark.parametrize(
    ("loss", "weights", "options"),
    [
        (masked_loss, np.linspace(0, 2, 15).reshape(3, 5), {"accumulation_steps": 2, "run_eagerly": False}),
        (masked_loss, np.array([1.0, 0.0, 3.0]), {"accumulation_steps": 4}),
        (unmasked_loss, np.ones(3), {}),
    ],
)
def test_a_loss_that_is_one_mean_follows_the_weighted_gradient(loss, weights, options):
    model = new_model(keras.optimizers.SGD(1.0), loss, metrics=[masked_accuracy], **options)
    shares = np.float32(IS_REAL * weights.reshape(3, -1))
    with tf.GradientTape() as tape:
        logits = model((SOURCE, TARGET))
        each = tf.nn.softmax_cross_entropy_with_logits(np.eye(11)[LABELS], logits)
        mean = tf.reduce_sum(each * shares) / shares.sum()
    gradients = map(tf.convert_to_tensor, tape.gradient(mean, model.weights))
    expected = [weight.numpy() - gradient for weight, gradient in zip(model.weights, gradients, strict=True)]
    accuracy = np.average(np.argmax(logits, -1) == LABELS, weights=shares)

    assert_allclose(model.train_on_batch((SOURCE, TARGET), LABELS, weights), [mean, accuracy], 1e-5)
    for actual, wanted in zip(model.get_weights(), expected, strict=True):
        assert_allclose(actual, wanted, atol=1e-5)


def test_one_number_that_is_no_mean_is_taken_as_it_is_and_refuses_weights():
    model = new_model("sgd", perplexity, metrics=[perplexity])
    expected = np.exp(each_loss(model)[IS_REAL].mean())
    assert_allclose(model.evaluate((SOURCE, TARGET), LABELS, verbose=0), [expected] * 2, 1e-5)
    with pytest.raises(InputError, match="cannot follow `sample_weight`"):
        model.fit((SOURCE, TARGET), LABELS, sample_weight=np.array([1, 2, 3]))


def cross_entropy(labels, logits):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def mean_over_sentences(labels, logits):
    mask = tf.cast(labels != 0, tf.float32)
    return tf.reduce_mean(tf.reduce_sum(cross_entropy(labels, logits) * mask, 1) / tf.reduce_sum(mask, 1))


def end_counts_thrice(labels, logits):
    weights = tf.cast(labels != 0, tf.float32) + 2 * tf.cast(labels == 3, tf.float32)
    return tf.reduce_sum(cross_entropy(labels, logits) * weights) / tf.reduce_sum(weights)


def without_end(labels, logits):
    mask = tf.cast((labels != 0) & (labels != 3), tf.float32)
    return tf.reduce_sum(cross_entropy(labels, logits) * mask) / (tf.reduce_sum(mask) + 1e-8)


def selecting(labels, logits):
    return tf.reduce_mean(cross_entropy(labels[labels != -100], logits[labels != -100]))


def flat(labels, logits):
    return cross_entropy(tf.reshape(labels, (-1,)), tf.reshape(logits, (-1, 11)))


def of_fixed_length(labels, logits):
    return masked_loss(tf.reshape(labels, (-1, 5)), logits)


class CalledLoss(keras.losses.Loss):
    def __call__(self, labels, logits):
        return masked_loss(labels, logits)


@pytest.mark.parametrize(
    ("function", "weights"),
    [
        (mean_over_sentences, IS_REAL / IS_REAL.sum(1, keepdims=True)),
        (end_counts_thrice, IS_REAL + 2 * (LABELS == 3)),
        (without_end, IS_REAL & (LABELS != 3)),
        *[(function, IS_REAL) for function in (selecting, flat, of_fixed_length, CalledLoss())],
    ],
)
def test_a_function_keeps_its_own_way_of_averaging(function, weights):
    model = new_model("sgd", function, metrics=[function])
    logs = model.evaluate((SOURCE, TARGET), np.where(IS_REAL, LABELS, -100), verbose=0)
    assert_allclose(logs, [np.average(each_loss(model), weights=weights)] * 2, 1e-5)


def test_what_would_silently_train_something_else_is_refused():
    def of_probabilities(labels, outputs):
        return tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(labels, outputs))

    with pytest.raises(InputError, match="of_probabilities reads them as probabilities"):
        new_model("sgd", of_probabilities)
    with pytest.raises(InputError, match="`class_weight`"):
        new_model().fit((SOURCE, TARGET), LABELS, class_weight={3: 2.0})
    with pytest.raises(InputError, match="padded on the left"):
        new_model().fit((SOURCE, TARGET[:, ::-1]), LABELS[:, ::-1])
    with pytest.raises(InputError, match="`target_ids` is padded on the left"):
        new_model().predict((SOURCE, np.pad(TARGET, ((0, 0), (2, 0)))))
    model = new_model("sgd", of_fixed_length, run_eagerly=False, jit_compile=False)
    with pytest.raises(InputError, match="cannot follow `sample_weight`"):
        model.evaluate((SOURCE, TARGET), LABELS, sample_weight=np.array([1, 2, 3]), batch_size=1, verbose=0)


@pytest.mark.parametrize("encoding", ["sinusoidal", "learned", "rotary", "relative"])
def test_a_source_padded_on_the_left_is_refused_wherever_it_would_change_the_result(encoding):
    model = Transformer(12, 1, 8, 2, 8, 0.0, position_encoding=encoding)
    reference.randomize(model, seed=1, deviation=0.4)
    model.compile("sgd", run_eagerly=True)
    right, left = np.array([[5, 6, 0], [0, 0, 0]]), np.array([[0, 5, 6], [0, 0, 0]])
    target = np.array([[1, 4], [1, 0]])
    expected = model.predict((right, target), verbose=0)
    if np.allclose(keras.ops.convert_to_numpy(model((left, target))), expected, atol=1e-5):
        assert_allclose(model.predict((left, target), verbose=0), expected, atol=1e-5)
        return
    for method, labels in ((model.fit, [target]), (model.evaluate, [target]), (model.predict, [])):
        with pytest.raises(InputError, match="`source_ids` is padded on the left"):
            method((left, target), *labels, verbose=0)


def test_a_model_with_functions_of_ones_own_reloads_with_them(tmp_path):
    top = keras.metrics.SparseTopKCategoricalAccuracy(3, "top")
    model = new_model("sgd", masked_loss, metrics=[masked_accuracy, "sparse_categorical_crossentropy", top])
    model.train_on_batch((SOURCE, TARGET), LABELS)
    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras")
    logs = [each.test_on_batch((SOURCE, TARGET), LABELS, return_dict=True) for each in (model, copy)]
    assert logs[0] == logs[1] and set(logs[0]) == {
        "loss",
        "masked_accuracy",
        "top",
        "sparse_categorical_crossentropy",
    }


@pytest.mark.parametrize("names", [("source_ids", "target_ids"), ("encoder_inputs", "decoder_inputs")])
def test_ragged_rows_in_a_dictionary_equal_padded_arrays(names):
    model = new_model()
    inputs, labels = dict(zip(names, map(ragged, (SOURCE, TARGET)), strict=True)), ragged(LABELS)
    expected = model.evaluate((SOURCE, TARGET), LABELS, verbose=0)
    batches = tf.data.Dataset.from_tensor_slices((inputs, labels)).ragged_batch(2)
    assert_allclose(model.evaluate(batches, verbose=0), expected, 1e-5)
    assert_allclose(model.fit(inputs, labels, verbose=0).history["loss"], expected[:1], 1e-5)
    for logits in (model(inputs), model.predict(inputs, verbose=0)):
        assert_allclose(logits, model((SOURCE, TARGET)), atol=1e-5)


def test_batches_of_many_lengths_have_few_shapes_and_the_same_means():
    shapes = set()

    class Watched(Transformer):
        def run_step(self, step, data):
            shapes.add(tuple(part.shape[1] for part in tf.nest.flatten(data)))
            return super().run_step(step, data)

    keras.utils.set_random_seed(0)
    model = Watched(11, 1, 8, 2, 8, position_encoding="learned", max_positions=20)
    model.compile(metrics=["accuracy", TokenAccuracy(name="ours"), keras.metrics.SparseCategoricalAccuracy()])
    rows = [np.random.default_rng(length).integers(1, 11, length) for length in range(3, 21)]
    ids = tf.ragged.constant(rows)
    weights = tf.cast(ids, tf.float32)
    batches = tf.data.Dataset.from_tensor_slices(({"source_ids": ids, "target_ids": ids}, ids, weights))
    logs = model.evaluate(batches.ragged_batch(2), verbose=0)
    assert shapes == {(16,) * 4, (20,) * 4}

    padded = ids.to_tensor().numpy()
    logits = model((padded, padded))
    loss = np.average(reference.smoothed_cross_entropy(logits, padded), weights=padded)
    accuracy = np.average(np.argmax(logits, -1) == padded, weights=padded)
    assert 0 < accuracy < 1
    assert_allclose(logs, [loss, accuracy, accuracy, accuracy], 1e-4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (({"english": SOURCE, "german": TARGET}, LABELS), r"which of the inputs \['english', 'german'\]"),
        ((SOURCE, TARGET), r"must give \(\(source_ids, target_ids\), labels\)"),
        (((SOURCE, TARGET), LABELS[:, 1:]), r"target\[:, 1:\] and target\[:, :-1\]"),
        (((SOURCE.astype(str), TARGET), LABELS), "was given text"),
    ],
)
def test_a_mistake_in_the_data_is_named(data, message):
    model = new_model(run_eagerly=False)
    for arguments in (data, [tf.data.Dataset.from_tensor_slices(data).batch(2)]):
        with pytest.raises(InputError, match=message):
            model.fit(*arguments, verbose=0)


def test_a_dataset_without_batches_is_named():
    with pytest.raises(InputError, match="must be in batches"):
        new_model(run_eagerly=False).fit(tf.data.Dataset.from_tensor_slices(((SOURCE, TARGET), LABELS)))


def test_xla_takes_the_logits_of_a_mean_as_an_argument_and_so_compiles_once():
    """It would otherwise compile each step's values into a program of their own, and still be right."""
    of_tokens = TokenFunction(masked_loss, 11, 0)

    @tf.function(jit_compile=True, autograph=False)
    def gradient(labels, logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            losses, _ = of_tokens(labels, logits, tf.cast(labels > 0, tf.float32))
        return tape.gradient(losses, logits)

    program = gradient.experimental_get_compiler_ir(tf.constant(LABELS, tf.int32), tf.ones((3, 5, 11)))("hlo")
    arguments = program.partition("->")[0]
    assert "s32[3,5]" in arguments and "f32[3,5,11]" in arguments
