"""What only a real process shows: its start, its pipes and its noise."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from keras_transformer_cli import console, main

SCRIPT = Path(sysconfig.get_path("scripts"), "keras-transformer")
MODULE = [sys.executable, "-m", "keras_transformer"]


@pytest.fixture
def environment():
    return {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}


@pytest.mark.parametrize("command", [[SCRIPT, "--help"], [*MODULE, "--help"], [*MODULE, "train", "--help"]])
def test_help_imports_no_tensorflow(command, environment):
    environment["PYTHONPROFILEIMPORTTIME"] = "1"
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=True)
    assert result.stdout.startswith("usage: keras-transformer")
    imported = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"tensorflow", "keras", "numpy"}


def test_translate_answers_line_by_line_without_noise_and_ends_quietly_with_its_pipe(
    export_folder, environment
):
    environment |= {"PYTHONIOENCODING": "ascii", "CUDA_VISIBLE_DEVICES": ""}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [*MODULE, "translate", export_folder], env=environment, bufsize=0, **pipes
    ) as process:
        for line, answer in [("Big cat sings.\n", "Groß katze singt.\n"), ("\n", "\n")]:
            process.stdin.write(line.encode())
            assert process.stdout.readline().decode() == answer
        process.stdout.close()
        process.stdin.write(b"Red dog runs.\n")
        assert process.wait(600) == 0
        assert [
            line for line in process.stderr.read().decode().splitlines() if " lines in " not in line
        ] == []


def test_keras_loads_without_its_optional_libraries_and_they_still_import_later():
    script = (
        "import sys; from keras_transformer_cli.console import quick_imports\n"
        "with quick_imports(): import keras_transformer.translator\n"
        "assert not {'matplotlib', 'sacrebleu', 'torch', 'ctranslate2'} & sys.modules.keys()\n"
        "import matplotlib"
    )
    subprocess.run([sys.executable, "-c", script], timeout=600, check=True)


def test_start_up_output_is_shown_only_if_the_start_fails(monkeypatch, capfd):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with console.quiet_start():
        os.write(2, b"chatter\n")
    del os.environ["TF_CPP_MIN_LOG_LEVEL"]
    with pytest.raises(ImportError), console.quiet_start():
        os.write(2, b"the reason\n")
        raise ImportError
    os.write(2, b"later\n")
    assert capfd.readouterr().err == "the reason\nlater\n"


def test_a_gpu_that_cannot_be_used_is_reported(monkeypatch, caplog, tmp_path):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(console, "_NVIDIA_DEVICE", tmp_path)
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda kind: [])
    with console.quiet_start():
        pass
    assert "cannot use this machine's GPU" in caplog.text


@pytest.mark.parametrize(
    ("chosen", "expected"), [({}, "true"), ({"TF_FORCE_GPU_ALLOW_GROWTH": "false"}, "false")]
)
def test_gpu_memory_grows_as_needed_unless_the_user_has_chosen(monkeypatch, tmp_path, chosen, expected):
    monkeypatch.setattr(os, "environ", {"TF_CPP_MIN_LOG_LEVEL": "2", **chosen})
    main(["inspect", str(tmp_path / "absent")])
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == expected
