import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from keras_transformer import InputError
from keras_transformer.optimizers import RECIPES
from keras_transformer.schedules import FittedSchedule, InverseSquareRoot, WarmupHoldDecay


def test_the_papers_recipe_is_adam_with_equation_3():
    optimizer = RECIPES["paper"].make_optimizer(512)
    assert isinstance(optimizer, keras.optimizers.Adam) and type(optimizer).__name__ == "Adam"
    assert (optimizer.beta_1, optimizer.beta_2, optimizer.epsilon) == (0.9, 0.98, 1e-9)
    assert optimizer.weight_decay is None and optimizer.global_clipnorm is None
    for step in (1, 100, 4000, 4001, 100_000):
        optimizer.iterations.assign(step - 1)
        assert_allclose(optimizer.learning_rate, 512**-0.5 * min(step**-0.5, step * 4000**-1.5), rtol=1e-5)


@pytest.mark.parametrize(("total", "warmup"), [(10_000, 300), (1000, 150)])
def test_warm_up_hold_and_decay(total, warmup):
    steps = np.arange(total)
    expected = np.interp(steps, [-1, warmup - 1, total / 2, total], [0, 0.003, 0.003, 0])
    assert_allclose(WarmupHoldDecay(0.003, total)(steps), expected, rtol=1e-5)


@pytest.mark.parametrize("total", [1, 2, 3, 10, 1000])
def test_the_rate_is_never_zero_nor_above_the_peak(total):
    rates = np.asarray(WarmupHoldDecay(1.0, total)(np.arange(total + 5)))
    assert rates.min() > 0 and rates.max() == 1


def test_a_fitted_schedule_follows_the_announced_run():
    schedule, steps = FittedSchedule(0.003, 20), np.arange(200)
    assert_allclose(schedule(steps), InverseSquareRoot(0.003, 20)(steps))
    schedule.announce(500, 200)
    assert_allclose(schedule(500 + steps), WarmupHoldDecay(0.003, 200, 20)(steps))
    schedule.announce(700, None)
    assert_allclose(schedule(700 + steps), InverseSquareRoot(0.003, 20)(700 + steps))


@pytest.mark.parametrize(
    "make",
    [lambda: InverseSquareRoot(2, 9), lambda: WarmupHoldDecay(2, 90, 9), lambda: FittedSchedule(2, 9, 5, 90)],
)
def test_config_round_trip(make):
    copy = keras.optimizers.schedules.deserialize(keras.optimizers.schedules.serialize(make()))
    assert_allclose(copy(np.arange(100)), make()(np.arange(100)))


def test_bad_arguments():
    with pytest.raises(InputError, match="peak_rate=0"):
        InverseSquareRoot(0)
    with pytest.raises(InputError, match="total_steps=0"):
        WarmupHoldDecay(0.1, 0)
