"""The estimate of a run's memory, and the choices that follow from it on made-up machines."""

import pytest
import tensorflow as tf

from keras_transformer import InputError, Transformer
from keras_transformer.data.layout import Layout
from keras_transformer.machine import GIB, Machine
from keras_transformer.options.training import Configuration
from keras_transformer.training import defaults

NEWS = Layout([(92, 92)], [86], is_packed=True)


@pytest.fixture(scope="module")
def base():
    return Transformer.from_preset("base", 32_000)


def on_cpu(gib):
    return Machine(cores=4, memory=gib * GIB)


@pytest.mark.parametrize(("parts", "measured_gib"), [(1, 10.67), (8, 4.64)])
def test_the_estimate_is_a_little_above_the_peaks_of_real_runs(base, parts, measured_gib):
    assert 1 <= defaults.needed_bytes(base, NEWS, parts) / GIB / measured_gib <= 1.15


def test_less_memory_gets_more_parts_and_they_fit(base):
    sizes = (64, 12, 8, 6)
    chosen = [defaults.accumulation_steps(base, NEWS, on_cpu(gib), None) for gib in sizes]
    assert chosen[0] == 1
    assert chosen == sorted(set(chosen))
    assert all(
        defaults.needed_bytes(base, NEWS, parts) < gib * GIB for parts, gib in zip(chosen, sizes, strict=True)
    )
    gpu = Machine(cores=4, memory=64 * GIB, gpus=1, gpu_memory=8 * GIB)
    assert defaults.accumulation_steps(base, NEWS, gpu, None) == chosen[2]


def test_the_costliest_shape_of_batch_decides(base):
    mixed = Layout([(92, 92), (1024, 1024)], [86, 7], is_packed=True)
    assert defaults.needed_bytes(base, mixed, 1) > 1.2 * defaults.needed_bytes(base, NEWS, 1)


def test_what_cannot_fit_is_refused_unless_the_user_has_chosen(base, caplog):
    with pytest.raises(InputError, match=r"has 2\.0 GiB.*Lower --max-length"):
        defaults.accumulation_steps(base, NEWS, on_cpu(2), None)
    fitting = defaults.accumulation_steps(base, NEWS, on_cpu(6), None)
    assert defaults.accumulation_steps(base, NEWS, on_cpu(6), fitting + 1) == fitting + 1
    assert caplog.text == ""
    assert defaults.accumulation_steps(base, NEWS, on_cpu(6), 1) == 1
    assert f"Give --accumulation-steps {fitting}." in caplog.text


def test_a_full_device_gets_a_remedy():
    with pytest.raises(InputError, match="more --accumulation-steps"), defaults.explaining_exhaustion():
        tf.zeros(2**50)


def test_a_gpu_gets_larger_batches_unless_they_are_given():
    gpu = Machine(cores=8, memory=32 * GIB, gpus=1, gpu_memory=16 * GIB)

    def batch(machine, **given):
        return defaults.for_corpus(Configuration(**given), 10**8, 100, machine=machine)["batch_tokens"]

    assert batch(gpu) > 2 * batch(on_cpu(32))
    assert batch(gpu, batch_tokens=500) == 500
