"""The choices for made-up machines, and the limits of made-up containers."""

import itertools
import os
import types

import pytest
import tensorflow as tf

from keras_transformer.machine import GIB, SMALL_MACHINE, Machine, host, this_machine

LAPTOP, SERVER, GPU = Machine(2, 16 * GIB), Machine(64, 256 * GIB), Machine(8, 32 * GIB, 1, 24 * GIB)
MACHINES = [
    Machine(cores, memory * GIB, *gpus)
    for cores, memory, gpus in itertools.product(
        (1, 2, 3, 12, 192), (1, 8, 1024), ((), (1, 2 * GIB), (8, 140 * GIB))
    )
]


def work(machine):
    """What all lanes together take on at once."""
    sizes = (machine.decoding_hypotheses, machine.decoding_cache_bytes, machine.scoring_tokens(32_000))
    return [size * machine.decoding_lanes for size in sizes]


def test_no_choice_overtaxes_its_machine():
    for machine in MACHINES:
        assert 1 <= machine.decoding_lanes * machine.threads_per_lane <= machine.cores
        assert 1 <= machine.malloc_arenas <= machine.cores
        _, cache_bytes, scored_tokens = work(machine)
        assert 0 < cache_bytes <= machine.device_memory / 4
        assert 0 < scored_tokens * 32_000 * 4 <= machine.device_memory / 8
        assert 0 < machine.scoring_tokens(250_000) * 250_000 < 2**31  # GPU kernels count in int32.


@pytest.mark.parametrize("machine", [SERVER, GPU])
def test_a_larger_machine_takes_on_more(machine):
    assert all(large >= 4 * small for large, small in zip(work(machine), work(LAPTOP), strict=True))
    assert machine.malloc_arenas > LAPTOP.malloc_arenas


def test_an_export_gets_the_choices_of_two_cores():
    assert work(SMALL_MACHINE) == work(LAPTOP)


def test_only_a_gpu_with_a_large_corpus_trains_on_larger_batches():
    assert SERVER.training_batch_tokens(8000, 10**8) == 8000
    assert GPU.training_batch_tokens(8000, 10**8) == 25_000  # The paper's.
    assert GPU._replace(gpus=2).training_batch_tokens(8000, 10**8) == 12_500
    assert GPU._replace(gpus=8).training_batch_tokens(8000, 10**8) == 8000
    assert GPU.training_batch_tokens(400, 20_000) == 400


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "1000"}, (2, 1000)),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/b/memory.max": "max", "a/memory.max": "7"}, (64, 7)),
        (
            "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n1:name=systemd:/",
            {
                "cpu/cpu.cfs_quota_us": "50",
                "cpu/cpu.cfs_period_us": "100",
                "memory/memory.limit_in_bytes": "9",
            },
            (1, 9),
        ),
        (
            "4:memory:/\n3:cpu:/",
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "9",
                "memory/memory.limit_in_bytes": "9" * 18,
            },
            (64, 2**20),
        ),
        (None, {}, (64, 2**20)),
    ],
)
def test_a_containers_limits_hold(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", lambda _: 1024)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert host(tmp_path) == Machine(*expected)


def test_the_gpus_are_those_that_a_session_lists(monkeypatch):
    gpus = [types.SimpleNamespace(device_type="GPU", memory_limit_bytes=size) for size in (9, 7)]
    real = tf.compat.v1.Session.list_devices
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    monkeypatch.setattr(
        tf.compat.v1.Session,
        "list_devices",
        lambda session: [*(each for each in real(session) if each.device_type == "CPU"), *gpus],
    )
    assert this_machine() == host()._replace(gpus=2, gpu_memory=7)
