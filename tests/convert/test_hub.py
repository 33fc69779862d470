"""Downloading, from a stand-in for the Hub."""

import fnmatch
import io
import json
import shutil
import socket
import sys
from pathlib import Path

import pytest
from marian_models import edit_json, write_trained

from keras_transformer import InputError, Translator, import_pretrained
from keras_transformer_cli import main

NAME = "Helsinki-NLP/opus-mt-en-de"


class Hub:
    """It holds one model, with a folder for each commit. `downloads` lists the files that were fetched."""

    def __init__(self, model, root):
        self.root, self.branches, self.downloads = root, {"main": "first"}, []
        self.first, self.second = (shutil.copytree(model, root / commit) for commit in ("first", "second"))

    def snapshot_download(self, name, revision, allow_patterns):
        if name != NAME:
            raise RuntimeError("404\nNot Found")
        commit = self.branches.get(revision or "main", revision)
        (snapshot := self.root / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        for path in (self.root / commit).iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                self.downloads.append(f"{commit}/{path.name}")
                shutil.copy(path, snapshot)
        self.branches["main"] = "second"  # Someone pushes between two requests.
        return str(snapshot)


@pytest.fixture
def hub(built_once, tmp_path, monkeypatch):
    hub = Hub(built_once("marian", write_trained), tmp_path / "hub")
    (tmp_path / "work" / "experiments").mkdir(parents=True)
    monkeypatch.setattr("huggingface_hub.snapshot_download", hub.snapshot_download)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path / "work")
    return hub


def test_all_files_come_from_one_commit_which_is_recorded(hub):
    import_pretrained(NAME, "latest")
    assert "first/model.safetensors" in hub.downloads
    assert not [name for name in hub.downloads if name.startswith("second")]
    hub.branches["v1"] = "first"
    assert main(["import", NAME, "pinned", "--revision", "v1", "--beam-size", "2"]) == 0
    for folder in ("latest", "pinned"):
        assert {"name": NAME, "commit": "first"}.items() <= json.loads(
            Path(folder, "origin.json").read_text()
        ).items()
    assert Translator.load("pinned").options.beam_size == 2
    with pytest.raises(InputError, match="only a model on the Hub has a `revision`"):
        import_pretrained(hub.first, revision="v1")


def test_a_model_is_refused_before_its_weights_are_downloaded(hub):
    (hub.first / "pytorch_model.bin").write_bytes(b"the same weights again")
    edit_json(hub.second / "config.json", scale_embedding=False)
    for message, arguments in {
        "scale_embedding": {"revision": "second"},
        "no prefix for any to fr": {"revision": "first", "target_language": "fr"},
        "no option 'beam_sise'": {"revision": "first", "beam_sise": 2},
    }.items():
        with pytest.raises(InputError, match=message):
            import_pretrained(NAME, **arguments)
    assert "first/model.safetensors" not in hub.downloads
    assert import_pretrained(NAME, revision="first").model.hidden_dim == 32
    assert "first/pytorch_model.bin" not in hub.downloads


@pytest.mark.parametrize("version", [None, "2.9.1+cpu"])
def test_a_pickle_is_not_downloaded_without_a_safe_pytorch(hub, monkeypatch, version):
    (hub.first / "model.safetensors").rename(hub.first / "pytorch_model.bin")
    if version:
        monkeypatch.setattr("torch.__version__", version)
    else:
        monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"needs PyTorch 2\.10 or later"):
        import_pretrained(NAME)
    assert "first/pytorch_model.bin" not in hub.downloads


def test_a_model_that_is_not_there(hub):
    with pytest.raises(InputError, match=r"owner/other is not a folder, and could not .*: 404 Not Found"):
        import_pretrained("owner/other")
    with pytest.raises(InputError, match="neither a folder nor a name"):
        import_pretrained("./missing")
    with pytest.raises(InputError, match="is a file"):
        import_pretrained(hub.first / "config.json")


def test_a_hub_name_is_imported_once_and_a_local_path_wins(hub, model_folder):
    assert Translator.load(NAME, target_language="de").tokenizer.prefix == ">>deu<<"
    hub.downloads.clear()
    assert Translator.load(NAME, target_language="en").tokenizer.prefix == ">>eng<<"
    assert Translator.load(NAME).tokenizer.prefix is None
    shutil.copytree(model_folder, NAME)
    assert not Translator.load(NAME).tokenizer.task_prefixes
    assert not hub.downloads


def test_two_languages_without_a_model_choose_the_opus_model_of_that_pair(hub, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Red dog.\n")))
    assert main(["translate", "--source-language", "English", "--target-language", "de-CH"]) == 0
    output, notices = capsys.readouterr()
    assert output == "Rot hund.\n"
    assert f"No MODEL was given, so {NAME} translates." in notices
    with pytest.raises(InputError, match="Give a MODEL, or --source-language and --target-language"):
        Translator.load(target_language="de")


@pytest.mark.parametrize(
    "path",
    ["experiments/typo", "experimnets/mine", "runs/mine", "en-de/1", "./a/b", "a/b/c", "typo", Path("a/b")],
)
def test_a_mistyped_path_is_never_downloaded(hub, path):
    with pytest.raises(InputError, match="does not exist"):
        Translator.load(path)
    assert not hub.downloads


def test_without_a_network_the_message_says_so(tmp_path, monkeypatch):
    with socket.socket() as unheard:  # A port of our own, on which nothing listens.
        unheard.bind(("127.0.0.1", 0))
        from huggingface_hub import snapshot_download

        settings = {"endpoint": f"http://127.0.0.1:{unheard.getsockname()[1]}", "cache_dir": tmp_path}
        monkeypatch.setattr(
            "huggingface_hub.snapshot_download", lambda *a, **k: snapshot_download(*a, **k, **settings)
        )
        with pytest.raises(InputError, match="no network connection"):
            import_pretrained("owner/t5")
