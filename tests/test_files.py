"""Atomic writes: owners, modes, several files at once, and what a killed process leaves."""

import errno
import os
import resource
import signal
import socket
import stat
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from keras_transformer.files import atomic_file, atomic_files, staging_folder
from keras_transformer_cli.common import open_outputs


def contents(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


def test_a_new_file_follows_the_umask_whoever_writes_it(tmp_path):
    before = os.umask(0o027)
    try:
        with atomic_file(tmp_path / "weights") as temporary:
            save_file({"a": np.zeros(1)}, temporary)
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "weights").stat().st_mode) == 0o640


def test_a_replaced_file_keeps_its_owner_and_mode(tmp_path):
    (path := tmp_path / "a").write_text("old")
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    path.chmod(0o604)
    with atomic_file(path) as temporary:
        temporary.write_text("new")
    status = path.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (*owner, 0o604)
    assert contents(tmp_path) == {"a": "new"}


@pytest.mark.parametrize("too_large", range(2))
def test_no_output_appears_if_one_does_not_fit(tmp_path, too_large):
    paths = [tmp_path / "en", tmp_path / "de"]
    for path in paths:
        path.write_text("old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"), open_outputs(list(map(str, paths))) as files:
            for index, file in enumerate(files):
                file.write("new" * (100 if index == too_large else 1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert contents(tmp_path) == {"en": "old", "de": "old"}


def test_a_rename_that_fails_undoes_the_earlier_ones(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("old")
    replace = Path.replace

    def fail_for_the_last(self, target):
        if target.name == "c":
            raise OSError(errno.ENOSPC, "No space")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", fail_for_the_last)
    with pytest.raises(OSError), atomic_files([tmp_path / name for name in "abc"]) as temporaries:
        for temporary in temporaries:
            temporary.write_text("new")
    assert contents(tmp_path) == {"a": "old"}


def test_only_what_was_abandoned_is_removed(tmp_path):
    def left(number, ending, *, is_idle=False):
        (folder := tmp_path / f".partial-{number:032}{ending}").mkdir()
        (folder / "half").touch()
        for path in (folder, folder / "half") if is_idle else (folder,):
            os.utime(path, (0, 0))
        return folder.name

    (tmp_path / "link").symlink_to(tmp_path)  # By another path, the folder is searched anew.
    with staging_folder(tmp_path / "link") as in_use:
        left(1, f"@{socket.gethostname()}")
        left(2, "@another computer", is_idle=True)
        left(3, ".po", is_idle=True)
        kept = {left(4, "@another computer"), left(5, ""), left(6, " of my own", is_idle=True)}
        with atomic_file(tmp_path / "a"):
            pass
        assert set(contents(tmp_path)) == {"a", "link", in_use.name, *kept}
