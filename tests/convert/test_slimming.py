"""A slimmed graph computes what it did before, with fewer ops."""

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_transformer.convert.slimming import slim
from keras_transformer.graphs import for_each, traced_on_first_call


def slimmed(module, compute, folder):
    """The module, reloaded with `compute` as a slimmed method, and the ops of its functions."""
    module.compute = tf.function(
        traced_on_first_call(compute, inline=False), [tf.TensorSpec((None,))], autograph=False
    )
    tf.saved_model.save(module, folder)
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    slim(saved.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    functions = saved.meta_graphs[0].graph_def.library.function
    return tf.saved_model.load(folder), [node.op for function in functions for node in function.node_def]


def test_equal_ops_are_merged_but_effects_and_random_draws_are_all_kept(tmp_path):
    def compute(values):
        tf.tan(values)  # Nothing uses it.
        module.calls.assign_add(1)
        module.calls.assign_add(1)
        total = for_each(values, lambda value, total: total + tf.square(value) * tf.square(value), 0.0)
        return total + tf.reduce_sum(values + 1.0) * tf.reduce_sum(values + 2.0), *map(
            tf.random.uniform, [(8,)] * 2
        )

    module = tf.Module()
    module.calls = tf.Variable(0)
    loaded, ops = slimmed(module, compute, tmp_path)
    assert (ops.count("Square"), ops.count("Tan")) == (1, 0)
    total, first, second = loaded.compute(tf.constant([1.0, 2.0]))
    assert (float(total), int(loaded.calls)) == (1 + 16 + 5 * 7, 2)
    assert first.numpy().tolist() != second.numpy().tolist()


def test_random_draws_that_only_a_loop_has_stay_apart(tmp_path):
    def add_difference(value, total):
        return total + tf.abs(tf.random.uniform((8,)) - tf.random.uniform((8,)))

    loaded, ops = slimmed(tf.Module(), lambda values: for_each(values, add_difference, tf.zeros(8)), tmp_path)
    assert ops.count("RandomUniform") == 2
    assert loaded.compute(tf.constant([1.0])).numpy().sum() > 0
