"""Each of these fails if Keras or TensorFlow changes a private name that the package relies on."""

import types

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text

from keras_transformer import keras_internals as internals

DATA = np.ones((8, 2), "float32"), np.ones((8, 1), "float32")


def test_all_layers_reaches_every_depth():
    outer, inner = keras.Layer(), keras.Layer()
    outer.parts, inner.dense = [inner], keras.layers.Dense(1)
    assert set(internals.all_layers(outer)) == {outer, inner, inner.dense}
    assert internals.child_layers(outer) == [inner]


def test_a_built_layer_can_be_given_new_layers():
    layer = keras.layers.Dense(1)
    layer.build((None, 2))
    internals.allow_new_layers(layer)
    layer.added = keras.layers.Dense(1)
    assert layer.added in internals.all_layers(layer)


def test_zero_weights_never_run_their_initializers():
    def make_layer():
        dense = keras.layers.Dense(3, kernel_initializer=lambda *_, **__: pytest.fail("It ran."))
        dense.build((None, 2))
        return dense

    assert internals.with_zero_weights(make_layer).kernel.numpy().tolist() == [[0] * 3] * 2


def test_the_step_hook_sees_every_batch_outside_xla():
    seen = []

    class Hooked(internals.ModelWithStepHook):
        def call(self, inputs):
            return inputs[:, :1]

        def run_step(self, step, data):
            tf.numpy_function(seen.append, [tf.shape(data[0])[0]], [])  # XLA could not compile this.
            return step(data)

    model = Hooked()
    model.compile(loss="mse", jit_compile=True)
    model.evaluate(*DATA, batch_size=5, verbose=0)
    model.predict_on_batch(DATA[0])
    assert seen == [5, 3, 8]


def test_the_kernel_without_lora_is_the_stored_variable():
    dense = keras.layers.Dense(3)
    dense.build((None, 2))
    kernel = dense.kernel
    dense.enable_lora(1)
    assert internals.kernel_without_lora(dense) is kernel is not dense.kernel


def test_the_converter_has_the_switch_that_keeps_scales_apart():
    """`tests/convert/test_litert.py` checks its effect."""
    converter = tf.lite.TFLiteConverter([])
    before = dict(vars(converter))
    internals.keep_scales_apart(converter)
    assert vars(converter).keys() == before.keys() and vars(converter) != before


def test_the_schedule_is_found_also_under_loss_scaling():
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 10)
    assert internals.learning_rate_schedule(keras.optimizers.SGD(schedule)) is schedule
    scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(schedule))
    assert internals.learning_rate_schedule(scaled) is schedule
    assert internals.learning_rate_schedule(keras.optimizers.SGD(0.1)) is None


def test_upstream_datasets_lead_back_to_the_source():
    source = tf.data.Dataset.range(3)
    assert any(each is source for each in internals.upstream_datasets(source.map(abs).prefetch(1)))


def test_a_joint_update_gets_all_the_clipped_gradients_and_decay_is_left_to_it():
    calls = []

    class Noting(internals.JointUpdateOptimizer):
        def update_all(self, gradients, weights, rate):
            described = [(self.position_of(weight), self.is_decayed(weight)) for weight in weights]
            calls.append(([float(gradient) for gradient in gradients], described, float(rate)))

    weights = [keras.Variable(1.0, name="first"), keras.Variable(1.0, name="second")]
    optimizer = Noting(0.5, weight_decay=0.5, clipvalue=2)
    optimizer.exclude_from_weight_decay(weights[1:])
    optimizer.build(weights)
    optimizer.apply([tf.constant(9.0), tf.constant(1.0)], weights[::-1])
    assert calls == [([2, 1], [(1, False), (0, True)], 0.5)]
    assert [float(weight.numpy()) for weight in weights] == [1, 1]


@pytest.mark.parametrize("wrapped", [False, True])
def test_summed_gradients_are_not_summed_again_but_later_ones_are(monkeypatch, wrapped):
    """It stands in for the second of two replicas. `tests/model/test_distribution.py` has real ones."""
    weight, optimizer = keras.Variable(0.0), keras.optimizers.SGD(1.0)
    if wrapped:  # It has an `apply` of its own, which calls that of another optimizer.
        optimizer = keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(optimizer))
    second = types.SimpleNamespace(replica_id_in_sync_group=1, all_reduce=lambda _, own: [own[0] + 3])
    monkeypatch.setattr(tf.distribute, "get_replica_context", lambda: second)
    internals.apply_summed(optimizer, [tf.constant(3.0)], [weight])
    assert float(weight.numpy()) == -3
    optimizer.apply([tf.constant(1.0)], [weight])
    assert float(weight.numpy()) == -7


def test_under_a_strategy_the_model_builds_its_own_training_state():
    class Model(internals.ModelWithoutTrialBatch):
        calls = 0

        def build_training_state(self):
            self.calls += 1

        def call(self, inputs):
            return inputs

        def test_step(self, data):
            return {}

    with tf.distribute.OneDeviceStrategy("/cpu:0").scope():
        model = Model()
        model.compile(loss="mse")
    model.evaluate(*DATA, verbose=0)
    assert model.calls == 1


def test_skipped_steps_neither_train_nor_read_data_nor_call_back():
    model, seen = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]), []
    model.compile("sgd", "mse")
    noting = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: seen.append(batch))
    callbacks = internals.MidEpochCallbacks(3, callbacks=[noting], add_history=True, model=model)
    only_two = tf.data.Dataset.from_tensor_slices(DATA).batch(4).filter(lambda *_: True)  # Of unknown length.
    model.fit(only_two, steps_per_epoch=5, callbacks=callbacks, shuffle=False, verbose=0)
    assert (sorted(seen), int(model.optimizer.iterations)) == ([3, 4], 2)


def test_a_function_that_is_traced_as_written_rounds_as_eager_ops_do_and_changes_no_other():
    def regroupable(values):
        return (values + 1e8) - 1e8 + values / 3.0

    def inside_a_graph(function):
        return tf.function(lambda values: function(values), autograph=False)(values).numpy().tolist()

    values, specs = tf.range(1.0, 50.0), [tf.TensorSpec((None,))]
    eager = regroupable(values).numpy().tolist()
    assert inside_a_graph(internals.traced_as_written(regroupable, specs)) == eager
    assert internals.traced_as_written(regroupable, specs)(values).numpy().tolist() == eager
    assert inside_a_graph(regroupable) != eager


def test_an_unchecked_call_takes_and_gives_structures_and_reads_what_was_captured():
    factor, spec = tf.Variable(2.0), tf.TensorSpec((None,))
    function = tf.function(lambda pair, last: {"sum": pair[0] - pair[1] + factor * last}, autograph=False)
    traced = function.get_concrete_function((spec, spec), spec)
    factor.assign(100.0)
    found = internals.call_unchecked(traced, ((tf.constant([7.0]), tf.constant([3.0])), tf.constant([2.0])))
    assert found["sum"].numpy().tolist() == [204]


@pytest.mark.parametrize("lower_case", [False, True])
def test_a_bert_tokenizer_gives_up_its_pieces(tmp_path, lower_case):
    pieces = ["[PAD]", "[UNK]", "zu", "##g", "ab"]
    (tmp_path / "pieces.txt").write_text("\n".join(pieces))
    tokenizer = tensorflow_text.BertTokenizer(str(tmp_path / "pieces.txt"), lower_case=lower_case)
    assert internals.wordpieces_of(tokenizer) == (pieces, lower_case)
