"""Several replicas train as one does with their batches together."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from toys import toy_corpus

from keras_transformer import InputError, Translator, make_dataset
from keras_transformer.training.distribution import make_strategy
from keras_transformer_cli import main

PATIENCE = 600


@pytest.mark.end_to_end
def test_two_devices(tmp_path, tokenizer):
    tokenizer.save(tmp_path)
    script = Path(__file__).with_name("two_devices.py")
    paths = os.pathsep.join(map(str, script.parents[1:3]))
    environment = {**os.environ, "PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, script, tmp_path], env=environment, check=True, timeout=PATIENCE)
    results = np.load(tmp_path / "results.npz")

    assert np.abs(results["sgd_one"] - results["start"]).max() > 0.01
    np.testing.assert_allclose(results["sgd_two"], results["sgd_one"], atol=1e-5)
    np.testing.assert_allclose(results["logs_two"], results["logs_one"], rtol=1e-4)
    np.testing.assert_allclose(results["evaluate_two"], results["evaluate_one"], rtol=1e-4)
    np.testing.assert_allclose(results["muon_two"], results["muon_one"], atol=1e-4)
    for name in ("sgd_two", "muon_two", "scaled"):  # The gradient is summed once a step, and little else.
        assert 1 <= results[f"exchanges_{name}"] < 1.01
    # With dropout and loss scaling.
    assert np.abs(results["unbroken"] - results["start"]).max() > 0.005
    np.testing.assert_array_equal(results["second_replica"], results["unbroken"])
    np.testing.assert_array_equal(results["resumed"], results["unbroken"])


@contextlib.contextmanager
def two_workers(arguments, logs):
    """Each writes its stdout and stderr to `logs` with its index as the suffix."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    workers = []
    try:
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            with logs.with_suffix(f".{index}").open("w") as log:
                command = [sys.executable, "-m", "keras_transformer", *arguments]
                variables = {**environment, "TF_CONFIG": config, "CUDA_VISIBLE_DEVICES": ""}
                workers.append(subprocess.Popen(command, env=variables, stdout=log, stderr=log))
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


@pytest.mark.end_to_end
def test_two_workers_match_one_and_resume_after_one_is_killed(tmp_path, model_folder, tokenizer):
    corpus = [(target, source) for source, target in toy_corpus(200)]  # The direction it has not learned.
    for name, pairs in (("train", corpus), ("valid", toy_corpus(2, seed=1))):
        (tmp_path / f"{name}.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    width = max(side.shape[1] for side in make_dataset(corpus, tokenizer).element_spec[0])

    def command(output, rows):
        return [
            *("train", "--train", f"{tmp_path}/train.tsv", "--valid", f"{tmp_path}/valid.tsv"),
            *("--init-from", str(model_folder), "--output", str(tmp_path / output), "--dropout", "0"),
            *("--steps", "24", "--checkpoint-every", "4", "--average-checkpoints", "2"),
            *("--batch-tokens", str(rows * width)),
        ]

    with two_workers(command("two", 4), tmp_path / "first") as workers:
        deadline = time.monotonic() + PATIENCE
        while not (tmp_path / "two/checkpoints/step-00000004").exists():
            assert all(worker.poll() is None for worker in workers), (tmp_path / "first.0").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.005)
        workers[1].kill()
        assert workers[0].wait(PATIENCE) != 0
    assert "Start all of them again" in (tmp_path / "first.0").read_text()
    with two_workers(command("two", 4), tmp_path / "second") as workers:
        statuses = [worker.wait(PATIENCE) for worker in workers]
    chief, other = ((tmp_path / f"second.{index}").read_text() for index in range(2))
    assert statuses == [0, 0], chief + other
    assert all("Resumed from step" in log and "already complete" not in log for log in (chief, other))
    assert "retracing" not in chief
    assert "The best model" in chief
    assert "The best model" not in other
    assert len(list(tmp_path.glob("two/logs/training/*"))) == 2  # One for each life of the chief.

    assert main(command("one", 8)) == 0
    start = flat(Translator.load(model_folder))
    one, two = (flat(Translator.load(tmp_path / name, "last")) for name in ("one", "two"))
    assert np.abs(one - start).max() > 0.001
    np.testing.assert_allclose(two, one, atol=1e-5)


def flat(translator):
    """Without the keys' biases: their gradient is only rounding noise, which Adam scales up."""
    weights = translator.model.named_weights().items()
    return np.concatenate([np.ravel(weight) for name, weight in weights if not name.endswith("key/bias")])


@pytest.mark.parametrize(
    "text",
    ["", "{", '{"cluster": {"worker": []}, "task": {"type": "worker", "index": 0}}', '{"cluster": {}}'],
)
def test_a_bad_tf_config_is_explained(monkeypatch, text):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(InputError, match="TF_CONFIG must list the workers"):
        make_strategy("multi_worker")
