import numpy as np
import pytest
import tensorflow as tf

from keras_transformer.text.tokenizer import TokenLists
from keras_transformer.translation.running import in_input_order, map_batches, plan_batches


def test_padded_rows_are_closed_by_the_end_token():
    sentences = TokenLists.of(tf.ragged.constant([[5, 6, 7], [], [8], []]))
    assert sentences.padded([2, 0, 3], 3, 9).numpy().tolist() == [[8, 3, 9, 9], [5, 6, 7, 3], [3, 9, 9, 9]]
    cut = sentences._replace(lengths=tf.constant([2, 0, 0, 0]))
    assert cut.padded([0, 2], 3, 9).numpy().tolist() == [[5, 6, 3], [3, 9, 9]]


def mapped(lengths, record=lambda chosen: None):
    def function(chosen):
        record(chosen)
        return chosen * 10, tf.reshape(tf.stack([chosen, tf.gather(lengths, chosen)], 1), (-1,))

    plan = plan_batches(lengths, 60 // tf.maximum(lengths, 1), 2)
    indices, tens, pairs = map_batches(function, plan, 2, (tf.int32,) * 2)
    count = tf.size(lengths)
    return in_input_order(indices, tens, count, tf.constant(-1)), in_input_order(
        indices, pairs, count, tf.fill([2], -1)
    )


@pytest.mark.parametrize("lengths", [[], [0, 0], [4], [3, 0, 100, 7, 20, 1, 20, 20, 20, 0, 2]])
def test_results_return_to_the_first_order(lengths):
    traced = tf.function(mapped, autograph=False).get_concrete_function(tf.TensorSpec((None,), "int32"))
    for run in (mapped, traced):
        tens, pairs = run(tf.constant(lengths, "int32"))
        assert tens.numpy().tolist() == [10 * i if length else -1 for i, length in enumerate(lengths)]
        assert pairs.numpy().tolist() == [
            [i, length] if length else [-1, -1] for i, length in enumerate(lengths)
        ]


def batches_of(lengths):
    lengths, batches = np.array(lengths, "int32"), []
    mapped(tf.constant(lengths), lambda chosen: batches.append(lengths[chosen.numpy()].tolist()))
    return batches


def test_batches_are_full_but_bounded():
    batches = batches_of([20] * 12 + [100, 0, 100])
    assert sorted(batches) == [[20, 20, 20]] * 4 + [[100]] * 2


def test_a_much_shorter_item_is_not_padded_to_a_long_one():
    assert sorted(batches_of([1, 30, 1, 30])) == [[1, 1], [30], [30]]


@pytest.mark.parametrize("seed", range(8))
def test_no_lane_has_much_more_than_its_share_of_the_work(seed):
    random = np.random.default_rng(seed)
    lanes, lengths = int(random.integers(1, 9)), random.integers(0, 90, random.integers(1, 200), "int32")
    plan = plan_batches(tf.constant(lengths), tf.fill([len(lengths)], 1 + 5 * seed), lanes, exponent=1.5)
    work = lengths**1.5
    loads = np.bincount(plan.lanes, [work[batch].sum() for batch in plan.batches()])
    assert loads.sum() == pytest.approx(work.sum())
    assert loads.max() <= work.sum() / lanes + 2 * work.max()


@pytest.mark.parametrize("lanes", [1, 3, 8])
def test_python_and_a_graph_take_the_same_batches(lanes):
    lengths, in_graph = tf.constant(np.random.default_rng(lanes).integers(0, 60, 70), "int32"), []
    plan = plan_batches(lengths, tf.fill([70], 4), lanes)
    map_batches(lambda chosen: in_graph.append(chosen.numpy().tolist()) or (), plan, lanes, ())
    assert sorted(batch.tolist() for batch in plan.batches()) == sorted(in_graph)
    assert sorted(np.concatenate(in_graph)) == np.flatnonzero(lengths).tolist()
    assert max(map(len, in_graph)) <= 4
